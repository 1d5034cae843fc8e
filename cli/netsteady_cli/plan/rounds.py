"""Plans every key of a service, and then whatever that or a change made due, until nothing is.

The service's own controllers would not do: they poll, and on a small AWS budget the polls of the first keys
could keep the last from ever being planned.
"""

import asyncio
from collections.abc import Iterator

from netsteady.controller.manager import Manager
from netsteady.controller.service import Reconciler
from netsteady.model.errors import AwsError, RemoteError, Unavailable
from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady_cli.terminal import Progress

# A busy cluster never leaves the queues empty. What is still due after this many rounds is its churn.
_ROUNDS = 8
_ATTEMPTS = 3
_PAUSE = 0.05
_GATHERING = 3  # seconds; a shorter delay only gathers changes, and a longer one is a poll
_DENIALS = ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation")

Work = tuple[str, Key]  # a reconciler's name, and one of its keys


class Rounds:
    def __init__(self, engine: Manager, progress: Progress) -> None:
        self.plans: dict[Work, Plan] = {}
        self.failures: dict[Work, str] = {}
        self._reconcilers, self._progress = engine.service.reconcilers, progress
        self._done = self._total = 0
        # A service turns a refused read into a status or a fallback. Here it means that the plan is blind.
        self.unanswered: dict[str, str] = {}  # by AWS operation
        if engine.runtime.aws:
            engine.runtime.aws.on_failure = self._note_failure
        for reconciler in self._reconcilers:
            reconciler.queue.accepting = True
        for reconciler in self._reconcilers:
            for key in list(reconciler.keys()):
                reconciler.enqueue(key)

    async def settle(self) -> None:
        for _ in range(_ROUNDS):
            await asyncio.sleep(
                _PAUSE
            )  # event handlers may put off their enqueueing to the next turn of the loop
            due = [(reconciler, await _drain(reconciler)) for reconciler in self._reconcilers]
            if not any(keys for _, keys in due):
                return
            self._total += sum(len(keys) for _, keys in due)
            async with asyncio.TaskGroup() as tasks:
                for reconciler, keys in due:
                    shared = iter(keys)
                    for _ in range(min(reconciler.workers, len(keys))):
                        tasks.create_task(self._work(reconciler, shared))

    def _note_failure(self, operation: str, error: AwsError) -> None:
        if error.transient or error.status in (401, 403) or error.code in _DENIALS:
            self.unanswered.setdefault(operation, str(error))

    async def _work(self, reconciler: Reconciler, keys: Iterator[Key]) -> None:
        for key in keys:
            work = reconciler.name, key
            try:
                plan = await _plan(reconciler, key)
                reconciler.finished(key, plan)
            except Exception as error:
                expected = isinstance(error, RemoteError | Unavailable)
                self.failures[work] = str(error) if expected else f"internal error: {error!r}"
                self.plans.pop(work, None)
            else:
                self.plans[work] = plan
                self.failures.pop(work, None)
            self._done += 1
            self._progress(f"Planning: {self._done:,} of {self._total:,}")
            await asyncio.sleep(0)  # the feed's heartbeats share this loop


async def _plan(reconciler: Reconciler, key: Key) -> Plan:
    """A remote call has had its retries already, but data that was not to be had may be by now."""
    for attempt in range(1, _ATTEMPTS):
        try:
            return await reconciler.plan(key)
        except Unavailable:
            await asyncio.sleep(_PAUSE * attempt)
    return await reconciler.plan(key)


async def _drain(reconciler: Reconciler) -> list[Key]:
    reconciler.queue.hurry(_GATHERING)
    keys = []
    while reconciler.queue:
        key, _ = await reconciler.queue.get()
        reconciler.queue.done(key)
        keys.append(key)
    return keys
