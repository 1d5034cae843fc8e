"""Which targets a group should have, and the calls that get it there."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from netsteady.model.endpoints import EndpointSlice
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Harm, Problem
from netsteady.plan.drain import LATTICE_DELAY
from netsteady.plan.removals import (
    NO_PODS_SELECTED,
    Departure,
    Group,
    Reason,
    Removals,
    State,
    Timing,
    removals,
)
from netsteady.plan.serving import GRACE, Standing, not_serving
from netsteady_lattice.model.backends import Service
from netsteady_lattice.model.pods import GATE
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.matches import GroupId
from netsteady_lattice.plan.observed import (
    SERVING,
    ObservedGroup,
    Target,
    TargetStates,
    can_serve,
    described,
    state_of,
)
from netsteady_lattice.plan.specs import GroupSpec

Departures = Mapping[str, Departure]  # by address

_PER_CALL = 100
HEALTH_REMEDY = "Check the health check's path and port, and that security groups admit VPC Lattice."


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupTargets:
    spec: GroupSpec
    group: ObservedGroup
    states: TargetStates
    desired: Set[Target]
    departures: Departures = field(default_factory=dict)  # of the targets that are missing or unwanted
    awaited: bool = False  # the Service lists only pods that are not ready yet
    receives: bool = True  # some rule gives it weight
    rerouting: bool = False  # its route has an edit that has not been planned yet
    counts_from: Mapping[Target, float] = field(default_factory=dict)  # as the previous plan left it


@dataclass(frozen=True, slots=True, kw_only=True)
class TargetsSnapshot:
    """One owner's groups for one Service."""

    service: Key
    groups: Sequence[GroupTargets]
    timing: Timing
    absent: tuple[Key, ...] = ()  # the Service, if the cache lacks it
    undecodable: bool = False  # an EndpointSlice that may be the Service's


@dataclass(frozen=True, slots=True)
class TargetWrites:
    """Adds the calls for one group's targets to a plan. Each method returns their ids."""

    builder: PlanBuilder
    group: GroupId
    name: str
    departures: Departures

    def register(self, desired: Set[Target], observed: TargetStates) -> list[str]:
        targets = missing(desired, observed)
        # AWS may not take a draining target back until it has gone.
        returning = all(target in observed for target in targets)
        return self._calls("RegisterTargets", targets, "the Service has new endpoints", repeatable=returning)

    def deregister(self, targets: Iterable[Target], why: str, **more: Any) -> list[str]:
        return self._calls("DeregisterTargets", targets, why, **more)

    def _calls(self, operation: str, targets: Iterable[Target], why: str, **more: Any) -> list[str]:
        ids, ordered = [], sorted(targets)
        for start in range(0, len(ordered), _PER_CALL):
            batch = ordered[start : start + _PER_CALL]
            entries = [{"id": target.address, "port": target.port} for target in batch]
            shown = ", ".join(map(str, batch[:3])) + (f" and {len(batch) - 3} more" if batch[3:] else "")
            pods = (self.departures.get(target.address, Departure()).pod for target in batch)
            params = {"targetGroupIdentifier": self.group, "targets": entries}
            more |= {"traffic": True, "pods": tuple(dict.fromkeys(filter(None, pods)))}
            ids.append(self.builder.aws(operation, params, self.name, f"{why}: {shown}", **more))
        return ids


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
    # If a retained group's tags do not identify one port, it keeps the ports that it has.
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


def plan_targets(builder: PlanBuilder, snapshot: TargetsSnapshot) -> dict[str, Removals[Target]]:
    """Returns what each group keeps, by its id."""
    kept = {}
    for sync in snapshot.groups:
        writes = TargetWrites(builder, sync.group.id, sync.group.name, sync.departures)
        writes.register(sync.desired, sync.states)
        kept[sync.group.id] = _remove(writes, snapshot, sync)
        if sync.receives and not can_serve(sync.states) and "UNHEALTHY" in sync.states.values():
            message = (
                f"AWS calls no target of {sync.group.name} healthy, so it sends requests to all of them."
            )
            builder.problems.append(
                Problem("NoHealthyTarget", message, HEALTH_REMEDY, about=builder.owner, grace=GRACE)
            )
    return kept


