"""One work item, the configured SpiderCoordinator, which every change of anything enqueues."""

import time
from collections.abc import Iterable
from dataclasses import replace

from netsteady.base.logs import log
from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Reconciler
from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady_coordinator.cache import Cache
from netsteady_coordinator.model import COORDINATORS, Coordinator
from netsteady_coordinator.plan import coordinator as planner
from netsteady_coordinator.plan.coordinator import Hold, Snapshot, StatusResult
from netsteady_coordinator.plan.sources import Source
from netsteady_coordinator.settings import Settings

# When the API server and the cache disagree, poll: no event need arrive once they agree again.
_RECHECK_AFTER_DISAGREEMENT = 5.0


class StatusReconciler(Reconciler):
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self.key = COORDINATORS.key(settings.name)
        self.coordinators = runtime.watch(COORDINATORS, Coordinator, required=True)
        self.coordinators.on_change(lambda _: self.enqueue(self.key))
        self.cache = Cache(runtime, settings, lambda: self.enqueue(self.key))
        self._settings = settings
        self.latest: StatusResult | None = None  # of the last reconcile in this term, if it found the object
        self._held_since = 0.0
        self._reported: set[tuple[str, str, str]] = set()
        super().__init__(
            "spidercoordinator",
            # Not the sources: one that hangs or fails blocks only the answers that depend on it.
            needs=[self.coordinators],
            kinds=[COORDINATORS.kind],
            resync=settings.resync_period,
            max_backoff=settings.resync_period,
        )

    async def follow_sources(self, runtime: Runtime) -> None:
        """Enqueue when a source's watch starts or stops working, which changes no object."""
        seen = None
        while True:
            if seen != (seen := [(store.state, store.version, store.fresh) for store in self.cache.stores]):
                self.enqueue(self.key)
            await runtime.changed()

    def keys(self) -> Iterable[Key]:
        return [self.key]

    def others(self) -> tuple[str, ...]:
        keys = {*self.coordinators.keys(), *self.coordinators.unknown} - {self.key}
        return tuple(sorted(key.name for key in keys))

    async def plan(self, key: Key) -> Plan:
        on_disk = await self.cache.on_disk()
        if key in self.coordinators.unknown or (coordinator := self.coordinators.get(key)) is None:
            return planner.plan_unavailable(key, self.coordinators.unknown.get(key, ""))
        cilium, last = self._settings.cilium_config_map, self._last_result_for(coordinator)
        snapshot = Snapshot(
            coordinator,
            self.cache.in_memory() | on_disk,
            f"{cilium.namespace}/{cilium.name}",
            grace=self._settings.not_ready_grace,
            held_for={last.hold: time.monotonic() - self._held_since} if last and last.hold else {},
            previous_type=last.decision.declared_type if last else "",
            others=self.others(),
        )
        return await self._confirmed(snapshot)

    async def explain(self, key: Key) -> Plan:
        return await self.plan(key) if key == self.key else planner.plan_other(key, self.key)

    def finished(self, key: Key, plan: Plan) -> None:
        result: StatusResult | None = plan.note
        if result:
            last = self._last_result_for(result.snapshot.coordinator)
            if not last or last.hold != result.hold:
                self._held_since = time.monotonic()
        self.latest = result
        self._report(plan)

    def _last_result_for(self, coordinator: Coordinator) -> StatusResult | None:
        same = self.latest and self.latest.snapshot.coordinator.metadata.uid == coordinator.metadata.uid
        return self.latest if same else None

    async def _confirmed(self, snapshot: Snapshot) -> Plan:
        first = result = planner.plan(snapshot)
        confirmed: set[Source] = set()
        while unconfirmed := [source for source in planner.to_confirm(result) if source not in confirmed]:
            confirmed.update(unconfirmed)
            readings = {**snapshot.readings, **await self.cache.direct(unconfirmed)}
            snapshot = replace(snapshot, readings=readings)
            result = planner.plan(snapshot)
        if result.note.desired != first.note.desired and result.recheck_after is None:
            return replace(result, recheck_after=_RECHECK_AFTER_DISAGREEMENT)
        return result

    def _report(self, plan: Plan) -> None:
        """Log each trouble when it begins, and not again while it lasts."""
        troubles = list(_troubles(plan))
        for trouble in troubles:
            if trouble not in self._reported:
                message, source, cause = trouble
                log.warning(message, cause=cause, **({"source": source} if source else {}))
        self._reported = set(troubles)


def _troubles(plan: Plan) -> Iterable[tuple[str, str, str]]:
    """Each a log message, a source if there is one, and a cause."""
    result: StatusResult | None = plan.note
    if result is None:
        yield "there is no status to keep", "", plan.explanation[0]
        return
    for source, reading in result.snapshot.readings.items():
        if reading.failure and not reading.failure.pending:
            yield "source cannot be read", source, reading.failure.cause
        for problem in reading.problems:
            yield "invalid input passed over", source, problem
    for caution in plan.advice:
        yield "the cluster needs attention", "", caution
    if result.hold and not planner.is_pending(result.decision, result.snapshot.readings):
        message = "NotReady is put off" if result.hold is Hold.GRACE else "stored status is kept"
        yield message, "", result.decision.faults[0].reason
