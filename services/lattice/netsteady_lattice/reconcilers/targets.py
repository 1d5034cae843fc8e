"""Keeps groups' targets in step with endpoints. The work key is one owner's use of one Service, so an
endpoint change reads and writes the groups concerned and nothing else."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from netsteady.feed.store import Change, Store
from netsteady.model.endpoints import EndpointSlice
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Outcome, Plan, Result, Write
from netsteady_lattice.aws.inventory import Inventory
from netsteady_lattice.cache import Cache
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.observed import ObservedGroup, Target, TargetStates
from netsteady_lattice.plan.specs import GroupSpec, upkeep
from netsteady_lattice.plan.tags import backend_of
from netsteady_lattice.plan.targets import deregister, register
from netsteady_lattice.reconcilers.base import AwsReconciler
from netsteady_lattice.settings import Settings

# For this long, targets that were just made right are taken to be right. It spares the read after each
# write, and those that a rollout would cause by flipping endpoints' readiness.
_TRUST = 10.0


class Served(NamedTuple):
    group: ObservedGroup
    states: TargetStates
    wanted: frozenset[Target]


@dataclass(slots=True)
class _Note:
    digest: int  # of the groups and the targets that they should have
    outstanding: int  # writes and reads that have yet to succeed before they have those
    complaints: list[str]


def work_key(owner: Key, service: Key) -> Key:
    return Key("Targets", owner.namespace, f"{owner.kind}:{owner.name}:{service.namespace}:{service.name}")


def _parts(key: Key) -> tuple[Key, Key]:
    kind, name, service = key.name.split(":", 2)
    return Key(kind, key.namespace, name), Key("Service", *service.split(":", 1))


class TargetsReconciler(AwsReconciler):
    def __init__(
        self, mirror: Cache, inventory: Inventory, settings: Settings, plan_owner: Callable[[Key], None]
    ) -> None:
        super().__init__(
            "targets", inventory, needs=mirror.needs, workers=settings.route_workers, resync=settings.resync
        )
        self._cache, self._plan_owner = mirror, plan_owner
        self._right: dict[Key, tuple[int, float]] = {}  # digest and time, oldest first
        self._complaints: dict[Key, dict[Key, list[str]]] = {}  # by owner
        mirror.services.on_change(lambda change: self.endpoints_changed(change.key))
        mirror.slices.on_change(self._slice_changed)
        inventory.groups.on_change(self._group_changed)

    def _slice_changed(self, change: Change[EndpointSlice]) -> None:
        for namespace, name in {each.service for each in change.versions}:
            self.endpoints_changed(Key("Service", namespace, name))

    def _group_changed(self, old: ObservedGroup | None, new: ObservedGroup | None) -> None:
        """Once a group is in use, this reconciler takes its targets over from the route's."""
        if old and new and new.users and not old.users and (owner := self.inventory.identity.owner_of(new)):
            for key in self.keys_of(owner):
                self.enqueue(key)

    def keys(self) -> Iterable[Key]:
        stores: list[Store[Any]] = [*self._cache.routes.values(), self._cache.exports]
        return [key for store in stores for owner in store.keys() for key in self.keys_of(owner)]  # noqa: SIM118

    def keys_of(self, owner: Key) -> list[Key]:
        export, route = self._cache.exports.get(owner), self._cache.route(owner)
        if route and self._cache.is_our_duty(route):
            services = [key for key in route.backend_keys() if key.kind == "Service"]
        else:
            services = [export.service_key] if export else []
        return [work_key(owner, service) for service in services]

    def complaints(self, owner: Key) -> list[str]:
        """What AWS has refused for the targets of this route or export."""
        return [each for _, found in sorted(self._complaints.get(owner, {}).items()) for each in found]

    def forget_all(self) -> None:
        super().forget_all()
        self._right.clear()
        self._complaints.clear()

    def endpoints_changed(self, service: Key) -> None:
        for owner in self._cache.owners_of(service):
            self.wake(work_key(owner, service), Priority.URGENT)
            groups = self.inventory.groups.find(owner)
            filling = any(not g.users and backend_of(g) == service for g in groups)
            if filling and owner.kind != "ServiceExport":
                self._plan_owner(owner)

    def distrust(self, owner: Key) -> None:
        """The owner's own reconcile has written targets."""
        for key in self.keys_of(owner):
            self._right.pop(key, None)

    async def behind(self, service: Key) -> list[Served]:
        """Every live group that a Service's endpoints belong in, with its targets as they are now."""
        await self.inventory.refresh()
        pairs = [pair for owner in self._cache.owners_of(service) for pair in self._groups(owner, service)]
        states = await asyncio.gather(*(self.inventory.read_targets(group) for _, group in pairs))
        return [
            Served(group, found, self._cache.endpoints(spec, group.address_type))
            for (spec, group), found in zip(pairs, states, strict=True)
            if found is not None
        ]

    async def plan(self, key: Key) -> Plan:
        return await self._plan(key, trusting=True)

    async def explain(self, key: Key) -> Plan:
        return await self._plan(key, trusting=False)

    async def _plan(self, key: Key, *, trusting: bool) -> Plan:
        owner, service = _parts(key)
        if key not in self.keys_of(owner):
            return Plan()
        # However old the lists are: an endpoint change must not wait for the whole account to be read.
        await self.inventory.refresh(float("inf"))
        # Until a route's rules use a group, filling it is a step of the route's own plan.
        pairs = [
            (spec, group) for spec, group in self._groups(owner, service) if spec.exported or group.users
        ]
        digest, at = self._right.get(key, (0, 0.0))
        if not pairs or (trusting and digest == self._digest(pairs) and time.monotonic() - at < _TRUST):
            return Plan()

        script, live = PlanBuilder(owner, self.refusals(key)), {}
        for _, group in pairs:
            try:
                if (states := await self.inventory.read_targets(group)) is None:
                    self._plan_owner(owner)
                else:
                    live[group.id] = states
            except AwsError as error:
                if len(pairs) == 1:  # with several, the others go ahead
                    raise
                script.wait(f"The targets of {group.name} cannot be read: {error}")
        if service not in self._cache.services:
            await self._cache.services.read(service)
        unreadable = any(each.namespace == service.namespace for each in self._cache.slices.unknown)
        for spec, group in pairs:
            if group.id in live:
                wanted = self._cache.endpoints(spec, group.address_type)
                register(script, group.id, group.name, wanted, live[group.id])
                with script.behind(waits_for="an EndpointSlice that cannot be decoded" if unreadable else ""):
                    deregister(script, group.id, group.name, wanted, live[group.id])
        note = _Note(self._digest(pairs), len(script.writes) + len(pairs) - len(live), script.complaints())
        return replace(script.plan(self.poll(key)), note=note)

    def written(self, key: Key, plan: Plan, write: Write, outcome: Outcome) -> bool:
        plan.note.outstanding -= outcome.result is Result.APPLIED and not outcome.reply.get("unsuccessful")
        return super().written(key, plan, write, outcome)

    def finished(self, key: Key, plan: Plan) -> None:
        super().finished(key, plan)
        note, now, owner = plan.note, time.monotonic(), _parts(key)[0]
        if note:
            self._right.pop(key, None)
            if not note.outstanding:
                self._right[key] = note.digest, now
        while self._right and now - self._right[oldest := next(iter(self._right))][1] > _TRUST:
            del self._right[oldest]
        before = self.complaints(owner)
        others = {each: found for each, found in self._complaints.pop(owner, {}).items() if each != key}
        if kept := others | ({key: note.complaints} if note and note.complaints else {}):
            self._complaints[owner] = kept
        if self.complaints(owner) != before:
            self._plan_owner(owner)

    def _groups(self, owner: Key, service: Key) -> list[tuple[GroupSpec, ObservedGroup]]:
        groups = self.inventory.groups.find(owner)
        pairs = upkeep(self._cache.group_specs(owner, groups), groups)
        return [(spec, group) for spec, group in pairs if spec.service == service]

    def _digest(self, pairs: list[tuple[GroupSpec, ObservedGroup]]) -> int:
        return hash(
            tuple((group.id, self._cache.endpoints(spec, group.address_type)) for spec, group in pairs)
        )
