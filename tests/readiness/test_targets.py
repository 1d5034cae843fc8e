from dataclasses import replace

import pytest

from netsteady.model.errors import AwsError
from netsteady.model.priority import Priority
from netsteady.plan import Role
from netsteady.plan.listing import Listing
from netsteady_readiness.plan.binding.failures import DEREGISTER, REGISTER, Failures
from netsteady_readiness.plan.binding.planner import Next, decide
from netsteady_readiness.plan.group import DRAINING, Health, Observed

from .builders import (
    ARN,
    HEALTHY,
    actions,
    binding,
    calls,
    cluster,
    deleting,
    endpoint,
    ledger,
    listing,
    names,
    pod,
    refusal,
    refused,
    rested,
    sendable,
    slice_of,
    snapshot,
)

SHARED = binding(multiClusterTargetGroup=True)
GONE = [DRAINING, Health("unhealthy.draining", DRAINING.reason), Health("unused", "Target.NotRegistered")]
THERE = [HEALTHY, Health("unhealthy", "Target.Timeout"), Health("unused", "Target.NotInUse"), Health("")]


def plan(*args, **options):
    return decide(snapshot(*args, **options)).plan


def batches(*groups):
    return [sorted(names(*numbers)) for numbers in groups]


@pytest.mark.parametrize("health", GONE)
def test_a_leaving_target_is_registered_again_if_wanted_and_otherwise_left_be(health):
    found = plan([1], {1: health, 2: health})
    assert (actions(found), calls(found, REGISTER)) == ([REGISTER], batches([1]))


@pytest.mark.parametrize("health", THERE)
def test_a_present_target_stays_whatever_its_health_and_goes_only_if_unwanted(health):
    found = plan([1], {1: health, 2: health})
    assert (actions(found), calls(found, DEREGISTER)) == ([DEREGISTER], batches([2]))


def test_a_new_binding_goes_finalizer_deregister_register_status_and_no_removal_holds_up_an_addition():
    finalizer, removal, addition, status = plan(
        [1], {2: HEALTHY}, of=binding(meta={"finalizers": []}, status={})
    ).writes
    assert [write.action for write in (finalizer, removal, addition, status)] == [
        "AddFinalizer",
        DEREGISTER,
        REGISTER,
        "UpdateStatus",
    ]
    assert removal.after == addition.after == (finalizer.id,)
    assert status.after == (finalizer.id, removal.id, addition.id)
    assert (removal.priority, addition.priority) == (Priority.URGENT, Priority.CHANGE)


def test_a_target_is_deregistered_as_aws_described_it_and_with_the_bindings_role():
    of = binding(iamRoleArnToAssume="role", assumeRoleExternalId="secret")
    (write,) = plan(of=of, observed=Observed(listing({1: HEALTHY}, zone="all"))).writes
    target = {"Id": "10.0.1.1", "Port": 8080, "AvailabilityZone": "all"}
    assert write.call.params == {"TargetGroupArn": ARN, "Targets": [target]}
    assert write.call.role == Role("role", "secret")
    assert "secret" not in repr(write)


def test_calls_take_200_targets_in_sorted_order():
    ordered = sorted(names(*range(250)))
    assert calls(plan(range(250)), REGISTER) == [ordered[:200], ordered[200:]]
    assert calls(plan([], dict.fromkeys(range(250), HEALTHY)), DEREGISTER) == [ordered[:200], ordered[200:]]


def test_only_an_address_outside_the_vpc_has_a_zone_which_is_all_unless_the_group_demands_the_nodes():
    outside = [endpoint(2, address="192.168.0.2"), endpoint(3, address="192.168.0.3")]
    world = cluster(slice_of(endpoint(1), *outside), pods=[pod(1), pod(2), pod(3, node="unlabelled")])

    def zones(**options):
        return [target.get("AvailabilityZone") for target in plan(**options).writes[0].call.params["Targets"]]

    assert zones(world=world) == [None, "all", "all"]
    assert zones(world=world, zones={"node": "us-west-2a"}) == [None, "us-west-2a", "all"]
    assert zones(of=binding(targetType="instance"), subnets=None) == [None]
    assert zones(world=cluster(slice_of(endpoint(address="10.0.1.01")))) == [None]


@pytest.mark.parametrize("role", [True, False])
def test_a_demand_for_zones_is_met_once_and_until_it_is_due_but_never_under_a_role(role):
    demand = "ValidationError", "so you must specify an Availability Zone"
    failures = refused(Failures(), [1], *demand, role=role)
    assert (failures.zonal, bool(failures.alone(REGISTER))) == (not role, role)
    assert not rested(failures).zonal
    assert refused(failures, [1], *demand, role=role).alone(REGISTER).keys() == names(1)


@pytest.mark.parametrize("subnets", [None, AwsError(503, "Unavailable", "later")])
def test_removals_do_not_wait_for_the_subnets_that_additions_need(subnets):
    decision = decide(snapshot([1], {2: HEALTHY}, subnets=subnets, of=binding(status={})))
    assert (actions(decision.plan), decision.next) == ([DEREGISTER], Next.RETRY)


def test_nothing_is_removed_on_incomplete_data():
    undecided = cluster(slice_of(endpoint(1, ready=False)))
    assert calls(plan(group={1: HEALTHY, 2: HEALTHY}, world=undecided), DEREGISTER) == batches([2])
    doubtful = snapshot([1], {2: HEALTHY})
    doubtful.desired.removals_blocked = "a slice cannot be decoded"
    assert actions(decide(doubtful).plan) == [REGISTER]
    assert actions(plan([1], observed=refusal("AccessDenied"))) == ["UpdateStatus"]


