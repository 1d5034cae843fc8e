"""Reconciles GatewayClasses and Gateways."""

import time
from collections.abc import Iterable

from netsteady.controller.service import Reconciler
from netsteady.feed.store import Change
from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady_lattice.cache import Cache
from netsteady_lattice.model.gateways import Gateway
from netsteady_lattice.model.routes import Route, RouteObject
from netsteady_lattice.plan.gateway import GatewaySnapshot, plan_class, plan_gateway
from netsteady_lattice.reconcilers.base import ObjectReconciler

# A Gateway's reconcile looks at all its routes, so a burst of route changes should share one.
_BATCH_DELAY = 0.5


class GatewayClassReconciler(Reconciler):
    def __init__(self, cache: Cache) -> None:
        super().__init__("gatewayclass", needs=[cache.classes], kinds=["GatewayClass"])
        self._store = cache.classes
        self._store.on_change(lambda change: self.enqueue(change.key))

    def keys(self) -> Iterable[Key]:
        return self._store.keys()

    async def plan(self, key: Key) -> Plan:
        found = self._store.get(key)
        return plan_class(found, time.time()) if found else Plan()


class GatewayReconciler(ObjectReconciler[Gateway]):
    def __init__(self, cache: Cache) -> None:
        super().__init__(
            cache.gateways, cache, [cache.classes, cache.namespaces, cache.grants, *cache.routes.values()]
        )
        for seldom_changed in (cache.classes, cache.grants, self.inventory.networks):
            seldom_changed.on_change(lambda *_: self.enqueue_each(self.keys()))
        cache.gateways.on_change(lambda change: self.enqueue(change.key))
        for store in cache.routes.values():
            store.on_change(self._route_changed)
        cache.namespaces.on_change(lambda change: self._namespace_changed(change.key))

    def _route_changed(self, change: Change[RouteObject]) -> None:
        for version in change.versions:
            self.enqueue_each(Route.of(change.key.kind, version).gateway_keys(), _BATCH_DELAY)

    def _namespace_changed(self, namespace: Key) -> None:
        for route in self.cache.read_routes_with(namespace):
            self.enqueue_each(route.gateway_keys())

    async def plan(self, key: Key) -> Plan:
        cache, name = self.cache, self.inventory.network_name(key.name)
        serving = cache.our_gateway(key)
        # A Gateway that is free to go needs nothing from AWS, which may be down.
        needed = serving and (not serving.deleting or cache.routes_with(key))
        networks = await self.inventory.find_networks(name) if needed else []
        if (gateway := cache.gateways.get(key)) is None:
            return Plan()
        ours = cache.our_gateway(key) is not None
        routes = cache.read_routes_with(key) if ours or gateway.finalized else []
        namespaces = {route.key.namespace for route in routes}
        snapshot = GatewaySnapshot(
            gateway=gateway,
            ours=ours,
            routes=routes,
            namespace_labels={namespace: cache.namespace_labels(namespace) for namespace in namespaces},
            network_name=name,
            networks=networks,
            now=time.time(),
            poll=self.poll(key),
            grants=cache.grants.values(),
        )
        return plan_gateway(self.builder(key), snapshot)
