from dataclasses import replace

import pytest

from netsteady.model.errors import KubeError
from netsteady_readiness.model import FINALIZER
from netsteady_readiness.plan.binding.failures import Failures
from netsteady_readiness.plan.binding.planner import Next, decide, rival_of
from netsteady_readiness.plan.binding.snapshot import RuleProgress
from netsteady_readiness.plan.group import REGISTERING, Health, Observed, listed_as

from .builders import (
    EARLIER,
    HEALTHY,
    NOW,
    READY,
    actions,
    binding,
    cluster,
    deleting,
    failed,
    node,
    pod,
    refusal,
    refused,
    sendable,
    snapshot,
)

GUARD = {"uid": "web-uid", "resourceVersion": "7"}
RELEASED = ("True", "", "Target Group Binding is deleted")


def plan(*args, **options):
    return decide(snapshot(*args, **options)).plan


def status_of(found):
    return next(write.call.body["status"] for write in sendable(found) if write.action == "UpdateStatus")


def test_a_settled_binding_costs_nothing_and_is_next_read_for_drift():
    decision = decide(snapshot([pod(gate=("True",))], {1: HEALTHY}))
    assert (decision.plan.writes, decision.plan.events, decision.next) == ((), (), Next.DRIFT)
    assert decision.plan.explanation == (
        "Service shop/web has 1 target to offer: 1 registered, 1 healthy.",
        "The group holds what it should, and no target's gate is closed.",
    )


def test_a_binding_is_not_settled_until_aws_shows_our_writes():
    assumed = Observed(listed_as([{"Id": "10.0.1.1", "Port": 8080}], REGISTERING), amended=True)
    decision = decide(snapshot([1], observed=assumed))
    assert (decision.plan.writes, decision.next) == ((), Next.HEALTH)


def test_adopting_a_binding_is_one_guarded_status_write_that_keeps_other_conditions():
    other = {"type": "Other", "status": "True", "extra": 1}
    found = plan([1], {1: HEALTHY}, of=binding(status={"observedGeneration": 1, "conditions": [other]}))
    (write,) = found.writes
    assert write.call.body == {
        "metadata": GUARD,
        "status": {"conditions": [other, READY | {"lastTransitionTime": NOW}]},
    }
    assert [(e.type, e.reason, e.message, e.after) for e in found.events] == [
        ("Normal", "SuccessfullyReconciled", "Successfully reconciled", (write.id,))
    ]


def test_a_generation_is_observed_once_its_targets_are_in_even_while_gates_wait():
    found = plan([pod()], {1: Health("unused", "Target.NotInUse")}, of=binding(meta={"generation": 2}))
    assert status_of(found) == {"observedGeneration": 2, "conditions": [READY | {"observedGeneration": 2}]}
    assert "listener rule" in found.remedies[0]


def test_the_finalizer_is_added_and_removed_beside_other_peoples():
    (add,) = plan(of=binding(meta={"finalizers": ["keep"]})).writes
    assert add.call.body == {"metadata": GUARD | {"finalizers": ["keep", FINALIZER]}}
    (remove,) = plan(
        of=binding(meta={"finalizers": [FINALIZER, "keep"], "deletionTimestamp": EARLIER})
    ).writes
    assert remove.call.body == {"metadata": GUARD | {"finalizers": ["keep"]}}


def test_a_deleted_binding_without_our_finalizer_is_left_alone():
    decision = decide(
        snapshot([pod()], {1: HEALTHY}, of=binding(meta={"finalizers": ["keep"], "deletionTimestamp": NOW}))
    )
    assert (decision.plan.writes, decision.conditions) == ((), {})


def test_the_finalizer_goes_after_the_targets_the_gates_and_the_rules():
    removal, last = plan([pod(gate=RELEASED)], {1: HEALTHY}, of=deleting()).writes
    assert (last.action, last.after, last.waits_for) == ("RemoveFinalizer", (removal.id,), "")
    assert actions(plan([pod(gate=("True",))], of=deleting())) == []
    assert actions(plan(of=deleting(), rules=RuleProgress(pending=True))) == []


@pytest.mark.parametrize("code", ["TargetGroupNotFound", "ValidationError"])
def test_a_group_that_is_gone_does_not_hold_up_deletion(code):
    assert actions(plan(of=deleting(), observed=refusal(code))) == ["RemoveFinalizer"]


def test_a_missing_service_empties_the_group_and_keeps_the_finalizer():
    assert actions(plan(group={1: HEALTHY}, world=cluster(service=None))) == [
        "DeregisterTargets",
        "UpdateStatus",
    ]


def stuck():
    return refused(Failures(), [1], action="DeregisterTargets")


