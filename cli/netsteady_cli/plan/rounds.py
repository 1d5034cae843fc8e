"""Plans every key of a service, and then whatever that or a change made due, until nothing is.

The service's own controllers would not do: they poll, and on a small AWS budget the polls of the first keys
could keep the last from ever being planned.
"""

import asyncio
from collections.abc import Iterator

from netsteady.controller.controller import Controller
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

Work = tuple[str, Key]  # a reconciler's name, and one of its keys


class Rounds:
    def __init__(self, manager: Manager, progress: Progress) -> None:
        self.plans: dict[Work, Plan] = {}
        self.failures: dict[Work, str] = {}
        self._controllers, self._progress = manager.controllers, progress
        self._done = self._total = 0
        # A service turns a refused read into a status or a fallback. Here it means that the plan is blind.
        self.unanswered: dict[str, str] = {}  # by AWS operation
        self._aws = manager.runtime.aws
        if self._aws:
            self._aws.on_failure = self._note_failure
        for controller in self._controllers:
            controller.reconciler.queue.accepting = True
        for controller in self._controllers:
            for key in list(controller.reconciler.keys()):
                controller.reconciler.enqueue(key)

    async def settle(self) -> None:
        for _ in range(_ROUNDS):
            await self._quiet()
            due = [(controller, await _drain(controller.reconciler)) for controller in self._controllers]
            if not any(keys for _, keys in due):
                return
            self._total += sum(len(keys) for _, keys in due)
            async with asyncio.TaskGroup() as tasks:
                for controller, keys in due:
                    shared = iter(keys)
                    for _ in range(min(controller.reconciler.workers, len(keys))):
                        tasks.create_task(self._work(controller, shared))

    async def _quiet(self) -> None:
        """A read can outlast the plan that began it, and an event handler can put off its enqueueing."""
        idle = 0
        while idle < 2:  # between two steps of one read, no call is under way
            await asyncio.sleep(_PAUSE / 2)
            idle = 0 if self._aws and self._aws.busy else idle + 1

    def _note_failure(self, operation: str, error: AwsError) -> None:
        # A denial that the service expects, and does without, is not among its access failures.
        refused = self._aws and any(failure.operation == operation for failure in self._aws.access_failures())
        if error.transient or refused:
            self.unanswered.setdefault(operation, str(error))

    async def _work(self, controller: Controller, keys: Iterator[Key]) -> None:
        for key in keys:
            work = controller.reconciler.name, key
            try:
                plan = await _plan(controller, key)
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


async def _plan(controller: Controller, key: Key) -> Plan:
    """A remote call has had its retries already, but data that was not to be had may be by now."""
    for attempt in range(1, _ATTEMPTS):
        try:
            return await controller.preview(key)
        except Unavailable:
            await asyncio.sleep(_PAUSE * attempt)
    return await controller.preview(key)


async def _drain(reconciler: Reconciler) -> list[Key]:
    reconciler.queue.hurry(_GATHERING)
    keys = []
    while reconciler.queue:
        key, _ = await reconciler.queue.get()
        reconciler.queue.done(key)
        keys.append(key)
    return keys
