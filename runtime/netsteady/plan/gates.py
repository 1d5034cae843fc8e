"""Pod readiness gates: which new pods get one, and the patches that add and set them."""

import re
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any

from netsteady.model.endpoints import EndpointSlice
from netsteady.model.gates import GateState, PodCondition, find_condition
from netsteady.model.objects import Meta
from netsteady.model.pods import NewPod
from netsteady.model.resources import PODS
from netsteady.plan import KubeCall, Write

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


class GroupHealth(IntEnum):
    """A gate is added by default only if the highest value among its target groups is SERVING.

    A failing group would keep the gate closed whatever the others say, and the gate ignores an unused one.
    """

    EMPTY = 0  # no target has been checked yet
    UNUSED = 1
    SERVING = 2
    FAILING = 3  # in use, and no target is healthy


def presumed_health(last: GroupHealth | None, slices: Iterable[EndpointSlice]) -> GroupHealth:
    """A guess while AWS does not answer: the last known health, or SERVING if a pod is ready.

    New pods cannot be registered meanwhile, so a rollout without gates would empty the group.
    """
    if last is not None and last is not GroupHealth.EMPTY:
        return last
    endpoints = (endpoint for endpoint_slice in slices for endpoint in endpoint_slice.endpoints or ())
    ready = any(endpoint.conditions.ready is not False for endpoint in endpoints)
    return GroupHealth.SERVING if ready else GroupHealth.EMPTY


def names_in(pod: NewPod, key: str) -> tuple[list[str], list[str]]:
    """The objects that a pod lists in this label or annotation, and a warning if a name is malformed."""
    listed = f"{pod.labels.get(key, '')},{pod.annotations.get(key, '')}".split(",")
    names = dict.fromkeys(filter(None, map(str.strip, listed)))
    malformed = [name for name in names if not _NAME.fullmatch(name)]
    warnings = [f"netsteady ignores {name[:40]!r} in {key}: no object has such a name" for name in malformed]
    return [name for name in names if _NAME.fullmatch(name)], warnings[:1]


def set_gate(
    pod: Meta, conditions: Iterable[PodCondition], gate: str, desired: GateState, now: str, reason: str
) -> Write | None:
    """The patch that brings one gate's condition to `desired`, unless it is there already."""
    stored = find_condition(conditions, gate) or PodCondition()
    if stored.state == desired:
        return None
    # Send null: an omitted reason or message survives a strategic merge, and we would patch for ever.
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
    """The JSON Patch that gives a pod under admission exactly the `desired` gates."""
    if list(present) == list(desired):
        return []
    return [{"op": "add", "path": "/spec/readinessGates", "value": [{"conditionType": g} for g in desired]}]
