import pytest

from netsteady.model.gates import GateState
from netsteady_readiness.plan.binding.failures import Failures
from netsteady_readiness.plan.binding.planner import Next, decide
from netsteady_readiness.plan.group import DRAINING, REGISTERING, Health, Observed, listed_as
from netsteady_readiness.plan.pod_gate import OPEN, RELEASED, Orphan, gate_writes, orphan_condition

from .builders import (
    GATE,
    HEALTHY,
    NOW,
    binding,
    cluster,
    deleting,
    endpoint,
    failed,
    listing,
    pod,
    refusal,
    refused,
    service,
    slice_of,
    snapshot,
)

CLOSED = ("False", "Elb.RegistrationInProgress", "Target registration is in progress")


def condition(subject, *args, **options):
    return decide(snapshot([subject], *args, **options)).conditions.get(subject.key)


def patches(subject, *args, **options):
    return gate_writes(subject, {GATE: condition(subject, *args, **options)}, NOW)


STATES = {
    "healthy": (HEALTHY, OPEN),
    "registering": (REGISTERING, GateState(*CLOSED)),
    "initial": (
        Health("initial", "Elb.InitialHealthChecking", "a"),
        GateState("False", "Elb.InitialHealthChecking", "a"),
    ),
    "unhealthy": (Health("unhealthy", "Target.Timeout", "b"), GateState("False", "Target.Timeout", "b")),
    "unused": (Health("unused", "Target.NotInUse", "c"), GateState("False", "Target.NotInUse", "c")),
    "unavailable": (
        Health("unavailable", "Target.HealthCheckDisabled", "d"),
        GateState("False", "Target.HealthCheckDisabled", "d"),
    ),
    "a state of the future": (Health("resting", "Target.Resting"), GateState("False", "Target.Resting")),
    "no health at all": (Health(""), GateState("Unknown")),
}


@pytest.mark.parametrize("stored", [None, ("True",)], ids=["new", "once open"])
@pytest.mark.parametrize(("health", "state"), STATES.values(), ids=list(STATES))
def test_the_condition_follows_health_both_ways_and_only_a_closed_gate_is_polled(stored, health, state):
    decision = decide(snapshot([pod(gate=stored), 2], {1: health, 2: HEALTHY}))
    stays_open = stored and health.state in ("resting", "")  # since AWS does not know
    assert decision.conditions[pod().key].state == (None if stays_open else state)
    assert (decision.next is Next.HEALTH) == (state != OPEN and not stays_open)


@pytest.mark.parametrize("health", [health for health, state in STATES.values() if state != OPEN])
def test_a_services_last_open_gate_does_not_close(health):
    assert condition(pod(gate=("True",)), {1: health}).state is None


@pytest.mark.parametrize("group", [{}, {1: DRAINING}])
def test_an_absent_target_is_called_registering_only_once_it_has_been_registered(group):
    (patch,) = patches(pod(), group)
    assert patch.waits_for == "the target's registration"
    registered = Observed(listed_as([{"Id": "10.0.1.1", "Port": 8080}], REGISTERING), amended=True)
    (sent,) = patches(pod(), observed=registered)
    assert (sent.call, sent.waits_for) == (patch.call, "")


def test_an_opening_patch_has_the_uid_one_condition_and_explicit_nulls():
    (patch,) = patches(pod(gate=CLOSED), {1: HEALTHY})
    condition = {"type": GATE, "status": "True", "reason": None, "message": None, "lastTransitionTime": NOW}
    assert patch.call.body == {"metadata": {"uid": "uid-1"}, "status": {"conditions": [condition]}}
    assert (patch.call.verb, patch.call.subresource, patch.owners) == (
        "strategic-merge",
        "status",
        (binding().key,),
    )


def test_a_matching_condition_gets_no_patch_and_a_new_reason_keeps_the_time():
    assert patches(pod(gate=("True",)), {1: HEALTHY}) == patches(pod(gate=CLOSED), {1: REGISTERING}) == ()
    (patch,) = patches(pod(gate=CLOSED), {1: Health("unhealthy", "Target.Timeout")})
    assert "lastTransitionTime" not in patch.call.body["status"]["conditions"][0]


def test_a_pod_without_this_gate_or_that_is_no_target_gets_no_ruling():
    assert condition(pod(gates=[GATE + "-other"]), {1: HEALTHY}) is None
    starting = pod(containers="False", gate=CLOSED)
    assert (
        condition(starting, {1: HEALTHY}, world=cluster(slice_of(endpoint(ready=False)), pods=[starting]))
        is None
    )


def test_a_pod_is_not_passed_on_a_reading_taken_before_it_came():
    earlier = Observed(listing({1: HEALTHY}), covers=frozenset({("predecessor", "10.0.1.1:8080")}))
    assert patches(pod(), observed=earlier) == ()
    assert decide(snapshot([pod()], observed=earlier)).next is Next.HEALTH


def test_a_ruling_does_not_apply_to_a_later_pod_of_the_same_name():
    assert gate_writes(pod(2), {GATE: condition(pod(1), {1: HEALTHY})}, NOW) == ()


def test_every_target_of_a_pod_must_be_healthy():
    ports = [{"name": "a", "port": 8080}, {"name": "b", "port": 9090}]
    world = cluster(slice_of(endpoint(), ports=ports), pods=[pod()], service=service([{"port": 80}]))
    assert condition(pod(), {1: HEALTHY}, world=world).state == GateState(*CLOSED)


def test_a_pod_that_cannot_be_registered_has_the_errors_code_as_its_reason():
    failures = refused(Failures(), [1], message="no")
    assert condition(pod(), failures=failures).state == GateState("False", "InvalidTarget", "no")
    denied = failed("RegisterTargets", refusal("AccessDenied", "never"))
    assert condition(pod(), failures=denied).state == GateState("False", "AccessDenied", "never")
    assert condition(pod(), {9: DRAINING}, max_targets=1).state.reason == "TooManyTargets"


def test_a_failed_read_changes_no_gate():
    assert condition(pod(gate=("True",)), observed=refusal("TargetGroupNotFound")) is None


def test_no_gate_is_set_before_the_finalizer():
    (patch,) = patches(pod(), {1: HEALTHY}, of=binding(meta={"finalizers": []}))
    assert patch.waits_for == "the binding's finalizer"


@pytest.mark.parametrize(
    "cause", [{"of": deleting()}, {"world": cluster(service=None)}], ids=["deletion", "no Service"]
)
def test_cleaning_up_releases_every_gated_pod_even_if_aws_fails(cause):
    state = condition(pod(containers="False"), observed=refusal("AccessDenied"), **cause).state
    assert state == (
        RELEASED if "of" in cause else GateState("True", message="Service shop/web does not exist")
    )


def test_a_gate_without_a_binding_is_released_after_the_grace_period_unless_it_is_open():
    def orphan_patches(subject, grace_left):
        return [
            bool(w.waits_for)
            for w in gate_writes(
                subject, {GATE: orphan_condition(subject, GATE, Orphan(grace_left, "gone"))}, NOW
            )
        ]

    assert orphan_patches(pod(gate=CLOSED), 1) == [True]
    assert orphan_patches(pod(gate=CLOSED), 0) == [False]
    assert orphan_patches(pod(gate=("True",)), 0) == []
