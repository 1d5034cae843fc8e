"""The reconciler of pods' conditions. It has workers of its own, so no patch holds up a target."""

import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from netsteady.controller.service import Reconciler
from netsteady.feed.store import Change
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.model.resources import ENDPOINT_SLICES, PODS
from netsteady.plan import KubeCall, Outcome, Plan, Result, Write
from netsteady_readiness import metrics
from netsteady_readiness.cache import Cache
from netsteady_readiness.model import Binding, Pod
from netsteady_readiness.plan import pod_gate
from netsteady_readiness.plan.pod_gate import (
    DesiredCondition,
    Orphan,
    Snapshot,
    awaited_gates,
    sets_no_gate,
    stored_state,
)
from netsteady_readiness.settings import Settings


class DesiredConditions:
    """The desired gate conditions that are not settled yet. Grows with rollouts, not with the cluster."""

    def __init__(self) -> None:
        self.on_new: list[Callable[[Key], None]] = []  # told of a pod whose condition changed
        self.releasing: set[Key] = set()  # bindings that open the gate of every pod
        self._by_binding: dict[Key, dict[Key, DesiredCondition]] = {}

    def get(self, binding: Key, pod: Key) -> DesiredCondition | None:
        return self._by_binding.get(binding, {}).get(pod)

    def pods(self) -> Iterator[Key]:
        return (pod for conditions in self._by_binding.values() for pod in conditions)

    def publish(self, binding: Key, conditions: Mapping[Key, DesiredCondition], *, releasing: bool) -> None:
        """Replaces all that this binding asked for before."""
        old = self._by_binding.pop(binding, {})
        new = {pod: condition for pod, condition in conditions.items() if not condition.settled}
        if new:
            self._by_binding[binding] = new
        (self.releasing.add if releasing else self.releasing.discard)(binding)
        for pod in old.keys() | new.keys():
            if old.get(pod) != new.get(pod):
                for listener in self.on_new:
                    listener(pod)


