"""Drives one reconciler: when its passes run, what is retried, and what is counted."""

import asyncio
import dataclasses
import random
import time
from typing import Any

from structlog.contextvars import bound_contextvars

from netsteady.base import metrics
from netsteady.base.logs import log
from netsteady.base.priority import CurrentPriority, set_priority
from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Reconciler
from netsteady.feed.store import Store
from netsteady.model.errors import Halted, RemoteError, Unavailable
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Event, Outcome, Plan, Result, Write
from netsteady.writes.applier import Applier, holds, paused_by
from netsteady.writes.events import Recorder
from netsteady.writes.journal import Pending
from netsteady.writes.sender import send

_PLAN_TIMEOUT = 300
_RESULTS = ("success", "error", "requeue", "requeue_after")


@dataclasses.dataclass(slots=True)
class _Tally:
    """How a pass's writes went."""

    tried: bool = False
    failure: RemoteError | None = None  # one that the reconciler has not dealt with
    retry_after: float = 0


class Controller:
    def __init__(self, runtime: Runtime, reconciler: Reconciler, recorder: Recorder) -> None:
        self.reconciler, self.queue = reconciler, reconciler.queue
        self.applying = 0  # passes that are sending writes
        self._runtime, self._recorder = runtime, recorder
        self._pending = runtime.journal.pending.setdefault(reconciler.name, {})
        self._standing: dict[Key, set[tuple[str, Event]]] = {}  # events that have gone out in this term
        self._results = {result: metrics.RECONCILES.labels(reconciler.name, result) for result in _RESULTS}
        self._time = metrics.RECONCILE_TIME.labels(reconciler.name)
        self._errors = metrics.RECONCILE_ERRORS.labels(reconciler.name)
        self._panics = metrics.RECONCILE_PANICS.labels(reconciler.name)
        self._timeouts = metrics.RECONCILE_TIMEOUTS.labels(reconciler.name)
        metrics.RECONCILE_TERMINAL_ERRORS.labels(reconciler.name)
        for store in runtime.stores:
            store.on_pause.append(self._plan_pending_again)

    @property
    def usable(self) -> bool:
        runtime = self._runtime
        in_charge = runtime.term is not None and runtime.feed.following and not runtime.stopping
        return in_charge and all(store.settled and store.fresh for store in self.reconciler.needs)

    @property
    def idle(self) -> bool:
        """Whether every key has been planned since its last change, timers apart."""
        return self.queue.accepting and not self.queue and not self.queue.running_for()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_circumstances())
            tasks.create_task(self._resync())
            for _ in range(self.reconciler.workers):
                tasks.create_task(self._work())

    async def _follow_circumstances(self) -> None:
        """Plan everything when something changes that is no object: the term, the hold, or an API."""
        term, planned_under = None, None
        while True:
            if term != (term := self._runtime.term):
                self.queue.close()
                self._pending.clear()
                self._standing.clear()
            now = term, self._runtime.hold, [_condition(store) for store in self.reconciler.needs]
            if self.usable and now != planned_under:
                planned_under, self.queue.accepting = now, True
                self._enqueue_all()
            await self._runtime.changed()

    async def _resync(self) -> None:
        while self.reconciler.resync:
            await asyncio.sleep(self.reconciler.resync * random.uniform(1, 1.2))
            if self.queue.accepting:
                self._enqueue_all()

    def _enqueue_all(self) -> None:
        for key in list(self.reconciler.keys()):
            try:
                priority = self.reconciler.urgency(key)
            except Exception:  # its pass will meet the same fault, and report it
                priority = Priority.BACKGROUND
            self.queue.add(key, priority)

    def _plan_pending_again(self) -> None:
        for key in self._pending:
            self.queue.add(key)

    async def _work(self) -> None:
        while True:
            while not self.usable:
                await self._runtime.changed()
            key, urgency = await self.queue.get()
            try:
                if self.usable:
                    await self._measured_pass(key, urgency)
                else:
                    self.queue.add(key, urgency.priority)
            finally:
                self.queue.done(key)
            # A pass that awaits nothing would otherwise block probes and the Lease until the queue is empty.
            await asyncio.sleep(0)

    async def _measured_pass(self, key: Key, urgency: CurrentPriority) -> None:
        set_priority(urgency)
        began, pass_id = time.monotonic(), f"{random.getrandbits(64):016x}"
        with bound_contextvars(
            controller=self.reconciler.name, namespace=key.namespace, name=key.name, reconcileID=pass_id
        ):
            try:
                result = await self._pass(key, urgency)
            except (RemoteError, Unavailable) as error:
                result = self._failed(key, urgency, str(error), getattr(error, "retry_after", 0))
            except TimeoutError:
                self._timeouts.inc()
                result = self._failed(key, urgency, "planning took too long")
            except Exception as error:
                self._panics.inc()
                log.exception("pass raised an exception")
                result = self._failed(key, urgency, f"internal error: {error!r}")
        self._results[result].inc()
        self._time.observe(time.monotonic() - began)

    async def _pass(self, key: Key, urgency: CurrentPriority) -> str:
        footing = self._footing()
        async with asyncio.timeout(_PLAN_TIMEOUT):
            plan = await self.reconciler.plan(key)
        if footing != self._footing() or not self.usable:
            self.queue.add(key, urgency.priority)
            return "requeue"
        pending = self._pending[key] = Pending(dict(enumerate(plan.writes)))
        tally = await self._apply(key, plan, pending, footing) if self._runtime.writing else _Tally()
        self._emit_events(key, plan, pending)
        self.reconciler.finished(key, plan)
        if not pending.writes:
            self._pending.pop(key, None)

        if plan.recheck_after is not None:
            self.queue.add(key, plan.recheck_priority, plan.recheck_after)
        if tally.failure:
            return self._failed(key, urgency, str(tally.failure), tally.retry_after)
        if tally.tried and not self.reconciler.conclusive(key):
            self.queue.add(
                key, urgency.priority, max(tally.retry_after, self.queue.back_off(key, failed=False))
            )
            return "requeue"
        self.queue.forget(key)
        return "success" if plan.recheck_after is None else "requeue_after"

    async def _apply(self, key: Key, plan: Plan, pending: Pending, footing: object) -> _Tally:
        positions = [n for n, hold in enumerate(holds(self._runtime, key, plan.writes)) if not hold]
        tally = _Tally(tried=bool(positions))
        if not positions:
            return tally
        if len(positions) < len(plan.writes):
            plan = dataclasses.replace(plan, writes=tuple(plan.writes[n] for n in positions))

        async def guarded_send(write: Write) -> Outcome:
            def check() -> None:
                may_write = self.usable and self._runtime.writing and footing == self._footing()
                if not may_write or paused_by(self._runtime, key, write):
                    raise Halted

            return await send(self._runtime, key, write, check)

        def report(position: int, outcome: Outcome) -> None:
            dealt_with = self.reconciler.written(key, plan, plan.writes[position], outcome)
            if outcome.result is Result.APPLIED:
                del pending.writes[positions[position]]
            elif outcome.error:
                tally.retry_after = max(tally.retry_after, outcome.error.retry_after)
                if outcome.result is not Result.OUTDATED and not dealt_with:
                    tally.failure = outcome.error

        self.reconciler.begin(key, plan)
        self.applying += 1
        try:
            await Applier(guarded_send, report, self.reconciler.parallel_writes).run(plan.writes)
        finally:
            self.applying -= 1
        return tally

    def _emit_events(self, key: Key, plan: Plan, pending: Pending) -> None:
        before = self._standing.pop(key, ())
        if not plan.events or not self._runtime.writing or self._runtime.is_paused(key):
            return
        unapplied = {write.id for write in pending.writes.values()}
        for event in plan.events:
            if event.after:
                planned = any(write.id in event.after for write in plan.writes)
                due = planned and unapplied.isdisjoint(event.after)
            else:
                self._standing.setdefault(key, set()).add((event.about.uid, event))
                due = (event.about.uid, event) not in before
            if due:
                self._recorder.emit(key, event)

    def _failed(self, key: Key, urgency: CurrentPriority, cause: str, retry_after: float = 0) -> str:
        delay = max(retry_after, self.queue.back_off(key, failed=True))
        self.queue.add(key, urgency.priority, delay)
        self._pending.setdefault(key, Pending({})).error = cause
        self._errors.inc()
        log.warning("pass failed", cause=cause, retry_in=round(delay, 3))
        return "error"

    def _footing(self) -> object:
        """A plan is void once this has changed."""
        return self._runtime.term, self._runtime.feed.epoch


def _condition(store: Store[Any]) -> tuple[str, str]:
    return store.state, store.version
