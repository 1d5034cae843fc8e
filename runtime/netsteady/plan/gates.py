"""The patches that set and inject pod readiness gates."""

from collections.abc import Iterable, Sequence
from typing import Any

from netsteady.model.gates import GateState, PodCondition, find_condition
from netsteady.model.objects import Meta
from netsteady.model.resources import PODS
from netsteady.plan import KubeCall, Write


def set_gate(
    pod: Meta, conditions: Iterable[PodCondition], gate: str, wanted: GateState, now: str, reason: str
) -> Write | None:
    """The patch that brings one gate's condition to `wanted`, unless it is there already."""
    stored = find_condition(conditions, gate) or PodCondition()
    if GateState(stored.status, stored.reason, stored.message) == wanted:
        return None
    # Text that is merely left out survives a strategic merge, and we would patch again for ever.
    condition = {
        "type": gate,
        "status": wanted.status,
        "reason": wanted.reason or None,
        "message": wanted.message or None,
    }
    if stored.status != wanted.status:
        condition["lastTransitionTime"] = now
    # A StatefulSet reuses pod names. With the UID, a late patch fails instead of landing on the replacement.
    body = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
    return Write(
        call=KubeCall("strategic-merge", PODS, PODS.key(pod.name, pod.namespace), body, "status"),
        action="OpenGate" if wanted.status == "True" else "CloseGate",
        reason=reason,
        traffic="True" in (stored.status, wanted.status) and stored.status != wanted.status,
    )


def gates_patch(present: Sequence[str], wanted: Sequence[str]) -> list[dict[str, Any]]:
    """The JSON Patch that gives a pod under admission exactly the `wanted` gates."""
    if list(present) == list(wanted):
        return []
    return [{"op": "add", "path": "/spec/readinessGates", "value": [{"conditionType": g} for g in wanted]}]
