from datetime import UTC, datetime
from uuid import UUID

import pytest

from netsteady_readiness.model import BINDINGS
from netsteady_readiness.plan.pacing import Pacing
from netsteady_readiness.plan.upstream import Lease, LeaseSpec, is_alive, sighted

EPOCH = 1_700_000_000


def pacing(rolling=0, stuck=0):
    paced = Pacing(reads_per_second=10, retry_interval=15, drift_period=300)
    for number in range(rolling + stuck):
        paced.polling(BINDINGS.key(str(number)), 0 if number < rolling else 86_400)
    return paced


def test_a_gate_is_polled_every_second_at_first_and_never_less_often_than_the_retry_interval():
    assert [pacing().poll(waited) for waited in (0, 100, 300, 86_400)] == [1, 1, 3, 15]


def test_polls_slow_down_to_fit_the_budget_and_stuck_gates_take_little_of_it():
    assert pacing(rolling=5).poll(0) == pacing(rolling=1, stuck=70).poll(0) == 1
    assert pacing(rolling=30).poll(0) == pytest.approx(5)
    assert pacing(rolling=1000).poll(0) == 15


def test_a_binding_that_stops_polling_gives_its_share_back():
    paced = pacing(rolling=30)
    for number in range(30):
        paced.polling(BINDINGS.key(str(number)), None)
    assert paced.poll(0) == 1


def test_drift_checks_take_at_most_a_quarter_of_the_reads():
    assert [pacing().drift(groups) for groups in (10, 1000)] == [300, 400]


def lease(age, holder="them"):
    return Lease(LeaseSpec(holder, 15, datetime.fromtimestamp(EPOCH - age, UTC)))


@pytest.mark.parametrize(
    ("found", "alive"),
    [(Lease(), False), (lease(0, ""), False), (lease(3600), False), (lease(0), True), (lease(70), True)],
)
def test_at_first_sight_a_held_lease_counts_unless_it_is_too_old_for_any_clock_skew(found, alive):
    assert is_alive(sighted(None, found, 1000, EPOCH), 1000, list) == alive


def test_after_that_only_our_own_clock_counts():
    stale = sighted(None, lease(3600), 1000, EPOCH)
    renewed = sighted(stale, lease(3598), 1002, EPOCH + 2)
    unchanged = sighted(renewed, lease(3598), 1020, EPOCH + 20)
    assert [is_alive(unchanged, clock, list) for clock in (1020, 1031, 1032)] == [True, True, False]


POD = "aws-load-balancer-controller-5d8f7c9b6d-x2x7k"


@pytest.mark.parametrize(
    ("silent_for", "pods", "alive"),
    [(6, ["coredns-1"], False), (4, [], True), (6, [POD[:-5] + "other"], True), (6, None, True)],
    ids=["scaled to zero", "still renewing", "a standby is left", "the pods are not known"],
)
def test_a_silent_lease_is_not_waited_out_once_its_deployment_has_no_pod(silent_for, pods, alive):
    sighting = sighted(None, lease(0, f"{POD}_{UUID(int=1)}"), 1000, EPOCH)
    assert is_alive(sighting, 1000 + silent_for, lambda: pods) == alive
