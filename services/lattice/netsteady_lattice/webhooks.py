"""Gives the new pods of Lattice's backends the gate and the drain delay."""

import asyncio
from functools import partial

from netsteady.controller.runtime import Runtime
from netsteady.model.admission import AdmissionResponse
from netsteady.model.keys import Key
from netsteady.model.pods import NewPod
from netsteady.plan.drain import LATTICE_DELAY
from netsteady.plan.gates import GroupHealth, names_in
from netsteady.targets.health import HealthReads
from netsteady.targets.webhook import PodWebhook, Protection
from netsteady_lattice.aws.inventory import SHORT_AGE
from netsteady_lattice.cache import Cache
from netsteady_lattice.model.pods import GATE, INJECT_LABEL, ROUTES_NOTE
from netsteady_lattice.plan.pod_gate import group_health
from netsteady_lattice.plan.tags import may_hold

_LIST_AGE = 600  # seconds for which a standby's list of the account's groups is good


class Injector(PodWebhook):
    def __init__(self, runtime: Runtime, cache: Cache) -> None:
        super().__init__(
            runtime, cache.settings, label=INJECT_LABEL, services=cache.services, needs=cache.stores
        )
        self._cache, self._inventory = cache, cache.inventory
        self._health = HealthReads(self._read_health)

    def refuse(self, cause: str) -> AdmissionResponse:
        return AdmissionResponse(f"netsteady's lattice service has not yet seen the routes: {cause}")

    async def protection(self, pod: NewPod, namespace: str, services: list[Key], asked: bool) -> Protection:
        backends = [key for key in services if self._cache.is_backend(key, self._inventory.groups.find)]
        routes, warnings = names_in(pod, ROUTES_NOTE)
        if GATE in pod.gates:
            return Protection(pod.gates, LATTICE_DELAY, warnings)
        if routes or (backends and (asked or await self._serve(backends))):
            return Protection([*pod.gates, GATE], LATTICE_DELAY, warnings)
        return Protection(pod.gates, LATTICE_DELAY if backends else 0, warnings)

    async def _serve(self, backends: list[Key]) -> bool:
        reads = (self._health.get(key, partial(self._cache.backends.of, key)) for key in backends)
        return max(await asyncio.gather(*reads)) is GroupHealth.SERVING

    async def _read_health(self, service: Key) -> GroupHealth:
        health = await self._health_of_listed_groups(service, _LIST_AGE)
        if health in (GroupHealth.EMPTY, GroupHealth.UNUSED):  # the list may lack the group that serves
            health = await self._health_of_listed_groups(service, SHORT_AGE)
        return health

    async def _health_of_listed_groups(self, service: Key, list_age: float) -> GroupHealth:
        await self._inventory.refresh(list_age)
        owned = (
            group for owner in self._cache.owners_of(service) for group in self._inventory.groups.find(owner)
        )
        groups = (group for group in owned if group.usable and may_hold(group, service))
        found = await asyncio.gather(*map(self._inventory.read_targets, groups))
        return max((group_health(states) for states in found if states), default=GroupHealth.EMPTY)
