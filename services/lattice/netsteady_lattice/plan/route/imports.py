"""An import of a Service that several clusters export: which of their groups it reaches, and when."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from netsteady.plan import Problem
from netsteady_lattice.model import UNUSED_EXPORTS
from netsteady_lattice.plan import tags
from netsteady_lattice.plan.matches import GroupId
from netsteady_lattice.plan.observed import ObservedGroup, can_serve
from netsteady_lattice.plan.route.backends import ImportSpec
from netsteady_lattice.plan.route.binding import Binding
from netsteady_lattice.plan.route.rules import MAX_GROUPS
from netsteady_lattice.plan.route.snapshot import RouteSnapshot


def spread_imports(binding: Binding, snapshot: RouteSnapshot) -> Binding:
    in_use, unused = snapshot.parts.groups(), unused_exports(binding, snapshot)
    receiving = {group for action in snapshot.parts.actions() for group in action.receiving}
    peers = dict(_peers(binding, in_use))
    taken = len(snapshot.desired.groups) + sum(max(1, len(in_use & {*ids})) for ids in peers.values())
    spread, standby = {}, set()
    for spec, (first, *others) in peers.items():
        joining = [id_ for id_ in others if id_ not in in_use and id_ not in unused][
            : max(0, MAX_GROUPS - taken)
        ]
        taken += len(joining)
        if len(ids := [first, *(id_ for id_ in others if id_ in in_use), *joining]) > 1:
            spread[spec] = ids
            standby |= _not_serving(ids, receiving, snapshot)
    return replace(binding, spread=spread, standby=standby)


def unused_exports(binding: Binding, snapshot: RouteSnapshot) -> list[str]:
    """Earlier controllers used one export only. What they left out stays out until the user says
    otherwise, so that neither a switch nor an upgrade moves requests to another cluster."""
    if (note := snapshot.route.metadata.annotations.get(UNUSED_EXPORTS)) is not None:
        return list(filter(None, map(str.strip, note.split(","))))
    in_use = snapshot.parts.groups()
    return sorted(
        {id_ for _, ids in _peers(binding, in_use) if ids[0] in in_use for id_ in ids if id_ not in in_use}
    )


def _peers(binding: Binding, in_use: Set[GroupId]) -> Iterator[tuple[ImportSpec, list[str]]]:
    """For each import its best group, then each other cluster's group that is like it."""
    for spec, found in binding.imported.items():
        if isinstance(found, Problem):
            continue
        ranked, by_cluster = binding.ranked(spec, found, in_use), dict[tuple[str, str | None], str]()
        for group in ranked:
            if _shape(group) == _shape(ranked[0]):
                by_cluster.setdefault((group.vpc, group.tags.get(tags.CLUSTER_NAME)), group.id)
        yield spec, list(by_cluster.values())


def _shape(group: ObservedGroup) -> object:
    return group.port, group.protocol == "TCP", group.tags.get(tags.PROTOCOL_VERSION) == "GRPC"


def _not_serving(ids: Sequence[str], receiving: Set[GroupId], snapshot: RouteSnapshot) -> set[str]:
    """Lattice answers 503 for the share of a group without a healthy target, whatever the others have."""
    known = {id_: snapshot.health[id_] for id_ in ids if id_ not in receiving and id_ in snapshot.health}
    if not receiving.isdisjoint(ids):
        return {id_ for id_, states in known.items() if not can_serve(states)}
    # No rule uses any of them yet, so none has been checked.
    empty = {id_ for id_, states in known.items() if set(states.values()) <= {"DRAINING"}}
    return empty if len(empty) < len(ids) else set()
