"""A policy's snapshot: the Lattice resource that its target stands for, and the policies that share it."""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Generic

from netsteady.model.keys import Key
from netsteady.model.objects import timestamp_at
from netsteady_lattice.aws.policies import read_auth, read_links
from netsteady_lattice.cache import Cache
from netsteady_lattice.cache.policies import PolicyIndex, network_slot, network_slots
from netsteady_lattice.plan.observed import ObservedService
from netsteady_lattice.plan.policy.auth import RESOURCE_ID, Auth
from netsteady_lattice.plan.policy.precedence import P, PolicySnapshot, flaw, winner
from netsteady_lattice.plan.policy.targets import (
    ResolvedTarget,
    network_target,
    resolve_network,
    resolve_service,
    service_target,
)
from netsteady_lattice.plan.policy.vpc import RESOURCE_ARN, VpcLink


class PolicySnapshots(Generic[P]):
    def __init__(self, index: PolicyIndex[P], cache: Cache) -> None:
        self._index, self._cache, self._inventory = index, cache, cache.inventory
        self.target_stores = {store.resource.kind: store for store in cache.stores}

    async def take(self, policy: P) -> PolicySnapshot[P]:
        snapshot, target = PolicySnapshot(policy, timestamp_at(time.time())), policy.target
        if target is None or flaw(policy):
            return snapshot
        if absence := self._absence(target):
            return replace(snapshot, missing=absence)
        if isinstance(found := await self._resolve(target), str):
            return replace(snapshot, missing=found)
        slots = [self._index.slot(target), *(self._slots(found) if found else ())]
        return replace(snapshot, target=found, rivals=self._present(self._index.candidates(slots)))

    def _succession(self, policy: P, target: ResolvedTarget) -> dict[str, Any]:
        """Who would win the resource without this policy, and the missing targets that bar others."""
        others = [one for one in self._index.candidates(self._slots(target)) if one.key != policy.key]
        targets = (other.target for other in others if winner([other]))
        absent = tuple(key for key in targets if key and key not in self.target_stores[key.kind])
        return {"successor": winner(self._present(others)), "absent": absent}

    async def vpc_links(self, policy: P) -> list[VpcLink]:
        recorded = policy.metadata.note(RESOURCE_ARN) or ""
        links = await read_links(self._inventory.reader, self._inventory.identity.vpc, recorded)
        return [replace(link, **self._succession(policy, link.network)) for link in links]

    async def auth(self, policy: P, target: ResolvedTarget, leaving: bool) -> Auth | None:
        service = self._inventory.services.get(target.id)
        # Another cluster may have taken the service over since its tags were listed.
        if service and not self._inventory.identity.manages(await self._inventory.read_tags(service.arn)):
            return None
        observed = await read_auth(self._inventory.reader, target)
        return observed and replace(
            observed,
            closing=await self._closing(target) if leaving else (),
            **self._succession(policy, target),
            recorded=any(one.metadata.note(RESOURCE_ID) == target.id for one in self._index.store.values()),
        )

    async def recorded_target(self, policy: P, id_: str) -> ResolvedTarget | None:
        """The target in the annotation, checked: an edit must not turn off another team's auth."""
        if id_.startswith("sn-"):
            return next(map(network_target, await self._inventory.find_networks(id_)), None)
        if not re.fullmatch(r"svc-[0-9a-z]{17}", id_):
            return None
        # Read it directly: lists lag, and a service that we missed would keep auth on for ever.
        service = await self._inventory.read_service(ObservedService(id=id_, arn="", name=""))
        if service and (route := self._inventory.identity.route_of(service)):
            return service_target(service) if route.namespace == policy.key.namespace else None
        return None

    async def _closing(self, target: ResolvedTarget) -> tuple[Key, ...]:
        """The resource's routes that are being deleted. For a network, only if their Gateway is too."""
        cache, keys = self._cache, self._slots(target)
        if target.type == "Service":
            for key in keys:  # the policy's deletion may have reached the cache first
                await cache.routes[key.kind].read(key)
        else:
            gateways = cache.gateways_for({target.id, target.name})
            going = [key for key in gateways if (found := await cache.gateways.read(key)) and found.deleting]
            keys = [route for key in going for route in cache.routes_with(key)]
        routes = filter(None, map(cache.route, keys))
        return tuple(one.key for one in routes if one.metadata.deletion_timestamp and cache.is_our_duty(one))

    def with_aliases(self, slots: Iterable[Key]) -> Iterator[Key]:
        for slot in slots:
            yield slot
            for network in self._inventory.networks.find(slot.name) if not slot.namespace else ():
                yield from network_slots(network)

    def _slots(self, target: ResolvedTarget) -> list[Key]:
        if target.type == "ServiceNetwork":
            return network_slots(target)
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

    async def _resolve(self, target: Key) -> ResolvedTarget | str | None:
        """None for a Service or an export, which stands for no one resource."""
        cache, inventory = self._cache, self._inventory
        if target.kind == "Gateway":
            found = await inventory.find_networks(name := inventory.network_name(target.name))
            return resolve_network(name, found, cache.networks.get(network_slot(name)))
        if target.kind not in cache.routes:
            return None
        await inventory.refresh()
        ours = route if (route := cache.route(target)) and cache.our_parents(route) else None
        return resolve_service(target, inventory.service_for(target), ours)
