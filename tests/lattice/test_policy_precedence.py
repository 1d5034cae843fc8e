"""Which policy wins, what its status says, and what a TargetGroupPolicy sets."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsteady_lattice.model.policies import AuthPolicy, LogPolicy, TargetGroupPolicy, VpcPolicy
from netsteady_lattice.plan.policy.precedence import PolicySnapshot, judge
from netsteady_lattice.plan.policy.report import conclude

from .policy_cases import NOW, make, reported, run, steps, warnings

BUCKET, STREAM = "arn:aws:s3:::one", "arn:aws:firehose:us-west-2:123456789012:deliverystream/one"


def plan_group_policy(builder, snapshot):
    conclude(builder, snapshot, judge(snapshot))


def tuning(name="p", target="Service/cart", **rest):
    return make(TargetGroupPolicy, name, target, **rest)


def logging(name="p", to=BUCKET, **rest):
    return make(LogPolicy, name, destinationArn=to, **rest)


CONDITIONS = {
    "a lone policy is accepted": (tuning(), [], "Accepted"),
    "an export is a target too": (tuning(target="ServiceExport/cart"), [], "Accepted"),
    "the oldest wins": (tuning("a"), [tuning("z", born=1)], "Conflicted"),
    "then the lowest name": (tuning("b"), [tuning("a")], "Conflicted"),
    "a rival that is being deleted has left": (tuning(), [tuning("a", deleting=True)], "Accepted"),
    "an invalid rival never entered": (tuning(), [tuning("a", protocol="UDP")], "Accepted"),
    "a wrong kind is invalid": (tuning(target="Gateway/hotel"), [], "Invalid"),
    "so is a wrong group": (tuning(targetRef={"group": "apps"}), [], "Invalid"),
    "auth cannot attach to a TLSRoute": (make(AuthPolicy, target="TLSRoute/shop"), [], "Invalid"),
    "a VPC attaches only to a Gateway": (make(VpcPolicy, target="HTTPRoute/shop"), [], "Invalid"),
    "TCP takes no version": (tuning(protocol="TCP", protocolVersion="HTTP1"), [], "Invalid"),
    "an unknown version is invalid": (tuning(protocolVersion="HTTP3"), [], "Invalid"),
    "logs conflict within one destination type": (logging(), [logging("a", "arn:aws:s3:::b")], "Conflicted"),
    "but not across types": (logging(), [logging("a", STREAM)], "Accepted"),
    "logs cannot go to a queue": (logging(to="arn:aws:sqs:us-west-2:123456789012:q"), [], "Invalid"),
    "nor name another namespace": (logging(targetRef={"namespace": "other"}), [], "Invalid"),
    "though they may name their own": (logging(targetRef={"namespace": "default"}), [], "Accepted"),
}


@pytest.mark.parametrize(("policy", "rivals", "reason"), CONDITIONS.values(), ids=list(CONDITIONS))
def test_verdict(policy, rivals, reason):
    problem = judge(PolicySnapshot(policy, NOW, rivals=rivals))
    assert (problem.reason if problem else "Accepted") == reason


@given(st.lists(st.tuples(st.integers(1, 3), st.sampled_from(["HTTP", "UDP"])), max_size=6), st.randoms())
def test_one_sound_policy_wins_in_whatever_order_each_sees_its_rivals(specs, random):
    policies = [tuning(f"p{n}", born=born, protocol=protocol) for n, (born, protocol) in enumerate(specs)]
    cases = [
        PolicySnapshot(policy, NOW, rivals=random.sample(policies, len(policies))) for policy in policies
    ]
    assert sum(judge(snapshot) is None for snapshot in cases) == any(
        protocol == "HTTP" for _, protocol in specs
    )


def test_a_missing_target_is_reported_with_one_warning_that_goes_with_the_status():
    plan = run(plan_group_policy, tuning(), missing="Service/default/cart does not exist.")
    assert reported(plan) == {
        "type": "Accepted", "status": "False", "reason": "TargetNotFound", "observedGeneration": 1,
        "message": "Service/default/cart does not exist.", "lastTransitionTime": NOW,
    }  # fmt: skip
    assert [(event.reason, event.after) for event in plan.events] == [("FailedReconcile", ("status",))]


def test_an_acceptance_in_another_controllers_words_costs_nothing():
    plan = run(plan_group_policy, tuning())
    assert (plan.writes, plan.events, plan.recheck_after) == ((), (), None)
    assert steps(run(plan_group_policy, tuning(new=True))) == "UpdateStatus"


def test_a_target_is_always_in_the_policys_own_namespace():
    policy = tuning(targetRef={"namespace": "other"})
    assert str(policy.target) == "Service/default/cart"
    assert "targetRef.namespace is ignored" in warnings(run(plan_group_policy, policy))


def test_only_the_health_fields_that_are_given_are_set_and_by_lattices_names():
    assert tuning().spec.health_check.to_api() == {}
    same = {
        "enabled": False, "protocol": "HTTPS", "protocolVersion": "HTTP2", "port": 9, "path": "/up",
        "healthyThresholdCount": 3, "unhealthyThresholdCount": 4,
    }  # fmt: skip
    check = same | {"intervalSeconds": 10, "timeoutSeconds": 2, "statusMatch": "200-299"}
    renamed = {"healthCheckIntervalSeconds": 10, "healthCheckTimeoutSeconds": 2}
    policy = tuning(healthCheck=check)
    health = same | renamed | {"matcher": {"httpCode": "200-299"}}
    assert policy.spec.health_check.to_api() == health
