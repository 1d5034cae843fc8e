"""The Kubernetes writes that several planners make."""

from collections.abc import Mapping, Sequence
from typing import Any

from netsteady.model.objects import Json, LifecycleMeta, Meta
from netsteady.model.resources import Resource
from netsteady.plan import KubeCall, Write


def guarded_patch(resource: Resource, meta: Meta, body: Mapping[str, Any], subresource: str = "") -> KubeCall:
    """A merge patch that can land only on the version that it was planned from.

    The UID alone would not do: a custom resource's /status ignores it.
    """
    guard = {"uid": meta.uid, "resourceVersion": meta.resource_version}
    patch = {**body, "metadata": {**body.get("metadata", {}), **guard}}
    return KubeCall("merge", resource, resource.key(meta.name, meta.namespace), patch, subresource)


def add_finalizer(resource: Resource, meta: LifecycleMeta, finalizer: str, reason: str) -> Write:
    """The write's id is the finalizer's name, for use in `after`."""
    call = guarded_patch(resource, meta, {"metadata": {"finalizers": [*meta.finalizers, finalizer]}})
    return Write(call=call, action="AddFinalizer", reason=reason, id=finalizer)


def remove_finalizer(
    resource: Resource, meta: LifecycleMeta, finalizer: str, reason: str, after: tuple[str, ...] = ()
) -> Write:
    others = [other for other in meta.finalizers if other != finalizer]
    call = guarded_patch(resource, meta, {"metadata": {"finalizers": others}})
    return Write(call=call, action="RemoveFinalizer", reason=reason, after=after)


def condition(kind: str, holds: bool, reason: str, message: str, generation: int) -> Json:
    fields = {"reason": reason, "message": message, "observedGeneration": generation}
    return {"type": kind, "status": str(holds), **fields}


def merge_conditions(stored: Sequence[Json], desired: Sequence[Json], now: str) -> list[Json]:
    """Merge `desired` into `stored` by type, keeping the order.

    lastTransitionTime changes only with the status, so the result equals `stored` if nothing changed.
    """
    merged = {condition.get("type"): condition for condition in stored}
    for new in desired:
        old = merged.get(new["type"], {})
        since = old.get("lastTransitionTime", now) if old.get("status") == new["status"] else now
        merged[new["type"]] = new | {"lastTransitionTime": since}
    return list(merged.values())
