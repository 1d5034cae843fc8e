"""Confirms the absences that writes rest on.

Watches of different kinds keep no order, so an object that a cache lacks may only be late. And a kind
that is not served says nothing of its objects.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from msgspec import structs

from netsteady.controller.runtime import Runtime
from netsteady.feed.interest import State
from netsteady.feed.store import Store
from netsteady.model.errors import KubeError, Unavailable
from netsteady.model.keys import Key
from netsteady.model.objects import Object
from netsteady.plan import Plan, Problem, Write

_ROUNDS = 3  # what turns up may refer to something else that is missing
_RECHECK = 5.0
_GRACE = 60


async def confirmed_plan(runtime: Runtime, key: Key, make: Callable[[Key], Awaitable[Plan]]) -> Plan:
    """`make`'s plan, with each write held whose absences the API server did not vouch for.

    It awaits nothing after `make` unless some write rests on an absence.
    """
    doubts: dict[Key, str] = {}  # what each absence waits for; empty once it is confirmed
    for _ in range(_ROUNDS):
        plan = await make(key)
        claimed = (key for write in plan.writes if not write.waits_for for key in write.rests_on)
        unread = [key for key in dict.fromkeys(claimed) if key not in doubts]
        for absent in unread:
            doubts[absent] = await _doubt(runtime, absent)
        if not any(absent in store for absent in unread for store in _stores(runtime, absent)):
            break
    return _held(plan, doubts) if any(doubts.values()) else plan


def _held(plan: Plan, doubts: dict[Key, str]) -> Plan:
    def doubt(write: Write) -> str:
        return "" if write.waits_for else next(filter(None, map(doubts.get, write.rests_on)), "")

    if not (awaited := next(filter(None, map(doubt, plan.writes)), "")):
        return plan
    return replace(
        plan,
        writes=tuple(replace(write, waits_for=write.waits_for or doubt(write)) for write in plan.writes),
        problems=(
            *plan.problems,
            Problem("AbsenceUnconfirmed", f"A write waits for {awaited}", grace=_GRACE),
        ),
        recheck_after=min(plan.recheck_after or _RECHECK, _RECHECK),
    )


def _stores(runtime: Runtime, key: Key) -> list[Store[Any]]:
    of_kind = (store for store in runtime.stores if store.resource.kind == key.kind)
    return [store for store in of_kind if not key.name or store.scope.may_hold(key.namespace, key.name)]


async def _doubt(runtime: Runtime, absent: Key) -> str:
    stores = _stores(runtime, absent)
    if not stores:
        return f"a watch that could show {absent}"
    for store in stores:
        if store.state is State.NOT_SERVED:
            return f"{store.resource} to be served"
        try:
            if not absent.name:
                if late := await _first_late(store, absent.namespace):
                    return late
            elif await store.read(absent):
                return f"a plan that knows of {absent}"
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
    """The gateway sends nothing for a change to fields that we do not read, so versions may differ."""
    return obj and structs.replace(obj, metadata=structs.replace(obj.metadata, resource_version=""))
