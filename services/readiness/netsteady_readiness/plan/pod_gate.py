"""What each gated pod's condition should say, and the patches that make it so."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from netsteady.model.errors import RemoteError
from netsteady.model.gates import GateState
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp
from netsteady.plan import Plan, Write
from netsteady.plan.gates import set_gate
from netsteady_readiness.model import Binding, Pod
from netsteady_readiness.plan.desired import Desired
from netsteady_readiness.plan.group import REGISTERING, Observed

OPEN = GateState("True")
RELEASED = GateState("True", message="Target Group Binding is deleted")


@dataclass(frozen=True, slots=True)
class DesiredCondition:
    """On one gate of one pod."""

    uid: str
    state: GateState | None  # None leaves the condition as it is
    why: str
    waits_for: str = ""
    stored: GateState = GateState("")  # the condition when the condition was made
    since: float | None = None  # when the pod began to wait, in seconds since the epoch
    rests_on: tuple[Key, ...] = ()

    @property
    def waiting(self) -> bool:
        """Whether a later reading could open the gate."""
        return (self.state or self.stored).status != "True"

    @property
    def settled(self) -> bool:
        return not self.waiting and self.state in (None, self.stored)


class Orphan(NamedTuple):
    """A gate that no binding will set."""

    grace_left: float
    absent: bool  # if not, the binding is there, but only other controllers' finalizers keep it


@dataclass(frozen=True, slots=True)
class Snapshot:
    pod: Pod
    conditions: Mapping[str, DesiredCondition]  # by gate: what each binding's latest reconcile asks for
    orphans: Mapping[str, Orphan]  # by gate
    now: datetime


def plan(snapshot: Snapshot) -> Plan:
    pod, conditions, pauses = snapshot.pod, dict(snapshot.conditions), []
    for gate, orphan in snapshot.orphans.items():
        absences = (pod.binding_of(gate),) if orphan.absent else ()
        conditions[gate] = replace(orphan_ruling(pod, gate, orphan.grace_left), rests_on=absences)
        pauses.append(orphan.grace_left)
    return Plan(
        writes=gate_writes(pod, conditions, timestamp(snapshot.now)),
        recheck_after=min((each for each in pauses if each > 0), default=None),
    )


def sets_no_gate(binding: Binding | None) -> bool:
    return binding is None or binding.abandoned


def stored_state(pod: Pod, gate: str) -> GateState:
    condition = pod.condition(gate)
    return GateState(condition.status, condition.reason, condition.message)


def waiting_since(pod: Pod, gate: str) -> float | None:
    """Since when nothing but gates has kept this pod from being Ready."""
    times = (pod.condition(kind).last_transition_time for kind in (gate, "ContainersReady"))
    return max((datetime.fromisoformat(each).timestamp() for each in times if each), default=None)


def judge(
    binding: Binding, wanted: Desired, reading: Observed, blocked: Mapping[str, RemoteError]
) -> dict[Key, DesiredCondition]:
    """For each desired pod that has the gate. All of a pod's targets must be healthy to open it."""
    gate, pods, targets = binding.gate, {}, defaultdict(set)
    for target, pod, _ in wanted.members:
        if pod and pod.metadata.namespace == binding.metadata.namespace and gate in pod.gates:
            pods[pod.key] = pod
            targets[pod.key].add(target.name)
    rulings = {}
    for key, pod in pods.items():
        each = (_by_target(pod.metadata.uid, name, reading, blocked) for name in sorted(targets[key]))
        worst = min(each, key=lambda condition: (condition.state == OPEN, condition.state is None))
        since = None if worst.state == OPEN else waiting_since(pod, gate)
        rulings[key] = replace(worst, stored=stored_state(pod, gate), since=since)
    return rulings


def release(pods: Iterable[Pod], gate: str, why: str) -> dict[Key, DesiredCondition]:
    return {
        pod.key: DesiredCondition(pod.metadata.uid, RELEASED, why, stored=stored_state(pod, gate))
        for pod in pods
    }


def orphan_ruling(pod: Pod, gate: str, grace_left: float) -> DesiredCondition:
    """For a gate whose binding does not exist, so that nothing else would ever set it."""
    why = f"{pod.binding_of(gate)} does not exist"
    if pod.has(gate):
        return DesiredCondition(pod.metadata.uid, None, why, stored=stored_state(pod, gate))
    waits_for = "the end of the grace period, in case the binding is on its way" if grace_left > 0 else ""
    return DesiredCondition(pod.metadata.uid, RELEASED, why, waits_for, stored_state(pod, gate))


def gate_writes(pod: Pod, rulings: Mapping[str, DesiredCondition], now: str) -> tuple[Write, ...]:
    """One patch for each gate whose condition differs from its condition."""
    writes = []
    for gate, condition in rulings.items():
        if condition.state is None or condition.uid != pod.metadata.uid:
            continue
        if write := set_gate(pod.metadata, pod.status.conditions, gate, condition.state, now, condition.why):
            owners = (pod.binding_of(gate),)
            writes.append(
                replace(write, waits_for=condition.waits_for, owners=owners, rests_on=condition.rests_on)
            )
    return tuple(writes)


def _by_target(
    uid: str, name: str, reading: Observed, blocked: Mapping[str, RemoteError]
) -> DesiredCondition:
    listed = reading.listed.get(name)
    if error := blocked.get(name):
        return DesiredCondition(
            uid, GateState("False", error.code, error.message), f"{name} cannot be registered: {error}"
        )
    if listed is None or not listed.present:
        state = GateState("False", REGISTERING.reason, REGISTERING.description)
        return DesiredCondition(uid, state, f"target {name} is being registered", "the target's registration")
    health = listed.health
    if health == REGISTERING:
        return DesiredCondition(uid, GateState("False", *health[1:]), f"target {name} is being registered")
    if not health.state:
        return DesiredCondition(uid, GateState("Unknown"), f"AWS lists target {name} without any health")
    if health.state != "healthy":
        detail = ": ".join(filter(None, health[1:]))
        why = f"AWS says that target {name} is {health.state}" + (detail and f" ({detail})")
        return DesiredCondition(uid, GateState("False", *health[1:]), why)
    if (uid, name) not in reading.covers:
        return DesiredCondition(uid, None, f"target {name} was last read before this pod took its address")
    return DesiredCondition(uid, OPEN, f"AWS says that target {name} is healthy")
