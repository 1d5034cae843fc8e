"""The reconciler of pods' conditions. It has workers of its own, so no patch holds up a target."""

import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from datetime import datetime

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
from netsteady_readiness.plan.pod_gate import Orphan, PodSnapshot, awaited_gates
from netsteady_readiness.settings import Settings


class GateReconciler(Reconciler):
    def __init__(self, settings: Settings, cache: Cache, explain: Callable[[Key], Awaitable[Plan]]) -> None:
        super().__init__(
            "readinessGate",
            needs=(cache.bindings, cache.pods),
            kinds=(PODS.kind,),
            workers=settings.pod_workers,
            max_backoff=settings.retry_interval,
        )
        self._cache, self._conditions, self._grace = cache, cache.conditions, settings.orphan_grace
        self._explain, self._overdue_after = explain, settings.gate_overdue_after
        # By pod, then by its UID and gate: when the gate was first seen without a binding.
        self._orphaned: dict[Key, dict[tuple[str, str], float]] = {}
        cache.conditions.on_change = self.enqueue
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
        binding = self._cache.bindings.get(key)
        return key not in self._cache.bindings.unknown and (binding is None or binding.abandoned)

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
        if any(endpoint.pod(key.namespace) == pod.key for endpoint in cache.endpoints(binding.service_key)):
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
        snapshot = PodSnapshot(pod, conditions, orphans, time.time(), self._overdue_after)
        return replace(pod_gate.plan(snapshot), note=snapshot)

    async def explain(self, key: Key) -> Plan:
        return await self._explain(key)

    def written(self, key: Key, plan: Plan, write: Write, outcome: Outcome) -> bool:
        assert isinstance(write.call, KubeCall)
        snapshot: PodSnapshot = plan.note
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
        # If the binding decides the same again, the store will not report a change.
        undone = any(self._conditions.get(key, change.key) for key in self._conditions.outdated_by(old, new))
        if undone or any(self.is_gone(pod.binding_of(gate)) for gate in pod.gates):
            self.enqueue(change.key)

    def _binding_changed(self, change: Change[Binding]) -> None:
        if len(change.versions) < 2 or self.is_gone(change.key):
            for pod in self._cache.gated.keys(change.key):
                self.enqueue(pod)
