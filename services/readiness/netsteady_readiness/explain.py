"""Explains a pod. Everything is computed on request, so a standby can answer."""

import time
from dataclasses import dataclass

from netsteady.controller.runtime import Runtime
from netsteady.model.errors import NotFound, Unavailable
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp_at
from netsteady.plan import Plan, Write
from netsteady.plan.formatting import sentence
from netsteady_readiness.cache import Cache
from netsteady_readiness.model import Pod
from netsteady_readiness.plan.advice import remedy
from netsteady_readiness.plan.explain import GET_A_GATE, NO_GATE, summary, why_no_target
from netsteady_readiness.plan.pod_gate import DesiredCondition, gate_writes, orphan_condition
from netsteady_readiness.reconcilers.binding import BindingReconciler, Finding
from netsteady_readiness.reconcilers.pod_gate import GateReconciler


@dataclass(frozen=True, slots=True)
class GateAccount:
    gate: str
    finding: Finding | None  # None if the binding does not exist
    why: str
    following: str  # what happens next
    remedies: tuple[str, ...]
    writes: tuple[Write, ...] = ()


@dataclass(frozen=True, slots=True)
class PodAccount:
    pod: Pod
    gates: list[GateAccount]
    plan: Plan


class Explainer:
    def __init__(
        self, runtime: Runtime, cache: Cache, bindings: BindingReconciler, gates: GateReconciler
    ) -> None:
        self._runtime, self._cache, self._bindings, self._gates = runtime, cache, bindings, gates

    async def pod(self, key: Key) -> PodAccount:
        if cause := self._cache.pods.unknown.get(key):
            raise Unavailable(f"{key} cannot be decoded: {cause}")
        pod = self._cache.pods.get(key)
        if pod is None:
            raise NotFound(f"{key} does not exist")
        gates = [await self._gate(pod, gate) for gate in pod.gates]
        lines = [summary(pod), *([] if gates else [NO_GATE])]
        for gate in gates:
            lines += [f"Gate {gate.gate} is {pod.condition(gate.gate).status or 'not set'}: {gate.why}"]
            lines += [gate.following] if gate.following else []
        remedies = [text for gate in gates for text in gate.remedies if text] if gates else [GET_A_GATE]
        writes = tuple(write for gate in gates for write in gate.writes)
        return PodAccount(pod, gates, Plan(writes, tuple(lines), tuple(remedies)))

    async def _gate(self, pod: Pod, gate: str) -> GateAccount:
        key, now = pod.binding_of(gate), timestamp_at(time.time())
        found = self._gates.orphan(pod, gate)
        release = f"the gate is released in {max(0, found.grace_left):.0f} s." if found else ""
        if found and not found.bound:
            if not (writes := gate_writes(pod, {gate: orphan_condition(pod, gate, found)}, now)):
                return GateAccount(gate, None, f"{found.why}.", "", ())
            fix = f"Create {key}, or take the gate out of the pod's template."
            return GateAccount(gate, None, f"{found.why}.", f"Unless it appears, {release}", (fix,), writes)
        finding = await self._bindings.examine(key)
        condition = finding.decision.conditions.get(pod.key)
        if condition is None:
            fixes = tuple(problem.remedy for problem in finding.decision.problems if problem.stalls)
            following = "" if pod.has(gate) else "The gate stays as it is until the pod is a target."
            if found:
                following = f"Unless it becomes one, {release}"
            why = f"{why_no_target(pod, finding.snapshot, finding.decision)}."
            return GateAccount(gate, finding, why, following, fixes)
        why = f"{condition.why.rstrip('.')}."
        if finding.snapshot.observed and not finding.snapshot.cleaning_up:
            why += f" AWS was last asked at {timestamp_at(finding.read_time)}."
        writes = gate_writes(pod, {gate: condition}, now)
        fixes = (remedy(condition.state.reason),) if condition.state else ()
        return GateAccount(gate, finding, why, self._following(condition, finding, writes), fixes, writes)

    def _following(self, condition: DesiredCondition, finding: Finding, writes: tuple[Write, ...]) -> str:
        if condition.settled:
            return ""
        if not self._runtime.writing:
            return sentence(f"nothing will be written: {self._runtime.hold or 'this is a dry run'}")
        if self._runtime.is_paused(finding.snapshot.binding.key):
            return "Nothing will be written while the binding is paused."
        if writes and condition.state:
            after = f", after {condition.waits_for}" if condition.waits_for else ""
            return f"The condition is about to be set to {condition.state.status}{after}."
        due = finding.memory.due_at - time.monotonic()
        when = f"in {due:.1f} s" if due > 0 and self._runtime.term else "by the leader shortly"
        return f"The group is read again {when}, and the gate opens once AWS calls the target healthy."