CAPS = {
    "new targets fill the free slots in order": (3, {1: HEALTHY}, [2, 3]),
    "a draining target takes a slot": (3, {1: HEALTHY, 9: DRAINING}, [2]),
    "and needs no other to come back": (2, {1: HEALTHY, 4: DRAINING}, [4]),
    "a group past its cap loses nothing": (1, {1: HEALTHY, 2: HEALTHY}, []),
}


@pytest.mark.parametrize(("cap", "group", "added"), CAPS.values(), ids=list(CAPS))
def test_the_cap(cap, group, added):
    decision = decide(snapshot([1, 2, 3, 4], group, max_targets=cap))
    assert calls(decision.plan, REGISTER) == batches(*filter(None, [added]))
    assert calls(decision.plan, DEREGISTER) == []
    assert {error.code for error in decision.added.blocked.values()} == {"TooManyTargets"}
    assert decision.next is Next.RETRY


def test_a_refused_batch_is_halved_unless_the_error_names_the_culprit():
    blind = refused(Failures(), [1, 2, 3, 4])
    assert calls(plan([1, 2, 3, 4, 5], failures=blind), REGISTER) == batches([5], [1, 2], [3, 4])
    told = refused(Failures(), [1, 2, 20, 4], message="The address '10.0.1.2' is not valid.")
    assert calls(plan([1, 2, 20, 4], failures=told), REGISTER) == batches([1, 20, 4], [2])


def test_a_refused_target_rests_until_its_retry_and_still_counts_as_pending():
    failures = refused(Failures(), [2])
    resting = plan([1, 2], failures=failures)
    assert calls(resting, REGISTER) == batches([1])
    assert [write.action for write in resting.writes if write.waits_for] == [REGISTER]
    assert calls(plan([1, 2], failures=rested(failures)), REGISTER) == batches([1], [2])


def test_a_group_that_refuses_everything_costs_a_few_calls_an_interval_and_each_target_gets_its_turn():
    failures = Failures()
    for number in range(20):
        failures = refused(failures, [number])
    assert calls(plan(range(20), failures=rested(failures)), REGISTER) == batches(*([n] for n in range(5)))
    for number in range(5):
        failures = refused(failures, [number])
    assert calls(plan(range(20), failures=rested(failures)), REGISTER) == batches(
        *([n] for n in range(5, 10))
    )


def test_a_full_group_is_probed_with_one_target_an_interval_and_still_loses_its_surplus():
    failures = refused(Failures(), [1, 2, 3, 4], "TooManyTargets")
    assert calls(plan([1, 2, 3, 4], failures=failures), REGISTER) == batches([1, 2])
    failures = refused(failures, [1], "TooManyTargets")
    assert actions(plan([1, 2, 3, 4], {9: HEALTHY}, failures=failures)) == [DEREGISTER, "UpdateStatus"]
    assert calls(plan([1, 2, 3, 4], failures=rested(failures)), REGISTER) == batches([1])


def test_an_error_that_is_not_about_targets_splits_nothing():
    assert Failures().blame(REGISTER, ["a:1", "b:1"], refusal("AccessDenied"), role=False) == {}


def ledger_text(write):
    return write.call.body["data"]["targets"]


def test_without_a_ledger_a_shared_group_loses_nothing_and_the_ledger_comes_before_any_registration():
    create, addition = plan([2, 1], {9: HEALTHY}, of=SHARED).writes
    assert create.call.body == {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "aws-lbc-targets-web", "namespace": "shop"},
        "data": {"targets": "10.0.1.1:8080,10.0.1.2:8080"},
    }
    assert (addition.action, addition.after) == (REGISTER, (create.id,))


def test_a_target_is_struck_off_only_after_its_deregistration_or_once_it_is_seen_to_be_absent():
    removal, enter, addition, strike = plan(
        [1], {2: HEALTHY, 9: HEALTHY}, of=SHARED, ledger=ledger(2, 3)
    ).writes
    assert removal.call.params["Targets"] == [{"Id": "10.0.1.2", "Port": 8080}]
    assert (ledger_text(enter), addition.after) == ("10.0.1.1:8080,10.0.1.2:8080", (enter.id,))
    assert (ledger_text(strike), strike.after) == ("10.0.1.1:8080", (removal.id, enter.id))
    assert enter.call.body["metadata"]["resourceVersion"] == "3"


def test_a_registration_that_may_yet_land_keeps_its_place_in_the_ledger_and_the_finalizer():
    unanswered = Listing(may_appear=names(1))
    leaving = snapshot(of=deleting(multiClusterTargetGroup=True), ledger=ledger(1), listing=unanswered)
    assert sendable(decide(leaving).plan) == []
    assert actions(decide(replace(leaving, listing=Listing())).plan) == ["DeleteLedger", "RemoveFinalizer"]


def test_a_ledger_that_holds_the_right_set_in_any_order_is_not_rewritten():
    assert plan([1, 2], {1: HEALTHY, 2: HEALTHY, 9: HEALTHY}, of=SHARED, ledger=ledger(2, 1)).writes == ()
    assert plan(of=SHARED, ledger=ledger()).writes == ()


def test_cleaning_up_a_shared_group_spares_other_owners_targets():
    of = deleting(multiClusterTargetGroup=True)
    found = plan(group={1: HEALTHY, 9: HEALTHY}, of=of, ledger=ledger(1))
    assert (actions(found), calls(found, DEREGISTER)) == (
        [DEREGISTER, "DeleteLedger", "RemoveFinalizer"],
        batches([1]),
    )
    assert actions(plan(group={9: HEALTHY}, of=of)) == ["RemoveFinalizer"]
