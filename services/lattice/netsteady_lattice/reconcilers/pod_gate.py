"""Keeps the gate's condition on waiting pods.

The work key is a Service, so one read of its groups serves all of its pods. A pod behind several is
planned under the first by name, and so by one reconcile at a time.
"""

import asyncio
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from prometheus_client import Metric

from netsteady.base.logs import log
from netsteady.controller.service import Reconciler
from netsteady.feed.store import Change, Store
from netsteady.model.endpoints import EndpointSlice
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp_at
from netsteady.model.pods import Pod
from netsteady.model.priority import Priority
from netsteady.model.resources import PODS
from netsteady.plan import Plan, Problem
from netsteady_lattice.cache import Cache
from netsteady_lattice.cache.endpoints import unready_before_and_after
from netsteady_lattice.metrics import gate_gauges
from netsteady_lattice.model import STANDBY
from netsteady_lattice.model.pods import is_waiting
from netsteady_lattice.plan.observed import ObservedGroup
from netsteady_lattice.plan.pod_gate import POLL, Group, Snapshot, is_orphan, overdue, plan_gates
from netsteady_lattice.plan.tags import export_of
from netsteady_lattice.reconcilers.targets import TargetsReconciler

# Seconds to wait after a change, so that the targets reconciler can register the pod first. Planning at once
# would nearly always find no target, and cost a write and a whole poll.
_HEAD_START = 1.0


class PodGateReconciler(Reconciler):
    def __init__(self, cache: Cache, targets: TargetsReconciler) -> None:
        needs: list[Store[Any]] = [cache.pods, cache.slices, cache.services, cache.exports]
        needs += cache.routes.values()
        workers = cache.settings.route_workers
        super().__init__("podgate", needs=needs, kinds=[PODS.kind], workers=workers, max_backoff=POLL)
        self._cache, self._pods, self._targets = cache, cache.pods, targets
        self._overdue_after, self._grace = cache.settings.gate_overdue_after, cache.settings.orphan_grace
        self._waiting: dict[Key, float] = {}  # since when its containers are ready, or 0
        self._changed: dict[Key, float] = {}  # when each last had a reason to be planned
        self._orphaned: dict[Key, float] = {}  # by pod: since when it has belonged in no group
        self._pods.on_change(self._pod_changed)
        cache.slices.on_change(self._slice_changed)

    def problems(self) -> Iterator[Problem]:
        for key, since in self._waiting.items():
            if 0 < since < time.time() - self._overdue_after:
                yield overdue(self._pods[key], self._overdue_after)

    def keys(self) -> Iterable[Key]:
        return set(filter(None, map(self._planned_under, self._waiting)))

    def priority(self, key: Key) -> Priority:
        return Priority.CHANGE

    async def plan(self, key: Key) -> Plan:
        if key.kind == PODS.kind:
            return await self._plan([key] if self._planned_under(key) == key else [])
        return await self._plan(
            [pod for pod in self._cache.backends.unready_pods(key) if self._planned_under(pod) == key]
        )

    async def explain(self, key: Key) -> Plan:
        return await self._plan([key])

    def collect(self) -> Iterator[Metric]:
        return gate_gauges(list(filter(None, self._waiting.values())))

    async def _plan(self, keys: list[Key]) -> Plan:
        # Endpoints are taken before AWS is read, so that no gate opens on a read older than its endpoint.
        endpoints = {key: self._cache.backends.unready_of(key) for key in keys}
        services = {endpoint.service for key in keys if key in self._waiting for endpoint in endpoints[key]}
        groups: dict[Key, list[Group]] = {}
        unread: dict[Key, str] = {}
        for service in sorted(filter(self._targets.owners_of, services)):
            try:
                served = await self._groups(service)
            except AwsError as error:
                log.warning("targets cannot be read", service=str(service), cause=str(error))
                unread[service] = str(error)
                continue
            if served or self._cache.is_backend(service):
                groups[service] = served
        pods = [(pod, endpoints[key]) for key in keys if (pod := self._pods.get(key))]
        waited = time.monotonic() - max((self._changed.get(key, -math.inf) for key in keys), default=0)
        snapshot = Snapshot(
            now=timestamp_at(time.time()),
            pods=pods,
            groups=groups,
            unread=unread,
            waited=waited,
            grace_left={key: self._grace_left(key) for key in keys},
        )
        orphans = [key for key in keys if is_orphan(endpoints[key], snapshot)]
        return replace(plan_gates(snapshot), note=orphans)

    async def _groups(self, service: Key) -> list[Group]:
        """Every group that a Service's endpoints belong in, with its targets as they are now."""
        cache, targets = self._cache, self._targets
        await cache.inventory.refresh(math.inf)
        pairs = [pair for owner in targets.owners_of(service) for pair in targets.groups(owner, service)]
        reads = await asyncio.gather(*(cache.inventory.read_targets(group) for _, group in pairs))
        groups = []
        for (spec, group), states in zip(pairs, reads, strict=True):
            if states is not None:
                desired = cache.endpoints(spec, group.address_type, states)
                groups.append(Group(group.name, bool(group.users), desired, states, self._on_standby(group)))
        return groups

    def finished(self, key: Key, plan: Plan) -> None:
        orphans = plan.note or ()
        for pod in filter(self._waiting.get, orphans):
            self._orphaned.setdefault(pod, time.monotonic())
        for pod in self._orphaned.keys() - orphans:
            if self._planned_under(pod) == key:
                del self._orphaned[pod]

    def _grace_left(self, pod: Key) -> float:
        return self._orphaned.get(pod, now := time.monotonic()) + self._grace - now

    def _on_standby(self, group: ObservedGroup) -> bool:
        export = self._cache.exports.get(key) if (key := export_of(group)) else None
        return export is not None and export.metadata.annotations.get(STANDBY, "").strip().lower() == "true"

    def _planned_under(self, pod: Key) -> Key | None:
        """A pod that no Service lists is its own key, once only the gate keeps it from being Ready."""
        if pod not in self._waiting:
            return None
        alone = pod if self._waiting[pod] else None
        return min((endpoint.service for endpoint in self._cache.backends.unready_of(pod)), default=alone)

    def _plan_soon(self, pod: Key) -> None:
        if service := self._planned_under(pod):
            self._changed[pod] = time.monotonic()
            self.enqueue(service, after=_HEAD_START)

    def _pod_changed(self, change: Change[Pod]) -> None:
        old, new = change.old, change.new
        if not (new and is_waiting(new)):
            for memory in (self._waiting, self._changed, self._orphaned):
                memory.pop(change.key, None)
            return
        before, self._waiting[change.key] = self._waiting.get(change.key), _containers_ready_since(new)
        # A pod that was waiting already is being polled, and most of its changes are our own.
        if before != self._waiting[change.key] or not (old and old.metadata.uid == new.metadata.uid):
            self._plan_soon(change.key)

    def _slice_changed(self, change: Change[EndpointSlice]) -> None:
        old, new = unready_before_and_after(change)
        for endpoint in old ^ new:
            self._plan_soon(endpoint.pod)


def _containers_ready_since(pod: Pod) -> float:
    ready = pod.condition("ContainersReady")
    if ready.status != "True" or not ready.last_transition_time:
        return 0
    return datetime.fromisoformat(ready.last_transition_time).timestamp()
