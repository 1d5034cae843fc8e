"""The reconciler of pods' conditions. It has workers of its own, so no patch holds up a target."""

import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from netsteady.controller.service import Reconciler
from netsteady.feed.store import Change
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp
from netsteady.model.priority import Priority
from netsteady.model.resources import PODS
from netsteady.plan import KubeCall, Outcome, Plan, Result, Write
from netsteady_readiness import metrics
from netsteady_readiness.cache import Cache
from netsteady_readiness.model import Binding, Pod
from netsteady_readiness.plan.pod_gate import DesiredCondition, gate_writes, orphan_ruling, stored_state
from netsteady_readiness.settings import Settings


class DesiredConditions:
    """Holds only those that are not settled, so its size follows the rollouts and not the cluster."""

    def __init__(self) -> None:
        self.on_new: list[Callable[[Key], None]] = []  # told of a pod whose ruling changed
        self.releasing: set[Key] = set()  # bindings that open the gate of every pod
        self._by_binding: dict[Key, dict[Key, DesiredCondition]] = {}

    def get(self, binding: Key, pod: Key) -> DesiredCondition | None:
        return self._by_binding.get(binding, {}).get(pod)

    def pods(self) -> Iterator[Key]:
        return (pod for rulings in self._by_binding.values() for pod in rulings)

    def publish(self, binding: Key, rulings: Mapping[Key, DesiredCondition], *, releasing: bool) -> None:
        """Replaces all earlier rulings of this binding."""
        old = self._by_binding.pop(binding, {})
        new = {pod: ruling for pod, ruling in rulings.items() if not ruling.settled}
        if new:
            self._by_binding[binding] = new
        (self.releasing.add if releasing else self.releasing.discard)(binding)
        for pod in old.keys() | new.keys():
            if old.get(pod) != new.get(pod):
                for listener in self.on_new:
                    listener(pod)


@dataclass(frozen=True, slots=True)
class _Pass:
    pod: Pod
    orphaned: dict[tuple[str, str], float]


class GateReconciler(Reconciler):
    def __init__(
        self,
        settings: Settings,
        mirror: Cache,
        rulings: DesiredConditions,
        explain: Callable[[Key], Awaitable[Plan]],
    ) -> None:
        super().__init__(
            "readinessGate",
            needs=(mirror.bindings, mirror.pods),
            kinds=(PODS.kind,),
            workers=settings.pod_workers,
            max_backoff=settings.retry_interval,
        )
        self._mirror, self._rulings, self._grace = mirror, rulings, settings.orphan_grace
        self._explain = explain
        # By pod, then by its UID and gate: when the gate was first seen without a binding.
        self._orphaned: dict[Key, dict[tuple[str, str], float]] = {}
        rulings.on_new.append(self.enqueue)
        mirror.pods.on_change(self._pod_changed)
        mirror.bindings.on_change(self._binding_changed)

    def keys(self) -> Iterable[Key]:
        gated = self._mirror.gated
        return {
            *self._rulings.pods(),
            *(pod for key in gated if self.is_gone(key) for pod in gated.keys(key)),
        }

    def urgency(self, key: Key) -> Priority:
        return Priority.POLL

    def is_gone(self, key: Key) -> bool:
        """Whether, as far as the mirror knows, nothing will ever set this binding's gate."""
        binding = self._mirror.bindings.get(key)
        return key not in self._mirror.bindings.unknown and (binding is None or binding.abandoned)

    def grace_left(self, pod: Pod, gate: str) -> float:
        now = time.monotonic()
        return self._orphaned.get(pod.key, {}).get((pod.metadata.uid, gate), now) + self._grace - now

    def forget_all(self) -> None:
        self._orphaned.clear()

    async def plan(self, key: Key) -> Plan:
        pod = self._mirror.pods.get(key)
        if pod is None or key in self._mirror.pods.unknown:
            return Plan()
        waits = {gate: self.grace_left(pod, gate) for gate in self._orphans(pod)}
        for gate in [gate for gate, left in waits.items() if left <= 0]:
            await self._mirror.bindings.read(pod.binding_of(gate))
            if not self.is_gone(pod.binding_of(gate)):
                del waits[gate]
        rulings: dict[str, DesiredCondition] = {
            gate: ruling for gate in pod.gates if (ruling := self._rulings.get(pod.binding_of(gate), key))
        }
        rulings |= {gate: orphan_ruling(pod, gate, left) for gate, left in waits.items()}
        noticed = {(pod.metadata.uid, g): time.monotonic() + left - self._grace for g, left in waits.items()}
        return Plan(
            writes=gate_writes(pod, rulings, timestamp(datetime.now(UTC))),
            recheck_after=min((left for left in waits.values() if left > 0), default=None),
            note=_Pass(pod, noticed),
        )

    async def explain(self, key: Key) -> Plan:
        return await self._explain(key)

    def written(self, key: Key, plan: Plan, write: Write, outcome: Outcome) -> bool:
        assert isinstance(write.call, KubeCall)
        this: _Pass = plan.note
        old = this.pod.condition(write.call.body["status"]["conditions"][0]["type"])
        if outcome.error and outcome.result is not Result.OUTDATED:
            metrics.count_error(metrics.SET_GATE)
        opened = outcome.result is Result.APPLIED and write.action == "OpenGate" and old.status != "True"
        if opened and old.last_transition_time and write.owners[0] in self._mirror.bindings:
            waited = time.time() - datetime.fromisoformat(old.last_transition_time).timestamp()
            metrics.GATE_WAIT.labels(key.namespace, write.owners[0].name).observe(max(0, waited))
        return False

    def finished(self, key: Key, plan: Plan) -> None:
        self._orphaned.pop(key, None)
        if plan.note and plan.note.orphaned and key in self._mirror.pods:
            self._orphaned[key] = plan.note.orphaned

    def _orphans(self, pod: Pod) -> list[str]:
        return [gate for gate in pod.gates if not pod.has(gate) and self.is_gone(pod.binding_of(gate))]

    def _pod_changed(self, change: Change[Pod]) -> None:
        old, new = change.old, change.new
        if new is None:
            self._orphaned.pop(change.key, None)
        pod = new or old
        if pod is None or not self.queue.accepting:
            return
        for gate in pod.gates:
            binding = pod.binding_of(gate)
            if self.is_gone(binding):
                self.enqueue(change.key)
            elif binding in self._rulings.releasing or (old and new and self._defies_ruling(old, new, gate)):
                self._mirror.tell([binding])
                if self._rulings.get(binding, change.key):  # it may come out the same, and wake nobody
                    self.enqueue(change.key)

    def _defies_ruling(self, old: Pod, new: Pod, gate: str) -> bool:
        """Whether the condition changed other than by our patch, which needs no second look at AWS."""
        ruling, stored = self._rulings.get(new.binding_of(gate), new.key), stored_state(new, gate)
        return stored != stored_state(old, gate) and (ruling is None or ruling.state != stored)

    def _binding_changed(self, change: Change[Binding]) -> None:
        if len(change.versions) < 2 or self.is_gone(change.key):
            for pod in self._mirror.gated.keys(change.key):
                self.enqueue(pod)
