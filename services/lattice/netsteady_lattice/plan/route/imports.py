"""Which exported groups each import reaches: one in every cluster that it admits."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from netsteady.plan import Problem
from netsteady_lattice.model import KNOWN_EXPORTS, UNUSED_EXPORTS
from netsteady_lattice.plan import tags
from netsteady_lattice.plan.observed import ObservedGroup, can_serve
from netsteady_lattice.plan.route.backends import ImportSpec, not_found
from netsteady_lattice.plan.route.rules import MAX_GROUPS
from netsteady_lattice.plan.route.snapshot import RouteSnapshot


@dataclass(slots=True)
class Imports:
    """For one route. Groups are given by id."""

    groups: dict[ImportSpec, list[str]] = field(default_factory=dict)
    problems: dict[ImportSpec, Problem] = field(default_factory=dict)  # of those that reach none
    standby: set[str] = field(default_factory=set)  # cannot serve yet, and so have weight 0
    known: set[str] = field(default_factory=set)  # each cluster's group, admitted or not
    unused: set[str] = field(default_factory=set)  # not admitted

    @property
    def spread(self) -> dict[ImportSpec, list[str]]:
        """Those that reach several clusters."""
        return {spec: ids for spec, ids in self.groups.items() if len(ids) > 1}

    @property
    def notes(self) -> dict[str, str]:
        lists = {UNUSED_EXPORTS: self.unused, KNOWN_EXPORTS: self.known}
        return {name: ",".join(sorted(ids)) for name, ids in lists.items() if len(self.known) > 1}


def resolve_imports(snapshot: RouteSnapshot) -> Imports:
    imports, admitted, in_use = Imports(), {}, snapshot.parts.groups()
    for spec in snapshot.imported:
        if isinstance(found := _importable(spec, snapshot), Problem):
            imports.problems[spec] = found
            continue
        peers = _peers(spec, found, snapshot)
        left_out = _left_out(spec, found, snapshot)
        imports.known.update(() if spec.arn else peers)
        imports.unused |= left_out.intersection(peers)
        admitted[spec] = [id_ for id_ in peers if id_ not in left_out] or peers[:1]
    taken = len(snapshot.desired.groups) + sum(max(1, len(in_use & {*ids})) for ids in admitted.values())
    for spec, (first, *others) in admitted.items():
        joining = [id_ for id_ in others if id_ not in in_use][: max(0, MAX_GROUPS - taken)]
        taken += len(joining)
        imports.groups[spec] = [first, *(id_ for id_ in others if id_ in in_use), *joining]
    imports.standby = {id_ for ids in imports.spread.values() for id_ in _not_serving(ids, snapshot)}
    return imports


def _importable(spec: ImportSpec, snapshot: RouteSnapshot) -> list[ObservedGroup] | Problem:
    """The groups with the import's ARN or export tags that this service may forward to."""
    fitting = [
        group
        for group in snapshot.imported[spec]
        if group.usable
        and spec.vpc in ("", group.vpc)
        and spec.cluster in ("", group.tags.get(tags.CLUSTER_NAME))
    ]
    if not fitting and spec.arn:
        message = f"the target group {spec.arn} of {spec.key} does not exist, or may not be read"
        return Problem("ExternalTargetGroupNotFound", message, "Correct the target-group-arn annotation.")
    if not fitting:
        cause = f"no target group in this account and region is tagged as the export that {spec.key} names"
        return not_found(spec.key, cause, f"Create {spec.export} in the cluster that runs the Service.")
    service = snapshot.claim.service
    if free := [group for group in fitting if not group.users or (service and service.arn in group.users)]:
        return free
    message = f"the target group of {spec.key} serves {min(fitting[0].users)}, and can serve only one service"
    return Problem("UnsupportedValue", message, "Export the Service a second time, under another name.")


def _peers(spec: ImportSpec, found: Sequence[ObservedGroup], snapshot: RouteSnapshot) -> list[str]:
    """The best group, then each other cluster's group that is like it."""
    parts, rules = snapshot.parts, snapshot.desired.rules.ordered
    matches = {rule.match for rule in rules if any(backend.source == spec for backend in rule.backends)}
    its_rules = (rule for listener in parts.listeners for rule in listener.routing if rule.match in matches)
    in_its_rules, in_use = {group for rule in its_rules for group in rule.action.groups}, parts.groups()

    def rank(group: ObservedGroup) -> tuple[object, ...]:
        misfit = _route_kind(group) != snapshot.route.kind, group.port != spec.port
        return group.id not in in_its_rules, misfit, group.id not in in_use, group.created, group.id

    best, *others = sorted(found, key=rank)
    by_cluster = {_cluster(best): best.id}
    for group in others:
        if (group.port, _route_kind(group)) == (best.port, _route_kind(best)):
            by_cluster.setdefault(_cluster(group), group.id)
    return list(by_cluster.values())


def _left_out(spec: ImportSpec, found: Sequence[ObservedGroup], snapshot: RouteSnapshot) -> set[str]:
    """The groups of clusters that began to export once the import was in use: they may be test clusters.

    To admit one, annotate the import, or remove its group from the route's unused-exports annotation.
    """
    notes, in_use = snapshot.route.metadata.annotations, snapshot.parts.groups()
    listed, known = (
        notes.get(name, "").replace(",", " ").split() for name in (UNUSED_EXPORTS, KNOWN_EXPORTS)
    )
    serving = {_cluster(group) for group in found if group.id in in_use}
    return {
        group.id
        for group in found
        if _cluster(group) not in serving
        and {"all", group.tags.get(tags.CLUSTER_NAME)}.isdisjoint(spec.welcome)
        and (group.id in listed or (serving and group.id not in known))
    }


def _cluster(group: ObservedGroup) -> tuple[str, str | None]:
    return group.vpc, group.tags.get(tags.CLUSTER_NAME)


def _route_kind(group: ObservedGroup) -> str:
    grpc = group.tags.get(tags.PROTOCOL_VERSION) == "GRPC"
    return "TLSRoute" if group.protocol == "TCP" else "GRPCRoute" if grpc else "HTTPRoute"


def _not_serving(ids: Sequence[str], snapshot: RouteSnapshot) -> set[str]:
    """Lattice answers 503 for the share of a group without a healthy target, whatever the others have."""
    receiving = snapshot.parts.receiving()
    known = {id_: snapshot.health[id_] for id_ in ids if id_ not in receiving and id_ in snapshot.health}
    if not receiving.isdisjoint(ids):
        return {id_ for id_, states in known.items() if not can_serve(states)}
    # No rule uses any of them yet, so none has been checked.
    empty = {id_ for id_, states in known.items() if set(states.values()) <= {"DRAINING"}}
    return empty if len(empty) < len(ids) else set()
