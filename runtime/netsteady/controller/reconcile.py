"""One reconcile: plan, find what is held, send the rest, and report."""

import asyncio
import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence, Set

from netsteady.controller.absences import confirmed_plan
from netsteady.controller.holds import find_holds, paused_by
from netsteady.controller.runtime import Runtime
from netsteady.controller.sender import send
from netsteady.controller.service import Reconciler
from netsteady.model.errors import Halted, RemoteError
from netsteady.model.keys import Key
from netsteady.plan import Event, Outcome, Plan, Result, Write
from netsteady.writes.applier import Applier
from netsteady.writes.journal import Pending
from netsteady.writes.safeguards import Hold

_PLAN_TIMEOUT = 300


@dataclasses.dataclass(slots=True)
class Tally:
    """How a reconcile's writes went."""

    tried: bool = False
    applied: list[Write] = dataclasses.field(default_factory=list)
    failure: RemoteError | None = None  # an error that `written` did not handle
    conflict: RemoteError | None = None  # the object had changed
    retry_after: float = 0


class Steps:
    """The steps of a reconcile, for one reconciler. `Controller` decides when they run."""

    def __init__(self, runtime: Runtime, reconciler: Reconciler) -> None:
        self.applying = 0  # reconciles that are sending writes
        self.begun = 0  # reconciles that have ever begun to send
        self._runtime, self._reconciler = runtime, reconciler
        self._standing: dict[Key, set[tuple[str, Event]]] = {}  # Events that have gone out in this term

    def new_term(self) -> None:
        self._standing.clear()
        self._reconciler.refusal_memory.clear()

    async def plan(self, key: Key) -> Plan:
        # Hold timeouts stand still while we wait for the API server or AWS, and after either fails.
        self._runtime.safeguards.waits.stop(key, time.time())
        try:
            async with asyncio.timeout(_PLAN_TIMEOUT):
                return await confirmed_plan(self._runtime, key, self._reconciler.plan)
        except Exception as error:
            self._reconciler.failed(key, error)
            raise

    def review(self, key: Key, plan: Plan) -> list[Hold | None]:
        """Show a plan to the safeguards and list its problems. Returns what holds each write."""
        runtime, reconciler, safeguards = self._runtime, self._reconciler, self._runtime.safeguards
        live = runtime.writing and not runtime.is_paused(key)
        safeguards.observe(reconciler.name, key, plan.writes, live=live)
        self.finish_counts(besides=key)
        runtime.problems.report(
            reconciler.name, key, (*plan.problems, *safeguards.problems(key, plan.writes))
        )
        return find_holds(runtime, key, plan.writes)

    def _has_backlog(self, since: float, besides: Set[Key]) -> bool:
        """Of all controllers, since one cause can affect several kinds."""
        return any(queue.has_backlog(since, besides) for queue in self._runtime.queues)

    def finish_counts(self, besides: Key | None = None) -> None:
        finished = self._runtime.safeguards.brake.finish_counts(time.time(), self._has_backlog)
        if waiting := finished - {besides}:
            self._runtime.reconsider(waiting.__contains__)

    async def apply(
        self, key: Key, plan: Plan, held: Sequence[Hold | None], pending: Pending, current: Callable[[], bool]
    ) -> Tally:
        """Send the writes that are not held. `current` says whether the plan is still valid."""
        runtime, reconciler = self._runtime, self._reconciler
        positions = [number for number, hold in enumerate(held) if not hold]
        tally = Tally(tried=bool(positions))
        if not positions:
            return tally
        if len(positions) < len(plan.writes):
            plan = dataclasses.replace(plan, writes=tuple(plan.writes[number] for number in positions))

        async def guarded_send(write: Write) -> Outcome:
            def check() -> None:
                allowed = runtime.writing or (write.departed and runtime.departures_only)
                if not (current() and allowed) or paused_by(runtime, key, write):
                    raise Halted

            return await send(runtime, key, write, check)

        def report(position: int, sent: Write, outcome: Outcome) -> None:
            dealt_with = reconciler.written(key, plan, sent, outcome)
            if outcome.result is Result.APPLIED:
                tally.applied.append(pending.writes.pop(positions[position]))
            elif outcome.error:
                tally.retry_after = max(tally.retry_after, outcome.error.retry_after)
                if outcome.result is Result.OUTDATED:
                    tally.conflict = outcome.error
                elif not dealt_with:
                    tally.failure = outcome.error

        reconciler.begin(key, plan)
        runtime.safeguards.waits.stop(key, time.time())
        self.applying += 1
        self.begun += 1
        try:
            await Applier(guarded_send, report, reconciler.parallel_writes).run(plan.writes)
        finally:
            self.applying -= 1
        if runtime.writing and not (tally.failure and tally.failure.transient):
            runtime.safeguards.waits.resume(key, time.time())
        # Retrying the items that an accepted call refused is no sign of a second writer.
        runtime.safeguards.applied(key, tally.applied, took_effect=reconciler.took_effect(key))
        return tally

    def emit_events(self, key: Key, plan: Plan, pending: Pending) -> None:
        before = self._standing.pop(key, ())
        events = (*plan.events, *self._safeguard_events(key, plan))
        if not events or not self._runtime.writing or self._runtime.is_paused(key):
            return
        unapplied = {write.id for write in pending.writes.values()}
        for event in events:
            if event.after:
                planned = any(write.id in event.after for write in plan.writes)
                due = planned and unapplied.isdisjoint(event.after)
            else:
                self._standing.setdefault(key, set()).add((event.about.uid, event))
                due = (event.about.uid, event) not in before
            if due:
                self._runtime.emit(key, event)

    def _safeguard_events(self, key: Key, plan: Plan) -> Iterator[Event]:
        safeguards = self._runtime.safeguards
        for problem in (*safeguards.problems(key, plan.writes), *safeguards.second_writers(key)):
            if about := self._runtime.find(problem.about or key):
                message = f"{problem}. {problem.remedy}"
                yield Event(*about, "Normal" if problem.grace else "Warning", problem.reason, message)
