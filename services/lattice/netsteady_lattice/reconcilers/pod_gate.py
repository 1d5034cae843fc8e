"""Keeps the gate's condition on waiting pods.

The work key is a Service, so one read of its groups serves all of its pods. A pod behind several is
planned under the first by name, and so by one reconcile at a time.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from prometheus_client import Metric

from netsteady.base.logs import log
from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Reconciler
from netsteady.feed.store import Change
from netsteady.model.endpoints import EndpointSlice
from netsteady.model.errors import AwsError
from netsteady.model.gates import find_condition
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp
from netsteady.model.priority import Priority
from netsteady.model.resources import PODS
from netsteady.plan import Plan
from netsteady_lattice.cache import Cache
from netsteady_lattice.metrics import gate_gauges
from netsteady_lattice.model.pods import Pod
from netsteady_lattice.plan.pod_gate import POLL, Group, PodEndpoint, Snapshot, plan_gates, unready_endpoints
from netsteady_lattice.reconcilers.targets import TargetsReconciler

# Seconds for which a change is left to the reconcile that registers targets. Looking at once would nearly
# always find no target yet, and cost a write and a whole poll.
_HEAD_START = 1.0


class PodGateReconciler(Reconciler):
    def __init__(self, runtime: Runtime, mirror: Cache, targets: TargetsReconciler, workers: int) -> None:
        self._pods = runtime.watch(PODS, Pod)
        needs = [*mirror.needs, self._pods]
        super().__init__("podgate", needs=needs, kinds=[PODS.kind], workers=workers, max_backoff=POLL)
        self._cache, self._targets = mirror, targets
        # Only pods that wait and endpoints that are not ready are held, so all of these stay small.
        self._waiting: dict[Key, float] = {}  # since when its containers are ready, or 0
        self._seats: dict[Key, list[PodEndpoint]] = {}  # by pod; one that moves between slices is there twice
        self._unready = mirror.slices.index(lambda each: {seat.service for seat in unready_endpoints(each)})
        self._pods.on_change(self._pod_changed)
        mirror.slices.on_change(self._slice_changed)

    def keys(self) -> Iterable[Key]:
        return set(filter(None, map(self._planned_under, self._waiting)))

    def urgency(self, key: Key) -> Priority:
        return Priority.CHANGE

    async def plan(self, key: Key) -> Plan:
        seated = {seat.pod for each in self._unready.objects(key) for seat in unready_endpoints(each)}
        return await self._plan([pod for pod in sorted(seated) if self._planned_under(pod) == key])

    async def explain(self, key: Key) -> Plan:
        return await (self._plan([key]) if key.kind == PODS.kind else self.plan(key))

    def collect(self) -> Iterator[Metric]:
        return gate_gauges(list(filter(None, self._waiting.values())))

    async def _plan(self, keys: list[Key]) -> Plan:
        # Endpoints are taken before AWS is read, so that no gate opens on a read older than its endpoint.
        seats = {key: self._seats_of(key) for key in keys}
        services = {seat.service for key in keys if key in self._waiting for seat in seats[key]}
        groups: dict[Key, list[Group]] = {}
        unread: dict[Key, str] = {}
        for service in sorted(filter(self._cache.owners_of, services)):
            try:
                served = await self._targets.behind(service)
            except AwsError as error:
                log.warning("targets cannot be read", service=str(service), cause=str(error))
                unread[service] = str(error)
                continue
            if served or self._cache.is_backend(service):
                groups[service] = [
                    Group(g.name, bool(g.users), wanted, states) for g, states, wanted in served
                ]
        pods = [(pod, seats[key]) for key in keys if (pod := self._pods.get(key))]
        return plan_gates(Snapshot(now=timestamp(datetime.now(UTC)), pods=pods, groups=groups, unread=unread))

    def _seats_of(self, pod: Key) -> list[PodEndpoint]:
        return sorted(set(self._seats.get(pod, ())))

    def _planned_under(self, pod: Key) -> Key | None:
        return min((s.service for s in self._seats_of(pod)), default=None) if pod in self._waiting else None

    def _plan_soon(self, pod: Key) -> None:
        if service := self._planned_under(pod):
            self.enqueue(service, after=_HEAD_START)

    def _pod_changed(self, change: Change[Pod]) -> None:
        old, new = change.old, change.new
        if not (new and new.waiting):
            self._waiting.pop(change.key, None)
            return
        self._waiting[change.key] = _containers_ready_since(new)
        # A pod that was waiting already is being polled, and most of its changes are our own.
        if not (old and old.waiting and old.metadata.uid == new.metadata.uid):
            self._plan_soon(change.key)

    def _slice_changed(self, change: Change[EndpointSlice]) -> None:
        old, new = (set(unready_endpoints(each)) if each else set() for each in (change.old, change.new))
        for seat in old - new:
            self._seats[seat.pod].remove(seat)
            if not self._seats[seat.pod]:
                del self._seats[seat.pod]
        for seat in new - old:
            self._seats.setdefault(seat.pod, []).append(seat)
        for seat in old ^ new:
            self._plan_soon(seat.pod)


def _containers_ready_since(pod: Pod) -> float:
    ready = find_condition(pod.status.conditions, "ContainersReady")
    if ready is None or ready.status != "True" or not ready.last_transition_time:
        return 0
    return datetime.fromisoformat(ready.last_transition_time).timestamp()
