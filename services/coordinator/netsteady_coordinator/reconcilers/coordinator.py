"""One work item, the configured SpiderCoordinator, which every change of anything queues."""

import time
from collections.abc import Iterable
from dataclasses import replace

from netsteady.base.logs import log
from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Reconciler
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Plan
from netsteady_coordinator.cache import Cache
from netsteady_coordinator.model import COORDINATORS, NOT_READY, Coordinator
from netsteady_coordinator.plan import explain
from netsteady_coordinator.plan.coordinator import Hold, Snapshot, StatusResult, plan
from netsteady_coordinator.plan.sources import Source
from netsteady_coordinator.settings import Settings

# While the API server and the mirror disagree, no change need arrive to say that they agree again.
_RECHECK_AFTER_DISAGREEMENT = 5.0


class StatusReconciler(Reconciler):
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self.key = COORDINATORS.key(settings.name)
        self.coordinators = runtime.watch(COORDINATORS, Coordinator)
        self.coordinators.on_change(lambda _: self.wake())
        self.mirror = Cache(runtime, settings, self.wake)
        self._settings = settings
        self.latest: StatusResult | None = None  # of the last pass in this term, if it found the object
        self._held_since = 0.0
        self._reported: set[tuple[str, str, str]] = set()
        super().__init__(
            "spidercoordinator",
            needs=[self.coordinators, *self.mirror.stores],
            kinds=[COORDINATORS.kind],
            resync=settings.resync_period,
            max_backoff=settings.resync_period,
        )

    def wake(self) -> None:
        self.enqueue(self.key)

    def keys(self) -> Iterable[Key]:
        return [self.key]

    def urgency(self, key: Key) -> Priority:
        return Priority.CHANGE

    def others(self) -> tuple[str, ...]:
        keys = {*self.coordinators.keys(), *self.coordinators.unknown} - {self.key}
        return tuple(sorted(key.name for key in keys))

    async def plan(self, key: Key) -> Plan:
        on_disk = await self.mirror.on_disk()
        if cause := self.coordinators.unknown.get(key):
            return Plan(explanation=(f"{key} cannot be decoded, so it is left alone: {cause}.",))
        if (coordinator := self.coordinators.get(key)) is None:
            return Plan(
                explanation=(f"{key} does not exist, and netsteady never creates it.",),
                remedies=(f"Create it, or pass the right --name. Without one, {explain.OUTAGE}.",),
            )
        cilium, last = self._settings.cilium_config_map, self._last_verdict_on(coordinator)
        snapshot = Snapshot(
            coordinator,
            self.mirror.in_memory() | on_disk,
            f"{cilium.namespace}/{cilium.name}",
            grace=self._settings.not_ready_grace,
            held_for={last.hold: time.monotonic() - self._held_since} if last and last.hold else {},
            previous_type=last.decision.declared_type if last else "",
            others=self.others(),
        )
        return await self._confirmed(snapshot)

    async def explain(self, key: Key) -> Plan:
        if key == self.key:
            return await self.plan(key)
        return Plan(
            explanation=(f"{key} is left alone, because this service keeps only {self.key}.",),
            remedies=("Delete it: spiderpool's agents use whichever SpiderCoordinator is listed first.",),
        )

    def finished(self, key: Key, plan: Plan) -> None:
        verdict: StatusResult | None = plan.note
        if verdict:
            last = self._last_verdict_on(verdict.snapshot.coordinator)
            if not last or last.hold != verdict.hold:
                self._held_since = time.monotonic()
        self.latest = verdict
        self._report(plan)

    def _last_verdict_on(self, coordinator: Coordinator) -> StatusResult | None:
        same = self.latest and self.latest.snapshot.coordinator.metadata.uid == coordinator.metadata.uid
        return self.latest if same else None

    async def _confirmed(self, snapshot: Snapshot) -> Plan:
        """Plan, but let NotReady rest only on direct reads: watches of different kinds keep no order."""
        first = result = plan(snapshot)
        confirmed: set[Source] = set()
        while _sends_not_ready(result):
            consulted = result.note.decision.consulted
            doubted = [s for s in consulted if s not in confirmed and not snapshot.readings[s].failure]
            if not doubted:
                break
            confirmed.update(doubted)
            snapshot = replace(snapshot, readings={**snapshot.readings, **await self.mirror.direct(doubted)})
            result = plan(snapshot)
        if result.note.wanted != first.note.wanted and result.recheck_after is None:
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


def _sends_not_ready(plan: Plan) -> bool:
    return plan.note.wanted.phase == NOT_READY and any(not write.waits_for for write in plan.writes)


def _troubles(plan: Plan) -> Iterable[tuple[str, str, str]]:
    """Each a log message, a source if there is one, and a cause."""
    verdict: StatusResult | None = plan.note
    if verdict is None:
        yield "there is no status to keep", "", plan.explanation[0]
        return
    for source, reading in verdict.snapshot.readings.items():
        if reading.failure:
            yield "source cannot be read", source, reading.failure.cause
        for problem in reading.problems:
            yield "invalid input passed over", source, problem
    for caution in verdict.cautions:
        yield "the cluster needs attention", "", caution
    if verdict.hold:
        message = "NotReady is put off" if verdict.hold is Hold.GRACE else "stored status is kept"
        yield message, "", verdict.decision.faults[0].reason
