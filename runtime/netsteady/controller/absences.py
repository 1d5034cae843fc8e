"""Asks the API server whether an object is really absent before a write relies on that.

Watches of different kinds are not ordered, so an object missing from a cache may only be late. Nothing is
known about a kind that is not served, or whose CRD is being deleted.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import structs

from netsteady.controller.runtime import Runtime
from netsteady.feed.interest import State
from netsteady.feed.store import Store
from netsteady.model.errors import KubeError, Unavailable
from netsteady.model.keys import Key
from netsteady.model.objects import LifecycleMeta, Object
from netsteady.model.resources import CRDS, ENDPOINT_SLICES, Resource
from netsteady.plan import AwsCall, Plan, Problem, Write

_ROUNDS = 3  # an object that turns up may refer to another missing one
_RECHECK = 5.0
_GRACE = 60


class _Crd(msgspec.Struct):
    metadata: LifecycleMeta


async def confirmed_plan(runtime: Runtime, key: Key, make: Callable[[Key], Awaitable[Plan]]) -> Plan:
    """`make`'s plan, holding each write that relies on an absence the API server did not confirm.

    Awaits nothing after `make` unless a write relies on an absence or a deletion.
    """
    unconfirmed: dict[Key, str] = {}  # what each absence waits for; empty once it is confirmed
    for _ in range(_ROUNDS):
        plan = await (_plan_in_freeze(runtime, key, make) if runtime.departures_only else make(key))
        if await _goes_with_crd(runtime, key, plan):
            return _only_finalizer(plan)
        claimed = (key for write in plan.writes if not write.waits_for for key in write.rests_on)
        unread = [key for key in dict.fromkeys(claimed) if key not in unconfirmed]
        for absent in unread:
            unconfirmed[absent] = await _awaited(runtime, absent)
        if not any(absent in store for absent in unread for store in _stores(runtime, absent)):
            break
    return _held(plan, unconfirmed) if any(unconfirmed.values()) else plan


async def _plan_in_freeze(runtime: Runtime, key: Key, make: Callable[[Key], Awaitable[Plan]]) -> Plan:
    """Plan again after a live read of the departed pods: a frozen service's cache may be wrong."""
    plan = await make(key)
    if not (pods := {pod for write in plan.writes if write.departed for pod in write.pods}):
        return plan
    await asyncio.gather(*(store.read(pod) for pod in pods for store in _stores(runtime, pod)))
    plan = await make(key)
    writes = (
        replace(write, departed=write.departed and pods.issuperset(write.pods)) for write in plan.writes
    )
    return replace(plan, writes=tuple(writes))


async def _goes_with_crd(runtime: Runtime, key: Key, plan: Plan) -> bool:
    found = any(isinstance(write.call, AwsCall) for write in plan.writes) and runtime.find(key)
    if not found or not getattr(found[1], "deletion_timestamp", None):
        return False
    return await _crd_is_going(runtime, found[0])


async def _crd_is_going(runtime: Runtime, resource: Resource) -> bool:
    if not runtime.aws or not resource.group or resource == ENDPOINT_SLICES:
        return False
    try:
        found = await runtime.kube.read(CRDS, CRDS.key(str(resource)))
    except KubeError as error:
        if error.status == 403:  # a Role that was written for an earlier release
            return False
        raise
    return bool(found and msgspec.json.decode(found, type=_Crd).metadata.deletion_timestamp)


def _only_finalizer(plan: Plan) -> Plan:
    """Leave AWS alone: the object is being deleted only because its CRD is, as in an uninstall."""
    removals = (write for write in plan.writes if write.action == "RemoveFinalizer")
    return Plan(
        tuple(
            replace(write, after=(), waits_for="", reason="its CRD is being deleted") for write in removals
        ),
        ("Its CRD is being deleted, so what it has in AWS is left as it is.",),
        note=plan.note,
    )


def _held(plan: Plan, unconfirmed: dict[Key, str]) -> Plan:
    def awaited_by(write: Write) -> str:
        return "" if write.waits_for else next(filter(None, map(unconfirmed.get, write.rests_on)), "")

    if not (awaited := next(filter(None, map(awaited_by, plan.writes)), "")):
        return plan
    return replace(
        plan,
        writes=tuple(replace(write, waits_for=write.waits_for or awaited_by(write)) for write in plan.writes),
        problems=(
            *plan.problems,
            Problem("AbsenceUnconfirmed", f"A write waits for {awaited}", grace=_GRACE),
        ),
        recheck_after=min(plan.recheck_after or _RECHECK, _RECHECK),
    )


def _stores(runtime: Runtime, key: Key) -> list[Store[Any]]:
    of_kind = (store for store in runtime.stores if store.resource.kind == key.kind)
    return [store for store in of_kind if not key.name or store.scope.may_hold(key.namespace, key.name)]


async def _awaited(runtime: Runtime, absent: Key) -> str:
    stores = _stores(runtime, absent)
    if not stores:
        return f"a watch that could show {absent}"
    for store in stores:
        if store.state is State.NOT_SERVED:
            return f"{store.resource} to be served"
        try:
            if await _crd_is_going(runtime, store.resource):
                return f"the CRD {store.resource}, which is being deleted, to come back"
            if not absent.name:
                if late := await _first_late(store, absent.namespace):
                    return late
            elif await store.read(absent):
                return f"{absent}, which exists, to reach the cache"
        except (KubeError, Unavailable) as error:
            return f"the API server to confirm that {absent} is absent ({error})"
    return ""


async def _first_late(store: Store[Any], namespace: str) -> str:
    if (listed := await store.read_all(namespace)) is None:
        return f"{store.resource} to be served"
    for found in listed:
        key = store.resource.key(found.metadata.name, found.metadata.namespace)
        if _unversioned(found) != _unversioned(store.get(key)):
            return f"{key} to reach the cache"
    return ""


def _unversioned(obj: Object | None) -> Object | None:
    """The object without resourceVersion, which lags when only fields that we do not read change."""
    return obj and structs.replace(obj, metadata=structs.replace(obj.metadata, resource_version=""))
