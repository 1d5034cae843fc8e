"""The plan for a SpiderCoordinator: one write to the status, if that differs from the decision."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec

from netsteady.model.keys import Key
from netsteady.plan import Difference, Event, Harm, Plan, Problem, Write
from netsteady.plan.patches import guarded_patch
from netsteady_coordinator.model import COORDINATORS, NOT_READY, SYNCED, Coordinator, Status
from netsteady_coordinator.plan import explain, upstream
from netsteady_coordinator.plan.cidrs import excerpt, uncovered
from netsteady_coordinator.plan.decide import MISSING_RANGE, Cause, Decider, Decision
from netsteady_coordinator.plan.sources import Readings, Source

_WRITE = "status"
_FIRST_RETRY = 1.0
_NOT_SYNCED = "CoordinatorNotSynced"
# Seconds before each is a problem: a status that we are about to mend, and a hold that may end by itself.
_WRITE_GRACE, _HOLD_GRACE = 5, 15
_WARNINGS = dict.fromkeys(MISSING_RANGE, "ClusterNotReady") | {Cause.NO_CILIUM_CONFIG: "CiliumNotReady"}


class Hold(StrEnum):
    """Why a stored status is left in place although the sources do not support it."""

    UNREADABLE = "unreadable"
    INVALID_TYPE = "invalid_type"
    GRACE = "grace"


@dataclass(frozen=True, slots=True)
class Snapshot:
    coordinator: Coordinator
    readings: Readings
    cilium_config_map: str  # namespace/name
    grace: float = 0
    held_for: Mapping[Hold, float] = field(default_factory=dict)  # seconds, if the last plan had a hold
    previous_type: str = ""  # as of the last plan for this same object
    others: tuple[str, ...] = ()  # the names of SpiderCoordinators that are not ours


@dataclass(frozen=True, slots=True)
class StatusResult:
    """A plan's note."""

    snapshot: Snapshot
    decision: Decision
    desired: Status
    hold: Hold | None


def plan(snapshot: Snapshot) -> Plan:
    coordinator, stored, readings = snapshot.coordinator, snapshot.coordinator.status, snapshot.readings
    published = (stored.pods or ()) if stored.phase == SYNCED else ()
    decision = Decider(coordinator.pod_cidr_type, readings, snapshot.cilium_config_map).decide(published)
    desired, hold = _desired(decision, published), _hold(decision, stored, readings)
    held_for = snapshot.held_for.get(hold, 0) if hold else 0
    grace_left = max(snapshot.grace - held_for, 0) if hold is Hold.GRACE else 0

    writes: tuple[Write, ...] = ()
    recheck_after = None
    if hold in (Hold.UNREADABLE, Hold.INVALID_TYPE):
        summary = (
            f"The stored status ({stored.phase or 'none'}) is kept, because no new one can be worked out."
        )
    else:
        if msgspec.structs.replace(stored, reason=stored.reason or None) != desired:
            writes = (_write(snapshot, decision, desired, waiting=grace_left > 0),)
        summary = _summary(desired, differs=bool(writes), grace=snapshot.grace if grace_left else 0)
        recheck_after = grace_left or None
    if decision.faults and decision.faults[0].cause is Cause.UNREADABLE:
        recheck_after = max(held_for, _FIRST_RETRY)  # exponential backoff

    cautions = list(explain.cluster_problems(decision, readings, snapshot.others))
    lasting = None if hold is Hold.GRACE and not grace_left else hold
    unused = [explain.unused_ranges(coordinator, decision)] if decision.kept else []
    return Plan(
        writes=writes,
        explanation=(summary, *explain.sentences(decision, readings), *(note.what for note in unused)),
        advice=tuple(f"{caution.message}. {caution.remedy}" for caution in cautions),
        events=tuple(_events(snapshot, decision, unused, writing=bool(writes))),
        recheck_after=recheck_after,
        note=StatusResult(snapshot, decision, desired, hold),
        problems=(*_problems(snapshot, decision, lasting), *cautions),
        differences=(*unused, *upstream.differences(coordinator, decision, readings)),
    )


def plan_unavailable(key: Key, undecodable: str) -> Plan:
    """For our SpiderCoordinator when it is absent, or cannot be decoded for that cause."""
    if undecodable:
        return Plan(explanation=(f"{key} cannot be decoded, so it is left alone: {undecodable}.",))
    problem = Problem(_NOT_SYNCED, f"It does not exist, so {explain.OUTAGE}", "Create it, or correct --name.")
    explanation = f"{key} does not exist, and netsteady never creates it."
    return Plan(explanation=(explanation,), problems=(problem,))


def plan_other(key: Key, ours: Key) -> Plan:
    remedy = "Delete it: spiderpool's agents use whichever SpiderCoordinator is listed first."
    return Plan((), (f"{key} is left alone, because this service keeps only {ours}.",), (remedy,))


def to_confirm(plan: Plan) -> list[Source]:
    """The sources to read directly before this plan is sent: watches of different kinds keep no order."""
    result: StatusResult = plan.note
    if not any(
        (write.harm or result.desired.phase == NOT_READY) and not write.waits_for for write in plan.writes
    ):
        return []
    return [source for source in result.decision.consulted if not result.snapshot.readings[source].failure]


def is_pending(decision: Decision, readings: Readings) -> bool:
    """Whether the answer only waits for a slow source. Then no status is written, not even a first."""
    failures = (readings[fault.source].failure for fault in decision.faults if fault.source)
    return any(failure and failure.pending for failure in failures)