class GateReconciler(Reconciler):
    def __init__(
        self,
        settings: Settings,
        cache: Cache,
        conditions: DesiredConditions,
        explain: Callable[[Key], Awaitable[Plan]],
    ) -> None:
        super().__init__(
            "readinessGate",
            needs=(cache.bindings, cache.pods),
            kinds=(PODS.kind,),
            workers=settings.pod_workers,
            max_backoff=settings.retry_interval,
        )
        self._cache, self._conditions, self._grace = cache, conditions, settings.orphan_grace
        self._explain, self._overdue_after = explain, settings.gate_overdue_after
        # By pod, then by its UID and gate: when the gate was first seen without a binding.
        self._orphaned: dict[Key, dict[tuple[str, str], float]] = {}
        conditions.on_new.append(self.enqueue)
        cache.pods.on_change(self._pod_changed)
        cache.bindings.on_change(self._binding_changed)

    def keys(self) -> Iterable[Key]:
        gated, waiting = self._cache.gated, self._cache.waiting
        return {
            *self._conditions.pods(),
            *(pod for key in waiting for pod in waiting.keys(key)),
            *(pod for key in gated if self.is_gone(key) for pod in gated.keys(key)),
        }

    def priority(self, key: Key) -> Priority:
        return Priority.POLL

    def is_gone(self, key: Key) -> bool:
        """Whether, as far as the cache knows, nothing will ever set this binding's gate."""
        return key not in self._cache.bindings.unknown and sets_no_gate(self._cache.bindings.get(key))

    def orphan(self, pod: Pod, gate: str) -> Orphan | None:
        """The gate as an orphan, or None if its binding sets it or is about to."""
        key, now, cache = pod.binding_of(gate), time.monotonic(), self._cache
        left = self._orphaned.get(pod.key, {}).get((pod.metadata.uid, gate), now) + self._grace - now
        if self.is_gone(key):
            return Orphan(left, f"{key} does not exist", () if key in cache.bindings else (key,))
        binding = cache.bindings.get(key)
        if binding is None or gate not in awaited_gates(pod) or self._conditions.get(key, pod.key):
            return None
        if binding.spec.target_type == "instance":
            return Orphan(left, f"{key} registers nodes and not pods", bound=True)
        if any(endpoint.pod(key.namespace) == pod.key for endpoint in cache.endpoints(binding.service)):
            return None
        slices = (
            (ENDPOINT_SLICES.key("", key.namespace),) if cache.backends.resource == ENDPOINT_SLICES else ()
        )
        return Orphan(left, f"{binding.service_key} does not select the pod", slices, bound=True)

    def forget_all(self) -> None:
        self._orphaned.clear()

    async def plan(self, key: Key) -> Plan:
        pod = self._cache.pods.get(key)
        if pod is None or key in self._cache.pods.unknown:
            return Plan()
        closed = (gate for gate in pod.gates if not pod.has(gate))
        orphans = {gate: orphan for gate in closed if (orphan := self.orphan(pod, gate))}
        conditions = {
            gate: condition
            for gate in pod.gates
            if (condition := self._conditions.get(pod.binding_of(gate), key))
        }
        snapshot = Snapshot(
            pod, conditions, orphans, datetime.fromtimestamp(time.time(), UTC), self._overdue_after
        )
        return replace(pod_gate.plan(snapshot), note=snapshot)

    async def explain(self, key: Key) -> Plan:
        return await self._explain(key)

    def written(self, key: Key, plan: Plan, write: Write, outcome: Outcome) -> bool:
        assert isinstance(write.call, KubeCall)
        snapshot: Snapshot = plan.note
        old = snapshot.pod.condition(write.call.body["status"]["conditions"][0]["type"])
        if outcome.error and outcome.result is not Result.OUTDATED:
            metrics.count_error(metrics.SET_GATE)
        opened = outcome.result is Result.APPLIED and write.action == "OpenGate" and old.status != "True"
        if opened and old.last_transition_time and write.owners[0] in self._cache.bindings:
            waited = time.time() - datetime.fromisoformat(old.last_transition_time).timestamp()
            metrics.GATE_WAIT.labels(key.namespace, write.owners[0].name).observe(max(0, waited))
        return False

    def finished(self, key: Key, plan: Plan) -> None:
        before, snapshot = self._orphaned.pop(key, {}), plan.note
        if snapshot and snapshot.orphans and key in self._cache.pods:
            gates = ((snapshot.pod.metadata.uid, gate) for gate in snapshot.orphans)
            self._orphaned[key] = {gate: before.get(gate, time.monotonic()) for gate in gates}

    def _pod_changed(self, change: Change[Pod]) -> None:
        old, new = change.old, change.new
        if new is None:
            self._orphaned.pop(change.key, None)
        pod = new or old
        if pod is None or not self.queue.accepting:
            return
        if (awaited_gates(old) if old else []) != (awaited_gates(new) if new else []):
            self.enqueue(change.key)  # to start or stop the clock on its wait
        for gate in pod.gates:
            binding = pod.binding_of(gate)
            if self.is_gone(binding):
                self.enqueue(change.key)
            elif binding in self._conditions.releasing or (
                old and new and self._was_overwritten(old, new, gate)
            ):
                self._cache.enqueue([binding])
                if self._conditions.get(binding, change.key):  # an equal result would not enqueue the pod
                    self.enqueue(change.key)

    def _was_overwritten(self, old: Pod, new: Pod, gate: str) -> bool:
        """Whether someone else changed the condition. Our own patch needs no new read of AWS."""
        condition, stored = self._conditions.get(new.binding_of(gate), new.key), stored_state(new, gate)
        return stored != stored_state(old, gate) and (condition is None or condition.state != stored)

    def _binding_changed(self, change: Change[Binding]) -> None:
        if len(change.versions) < 2 or self.is_gone(change.key):
            for pod in self._cache.gated.keys(change.key):
                self.enqueue(pod)
