"""The target groups of one route or export."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from netsteady.model.keys import Key
from netsteady_lattice.cache import Cache
from netsteady_lattice.plan.groups import GroupState
from netsteady_lattice.plan.observed import ObservedGroup, Target
from netsteady_lattice.plan.specs import GroupSpec, assign
from netsteady_lattice.plan.tags import backend_of
from netsteady_lattice.snapshots import Freshness

_WITHOUT_TARGETS = ("CREATE_FAILED", "DELETE_IN_PROGRESS")


async def group_state(
    cache: Cache,
    owner: Key,
    groups: Sequence[ObservedGroup],
    specs: Sequence[GroupSpec],
    freshness: Freshness,
    *,
    settle_time: float = 0,
    deleting: bool = False,
) -> GroupState:
    inventory, assigned_to = cache.inventory, assign(specs, groups)
    assigned = {group.id for group in assigned_to.values()}
    kept, registered = [], {}
    for group in groups:
        if deleting and group.users:  # nothing can be done with it until its service has gone
            kept.append(group)
            continue
        if group.id not in assigned and group.status != "DELETE_IN_PROGRESS" and not freshness.allows_cached:
            # Listed tags are not enough to delete by: somebody may have taken the group over.
            tags = await inventory.verified_tags(group.arn)
            inventory.groups.learn(group.id, group := replace(group, tags=tags or {}))
            if inventory.identity.owner_of(group) != owner:
                continue
        filling = not group.users and owner.kind != "ServiceExport"
        if (group.id not in assigned or filling) and group.status not in _WITHOUT_TARGETS:
            if (states := await inventory.last_targets(group, freshness.since)) is None:
                continue
            registered[group.id] = states
        kept.append(group)
    endpoints = {spec: cache.endpoints(spec) for spec in specs}
    others = inventory.groups.all() if len(assigned) < len(specs) else ()
    # The targets reconciler manages the targets of a desired group that is in use.
    targets: defaultdict[Key, set[Target]] = defaultdict(set)
    for spec in specs:
        if spec not in assigned_to or assigned_to[spec].id in registered:
            targets[spec.service] |= endpoints[spec]
    for group in kept:
        targets[backend_of(group)].update(registered.get(group.id, ()))
    backends = cache.backends
    return GroupState(
        groups=tuple(kept),
        registered=registered,
        endpoints=endpoints,
        foreign_names={group.name for group in others if inventory.identity.owner_of(group) != owner},
        departures={
            service: backends.reasons(service, (target.address for target in found), backends.of(service))
            for service, found in targets.items()
            if found
        },
        recently_used={g.id for g in kept if settle_time and inventory.recently_used(g, settle_time)},
    )
