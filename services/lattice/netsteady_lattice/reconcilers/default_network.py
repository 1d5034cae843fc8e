"""Creates the default service network, and associates our VPC with it."""

from collections.abc import Iterable

from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady_lattice.cache import Cache
from netsteady_lattice.cache.policies import network_slot
from netsteady_lattice.plan.gateway import plan_default_network
from netsteady_lattice.reconcilers.base import AwsReconciler


class DefaultNetworkReconciler(AwsReconciler):
    """Runs until it succeeds once. After that, the user may change or delete the network."""

    def __init__(self, cache: Cache) -> None:
        name = cache.settings.default_network
        needs = [cache.classes, cache.gateways, cache.vpc_policies.store]
        super().__init__("defaultnetwork", cache.inventory, needs=needs)
        self._cache, self._outstanding = cache, [Key("DefaultNetwork", "", name)] if name else []

    def keys(self) -> Iterable[Key]:
        return self._outstanding

    async def plan(self, key: Key) -> Plan:
        inventory, builder = self.inventory, self.builder(key)
        found = await inventory.find_networks(key.name)
        links = await inventory.reader.vpc_associations(inventory.identity.vpc)
        governed = self._cache.winner(self._cache.vpc_policies, [network_slot(key.name)])
        associated = None if governed else {link["serviceNetworkId"] for link in links}
        plan_default_network(builder, key.name, found, associated, inventory.identity)
        return builder.plan(self.poll(key))

    def finished(self, key: Key, plan: Plan) -> None:
        super().finished(key, plan)
        if not plan.writes and plan.recheck_after is None:
            self._outstanding = []