def _desired(decision: Decision, published: Sequence[str]) -> Status:
    if decision.faults:
        return Status(NOT_READY, decision.faults[0].reason, (), decision.services.cidrs)
    pods = decision.pods.cidrs
    if decision.kept:  # in their stored order, so that keeping them costs no write
        pods = tuple(dict.fromkeys((*(cidr for cidr in published if cidr in pods + decision.kept), *pods)))
    return Status(SYNCED, None, pods, decision.services.cidrs)


def _hold(decision: Decision, stored: Status, readings: Readings) -> Hold | None:
    """Why to keep the stored status. NotReady stops all pod creation, so a doubt or typo must not set it."""
    causes = {fault.cause for fault in decision.faults}
    if is_pending(decision, readings):
        return Hold.UNREADABLE
    if not causes or not stored.phase:
        return None
    if Cause.UNREADABLE in causes:
        return Hold.UNREADABLE
    if Cause.INVALID_TYPE in causes:
        return Hold.INVALID_TYPE
    # Only the agent shows this CNI, whose own configuration has a range that the coordinator cannot read.
    only_agent = decision.detected_from is Source.DAEMON_SETS
    if stored.phase == SYNCED and only_agent and Cause.NO_POD_RANGE in causes:
        return Hold.UNREADABLE
    # Control-plane Pods vanish for a moment during an upgrade.
    return Hold.GRACE if stored.phase == SYNCED and causes <= MISSING_RANGE else None


def _write(snapshot: Snapshot, decision: Decision, desired: Status, *, waiting: bool) -> Write:
    coordinator, stored = snapshot.coordinator, snapshot.coordinator.status
    # A merge patch keeps omitted fields, so an empty reason must be sent as null.
    status = msgspec.json.decode(msgspec.json.encode(desired))
    pods, services = explain.listed(desired.pods or ()), explain.listed(decision.services.cidrs)
    why = desired.reason or f"the pod ranges are {pods} and the service ranges are {services}"
    change = "the status is not up to date" if stored.phase == desired.phase else f"it is now {desired.phase}"
    return Write(
        call=guarded_patch(COORDINATORS, coordinator.metadata, {"status": status}, "status"),
        action="UpdateStatus",
        reason=f"{change}: {why}",
        traffic=msgspec.structs.replace(stored, reason=desired.reason) != desired,
        id=_WRITE,
        waits_for=f"the range to stay missing for {snapshot.grace:g}s" if waiting else "",
        harm=_harm(coordinator, desired),
    )


def _harm(coordinator: Coordinator, desired: Status) -> Harm | None:
    """The harm has no cause for the brake, which counts objects: there is only one here."""
    stored = coordinator.status
    if stored.phase != SYNCED:
        return None
    if desired.phase == NOT_READY:
        return Harm(f"Synced becomes NotReady ({desired.reason}), so {explain.OUTAGE}.")
    # The plugin routes all three lists alike.
    routed = (*(desired.pods or ()), *(desired.services or ()), *(coordinator.spec.hijacked or ()))
    if lost := uncovered((*(stored.pods or ()), *(stored.services or ())), routed):
        return Harm(f"New pods that use the coordinator plugin get no route to {explain.listed(lost)}.")
    return None


def _problems(snapshot: Snapshot, decision: Decision, hold: Hold | None) -> Iterator[Problem]:
    coordinator, readings = snapshot.coordinator, snapshot.readings
    grace = _HOLD_GRACE if hold in (Hold.UNREADABLE, Hold.GRACE) else 0
    if hold and coordinator.status.phase == SYNCED:
        opening = "Its status is kept as it was, and may be out of date"
        yield explain.fault_problem("CoordinatorStatusHeld", opening, decision.faults[0], readings, grace)
    elif decision.faults:
        opening = f"It is not Synced, so {explain.OUTAGE}"
        yield explain.fault_problem(
            _NOT_SYNCED, opening, decision.faults[0], readings, min(grace, _WRITE_GRACE)
        )
    elif coordinator.status.phase != SYNCED:
        remedy = "The ranges are known. `netsteady explain` shows what holds the write."
        yield Problem(_NOT_SYNCED, f"It is not Synced, so {explain.OUTAGE}", remedy, grace=_WRITE_GRACE)
    if coordinator.metadata.deletion_timestamp:
        remedy = "Unless spiderpool is being uninstalled, remove its finalizer and create it again at once."
        yield Problem(
            "CoordinatorDeleting", f"It is being deleted. Once it is gone, {explain.OUTAGE}", remedy
        )
    yield from explain.invalid_sources(decision, readings)


def _summary(desired: Status, *, differs: bool, grace: float) -> str:
    if grace:
        return f"A cluster range is missing. Synced becomes NotReady once that has lasted {grace:g}s."
    verb = "should be" if differs else "is"
    if desired.phase == SYNCED:
        return f"The status {verb} Synced{', with the ranges below' if differs else ' and up to date'}."
    return f"The status {verb} NotReady ({desired.reason}). While it is, {explain.OUTAGE}."


def _events(
    snapshot: Snapshot, decision: Decision, unused: Sequence[Difference], *, writing: bool
) -> Iterator[Event]:
    about = snapshot.coordinator.metadata
    for note in unused:
        yield Event(COORDINATORS, about, "Warning", "UnusedPodRange", f"{note.what} {note.remedy}")
    if snapshot.previous_type not in ("", decision.declared_type):
        message = (
            f"podCIDRType changed from {excerpt(snapshot.previous_type)} to {excerpt(decision.declared_type)}"
        )
        yield Event(COORDINATORS, about, "Normal", "PodCIDRTypeChanged", message)
    if writing and decision.faults and (warning := _WARNINGS.get(decision.faults[0].cause)):
        yield Event(COORDINATORS, about, "Warning", warning, decision.faults[0].reason, after=(_WRITE,))
