"""An import of a Service that several clusters export: which of their groups it reaches, and when."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from netsteady.plan import Problem
from netsteady_lattice.model import KNOWN_EXPORTS, UNUSED_EXPORTS
from netsteady_lattice.plan import tags
from netsteady_lattice.plan.matches import GroupId
from netsteady_lattice.plan.observed import ObservedGroup, can_serve
from netsteady_lattice.plan.route.backends import ImportSpec
from netsteady_lattice.plan.route.binding import Binding
from netsteady_lattice.plan.route.rules import MAX_GROUPS
from netsteady_lattice.plan.route.snapshot import RouteSnapshot


def spread_imports(binding: Binding, snapshot: RouteSnapshot) -> Binding:
    in_use, unused = snapshot.parts.groups(), unused_exports(binding, snapshot)
    peers = dict(_peers(binding, in_use))
    taken = len(snapshot.desired.groups) + sum(max(1, len(in_use & {*ids})) for ids in peers.values())
    spread, standby = {}, set()
    for spec, (first, *others) in peers.items():
        room = max(0, MAX_GROUPS - taken)
        joining = [id_ for id_ in others if id_ not in in_use and id_ not in unused][:room]
        taken += len(joining)
        if len(ids := [first, *(id_ for id_ in others if id_ in in_use), *joining]) > 1:
            spread[spec] = ids
            standby |= _not_serving(ids, snapshot.parts.receiving(), snapshot)
    return replace(binding, spread=spread, standby=standby)


def unused_exports(binding: Binding, snapshot: RouteSnapshot) -> list[str]:
    """The exports that an import in use leaves out: a newly exporting cluster may be a test cluster.

    To admit one, annotate the import, or remove its group from the route's unused-exports annotation.
    """
    notes, in_use = snapshot.route.metadata.annotations, snapshot.parts.groups()
    listed, known = (
        notes.get(name, "").replace(",", " ").split() for name in (UNUSED_EXPORTS, KNOWN_EXPORTS)
    )
    clusters = {g.id: g.tags.get(tags.CLUSTER_NAME) for found in snapshot.imported.values() for g in found}
    unused = set()
    for spec, ids in _peers(binding, in_use):
        strangers = (id_ for id_ in set(ids) - in_use if {"all", clusters[id_]}.isdisjoint(spec.welcome))
        unused |= {id_ for id_ in strangers if id_ in listed or (id_ not in known and ids[0] in in_use)}
    return sorted(unused)


def export_notes(binding: Binding, snapshot: RouteSnapshot) -> dict[str, str]:
    ids = {id_ for spec, ids in _peers(binding, snapshot.parts.groups()) if not spec.arn for id_ in ids}
    lists = {UNUSED_EXPORTS: unused_exports(binding, snapshot), KNOWN_EXPORTS: sorted(ids)}
    return {name: ",".join(listed) for name, listed in lists.items() if len(ids) > 1}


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
