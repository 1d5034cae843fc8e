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
    awaited: bool = False  # pods are on their way, which a group without health checks does not get yet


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
    """A gated pod is ready only after Lattice has found it healthy, so a group with health checks gets
    every pod. One without them would send requests to any, so it does not get the `unready` addresses."""
    if service is None or service.metadata.deletion_timestamp:
        return frozenset()
    ports = [each for each in service.tcp_ports if each.port in spec.service_ports or not spec.service_ports]
    # Where a retained group's tags do not single out a port, it stays on those that it has.
    guessing = spec.retained and len(ports) != 1
    known, skipped = {each.port for each in registered if guessing}, () if spec.checked else unready
    return frozenset(
        Target(address, port)
        for each in slices
        if each.address_type.upper() == address_type
        for service_port in (service.tcp_ports if guessing else ports)
        for port in each.ports_for(service_port.name)
        if not guessing or port in known
        for endpoint in each.endpoints or ()
        if not endpoint.conditions.terminating
        for address in endpoint.addresses
        if address not in skipped
    )


def missing(desired: Set[Target], states: TargetStates) -> list[Target]:
    return [target for target in desired if states.get(target, "DRAINING") == "DRAINING"]


def unwanted(desired: Set[Target], states: TargetStates) -> list[Target]:
    return [target for target, state in states.items() if target not in desired and state != "DRAINING"]


def plan_targets(script: PlanBuilder, snapshot: TargetsSnapshot) -> None:
    for each in snapshot.groups:
        register(script, each.group.id, each.group.name, each.desired, each.states, each.occupants)
        _remove(script, snapshot, each)


def _remove(script: PlanBuilder, snapshot: TargetsSnapshot, each: GroupTargets) -> None:
    group, name, states = each.group, each.group.name, each.states
    replaced = any(states.get(target) in SERVING for target in each.desired)
    gone, doubted, idle, serving = [], [], [], []
    for target in unwanted(each.desired, states):
        occupant = each.occupants.get(target.address, Occupant())
        if occupant.presumed_gone and states[target] in SERVING and not replaced:
            doubted.append(target)
        elif not occupant.running and (occupant.pod or not snapshot.undecodable):
            gone.append(target)
        elif states[target] in SERVING and (occupant.ready or each.spec.checked):
            serving.append(target)
        else:
            idle.append(target)
    emptied = not each.desired and any(states[one] in SERVING for one in (*gone, *doubted, *idle, *serving))
    harm = Harm(f"{each.spec} would have no target in {name}") if emptied and group.users else None

    def remove(targets: Sequence[Target], why: str, **more: Any) -> None:
        _calls(script, "DeregisterTargets", group.id, name, targets, why, each.occupants, **more)

    remove(gone, "the pods have gone or are terminating", priority=Priority.URGENT, harm=harm)
    pods = pods_to_confirm(each.occupants[target.address].pod for target in doubted)
    remove(doubted, "the pods have gone", priority=Priority.URGENT, rests_on=pods, harm=harm)
    if each.spec.retained and not each.desired:
        return  # the rest serve until the rules have left the group
    wait = handover(
        f"targets of {name}",
        f"a new target in {name} to become healthy",
        snapshot.handover_timeout,
        serving=bool(serving and group.users),
        replacement_wanted=bool(each.desired) or each.awaited,
        replacement_healthy=replaced,
    )
    with script.behind(waits_for="an EndpointSlice that cannot be decoded" if snapshot.undecodable else ""):
        remove(idle, "they are not ready, or no longer endpoints", rests_on=snapshot.absent, harm=harm)
        remove(serving, "they are no longer endpoints", rests_on=snapshot.absent, harm=harm, wait=wait)


def register(
    script: PlanBuilder,
    group: GroupId,
    name: str,
    wanted: Set[Target],
    live: TargetStates,
    occupants: Occupants | None = None,
) -> list[str]:
    why = "the Service has new endpoints"
    return _calls(script, "RegisterTargets", group, name, missing(wanted, live), why, occupants or {})


def deregister(
    script: PlanBuilder,
    group: GroupId,
    name: str,
    wanted: Set[Target],
    live: TargetStates,
    why: str = "the endpoints have gone or are terminating",
    occupants: Occupants | None = None,
    **more: Any,
) -> list[str]:
    """For a group that gets no requests, so that nothing need be handed over."""
    return _calls(
        script, "DeregisterTargets", group, name, unwanted(wanted, live), why, occupants or {}, **more
    )


def _calls(
    script: PlanBuilder,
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
        pods = dict.fromkeys(filter(None, (occupants.get(each.address, Occupant()).pod for each in batch)))
        params = {"targetGroupIdentifier": group, "targets": entries}
        ids.append(
            script.aws(operation, params, name, f"{why}: {shown}", traffic=True, pods=(*pods,), **more)
        )
    return ids
