"""Plans every key of a service, then the keys enqueued meanwhile, until the queues are empty.

`Controller.run` would not do: it polls, and on a small AWS budget the polls of the first keys could keep the
last from ever being planned.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from netsteady.controller.controller import Controller
from netsteady.controller.runtime import Runtime
from netsteady.model.errors import AwsError, RemoteError, Unavailable, attributed
from netsteady.model.keys import Key
from netsteady.plan import Plan

# A busy cluster never empties the queues. Keys still queued after this many rounds are ordinary churn.
_ROUNDS = 8
_ATTEMPTS = 3
_PAUSE = 0.05
_GATHERING = 3  # seconds; a shorter delay only batches changes, and a longer one is a poll

Work = tuple[str, Key]  # a reconciler's name, and one of its keys


@dataclass
class Preview:
    plans: dict[Work, Plan] = field(default_factory=dict)
    failures: dict[Work, str] = field(default_factory=dict)
    # Failed reads, by AWS operation. A running service falls back, but a preview is then incomplete.
    unanswered: dict[str, str] = field(default_factory=dict)


async def plan_due(
    runtime: Runtime,
    controllers: Sequence[Controller],
    preview: Preview,
    progress: Callable[[str], None],
    which: Callable[[Key], bool],
) -> None:
    aws, done, total = runtime.aws, 0, 0

    def note_failure(operation: str, error: AwsError) -> None:
        # `access_failures` leaves out denials of optional calls.
        if error.transient or (
            aws and any(failure.operation == operation for failure in aws.access_failures())
        ):
            preview.unanswered.setdefault(operation, str(error))

    async def worker(controller: Controller, keys: Iterator[Key]) -> None:
        nonlocal done
        for key in keys:
            work = controller.reconciler.name, key
            try:
                preview.plans[work] = await _plan(controller, key)
                preview.failures.pop(work, None)
            except Exception as error:
                expected = isinstance(error, RemoteError | Unavailable)
                preview.failures[work] = attributed(error) if expected else f"internal error: {error!r}"
                preview.plans.pop(work, None)
            done += 1
            progress(f"Planning: {done:,} of {total:,}")
            await asyncio.sleep(0)  # the feed's heartbeats share this loop

    if aws:
        aws.on_failure = note_failure
    for _ in range(_ROUNDS):
        # A background read can outlast its plan, and is briefly idle between calls. So check twice.
        idle = 0
        while idle < 2:
            await asyncio.sleep(_PAUSE / 2)
            idle = 0 if aws and aws.busy else idle + 1
        due = {c: list(filter(which, await c.queue.drain(_GATHERING))) for c in controllers}
        if not any(due.values()):
            await runtime.feed.catch_up()
            return
        total += sum(map(len, due.values()))
        async with asyncio.TaskGroup() as tasks:
            for controller, keys in due.items():
                shared = iter(keys)
                for _ in range(min(controller.reconciler.workers, len(keys))):
                    tasks.create_task(worker(controller, shared))


async def _plan(controller: Controller, key: Key) -> Plan:
    """Retry on Unavailable only: remote calls have been retried already."""
    for attempt in range(1, _ATTEMPTS):
        try:
            return await controller.preview(key)
        except Unavailable:
            await asyncio.sleep(_PAUSE * attempt)
    return await controller.preview(key)
