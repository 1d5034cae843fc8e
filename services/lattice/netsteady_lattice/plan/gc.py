"""What the garbage collector looks for. Each owner's own plan deletes its groups."""

from collections.abc import Iterable, Sequence, Set

from netsteady.model.keys import Key
from netsteady_lattice.plan.observed import ObservedGroup, ObservedService
from netsteady_lattice.plan.specs import GroupSpec, assign
from netsteady_lattice.plan.tags import Identity


def has_garbage(specs: Sequence[GroupSpec], groups: Sequence[ObservedGroup]) -> bool:
    """Whether an owner has a group that is neither used nor desired."""
    desired = assign(specs, groups).values()
    return any(not group.users and group not in desired for group in groups)


def orphans(services: Iterable[ObservedService], routes: Set[Key], identity: Identity) -> dict[str, Key]:
    """Our services whose route is gone, by id. Removing a route's finalizer is how a user keeps one."""
    staying = (service for service in services if service.status != "DELETE_IN_PROGRESS")
    return {
        service.id: route
        for service in staying
        if (route := identity.route_of(service)) and route not in routes
    }
