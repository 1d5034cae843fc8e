"""Reconciles ServiceNetworks."""

import time
from collections.abc import Iterable

from netsteady.model.keys import Key
from netsteady.model.objects import timestamp_at
from netsteady.plan import Plan
from netsteady_lattice.cache import Cache
from netsteady_lattice.plan.observed import Network, Tags
from netsteady_lattice.plan.service_network import NetworkSnapshot, plan_network
from netsteady_lattice.reconcilers.base import AwsReconciler


class ServiceNetworkReconciler(AwsReconciler):
    def __init__(self, cache: Cache) -> None:
        store, inventory, resync = cache.policies.networks, cache.inventory, cache.settings.resync
        needs = [store, cache.gateways, cache.classes]
        super().__init__("servicenetwork", inventory, needs=needs, kinds=[store.resource.kind], resync=resync)
        self._store, self._cache = store, cache
        self._deleting = store.index(lambda network: [network.deleting])
        store.on_change(lambda change: self.enqueue(change.key))
        cache.gateways.on_change(lambda _: self._plan_deletions())
        cache.classes.on_change(lambda _: self._plan_deletions())
        inventory.networks.on_change(self._network_changed)

    def keys(self) -> Iterable[Key]:
        return self._store.keys()

    async def plan(self, key: Key) -> Plan:
        obj = self._store.get(key)
        if obj is None or key in self._store.unknown or (obj.deleting and not obj.finalized):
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
        staying = (gateway.key for gateway in self._cache.gateways.values() if not gateway.deleting)
        pointing = (key for key in staying if self.inventory.network_name(key.name) in names)
        return sorted(filter(self._cache.our_gateway, pointing))

    def _plan_deletions(self) -> None:
        for key in self._deleting.keys(True):
            self.enqueue_change(key)

    def _network_changed(self, *versions: Network | None) -> None:
        for key in (self._store.resource.key(version.name) for version in versions if version):
            if key in self._store:
                self.enqueue(key)