def standing(snapshot: TargetsSnapshot) -> Standing | None:
    if not (groups := [sync for sync in snapshot.groups if sync.group.users]):
        return None
    serving = {*SERVING, "UNHEALTHY"}
    dark = next((sync for sync in groups if sync.receives and serving.isdisjoint(sync.states.values())), None)
    cause = None
    if dark and dark.desired:
        status = dark.states.get(target := min(dark.desired), "")
        remedy = "Check that the service is in a service network." if status == "UNUSED" else ""
        cause = not_serving(f"target {target} is {described(status)} in {dark.group.name}", remedy)
    return Standing(
        service=snapshot.service,
        desired=sum(len(sync.desired) for sync in groups),
        healthy=sum(sync.states.get(target) in SERVING for sync in groups for target in sync.desired),
        served=dark is None,
        cause=cause,
        gate=GATE,
        delay=LATTICE_DELAY,
    )


def _remove(writes: TargetWrites, snapshot: TargetsSnapshot, sync: GroupTargets) -> Removals[Target]:
    builder, name, states = writes.builder, sync.group.name, sync.states
    departures = {t: sync.departures.get(t.address, Departure()) for t in surplus(sync.desired, states)}
    if not departures:
        return Removals()
    refused = builder.refused("RegisterTargets", name)
    unregistered = State.IDLE if refused and not refused.over_quota else State.ABSENT
    known = {target: state_of(states.get(target, "DRAINING")) for target in sync.desired}
    group = Group(
        desired={target: unregistered if state is State.ABSENT else state for target, state in known.items()},
        surplus={target: state_of(states[target]) if sync.receives else State.IDLE for target in departures},
        departures=departures,
        unready=sync.awaited,
        full=bool(refused and refused.over_quota) and "DRAINING" not in states.values(),
        counts_from=sync.counts_from,
    )
    kept = removals(group, snapshot.timing, f"targets of {name}")
    served = sync.receives and any(states[target] in SERVING for target in departures)
    emptied = served and not sync.desired and not kept.stay
    outage = f"{sync.spec} would have no target in {name}"
    harm = Harm(outage) if emptied else None

    def remove(targets: Set[Target], why: str, **more: Any) -> None:
        # Canary tools take a backend's weight away and scale it to zero together. Its last pods still sleep,
        # and answer better than an empty group would.
        with builder.behind(waits_for="the route's new rules" if emptied and sync.rerouting else ""):
            writes.deregister(targets, why, **more)

    gone = {target for target, departure in departures.items() if departure.reason is Reason.GONE}
    at_once = {"priority": Priority.URGENT, "departed": True, "harm": harm}
    remove(gone - kept.unconfirmed, "the pods have gone or are terminating", **at_once)
    remove(kept.unconfirmed, "the pods have gone", rests_on=kept.pods, **at_once)
    strangers = {target for target, departure in departures.items() if departure.reason is Reason.UNKNOWN}
    with builder.behind(waits_for="an EndpointSlice that cannot be decoded" if snapshot.undecodable else ""):
        remove(strangers, "they are no longer endpoints", priority=Priority.URGENT, harm=harm)
        if sync.spec.retained and not sync.desired:
            return kept  # the rest serve until the rules have left the group
        rest = departures.keys() - gone - strangers - kept.kept
        remove(rest, "they are not ready, or no longer endpoints", rests_on=snapshot.absent, harm=harm)
        unlisted = "they are no longer endpoints"
        remove(kept.waiting, unlisted, rests_on=snapshot.absent, harm=harm, wait=kept.wait)
        braked = Harm(outage, "" if snapshot.absent else NO_PODS_SELECTED, at_once=True)
        remove(kept.braked, unlisted, rests_on=snapshot.absent, harm=braked)
    builder.waiting |= bool(kept.stay)
    return kept
