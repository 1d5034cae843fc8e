"""Runs one reconciler: when its keys are reconciled, what is retried, and what is counted."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from structlog.contextvars import bind_contextvars

from netsteady.base import metrics
from netsteady.base.logs import log
from netsteady.base.priority import current_priority, set_priority
from netsteady.controller.problems import failure_problem
from netsteady.controller.reconcile import Steps, Tally
from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Reconciler
from netsteady.feed.store import Store
from netsteady.model.errors import RemoteError, Unavailable
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Plan
from netsteady.writes.journal import Pending
from netsteady.writes.safeguards import Hold, HoldKind

_RESULTS = ("success", "error", "requeue", "requeue_after")
_CONFLICTS_TOLERATED = 5  # in a row; any more count as a failure
_SLACK = 0.01  # so that a timer does not fire just short of a hold's end


class Controller:
    def __init__(self, runtime: Runtime, reconciler: Reconciler, also_needs: Sequence[Store[Any]]) -> None:
        self.reconciler, self.queue = reconciler, reconciler.queue
        self._runtime, self.steps = runtime, Steps(runtime, reconciler)
        self._needs = (*reconciler.needs, *also_needs)
        self._pending = runtime.journal.pending.setdefault(reconciler.name, {})
        self._failures = f"{reconciler.name} failures"  # a source of problems, beside the planner's
        self._conflicts: Counter[Key] = Counter()
        self._results = {result: metrics.RECONCILES.labels(reconciler.name, result) for result in _RESULTS}
        self._time = metrics.RECONCILE_TIME.labels(reconciler.name)
        self._errors = metrics.RECONCILE_ERRORS.labels(reconciler.name)
        self._panics = metrics.RECONCILE_PANICS.labels(reconciler.name)
        self._timeouts = metrics.RECONCILE_TIMEOUTS.labels(reconciler.name)
        metrics.RECONCILE_TERMINAL_ERRORS.labels(reconciler.name)
        runtime.queues.append(self.queue)
        runtime.on_reconsider.append(self._enqueue_pending)

    @property
    def usable(self) -> bool:
        runtime = self._runtime
        in_charge = runtime.term is not None and runtime.feed.following and not runtime.stopping
        return in_charge and all(store.settled and store.fresh for store in self._needs)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_circumstances())
            tasks.create_task(self._resync())
            for _ in range(self.reconciler.workers):
                tasks.create_task(self._work())

    async def preview(self, key: Key) -> Plan:
        """Plan as a reconcile would, and send nothing."""
        plan = await self.steps.plan(key)
        self.steps.review(key, plan)
        self.reconciler.finished(key, plan)
        return plan

    async def _follow_circumstances(self) -> None:
        """Enqueue every key when the leader term, the hold on writes or a store's state changes."""
        term, planned_under, was_usable = None, None, False
        while True:
            if term != (term := self._runtime.term):
                self.queue.close()
                self._pending.clear()
                self._conflicts.clear()
                self.steps.new_term()
            now = term, self._runtime.hold, [(store.state, store.version) for store in self.reconciler.needs]
            if self.usable and now != planned_under:
                planned_under, self.queue.accepting = now, True
                self._enqueue_all()
            if was_usable != (was_usable := self.usable):
                for key, pending in self._pending.items():
                    if any(hold.until for hold in pending.held):
                        self._runtime.safeguards.waits.stop(key, time.time())
                        self.queue.add(key)
            await self._runtime.changed()

    async def _resync(self) -> None:
        while self.reconciler.resync:
            await asyncio.sleep(self.reconciler.resync * random.uniform(1, 1.2))
            if self.queue.accepting:
                self._enqueue_all()

    def _enqueue_all(self) -> None:
        for key in list(self.reconciler.keys()):
            try:
                priority = self.reconciler.priority(key)
            except Exception:  # the key's reconcile will raise the same error, and report it
                priority = Priority.BACKGROUND
            self.queue.add(key, priority)

    def _enqueue_pending(self, which: Callable[[Key], bool]) -> None:
        for key in filter(which, self._pending):
            self.queue.add(key)

    async def _work(self) -> None:
        # Cancellation alone would not do: a task group drops it if one of its tasks fails at the same time.
        while not self._runtime.stopping:
            while not self.usable:
                await self._runtime.changed()
            key, current = await self.queue.get()
            try:
                if self.usable:
                    set_priority(current)
                    await self._measured_reconcile(key)
                else:
                    self.queue.put_back(key, current.priority)
            finally:
                self.queue.done(key)
            self.steps.finish_counts()
            # A reconcile that awaits nothing would otherwise block probes and the Lease for a whole queue.
            await asyncio.sleep(0)

    async def _measured_reconcile(self, key: Key) -> None:
        began, reconcile_id = time.monotonic(), f"{random.getrandbits(64):016x}"
        # Each worker has a context of its own, so its next reconcile overwrites these.
        bind_contextvars(
            controller=self.reconciler.name, namespace=key.namespace, name=key.name, reconcileID=reconcile_id
        )
        try:
            result = await self._reconcile(key)
        except (RemoteError, Unavailable) as error:
            result = self._failed(key, str(error), error, getattr(error, "retry_after", 0))
        except TimeoutError:
            self._timeouts.inc()
            result = self._failed(key, "planning took too long")
        except Exception as error:
            self._panics.inc()
            log.exception("reconcile raised an exception")
            result = self._failed(key, f"internal error: {error!r}")
        self._results[result].inc()
        self._time.observe(time.monotonic() - began)

    async def _reconcile(self, key: Key) -> str:
        term, epoch, began = self._runtime.term, self._runtime.feed.epoch, time.monotonic()

        def still_valid() -> bool:
            return self.usable and term == self._runtime.term and epoch == self._runtime.feed.epoch

        plan = await self.steps.plan(key)
        begun = self.steps.begun
        await self._runtime.feed.catch_up()
        # If `catch_up` yielded, another reconcile may have reserved what this plan relies on.
        if not still_valid() or begun != self.steps.begun:
            self.queue.put_back(key, current_priority().priority)
            return "requeue"
        held = self.steps.review(key, plan)
        pending = self._pending[key] = Pending(dict(enumerate(plan.writes)), held=list(filter(None, held)))
        tally = await self.steps.apply(key, plan, held, pending, still_valid)
        self.steps.emit_events(key, plan, pending)
        self.reconciler.finished(key, plan)
        if not pending.writes:
            self._pending.pop(key, None)
        self._set_timers(key, plan, held, began)
        if invalid := next((hold for hold in held if hold and hold.kind is HoldKind.INVALID), None):
            return self._failed(key, f"internal error: a write is not sent, since {invalid.reason}")
        return self._conclude(key, plan, tally)

    def _set_timers(self, key: Key, plan: Plan, held: Sequence[Hold | None], began: float) -> None:
        if plan.recheck_after is not None:
            self.queue.add(key, plan.recheck_priority, plan.recheck_after)
        if ends := [hold.until for hold in held if hold and hold.until]:
            self.queue.add(key, after=max(0, min(ends) - time.time()) + _SLACK)
        # Reconcile again once AWS reads include the previous leader's writes.
        if began < (sure_at := self._runtime.unsure_until):
            self.queue.add(key, Priority.BACKGROUND, max(0, sure_at - time.monotonic()) + _SLACK)

    def _conclude(self, key: Key, plan: Plan, tally: Tally) -> str:
        conflicts = self._conflicts.pop(key, 0) + 1
        if tally.conflict and not tally.applied:
            self._conflicts[key] = conflicts
        stuck = tally.conflict if self._conflicts[key] > _CONFLICTS_TOLERATED else None
        if error := tally.failure or stuck:
            return self._failed(key, str(error), error, tally.retry_after)
        self._runtime.problems.report(self._failures, key, ())
        # Plan again: only a new plan can show that the writes fixed a problem.
        if tally.tried and (plan.problems or not self.reconciler.conclusive(key)):
            delay = max(tally.retry_after, self.queue.back_off(key, failed=False))
            self.queue.add(key, current_priority().priority, delay)
            return "requeue"
        self.queue.forget(key)
        return "success" if plan.recheck_after is None else "requeue_after"

    def _failed(self, key: Key, cause: str, error: Exception | None = None, retry_after: float = 0) -> str:
        delay = max(retry_after, self.queue.back_off(key, failed=True))
        self.queue.add(key, current_priority().priority, delay)
        self._pending.setdefault(key, Pending({})).error = cause
        self._runtime.problems.report(self._failures, key, [failure_problem(cause, error)])
        self._errors.inc()
        log.warning("reconcile failed", cause=cause, retry_in=round(delay, 3))
        return "error"
