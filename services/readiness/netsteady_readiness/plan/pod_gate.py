"""What each gated pod's condition should say, and the patches that make it so."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import NamedTuple

from netsteady.model.durations import spell_duration
from netsteady.model.gates import GateState
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp_at
from netsteady.plan import Difference, Plan, Problem, Write
from netsteady.plan.gates import set_gate
from netsteady.plan.refusals import Refusal
from netsteady.plan.removals import State
from netsteady_readiness.model import Pod
from netsteady_readiness.plan.advice import remedy
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.desired import Desired
from netsteady_readiness.plan.group import REGISTERING, Observed

OPEN = GateState("True")
RELEASED = GateState("True", message="Target Group Binding is deleted")
STANDING_BY = GateState("True", "Target.NotInUse", "No listener uses the target group, which is a standby")
_FIRST_CHECKS = (REGISTERING.reason, "Elb.InitialHealthChecking")


@dataclass(frozen=True, slots=True)
class DesiredCondition:
    """The desired condition of one gate of one pod."""

    uid: str
    state: GateState | None  # None leaves the condition as it is
    why: str
    waits_for: str = ""
    stored: GateState = GateState("")  # what the pod had when this was decided
    since: float | None = None  # when the pod began to wait, in seconds since the epoch
    rests_on: tuple[Key, ...] = ()
    target: str = ""  # the target whose health decides

    @property
    def was_open(self) -> bool:
        return self.stored.status == "True"

    @property
    def waiting(self) -> bool:
        """Whether a later read could open the gate."""
        return (self.state or self.stored).status != "True"

    @property
    def settled(self) -> bool:
        return not self.waiting and self.state in (None, self.stored)


Conditions = dict[Key, DesiredCondition]  # by pod


class Orphan(NamedTuple):
    """A gate that no binding will set."""

    grace_left: float
    why: str
    absent: tuple[Key, ...] = ()  # what must really be missing
    bound: bool = False  # the binding exists, but the pod is not one of its targets


@dataclass(frozen=True, slots=True)
class PodSnapshot:
    pod: Pod
    conditions: Mapping[str, DesiredCondition]  # by gate: what each binding's latest reconcile asks for
    orphans: Mapping[str, Orphan]  # by gate
    now: float  # seconds since the epoch
    overdue_after: float


def plan(snapshot: PodSnapshot) -> Plan:
    pod, conditions, pauses = snapshot.pod, dict(snapshot.conditions), []
    for gate, orphan in snapshot.orphans.items():
        conditions[gate] = orphan_condition(pod, gate, orphan)
        pauses.append(orphan.grace_left)
    problems = []
    for gate in awaited_gates(pod):
        problem, since = _overdue(snapshot, gate, conditions.get(gate)), waiting_since(pod, gate)
        if since is None:
            problems.append(replace(problem, grace=snapshot.overdue_after))
        elif (left := since + snapshot.overdue_after - snapshot.now) > 0:
            pauses.append(left)
        else:
            problems.append(problem)
    released = "; ".join(orphan.why for orphan in snapshot.orphans.values())
    kept_closed = f"{released}. readiness opens its gate, which aws-load-balancer-controller leaves closed."
    return Plan(
        writes=gate_writes(pod, conditions, timestamp_at(snapshot.now)),
        problems=tuple(problems),
        differences=(Difference(kept_closed),) if released else (),
        recheck_after=min((pause for pause in pauses if pause > 0), default=None),
    )


def awaited_gates(pod: Pod) -> list[str]:
    """The closed gates of a pod that has nothing else to wait for."""
    held = pod.gates if pod.has("ContainersReady") and pod.metadata.deletion_timestamp is None else ()
    return [gate for gate in held if not pod.has(gate)]


def waiting_since(pod: Pod, gate: str) -> float | None:
    """Since when nothing but gates has kept this pod from being Ready."""
    times = (pod.condition(kind).last_transition_time for kind in (gate, "ContainersReady"))
    return max((datetime.fromisoformat(time).timestamp() for time in times if time), default=None)


def judge(snapshot: Snapshot, blocked: Mapping[str, Refusal], kept: Iterable[str]) -> Conditions:
    """The condition of each desired pod with the gate. It opens once all the pod's targets are healthy.

    The pods of the surplus targets that are `kept` still serve on another port.
    """
    if (observed := snapshot.group) is None:
        return {}
    binding, desired, standby = snapshot.binding, snapshot.desired, snapshot.standby
    gate, pods, targets = binding.gate, {}, defaultdict(set)
    moving, members = {snapshot.departure(name).pod for name in kept}, desired.members
    if not snapshot.every_gate:
        members = [*desired.gated, *desired.named(desired.names - observed.healthy)]
    for target, pod, _ in members:
        if pod and pod.metadata.namespace == binding.metadata.namespace and gate in pod.gates:
            pods[pod.key] = pod
            targets[pod.key].add(target.name)
    conditions, others_serve = {}, cache(lambda: _is_served_by_others(gate, desired, observed))
    for key, pod in pods.items():
        stored = pod.condition(gate).state
        by_target = (
            _by_target(pod, stored, name, observed, blocked, standby) for name in sorted(targets[key])
        )
        worst = min(by_target, key=lambda one: (one.state == OPEN, not one.waiting, one.state is None))
        if worst.waiting and worst.was_open and worst.state:
            # A closed gate takes its pod out of every Service, so closing them all would be an outage.
            first_checks = worst.state.reason in _FIRST_CHECKS and (standby or key in moving)
            unknown = observed.state(worst.target) is State.UNKNOWN
            if first_checks or unknown or not others_serve():
                worst = replace(worst, state=None)
        conditions[key] = replace(worst, since=waiting_since(pod, gate)) if worst.waiting else worst
    return conditions


def release(snapshot: Snapshot) -> Conditions:
    """Open the gate of every pod, for a binding that is cleaning up."""
    binding, missing, absences = snapshot.binding, snapshot.desired.missing_backend, snapshot.desired.absences
    why = f"{binding.key} is being deleted" if binding.deleting else missing
    state = RELEASED if binding.deleting else GateState("True", message=why)
    return {
        pod.key: DesiredCondition(
            pod.metadata.uid, state, why, stored=pod.condition(binding.gate).state, rests_on=absences
        )
        for pod in snapshot.gated
    }


def orphan_condition(pod: Pod, gate: str, orphan: Orphan) -> DesiredCondition:
    uid, stored = pod.metadata.uid, pod.condition(gate).state
    if pod.has(gate):
        return DesiredCondition(uid, None, orphan.why, stored=stored)
    waits_for = (
        "the end of the grace period, in case that is about to change" if orphan.grace_left > 0 else ""
    )
    state = GateState("True", message=orphan.why) if orphan.bound else RELEASED
    return DesiredCondition(uid, state, orphan.why, waits_for, stored, rests_on=orphan.absent)


def gate_writes(pod: Pod, conditions: Mapping[str, DesiredCondition], now: str) -> tuple[Write, ...]:
    """One patch for each gate whose condition differs from the desired one."""
    writes = []
    for gate, condition in conditions.items():
        if condition.state is None or condition.uid != pod.metadata.uid:
            continue
        if write := set_gate(pod.metadata, pod.status.conditions, gate, condition.state, now, condition.why):
            write = replace(write, waits_for=condition.waits_for, rests_on=condition.rests_on)
            writes.append(replace(write, owners=(pod.binding_of(gate),), pods=(pod.key,)))
    return tuple(writes)


def _by_target(
    pod: Pod, stored: GateState, name: str, observed: Observed, blocked: Mapping[str, Refusal], standby: bool
) -> DesiredCondition:
    def condition(state: GateState | None, why: str, waits_for: str = "") -> DesiredCondition:
        return DesiredCondition(pod.metadata.uid, state, why, waits_for, stored, target=name)

    listed = observed.listed.get(name)
    if error := blocked.get(name):
        return condition(
            GateState("False", error.code, error.message), f"{name} cannot be registered: {error}"
        )
    if listed is None or not listed.present:
        state = GateState("False", *REGISTERING[1:])
        return condition(state, f"target {name} is being registered", "the target's registration")
    health = listed.health
    if health == REGISTERING:
        return condition(GateState("False", *health[1:]), f"target {name} is being registered")
    if not health.state:
        return condition(GateState("Unknown"), f"AWS lists target {name} without any health")
    if standby and health.has_no_listener:
        return condition(STANDING_BY, f"target {name} is registered in a standby group that no listener uses")
    if health.state != "healthy":
        detail = ": ".join(filter(None, health[1:]))
        why = f"AWS says that target {name} is {health.state}" + (detail and f" ({detail})")
        return condition(GateState("False", *health[1:]), why)
    if stored.status != "True" and (pod.metadata.uid, name) not in observed.covers:
        return condition(None, f"target {name} was last read before this pod took its address")
    return condition(OPEN, f"AWS says that target {name} is healthy")


def _is_served_by_others(gate: str, desired: Desired, observed: Observed) -> bool:
    """Whether some pod stays Ready when the gates of the targets that are not healthy close."""
    healthy = (member.pod for member in desired.members if member.target.name in observed.healthy)
    return any(pod is None or pod.ready_but_for(gate) for pod in healthy)


def _overdue(snapshot: PodSnapshot, gate: str, condition: DesiredCondition | None) -> Problem:
    pod, stored = snapshot.pod, snapshot.pod.condition(gate).state
    why = condition.why if condition else ": ".join(filter(None, (stored.reason, stored.message)))
    why = why or f"{pod.binding_of(gate)} has not set it"
    message = f"Its gate {gate} has been closed for over {spell_duration(snapshot.overdue_after)}: {why}"
    fix = remedy(stored.reason) or f"Run `netsteady explain {pod.key}`."
    return Problem("GateOverdue", message, fix)
