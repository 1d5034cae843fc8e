"""What the gate's condition should say."""

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from netsteady.model.durations import spell_duration
from netsteady.model.endpoints import EndpointSlice
from netsteady.model.gates import GateState, find_condition
from netsteady.model.keys import Key
from netsteady.model.pods import Pod
from netsteady.model.resources import ENDPOINT_SLICES, PODS, SERVICES
from netsteady.plan import Plan, Problem
from netsteady.plan.gates import GroupHealth, set_gate
from netsteady_lattice.model.pods import GATE, is_waiting
from netsteady_lattice.plan.observed import Target, TargetStates, can_serve, described
from netsteady_lattice.plan.targets import HEALTH_REMEDY

POLL = 10.0

_REASONS = {  # by a target's status; any other is Unhealthy
    "": "TargetNotFound",
    "INITIAL": "Initial",
    "UNUSED": "Unused",
    "UNAVAILABLE": "HealthCheckUnavailable",
    "HEALTHY": "Healthy",
}
_OPENING = ("Standby", "HealthCheckUnavailable", "Healthy")
_WORST_FIRST = ("Unhealthy", "TargetNotFound", "Initial", "Unused", *_OPENING)
_REMEDIES = {
    "Unhealthy": HEALTH_REMEDY,
    "TargetNotFound": "If this lasts, explain the route or export: AWS may be refusing its targets.",
    "Unused": "Lattice checks only a group that a rule forwards to: make a route use it.",
}


class PodEndpoint(NamedTuple):
    """A pod's endpoint in a Service."""

    pod: Key
    uid: str
    service: Key
    address: str


@dataclass(frozen=True, slots=True)
class Group:
    name: str
    in_use: bool  # as of the last list, so a target's own state overrules it
    desired: Set[Target]
    states: TargetStates
    standby: bool = False  # its owner lets gates open while nothing uses it


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    now: str
    pods: Sequence[tuple[Pod, Sequence[PodEndpoint]]]
    groups: Mapping[Key, Sequence[Group]]  # by Service; one that Lattice has no use for is left out
    unread: Mapping[Key, str] = field(default_factory=dict)  # why a Service's groups could not be read
    waited: float = math.inf  # seconds since the latest of these pods or their endpoints changed
    grace_left: Mapping[Key, float] = field(default_factory=dict)  # for a pod that no group would take


class _Finding(NamedTuple):
    state: GateState
    sentence: str
    counts: bool


def unready_endpoints(endpoint_slice: EndpointSlice) -> Iterator[PodEndpoint]:
    namespace, service = endpoint_slice.service
    for endpoint in endpoint_slice.endpoints or () if service else ():
        ref, conditions = endpoint.target_ref, endpoint.conditions
        unready = False in (conditions.ready, conditions.serving) and not conditions.terminating
        if unready and ref and ref.kind == "Pod" and endpoint.addresses:
            pod = PODS.key(ref.name, namespace)
            yield PodEndpoint(pod, ref.uid, SERVICES.key(service, namespace), endpoint.addresses[0])


def group_health(states: TargetStates) -> GroupHealth:
    if can_serve(states):
        return GroupHealth.SERVING
    if "UNHEALTHY" in states.values():
        return GroupHealth.FAILING
    return GroupHealth.UNUSED if "UNUSED" in states.values() else GroupHealth.EMPTY


def overdue(pod: Pod, limit: float) -> Problem:
    """For a pod whose containers have been ready for longer than `limit` while its gate is closed."""
    state = find_condition(pod.status.conditions, GATE)
    why = (state.message or state.reason) if state else "no target group holds it"
    remedy = _REMEDIES.get(state.reason if state else "", f"Run `netsteady explain {pod.key}`.")
    message = f"Its gate is still closed after {spell_duration(limit)}: {why}"
    return Problem("GateOverdue", message, remedy, about=pod.key)


def plan_gates(snapshot: Snapshot) -> Plan:
    plans = [_plan_pod(pod, endpoints, snapshot) for pod, endpoints in snapshot.pods]
    # A first health check often passes within seconds, so the polls begin at 1, 2 and 4.
    pause = min(max(snapshot.waited, 1), POLL)
    return Plan(
        writes=tuple(write for plan in plans for write in plan.writes),
        explanation=tuple(sentence for plan in plans for sentence in plan.explanation),
        advice=tuple(dict.fromkeys(remedy for plan in plans for remedy in plan.remedies)),
        recheck_after=pause if any(plan.recheck_after for plan in plans) else None,
    )


