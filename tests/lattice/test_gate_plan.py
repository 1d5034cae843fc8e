"""Which pods get the readiness gate, and when it opens."""

import msgspec
import pytest

from netsteady.model.endpoints import EndpointSlice
from netsteady.model.keys import Key
from netsteady_lattice.model.pods import GATE, Pod
from netsteady_lattice.plan.observed import Target, target_status
from netsteady_lattice.plan.pod_gate import (
    Group,
    PodEndpoint,
    Snapshot,
    plan_gates,
    unready_endpoints,
)

NOW = "2026-01-01T00:00:00Z"
CART, ADMIN = Key("Service", "shop", "cart"), Key("Service", "shop", "admin")
SEAT = PodEndpoint(Key("Pod", "shop", "web-0"), "u0", CART, "10.0.0.7")
TARGET = Target("10.0.0.7", 8080)
OURS, OTHER = {"conditionType": GATE}, {"conditionType": "example.com/other"}


def pod(gates=(OURS,), condition=None, **metadata):
    whole = {
        "metadata": {"name": "web-0", "namespace": "shop", "uid": "u0"} | metadata,
        "spec": {"readinessGates": gates},
        "status": {"conditions": [{"type": GATE} | condition] if condition else []},
    }
    return msgspec.convert(whole, Pod)


def group(state, in_use=True, target=TARGET, standby=False):
    return Group("k8s-shop-cart", in_use, {target}, {target: state} if state else {}, standby)


def planned(groups, subject=None, seats=(SEAT,), **more):
    groups = groups if isinstance(groups, dict) else {CART: groups}
    return plan_gates(Snapshot(now=NOW, pods=[(subject or pod(), seats)], groups=groups, **more))


def written(plan):
    (write,) = plan.writes
    (condition,) = write.call.body["status"]["conditions"]
    return condition["status"], condition["reason"]


STATES = {
    "a healthy target opens the gate": ([group("HEALTHY")], "True", "Healthy"),
    "so does one with checks off": ([group("UNAVAILABLE")], "True", "HealthCheckUnavailable"),
    "a first check is awaited": ([group("INITIAL")], "False", "Initial"),
    "a group that no rule uses cannot tell": ([group("UNUSED", False)], "False", "Unused"),
    "unless it is on standby": ([group("UNUSED", False, standby=True)], "True", "Standby"),
    "all of them must be": ([group("UNUSED", False, standby=True), group("UNUSED")], "False", "Unused"),
    "standby excuses no failed check": ([group("UNHEALTHY", standby=True)], "False", "Unhealthy"),
    "an unlisted target is not found": ([group("")], "False", "TargetNotFound"),
    "nor is one of a backend with no group yet": ([], "False", "TargetNotFound"),
    "a draining target is unhealthy": ([group("DRAINING")], "False", "Unhealthy"),
    "every group in use is needed": ([group("HEALTHY"), group("UNHEALTHY")], "False", "Unhealthy"),
    "even one that lacks the target": ([group("HEALTHY"), group("")], "False", "TargetNotFound"),
    "unused groups are ignored": ([group("UNUSED"), group("", False), group("HEALTHY")], "True", "Healthy"),
    "a checked target shows that its group is in use": (
        [group("HEALTHY"), group("INITIAL", False)], "False", "Initial",
    ),
    "a group for a port that the pod lacks is ignored": (
        [group("HEALTHY"), group("", target=Target("10.0.0.8", 9090))], "True", "Healthy",
    ),
    "the same address on an old port proves nothing": (
        [Group("g", True, {TARGET}, {Target("10.0.0.7", 80): "HEALTHY"})], "False", "TargetNotFound",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("groups", "status", "reason"), STATES.values(), ids=list(STATES))
def test_the_condition_follows_the_targets_and_is_polled_until_true(groups, status, reason):
    plan = planned(groups)
    assert written(plan) == (status, reason)
    assert plan.recheck_after == (None if status == "True" else 10)


def test_the_patch_touches_one_condition_of_one_incarnation_of_the_pod():
    (write,) = planned([group("UNHEALTHY")]).writes
    assert (write.call.verb, write.call.subresource) == ("strategic-merge", "status")
    assert write.call.body["metadata"] == {"uid": "u0"}
    assert write.call.body["status"]["conditions"][0]["message"] == "Target health check status: UNHEALTHY"


def test_the_gate_and_its_explanation_give_lattices_reason():
    plan = planned([group(target_status("UNHEALTHY", "ConnectionTimeout"))])
    assert plan.writes[0].call.body["status"]["conditions"][0]["message"].endswith("(ConnectionTimeout)")
    assert "is UNHEALTHY (ConnectionTimeout) in" in plan.explanation[0]


def test_a_pod_behind_two_services_needs_both():
    seats = (SEAT, SEAT._replace(service=ADMIN))
    plan = planned({CART: [group("HEALTHY")], ADMIN: [group("INITIAL")]}, seats=seats)
    assert written(plan) == ("False", "Initial")
    assert written(planned({CART: [group("HEALTHY")]}, seats=seats)) == ("True", "Healthy")
    unread = planned({CART: [group("HEALTHY")]}, seats=seats, unread={ADMIN: "Throttled"})
    assert (unread.writes, unread.recheck_after) == ((), 10)


QUIET = {
    "an open gate is final": ({"subject": pod(condition={"status": "True"})}, "has passed"),
    "a pod without the gate": ({"subject": pod([OTHER])}, "lacks the gate"),
    "a pod that is being deleted": ({"subject": pod(deletionTimestamp=NOW)}, "being deleted"),
    "a pod in no slice": ({"seats": ()}, "no Service lists it"),
    "the endpoint of an earlier pod of that name": ({"subject": pod(uid="u1")}, "no Service lists it"),
    "a Service that is no backend": ({"seats": [SEAT._replace(service=ADMIN)]}, "none of its Services"),
    "a condition that is right already": (
        {"subject": pod(condition={"status": "False", "reason": "Initial"})},
        "10.0.0.7:8080 is INITIAL in k8s-shop-cart",
    ),
}


@pytest.mark.parametrize(("scene", "words"), QUIET.values(), ids=list(QUIET))
def test_nothing_is_written_and_the_plan_says_why(scene, words):
    plan = planned([group("INITIAL")], **scene)
    assert plan.writes == ()
    assert words in plan.explanation[0]


@pytest.mark.parametrize(
    ("conditions", "seated"),
    [
        ({"ready": False}, True),
        ({"ready": True, "serving": False}, True),
        ({"ready": True}, False),
        ({}, False),
        ({"ready": False, "terminating": True}, False),
    ],
)
def test_only_a_pod_that_is_not_ready_and_not_terminating_has_a_seat(conditions, seated):
    endpoint = {"addresses": ["10.0.0.7"], "conditions": conditions}
    whole = {
        "metadata": {"namespace": "shop", "labels": {"kubernetes.io/service-name": "cart"}},
        "endpoints": [endpoint, endpoint | {"targetRef": {"kind": "Pod", "name": "web-0", "uid": "u0"}}],
    }
    assert list(unready_endpoints(msgspec.convert(whole, EndpointSlice))) == [SEAT] * seated
