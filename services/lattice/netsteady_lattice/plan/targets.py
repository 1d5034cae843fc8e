"""Which targets a group should have, and the calls that get it there."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from netsteady.model.endpoints import EndpointSlice
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Harm
from netsteady.plan.handover import handover, pods_to_confirm
from netsteady_lattice.model import Service
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.matches import GroupId
from netsteady_lattice.plan.observed import SERVING, ObservedGroup, Occupant, Target, TargetStates
from netsteady_lattice.plan.specs import GroupSpec

Occupants = Mapping[str, Occupant]  # by address

_PER_CALL = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupTargets:
    spec: GroupSpec
    group: ObservedGroup
    states: TargetStates
    desired: Set[Target]
    occupants: Occupants = field(default_factory=dict)  # of the targets that are missing or unwanted
    awaited: bool = False  # the Service lists only pods that are not ready yet


@dataclass(frozen=True, slots=True, kw_only=True)
class TargetsSnapshot:
    """One owner's groups for one Service."""

    groups: Sequence[GroupTargets]
    absent: tuple[Key, ...] = ()  # the Service, if the cache lacks it
    undecodable: bool = False  # an EndpointSlice that may be the Service's
    handover_timeout: float = 0


def desired_targets(
    spec: GroupSpec,
    address_type: str,
    service: Service | None,
    slices: Sequence[EndpointSlice],
    unready: Set[str] = frozenset(),
    registered: Iterable[Target] = (),
) -> frozenset[Target]:
    """`unready` addresses are left out even of a group with health checks: Lattice's check asks for `/`,
    which a pod that fails its own readiness probe may well answer."""
    if service is None or service.metadata.deletion_timestamp:
        return frozenset()
    ports = [port for port in service.tcp_ports if port.port in spec.service_ports or not spec.service_ports]
    # Where a retained group's tags do not single out a port, it stays on those that it has.
    guessing = spec.retained and len(ports) != 1
    known = {target.port for target in registered if guessing}
    return frozenset(
        Target(address, port)
        for endpoint_slice in slices
        if endpoint_slice.address_type.upper() == address_type
        for service_port in (service.tcp_ports if guessing else ports)
        for port in endpoint_slice.ports_for(service_port.name)
        if not guessing or port in known
        for endpoint in endpoint_slice.endpoints or ()
        if not endpoint.conditions.terminating
        for address in endpoint.addresses
        if address not in unready
    )


def missing(desired: Set[Target], states: TargetStates) -> list[Target]:
    return [target for target in desired if states.get(target, "DRAINING") == "DRAINING"]


def surplus(desired: Set[Target], states: TargetStates) -> list[Target]:
    return [target for target, state in states.items() if target not in desired and state != "DRAINING"]


def plan_targets(builder: PlanBuilder, snapshot: TargetsSnapshot) -> None:
    for group in snapshot.groups:
        register(builder, group.group.id, group.group.name, group.desired, group.states, group.occupants)
        _remove(builder, snapshot, group)


def _remove(builder: PlanBuilder, snapshot: TargetsSnapshot, sync: GroupTargets) -> None:
    group, name, states = sync.group, sync.group.name, sync.states
    replaced = any(states.get(target) in SERVING for target in sync.desired)
    gone, doubted, idle, serving = [], [], [], []
    for target in surplus(sync.desired, states):
        occupant = sync.occupants.get(target.address, Occupant())
        if occupant.presumed_gone and states[target] in SERVING and not replaced:
            doubted.append(target)
        elif not occupant.running and (occupant.pod or not snapshot.undecodable):
            gone.append(target)
        elif states[target] in SERVING and occupant.ready:
            serving.append(target)
        else:
            idle.append(target)
    emptied = not sync.desired and any(states[one] in SERVING for one in (*gone, *doubted, *idle, *serving))
    harm = Harm(f"{sync.spec} would have no target in {name}") if emptied and group.users else None

    def remove(targets: Sequence[Target], why: str, **more: Any) -> None:
        _calls(builder, "DeregisterTargets", group.id, name, targets, why, sync.occupants, **more)

    remove(gone, "the pods have gone or are terminating", priority=Priority.URGENT, harm=harm)
    pods = pods_to_confirm(sync.occupants[target.address].pod for target in doubted)
    remove(doubted, "the pods have gone", priority=Priority.URGENT, rests_on=pods, harm=harm)
    if sync.spec.retained and not sync.desired:
        return  # the rest serve until the rules have left the group
    wait = handover(
        f"targets of {name}",
        f"a new target in {name} to become healthy",
        snapshot.handover_timeout,
        serving=bool(serving and group.users),
        replacement_desired=bool(sync.desired) or sync.awaited,
        replacement_healthy=replaced,
    )
    with builder.behind(waits_for="an EndpointSlice that cannot be decoded" if snapshot.undecodable else ""):
        remove(idle, "they are not ready, or no longer endpoints", rests_on=snapshot.absent, harm=harm)
        remove(serving, "they are no longer endpoints", rests_on=snapshot.absent, harm=harm, wait=wait)


def register(
    builder: PlanBuilder,
    group: GroupId,
    name: str,
    desired: Set[Target],
    observed: TargetStates,
    occupants: Occupants | None = None,
) -> list[str]:
    why = "the Service has new endpoints"
    return _calls(builder, "RegisterTargets", group, name, missing(desired, observed), why, occupants or {})


def deregister(
    builder: PlanBuilder,
    group: GroupId,
    name: str,
    desired: Set[Target],
    observed: TargetStates,
    why: str = "the endpoints have gone or are terminating",
    occupants: Occupants | None = None,
    **more: Any,
) -> list[str]:
    """For a group that gets no requests, so that nothing need be handed over."""
    return _calls(
        builder, "DeregisterTargets", group, name, surplus(desired, observed), why, occupants or {}, **more
    )


def _calls(
    builder: PlanBuilder,
    operation: str,
    group: GroupId,
    name: str,
    targets: Iterable[Target],
    why: str,
    occupants: Occupants,
    **more: Any,
) -> list[str]:
    ids, ordered = [], sorted(targets)
    for start in range(0, len(ordered), _PER_CALL):
        batch = ordered[start : start + _PER_CALL]
        entries = [{"id": target.address, "port": target.port} for target in batch]
        shown = ", ".join(map(str, batch[:3])) + (f" and {len(batch) - 3} more" if batch[3:] else "")
        pods = dict.fromkeys(
            filter(None, (occupants.get(target.address, Occupant()).pod for target in batch))
        )
        params = {"targetGroupIdentifier": group, "targets": entries}
        ids.append(
            builder.aws(operation, params, name, f"{why}: {shown}", traffic=True, pods=(*pods,), **more)
        )
    return ids
