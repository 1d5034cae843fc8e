"""Applies a plan: independent writes in parallel, and a failure skips only its dependants."""

import asyncio
import dataclasses
import functools
import operator
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from netsteady.model.keys import Key
from netsteady.plan import KubeCall, Outcome, Ref, Result, Write, payload, prerequisites, references, resolve


class Applier:
    """Applies one plan's writes. `report` is called once for each, with its position and sent form."""

    def __init__(
        self,
        send: Callable[[Write], Awaitable[Outcome]],
        report: Callable[[int, Write, Outcome], None],
        parallel: int,
    ) -> None:
        self._send, self._report = send, report
        self._slots = asyncio.Semaphore(parallel)
        self._outdated: set[Key] = set()
        self._replies: dict[str, Any] = {}
        self._successors: dict[tuple[Key, str], str] = {}  # resourceVersions that our own writes replaced

    async def run(self, writes: Sequence[Write]) -> None:
        if len(writes) == 1:  # the usual case needs no task
            await self._one(0, writes[0], None if writes[0].after else [], None)
            return
        by_id: dict[str, list[asyncio.Task[Outcome]]] = {}
        by_object: dict[Key | None, asyncio.Task[Outcome]] = {}
        async with asyncio.TaskGroup() as tasks:
            for position, write in enumerate(writes):
                ids = prerequisites(write)
                needed = (
                    [task for write_id in ids for task in by_id[write_id]] if ids <= by_id.keys() else None
                )
                target = write.call.key if isinstance(write.call, KubeCall) else None
                task = tasks.create_task(self._one(position, write, needed, by_object.get(target)))
                by_id.setdefault(write.id, []).append(task)
                if target:
                    by_object[target] = task

    async def _one(
        self,
        position: int,
        write: Write,
        needed: list[asyncio.Task[Outcome]] | None,  # None if a prerequisite is not in the plan
        previous: asyncio.Task[Outcome] | None,
    ) -> Outcome:
        outcome = Outcome(Result.SKIPPED)
        unblocked = needed is not None and all([(await task).result is Result.APPLIED for task in needed])
        if previous:
            await previous
        if unblocked and not (isinstance(write.call, KubeCall) and write.call.key in self._outdated):
            async with self._slots:
                write = self._completed(write)
                outcome = await self._send(write)
        if outcome.result is Result.OUTDATED and isinstance(write.call, KubeCall):
            self._outdated.add(write.call.key)
        elif outcome.result is Result.APPLIED:
            self._replies[write.id] = outcome.reply
            if isinstance(write.call, KubeCall) and (planned := _version(write.call.body)):
                self._successors[write.call.key, planned] = _version(outcome.reply)
        self._report(position, write, outcome)
        return outcome

    def _completed(self, write: Write) -> Write:
        """The write with its `Ref`s and resourceVersion filled in from earlier writes' replies."""
        body = payload(write)
        if self._replies and references(body):
            body = resolve(body, self._look_up)
        if isinstance(write.call, KubeCall):
            version = planned = _version(body)
            while self._successors.get((write.call.key, version), version) != version:
                version = self._successors[write.call.key, version]
            if version != planned:
                body = {**body, "metadata": {**body["metadata"], "resourceVersion": version}}
        if body is payload(write):
            return write
        if isinstance(write.call, KubeCall):
            return dataclasses.replace(write, call=dataclasses.replace(write.call, body=body))
        return dataclasses.replace(write, call=dataclasses.replace(write.call, params=body))

    def _look_up(self, ref: Ref) -> Any:
        return functools.reduce(operator.getitem, ref.path, self._replies[ref.write])


def _version(obj: Any) -> str:
    return str(obj.get("metadata", {}).get("resourceVersion", ""))
