"""Lists the account every half minute, and enqueues the owner of each group that should be deleted."""

from collections.abc import Callable, Iterable

from netsteady.base.logs import log
from netsteady.controller.service import Reconciler
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Plan
from netsteady_lattice.cache import Cache
from netsteady_lattice.plan.gc import has_garbage, orphans

_PERIOD = 30.0


class GarbageCollector(Reconciler):
    def __init__(self, cache: Cache, plan_owner: Callable[[Key], None]) -> None:
        super().__init__("sweep", needs=list(cache.routes.values()), max_backoff=_PERIOD)
        self._cache, self._inventory, self._plan_owner = cache, cache.inventory, plan_owner
        self.orphaned_services: set[str] = set()

    def keys(self) -> Iterable[Key]:
        return [Key("Sweep", "", "account")]

    def priority(self, key: Key) -> Priority:
        return Priority.POLL  # every other reconcile waits for the first lists

    async def plan(self, key: Key) -> Plan:
        await self._inventory.refresh(_PERIOD / 2)
        return Plan(recheck_after=_PERIOD)

    def finished(self, key: Key, plan: Plan) -> None:
        inventory = self._inventory
        idle = (group for group in inventory.groups.all() if not group.users)
        for owner in set(filter(None, map(inventory.identity.owner_of, idle))):
            groups = inventory.groups.find(owner)
            if has_garbage(self._cache.group_specs(owner, groups), groups):
                self._plan_owner(owner)
        found = orphans(inventory.services.all(), set(self._cache.route_keys()), inventory.identity)
        for id_ in found.keys() - self.orphaned_services:
            log.warning("service has no route, and is kept", service=id_, route=str(found[id_]))
        self.orphaned_services = set(found)
