"""Lists the account every half minute, and hands each unwanted group to its owner's pass to delete."""

from collections.abc import Callable, Iterable

from netsteady.base.logs import log
from netsteady.controller.service import Reconciler
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Plan
from netsteady_lattice.aws.inventory import Inventory
from netsteady_lattice.cache import Cache
from netsteady_lattice.plan.specs import assign

_PERIOD = 30.0


class GarbageCollector(Reconciler):
    def __init__(self, mirror: Cache, inventory: Inventory, plan_owner: Callable[[Key], None]) -> None:
        super().__init__("sweep", needs=mirror.needs, max_backoff=_PERIOD)
        self._mirror, self._inventory, self._plan_owner = mirror, inventory, plan_owner
        self.orphaned_services: set[str] = set()

    def keys(self) -> Iterable[Key]:
        return [Key("Sweep", "", "account")]

    def urgency(self, key: Key) -> Priority:
        return Priority.POLL  # every other pass waits for the first lists

    async def plan(self, key: Key) -> Plan:
        await self._inventory.refresh(_PERIOD / 2)
        return Plan(recheck_after=_PERIOD)

    def finished(self, key: Key, plan: Plan) -> None:
        inventory = self._inventory
        idle = (group for group in inventory.groups.all() if not group.users)
        for owner in set(filter(None, map(inventory.identity.owner_of, idle))):
            groups = inventory.groups.find(owner)
            wanted = assign(self._mirror.group_specs(owner, groups), groups).values()
            if any(not group.users and group not in wanted for group in groups):
                self._plan_owner(owner)

        # Stripping a route's finalizer is how a user keeps its service, so these are only reported.
        known, self.orphaned_services = self.orphaned_services, set()
        for service in inventory.services.all():
            route = inventory.identity.route_of(service)
            if (
                route
                and route not in self._mirror.routes[route.kind]
                and service.status != "DELETE_IN_PROGRESS"
            ):
                self.orphaned_services.add(service.id)
                if service.id not in known:
                    log.warning("service has no route, and is kept", service=service.arn, route=str(route))
