"""The rule for removals, which readiness and lattice share."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsteady.model.resources import PODS
from netsteady.plan.removals import SERVING, Departure, Group, Reason, State, Timing, removals

STATES = {
    "a": State.ABSENT,
    "c": State.CHECKING,
    "H": State.HEALTHY,
    "u": State.UNHEALTHY,
    "i": State.IDLE,
    "?": State.UNKNOWN,
}
TIMING = Timing(now=100, timeout=math.inf, overlap=5, unchecked=90)


def group(old, new, reason=Reason.DESELECTED, **more):
    """One letter for each target's state."""
    surplus = {f"old{n}": STATES[letter] for n, letter in enumerate(old)}
    return Group(
        surplus=surplus,
        desired={f"new{n}": STATES[letter] for n, letter in enumerate(new)},
        departures={name: Departure(reason, PODS.key(name, "shop")) for name in surplus},
        **more,
    )


ZONES = {"old0": "a", "old1": "a", "old2": "b", "new0": "a", "new1": "b", "new2": "b"}
CASES = {  # how many stay, wait and are braked
    "nothing goes before a replacement is healthy": (group("HHHHHH", "ca"), (0, 6, 0)),
    "one goes for each that is": (group("HHHHHH", "Hccccc"), (0, 5, 0)),
    "no more are kept than are desired": (group("HHHHHH", "Hc"), (0, 1, 0)),
    "the rest go once all have a verdict and half are healthy": (group("HHHH", "HHuu"), (0, 0, 0)),
    "but not with fewer": (group("HHHH", "Huuu"), (0, 3, 0)),
    "nor for replacements that never turn healthy": (group("HH", "uu"), (0, 2, 0)),
    "a zone keeps its own until its new ones are healthy": (group("HHH", "cHH", zones=ZONES), (0, 2, 0)),
    "a group that fails open is serving": (group("uu", "cu"), (0, 2, 0)),
    "and there a failing replacement will do": (group("uu", "uu"), (0, 0, 0)),
    "an unhealthy target beside a healthy one does not serve": (group("uH", "c"), (0, 1, 0)),
    "one whose health AWS does not know may": (group("?", "c"), (0, 1, 0)),
    "one that no listener uses does not": (group("i", "c"), (0, 0, 0)),
    "a full group frees a slot": (group("HHH", "aaa", full=True), (0, 2, 0)),
    "but not while the last one is being checked": (group("HH", "caa", full=True), (0, 2, 0)),
    "nor after it has failed": (group("HH", "uaa", full=True), (0, 2, 0)),
    "nor its only one": (group("H", "a", full=True), (0, 1, 0)),
    "with nothing desired the brake holds": (group("HH", ""), (0, 0, 2)),
    "pods that are starting are waited for": (group("HH", "", unready=True), (0, 2, 0)),
    "a pod that has gone is never kept": (group("HH", "c", Reason.GONE), (0, 0, 0)),
    "an unready pod stays only as the last resort": (group("H", "c", Reason.UNREADY), (0, 1, 0)),
    "and goes once another is healthy": (group("H", "Hc", Reason.UNREADY), (0, 0, 0)),
    "or if none is on its way": (group("H", "", Reason.UNREADY, unready=True), (0, 0, 0)),
    "a marked node stays while it alone answers": (group("H", "uu", Reason.MARKED), (1, 0, 0)),
    "and no longer": (group("H", "Hu", Reason.MARKED), (0, 0, 0)),
    "a silent node's targets stay while they are healthy": (group("Hu", "H", Reason.UNREACHABLE), (1, 0, 0)),
    "a settled group has nothing to keep": (group("", "HH"), (0, 0, 0)),
}


@pytest.mark.parametrize(("found", "expected"), CASES.values(), ids=list(CASES))
def test_what_is_kept(found, expected):
    kept = removals(found, TIMING)
    assert (len(kept.stay), len(kept.waiting), len(kept.braked)) == expected


@pytest.mark.parametrize(("state", "delay"), [(State.HEALTHY, 5), (State.UNCHECKED, 90)])
def test_a_replacement_counts_only_once_requests_can_have_reached_it(state, delay):
    kept = removals(group("H", "c"), TIMING)
    for now, waiting in (100, 1), (99 + delay, 1), (100 + delay, 0):
        found = group("H", "c", counts_from=kept.counts_from)
        found.desired["new0"] = state
        kept = removals(found, TIMING._replace(now=now))
        assert len(kept.waiting) == waiting


def test_a_timeout_of_zero_turns_handovers_off():
    assert removals(group("H", "c"), TIMING._replace(timeout=0)).kept == set()


@given(st.text("cHui?", max_size=8), st.text("acHui?", max_size=8))
def test_as_many_are_healthy_afterwards_as_before_or_as_half_of_those_wanted(old, new):
    found = group(old, new)
    kept = removals(found, TIMING).kept
    after = new.count("H") + sum(found.surplus[name] in (*SERVING, State.UNKNOWN) for name in kept)
    assert after >= min(old.count("H"), math.ceil(len(new) / 2) or len(old))