def _plan_pod(pod: Pod, endpoints: Sequence[PodEndpoint], snapshot: Snapshot) -> Plan:
    key = pod.key
    if GATE not in pod.all_gates:
        return Plan(explanation=(f"{key} lacks the gate {GATE}, so it does not wait for VPC Lattice.",))
    if not is_waiting(pod):
        return Plan(explanation=(f"{key} {'has passed its gate' if pod.has(GATE) else 'is being deleted'}.",))
    # A StatefulSet reuses names, and its last pod's target may still be healthy.
    endpoints = [endpoint for endpoint in endpoints if endpoint.uid in ("", pod.metadata.uid)]
    if is_orphan(endpoints, snapshot):
        return _release(pod, endpoints, snapshot)
    if cause := next((snapshot.unread[e.service] for e in endpoints if e.service in snapshot.unread), None):
        return Plan(explanation=(f"{key} waits: its targets cannot be read: {cause}",), recheck_after=POLL)

    findings = [
        finding
        for endpoint in endpoints
        for group in snapshot.groups.get(endpoint.service, ())
        for finding in _findings(endpoint, group)
    ] or [_Finding(_gate_state(""), "no target group is meant to hold it yet", True)]
    counted = [finding for finding in findings if finding.counts] or findings
    state, sentence, _ = min(counted, key=lambda finding: _WORST_FIRST.index(finding.state.reason))
    write = set_gate(pod.metadata, pod.status.conditions, GATE, state, snapshot.now, sentence)
    opens = state.status == "True"
    return Plan(
        writes=(replace(write, pods=(key,)),) if write else (),
        explanation=(f"{key} {'passes' if opens else 'waits at'} its gate: {sentence}.",),
        advice=(_REMEDIES[state.reason],) if state.reason in _REMEDIES else (),
        recheck_after=None if opens else POLL,
    )


def is_orphan(endpoints: Sequence[PodEndpoint], snapshot: Snapshot) -> bool:
    """Whether nothing would ever open the gate of a pod with these endpoints."""
    return not any(e.service in snapshot.groups or e.service in snapshot.unread for e in endpoints)


def _release(pod: Pod, endpoints: Sequence[PodEndpoint], snapshot: Snapshot) -> Plan:
    why = "none of its Services is exported or a backend of an accepted route"
    remedy = "Restore the route or export."
    if not endpoints:
        why = "no Service lists it"
        remedy = "Check that the pod has an IP address, and that a Service selects it."
    left = snapshot.grace_left.get(pod.key, math.inf)
    if left > 0 or not pod.has("ContainersReady"):
        said = f"{pod.key} waits, but {why}. If that lasts, its gate is released."
        return Plan(explanation=(said,), advice=(remedy,), recheck_after=POLL)
    released = GateState("True", "Released", why)
    write = set_gate(pod.metadata, pod.status.conditions, GATE, released, snapshot.now, why)
    slices = () if endpoints else (ENDPOINT_SLICES.key("", pod.key.namespace),)
    return Plan(
        writes=(replace(write, pods=(pod.key,), rests_on=slices),) if write else (),
        explanation=(f"{pod.key} passes its gate, since {why}.",),
    )


def _gate_state(status: str, standby: bool = False) -> GateState:
    reason = "Standby" if standby and status == "UNUSED" else _REASONS.get(status, "Unhealthy")
    message = f"Target health check status: {described(status)}" if reason == "Unhealthy" else ""
    return GateState(str(reason in _OPENING), reason, message)


def _findings(endpoint: PodEndpoint, group: Group) -> Iterator[_Finding]:
    for target in sorted(target for target in group.desired if target.address == endpoint.address):
        status = group.states.get(target, "")
        state = _gate_state(status, group.standby)
        counts = group.in_use if status in ("", "DRAINING") else status != "UNUSED"
        yield _Finding(state, f"{target} is {described(status)} in {group.name}", counts)
