"""The reconcilers for GatewayClasses, Gateways, the default service network and two idle finalizers."""

import time
from collections.abc import Iterable

from netsteady.controller.service import Reconciler
from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady.plan.patches import add_finalizer, remove_finalizer
from netsteady_lattice.inventory import Inventory
from netsteady_lattice.mirror import Mirror
from netsteady_lattice.model import FINALIZERS
from netsteady_lattice.passes import AwsReconciler
from netsteady_lattice.plan.gateway import GatewaySnapshot, plan_class, plan_default_network, plan_gateway


class Classes(Reconciler):
    def __init__(self, mirror: Mirror) -> None:
        super().__init__("gatewayclass", needs=[mirror.classes], kinds=["GatewayClass"])
        self._store = mirror.classes

    def keys(self) -> Iterable[Key]:
        return self._store.keys()

    async def plan(self, key: Key) -> Plan:
        found = self._store.get(key)
        return plan_class(found, time.time()) if found else Plan()


class Gateways(AwsReconciler):
    def __init__(self, mirror: Mirror, inventory: Inventory, resync: float) -> None:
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


class DefaultNetwork(AwsReconciler):
    """Its work is done once. After that, the network is the user's to change or delete."""

    def __init__(self, mirror: Mirror, inventory: Inventory, name: str) -> None:
        super().__init__("defaultnetwork", inventory, needs=mirror.needs)
        self._mirror, self._outstanding = mirror, [Key("DefaultNetwork", "", name)] if name else []

    def keys(self) -> Iterable[Key]:
        return self._outstanding

    async def plan(self, key: Key) -> Plan:
        inventory, script = self.inventory, self.script(key)
        found = await inventory.find_networks(key.name)
        links = await inventory.reader.items(
            "ListServiceNetworkVpcAssociations", vpcIdentifier=inventory.identity.vpc
        )
        governed = self._mirror.policies.governs_vpc_association(key.name)
        associated = None if governed else {each["serviceNetworkId"] for each in links}
        plan_default_network(script, key.name, found, associated, inventory.identity)
        return script.plan(self.poll(key))

    def finished(self, key: Key, plan: Plan) -> None:
        super().finished(key, plan)
        if not plan.writes and plan.recheck_after is None:
            self._outstanding = []


class IdleFinalizers(Reconciler):
    """Neither guards anything in AWS. They are kept up as the controller that we replace left them: every
    ServiceImport has one, and Services may have one from its old releases."""

    def __init__(self, mirror: Mirror) -> None:
        super().__init__("finalizer", needs=[mirror.imports, mirror.services], kinds=["ServiceImport"])
        self._imports, self._services = mirror.imports, mirror.services
        self._finalized = mirror.services.index(
            lambda service: {FINALIZERS["Service"]} & {*service.metadata.finalizers}
        )
        mirror.imports.on_change(lambda change: self.enqueue(change.key))
        mirror.services.on_change(lambda change: self._service_changed(change.key))

    def _service_changed(self, key: Key) -> None:
        if key in self._finalized.keys(FINALIZERS["Service"]):
            self.enqueue(key)

    def keys(self) -> Iterable[Key]:
        return [*self._imports.keys(), *self._finalized.keys(FINALIZERS["Service"])]

    async def plan(self, key: Key) -> Plan:
        store = self._services if key.kind == "Service" else self._imports
        if (found := store.get(key)) is None:
            return Plan()
        meta, finalizer = found.metadata, FINALIZERS[key.kind]
        if meta.deletion_timestamp and finalizer in meta.finalizers:
            return Plan((remove_finalizer(store.resource, meta, finalizer, "it has nothing in AWS"),))
        if store is self._imports and not meta.deletion_timestamp and finalizer not in meta.finalizers:
            return Plan((add_finalizer(store.resource, meta, finalizer, "every ServiceImport has it"),))
        return Plan(explanation=("An import changes nothing by itself: see the routes that refer to it.",))
