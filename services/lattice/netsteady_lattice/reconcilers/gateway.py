"""Reconciles Gateways."""

import time
from collections.abc import Iterable

from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady_lattice.aws.inventory import Inventory
from netsteady_lattice.cache import Cache
from netsteady_lattice.model import FINALIZERS
from netsteady_lattice.plan.gateway import GatewaySnapshot, plan_gateway
from netsteady_lattice.reconcilers.base import AwsReconciler


class GatewayReconciler(AwsReconciler):
    def __init__(self, mirror: Cache, inventory: Inventory, resync: float) -> None:
        needs = [mirror.classes, mirror.gateways, mirror.namespaces, *mirror.routes.values()]
        super().__init__("gateway", inventory, needs=needs, kinds=["Gateway"], resync=resync)
        self._mirror = mirror

    def keys(self) -> Iterable[Key]:
        return self._mirror.gateways.keys()

    async def plan(self, key: Key) -> Plan:
        mirror, name = self._mirror, self.inventory.network_name(key.name)
        serving = mirror.our_gateway(key)
        # A Gateway that is free to go needs nothing from AWS, which may be down.
        needed = serving and (not serving.metadata.deletion_timestamp or mirror.routes_with(key))
        networks = await self.inventory.find_networks(name) if needed else []
        if (gateway := mirror.gateways.get(key)) is None:
            return Plan()
        ours = mirror.our_gateway(key) is not None
        relevant = ours or FINALIZERS["Gateway"] in gateway.metadata.finalizers
        routes = [route for each in mirror.routes_with(key) if relevant and (route := mirror.route(each))]
        snapshot = GatewaySnapshot(
            gateway=gateway,
            ours=ours,
            routes=routes,
            namespace_labels={
                ns: mirror.namespace_labels(ns) for ns in {each.key.namespace for each in routes}
            },
            network_name=name,
            networks=networks,
            now=time.time(),
            poll=self.poll(key),
        )
        return plan_gateway(self.script(key), snapshot)
