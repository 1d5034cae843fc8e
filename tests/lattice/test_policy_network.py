"""ServiceNetwork's plans."""

import pytest

from netsteady.model.keys import Key
from netsteady.plan.refusals import Refusal
from netsteady_lattice.model.policies import ServiceNetwork
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.observed import Network
from netsteady_lattice.plan.service_network import NetworkSnapshot, plan_network

from .cases import only
from .policy_cases import NOW, THEIRS, US, follows, make, reported, steps, true

OBSERVED = Network("sn-1", "arn:sn-1", "hotel")
STATUS = {
    "conditions": [true("Accepted"), true("Programmed")],
    "serviceNetworkARN": OBSERVED.arn,
    "serviceNetworkID": OBSERVED.id,
}
SETTLED = make(ServiceNetwork, "hotel", status=STATUS)
GOING = make(ServiceNetwork, "hotel", status=STATUS, deleting=True)


def plan(obj, refusals=None, **scene):
    builder = PlanBuilder(obj.key, refusals or {})
    plan_network(
        builder,
        NetworkSnapshot(obj=obj, now=NOW, identity=US, **{"found": [OBSERVED], "tags": US.tags} | scene),
    )
    return builder.plan(10)


def test_a_missing_network_is_created_and_its_id_reported_but_no_vpc_is_associated():
    found = plan(make(ServiceNetwork, "hotel", new=True, notes={"tags": "a=b"}), found=[])
    assert steps(found) == "AddFinalizer CreateServiceNetwork UpdateStatus"
    assert only(found, "CreateServiceNetwork").call.params == {"name": "hotel", "tags": US.tags | {"a": "b"}}
    assert only(found, "UpdateStatus").call.body["status"].keys() == STATUS.keys()
    assert follows(found, "UpdateStatus", "CreateServiceNetwork")
    assert [reported(found, kind)["status"] for kind in ("Accepted", "Programmed")] == ["True", "True"]


CASES = {
    "a settled one costs nothing": (SETTLED, {}, ""),
    "a network with no owner is only used": (SETTLED, {"tags": {}}, ""),
    "or adopted if asked": (
        make(ServiceNetwork, "hotel", status=STATUS, adopts=True),
        {"tags": {}},
        "TagResource",
    ),
    "deletion deletes ours": (GOING, {}, "DeleteServiceNetwork RemoveFinalizer"),
    "and leaves another owner's": (GOING, {"tags": THEIRS}, "RemoveFinalizer"),
    "and adopts none in order to delete it": (GOING, {"tags": {}}, "RemoveFinalizer"),
    "a network that is gone is done": (GOING, {"found": []}, "RemoveFinalizer"),
}


@pytest.mark.parametrize(("obj", "scene", "expected"), CASES.values(), ids=list(CASES))
def test_plan(obj, scene, expected):
    assert steps(plan(obj, **scene)) == expected


QUOTA = {
    ("CreateServiceNetwork", "hotel"): Refusal("ServiceQuotaExceededException", "50 networks", due=False)
}
IN_USE = {("DeleteServiceNetwork", "hotel"): Refusal("ConflictException", "associated", False, due=False)}
FAILURES = {
    "another owner": (SETTLED, {"tags": THEIRS}, "ReconcileError", "managed by 123456789012/west"),
    "unreadable tags": (SETTLED, {"tags": None}, "ReconcileError", "cannot be read"),
    "two of that name": (SETTLED, {"found": [OBSERVED, OBSERVED]}, "ReconcileError", "Several"),
    "an illegal name": (make(ServiceNetwork, "a.b"), {"found": []}, "ReconcileError", "single hyphens"),
    "a refused create": (SETTLED, {"found": [], "refusals": QUOTA}, "ReconcileError", "50 networks"),
    "a Gateway": (GOING, {"gateways": [Key("Gateway", "a", "hotel")]}, "DeleteBlocked", "Gateway/a/hotel"),
    "associations": (GOING, {"refusals": IN_USE}, "DeleteError", "associated"),
}


@pytest.mark.parametrize(("obj", "scene", "reason", "words"), FAILURES.values(), ids=list(FAILURES))
def test_an_obstacle_is_reported_and_nothing_else_is_sent(obj, scene, reason, words):
    found = plan(obj, **scene)
    assert [step for step in steps(found).split() if not step.startswith("(")] == ["UpdateStatus"]
    programmed = reported(found, "Programmed")
    assert (programmed["status"], programmed["reason"]) == ("False", reason)
    assert words in programmed["message"]
