"""Reconciles ServiceNetworks."""

import time

from netsteady.model.keys import Key
from netsteady.model.objects import timestamp_at
from netsteady.plan import Plan
from netsteady_lattice.cache import Cache
from netsteady_lattice.model.policies import ServiceNetwork
from netsteady_lattice.plan.observed import Network, Tags
from netsteady_lattice.plan.service_network import NetworkSnapshot, plan_network
from netsteady_lattice.reconcilers.base import ObjectReconciler


class ServiceNetworkReconciler(ObjectReconciler[ServiceNetwork]):
    def __init__(self, cache: Cache) -> None:
        super().__init__(cache.networks, cache, [cache.gateways, cache.classes])
        self._deleting = self.store.index(lambda network: [network.deleting])
        self.store.on_change(lambda change: self.enqueue(change.key))
        cache.gateways.on_change(lambda _: self._plan_deletions())
        cache.classes.on_change(lambda _: self._plan_deletions())
        self.inventory.networks.on_change(self._network_changed)

    async def plan(self, key: Key) -> Plan:
        obj = self.store.get(key)
        if obj is None or key in self.store.unknown or (obj.deleting and not obj.finalized):
            return Plan()
        found, tags = await self._look_up(key.name)
        names = {key.name, *(network.id for network in found)}
        snapshot = NetworkSnapshot(
            obj=obj,
            now=timestamp_at(time.time()),
            identity=self.inventory.identity,
            found=found,
            tags=tags,
            gateways=self._users(names) if obj.deleting else (),
        )
        plan_network(builder := self.builder(key), snapshot)
        return builder.plan(self.poll(key))

    async def _look_up(self, name: str) -> tuple[list[Network], Tags | None]:
        reader, found = self.inventory.reader, await self.inventory.find_networks(name)
        if len(found) != 1:
            return found, None
        network, tags = found[0], await self.inventory.read_tags(found[0].arn)
        # Unreadable tags on a network of our own account may mean that it went after it was listed.
        doubtful = tags is None and self.inventory.identity.in_account(network.arn)
        if doubtful and not await reader.get("GetServiceNetwork", network.id):
            self.inventory.networks.learn(network.id, None)
            return [], None
        return found, tags

    def _users(self, names: set[str]) -> list[Key]:
        """The Gateways that block a network's deletion."""
        gateways = filter(None, map(self.cache.our_gateway, self.cache.gateways_for(names)))
        return sorted(gateway.key for gateway in gateways if not gateway.deleting)

    def _plan_deletions(self) -> None:
        for key in self._deleting.keys(True):
            self.enqueue_change(key)

    def _network_changed(self, *versions: Network | None) -> None:
        keys = (self.store.resource.key(version.name) for version in versions if version)
        self.enqueue_each(key for key in keys if key in self.store)
