"""From a policy's target to the Lattice resource that it stands for, and to the policies that share it."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from netsteady.feed.store import Store
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp_at
from netsteady_lattice.aws.inventory import Inventory
from netsteady_lattice.cache import Cache
from netsteady_lattice.cache.policies import Policies, PolicyIndex, network_slot
from netsteady_lattice.plan.observed import Network
from netsteady_lattice.plan.policy.precedence import (
    P,
    PolicySnapshot,
    ResolvedTarget,
    flaw,
    network_target,
    winner,
)
from netsteady_lattice.plan.policy.targets import resolve_network, resolve_service


class TargetResolver:
    def __init__(self, cache: Cache, inventory: Inventory, policies: Policies) -> None:
        self._cache, self._inventory, self._policies = cache, inventory, policies
        self.target_stores: dict[str, Store[Any]] = {
            "Gateway": cache.gateways,
            "Service": cache.services,
            "ServiceExport": cache.exports,
            **cache.routes,
        }

    async def snapshot(self, index: PolicyIndex[P], policy: P) -> PolicySnapshot[P]:
        snapshot, target = PolicySnapshot(policy, timestamp_at(time.time())), policy.target
        if target is None or flaw(policy):
            return snapshot
        if absence := self._absence(target):
            return replace(snapshot, missing=absence)
        found: ResolvedTarget | str | None = None
        if target.kind == "Gateway":
            found = await self._network(self._inventory.network_name(target.name))
        elif target.kind in self._cache.routes:
            await self._inventory.refresh()
            found = self._service(target)
        if isinstance(found, str):
            return replace(snapshot, missing=found)
        slots = [index.slot(target), *(self._slots(found) if found else ())]
        return replace(snapshot, target=found, rivals=self._present(index.candidates(slots)))

    async def successor(self, index: PolicyIndex[P], policy: P, target: ResolvedTarget) -> P | None:
        """The policy that would win the resource without this one."""
        return winner(self._present(self._others(index, policy, target)))

    def absent(self, index: PolicyIndex[P], policy: P, target: ResolvedTarget) -> tuple[Key, ...]:
        """The missing targets that keep other policies from winning it."""
        targets = (other.target for other in self._others(index, policy, target) if winner([other]))
        return tuple(key for key in targets if key and key not in self.target_stores[key.kind])

    def _others(self, index: PolicyIndex[P], policy: P, target: ResolvedTarget) -> list[P]:
        return [
            candidate for candidate in index.candidates(self._slots(target)) if candidate.key != policy.key
        ]

    async def closing(self, target: ResolvedTarget) -> tuple[Key, ...]:
        """The resource's routes that are being deleted. For a network, only if their Gateway is too."""
        cache, keys = self._cache, self._slots(target)
        if target.type == "Service":
            for key in keys:  # the policy's deletion may have reached the cache first
                await cache.routes[key.kind].read(key)
        else:
            network = Network(target.id, "", target.name)
            gateways = self._inventory.standing_for([network], cache.gateways.keys())
            going = [
                key
                for key in gateways
                if (found := await cache.gateways.read(key)) and found.metadata.deletion_timestamp
            ]
            keys = [route for key in going for route in cache.routes_with(key)]
        routes = filter(None, map(cache.route, keys))
        return tuple(
            route.key for route in routes if route.metadata.deletion_timestamp and cache.is_our_duty(route)
        )

    def with_aliases(self, slots: Iterable[Key]) -> Iterator[Key]:
        for slot in slots:
            yield slot
            for network in self._inventory.networks.find(slot.name) if not slot.namespace else ():
                yield from self._slots(network_target(network))

    def _slots(self, target: ResolvedTarget) -> list[Key]:
        if target.type == "ServiceNetwork":  # a Gateway may be named after either
            return [network_slot(target.name), network_slot(target.id)]
        service = self._inventory.services.get(target.id)
        route = service and self._inventory.identity.route_of(service)
        return [route] if route else []

    def _present(self, policies: list[P]) -> list[P]:
        return [policy for policy in policies if policy.target and not self._absence(policy.target)]

    def _absence(self, target: Key) -> str:
        if target not in self.target_stores[target.kind]:
            return f"{target} does not exist."
        if target.kind == "Gateway" and not self._cache.our_gateway(target):
            return f"{target} is not of a VPC Lattice class."
        return ""

    async def _network(self, name: str) -> ResolvedTarget | str:
        found = await self._inventory.find_networks(name)
        return resolve_network(name, found, self._policies.networks.get(network_slot(name)))

    def _service(self, key: Key) -> ResolvedTarget | str:
        route = self._cache.route(key)
        ours = route and any(map(self._cache.our_gateway, route.gateway_keys()))
        return resolve_service(key, self._inventory.service_for(key), route if ours else None)
