"""Policies and their surroundings, for the tests of their planners."""

import msgspec

from netsteady.plan import prerequisites
from netsteady_lattice.model import ADOPT, PREFIX
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.policy.precedence import PolicySnapshot
from netsteady_lattice.plan.policy.targets import ResolvedTarget
from netsteady_lattice.plan.tags import Identity

from .cases import only

NOW = "2026-01-01T00:00:00Z"
US = Identity("123456789012", "east", "vpc-1")
THEIRS = {PREFIX + "ManagedBy": "123456789012/west/vpc-1"}
HOTEL = ResolvedTarget("ServiceNetwork", "hotel", "sn-1", US.account)
MOTEL = ResolvedTarget("ServiceNetwork", "motel", "sn-2", US.account)
SHOP = ResolvedTarget("Service", "shop-default", "svc-1", US.account)


def make(
    model,
    name="p",
    target="Gateway/hotel",
    *,
    born=5,
    notes=None,
    deleting=False,
    new=False,
    adopts=False,
    **spec,
):
    """Unless `new`, it has its finalizer and is reported as accepted."""
    metadata = {
        "name": name,
        "namespace": "default",
        "generation": 1,
        "creationTimestamp": f"2025-01-0{born}T00:00:00Z",
        "deletionTimestamp": "2025-12-31T23:59:50Z" if deleting else None,
        "finalizers": [] if new else [model.finalizer],
        "annotations": {PREFIX + key: value for key, value in (notes or {}).items()},
    }
    metadata["annotations"] |= {ADOPT: "true"} if adopts else {}
    kind, target_name = target.split("/")
    group = getattr(model, "attaches_to", {}).get(kind, "")
    spec["targetRef"] = {"group": group, "kind": kind, "name": target_name} | spec.get("targetRef", {})
    status = spec.pop("status", {"conditions": [] if new else [true("Accepted")]})
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, model)


def true(kind):
    rest = {
        "message": "in other words",
        "observedGeneration": 1,
        "lastTransitionTime": "2025-01-01T00:00:00Z",
    }
    return {"type": kind, "status": "True", "reason": kind} | rest


def run(planner, policy, *observed, refusals=None, **scene):
    builder = PlanBuilder(policy.key, refusals or {})
    planner(builder, PolicySnapshot(policy, **{"now": NOW, "target": HOTEL} | scene), *observed)
    return builder.plan(10)


def steps(plan):
    """The actions in order. One that cannot be sent yet is in brackets."""
    held, found = set(), []
    for write in plan.writes:
        waits = write.waits_for or prerequisites(write) & held
        held |= {write.id} if waits else set()
        found.append(f"({write.action})" if waits else write.action)
    return " ".join(found)


def follows(plan, later, earlier):
    return only(plan, earlier).id in prerequisites(only(plan, later))


def reported(plan, kind="Accepted"):
    conditions = only(plan, "UpdateStatus").call.body["status"]["conditions"]
    return next(condition for condition in conditions if condition["type"] == kind)


def notes(plan):
    written = only(plan, "Annotate").call.body["metadata"]["annotations"]
    return {key.removeprefix(PREFIX): value for key, value in written.items()}


def warnings(plan):
    return " ".join(event.message for event in plan.events if event.type == "Warning")
