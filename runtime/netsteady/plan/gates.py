"""The patches that set and inject pod readiness gates."""

from collections.abc import Iterable, Sequence
from typing import Any

from netsteady.model.gates import GateState, PodCondition, find_condition
from netsteady.model.objects import Meta
from netsteady.model.resources import PODS
from netsteady.plan import KubeCall, Write


def set_gate(
    pod: Meta, conditions: Iterable[PodCondition], gate: str, desired: GateState, now: str, reason: str
) -> Write | None:
    """The patch that brings one gate's condition to `wanted`, unless it is there already."""
    stored = find_condition(conditions, gate) or PodCondition()
    if GateState(stored.status, stored.reason, stored.message) == desired:
        return None
    # Text that is merely left out survives a strategic merge, and we would patch again for ever.
    condition = {
        "type": gate,
        "status": desired.status,
        "reason": desired.reason or None,
        "message": desired.message or None,
    }
    if stored.status != desired.status:
        condition["lastTransitionTime"] = now
    # A StatefulSet reuses pod names. With the UID, a late patch fails instead of landing on the replacement.
    body = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
    return Write(
        call=KubeCall("strategic-merge", PODS, PODS.key(pod.name, pod.namespace), body, "status"),
        action="OpenGate" if desired.status == "True" else "CloseGate",
        reason=reason,
        traffic="True" in (stored.status, desired.status) and stored.status != desired.status,
    )


def gates_patch(present: Sequence[str], desired: Sequence[str]) -> list[dict[str, Any]]:
    """The JSON Patch that gives a pod under admission exactly the `wanted` gates."""
    if list(present) == list(desired):
        return []
    return [{"op": "add", "path": "/spec/readinessGates", "value": [{"conditionType": g} for g in desired]}]