FAILURES = {
    "a missing Service": (
        {"world": cluster(service=None)},
        "BackendNotFound",
        "backend not found: Service shop/web",
        True,
    ),
    "a missing group": (
        {"observed": refusal("TargetGroupNotFound")},
        "FailedReconcile",
        "Failed reconcile due to TargetGroupNotFound",
        False,
    ),
    "an unknown VPC": (
        {"pods": [1], "subnets": refusal("InvalidVpcID.NotFound")},
        "FailedReconcile",
        "Failed reconcile due to the VPC's",
        False,
    ),
    "a rival": (
        {"rival": "TargetGroupBinding/a/b", "observed": None},
        "FailedReconcile",
        "Failed reconcile due to the target group is already",
        False,
    ),
    "a denied call": (
        {"pods": [1], "failures": failed("RegisterTargets", refusal("AccessDenied"))},
        "FailedReconcile",
        "Failed reconcile due to RegisterTargets: AccessDenied",
        False,
    ),
    "a stuck target": (
        {"pods": [2], "group": {1: HEALTHY, 2: HEALTHY}, "failures": stuck()},
        "FailedReconcile",
        "Failed reconcile due to 10.0.1.1:8080 cannot be deregistered",
        True,
    ),
    "a bad rule": (
        {"rules": RuleProgress(problems=("no such group",))},
        "FailedNetworkReconcile",
        "no such group",
        True,
    ),
}


@pytest.mark.parametrize(("trouble", "reason", "message", "observed"), FAILURES.values(), ids=list(FAILURES))
def test_a_failure_is_told_once_in_the_status_and_one_event(trouble, reason, message, observed):
    first = snapshot(of=binding(status={}), **trouble)
    found = decide(first).plan
    status, (event,) = status_of(found), found.events
    assert [(condition["status"], condition["reason"]) for condition in status["conditions"]] == [
        ("False", reason)
    ]
    assert ("observedGeneration" in status) == observed
    assert (event.type, event.reason) == ("Warning", reason)
    assert event.message.startswith(message)

    again = decide(replace(first, binding=binding(status=status), now=EARLIER)).plan
    assert ("UpdateStatus" in actions(again), again.events) == (False, ())


@pytest.mark.parametrize(
    "trouble",
    [
        {"observed": refusal("AssumeRoleFailed")},
        {"group": {1: HEALTHY}, "failures": stuck()},
        {"rules": RuleProgress(problems=("no",))},
    ],
)
def test_a_failed_cleanup_keeps_the_finalizer_says_so_and_is_retried(trouble):
    decision = decide(snapshot(of=deleting(), **trouble))
    assert (actions(decision.plan), decision.next) == (["UpdateStatus"], Next.RETRY)
    assert status_of(decision.plan)["conditions"][0]["reason"] == "FailedCleanup"
    assert decision.plan.events[0].message.startswith("Failed cleanup due to ")


def test_a_bad_rule_does_not_stop_the_targets_and_the_status_waits_for_pending_ones():
    assert "RegisterTargets" in actions(plan([1], rules=RuleProgress(problems=("no",))))
    assert actions(plan([1], of=binding(status={}), rules=RuleProgress(pending=True))) == ["RegisterTargets"]


def test_a_status_that_waits_for_the_rules_is_not_left_until_the_next_drift_check():
    decision = decide(snapshot(world=cluster(service=None), rules=RuleProgress(pending=True)))
    assert (actions(decision.plan), decision.next) == ([], Next.RETRY)


def test_a_shadow_does_not_poll_a_group_for_want_of_a_status_alone():
    assert decide(snapshot([1], {1: HEALTHY}, of=binding(status={}))).next is Next.DRIFT


def test_a_skipped_node_is_a_warning_on_a_binding_that_stays_ready():
    found = plan(of=binding(targetType="instance"), world=cluster(nodes=[node("odd", provider="")]))
    assert status_of(found)["conditions"][0]["status"] == "True"
    assert [(event.type, event.reason) for event in found.events] == [("Warning", "SkippedBackend")]


@pytest.mark.parametrize(
    ("action", "of", "message"),
    [
        ("AddFinalizer", binding(meta={"finalizers": []}), "Failed add finalizer due to Forbidden: no"),
        ("RemoveFinalizer", deleting(), "Failed remove finalizer due to Forbidden: no"),
        ("UpdateStatus", binding(status={}), "Failed update status due to Forbidden: no"),
    ],
)
def test_a_write_to_the_binding_that_fails_is_an_event_and_is_tried_again(action, of, message):
    found = plan(of=of, failures=failed(action, KubeError(403, "Forbidden", "no")))
    assert actions(found) == [action]
    assert [(event.reason, event.message) for event in found.events if not event.after] == [
        (f"Failed{action}", message)
    ]


def test_of_two_bindings_for_one_group_the_older_keeps_it_unless_both_share():
    def pair(older_shares, newer_shares):
        older = binding("b", meta={"creationTimestamp": EARLIER}, multiClusterTargetGroup=older_shares)
        newer = binding("a", meta={"creationTimestamp": NOW}, multiClusterTargetGroup=newer_shares)
        return [rival_of(candidate, [older, newer]) for candidate in (older, newer)]

    assert pair(False, False) == pair(True, False) == pair(False, True) == ["", "TargetGroupBinding/shop/b"]
    assert pair(True, True) == ["", ""]
