"""AWS reads that are kept, and made again once they are older than the caller allows.

A value's age counts from when its read began, since AWS may have changed at any moment after that.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar, cast

from netsteady.base.priority import CurrentPriority, current_priority
from netsteady.model.errors import AwsError

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

NO_ANSWER_YET = "NoAnswerYet"


@dataclass(slots=True)
class _Attempt(Generic[V]):
    began: float
    task: asyncio.Future[V]
    priority: CurrentPriority
    late: set[Callable[[], None]] = field(default_factory=set)


class CachedRead(Generic[V]):
    """One read, such as a list of the whole account. Callers that come while it runs share it."""

    def __init__(self, read: Callable[[], Awaitable[V]]) -> None:
        self.last: V | None = None  # the latest value, however old, even after `invalidate`
        self._read = read
        self._began = self._invalid_before = -math.inf
        self._running: _Attempt[V] | None = None

    @property
    def age(self) -> float:
        """Infinite if no read has succeeded since it was made or invalidated."""
        return time.monotonic() - self._began if self._began > self._invalid_before else math.inf

    def invalidate(self) -> None:
        """Accept no read that began before now, as when another leader may have written."""
        self._invalid_before = time.monotonic()

    async def get(
        self, max_age: float, *, timeout: float | None = None, then: Callable[[], None] | None = None
    ) -> V:
        """Raises what the read raises; a failure is not kept.

        After `timeout` seconds it raises a transient AwsError, `NO_ANSWER_YET`. The read goes on, and `then`
        is called if it succeeds, so that the caller can enqueue itself again.
        """
        asked = time.monotonic()
        while self._began <= max(asked - max_age, self._invalid_before):
            attempt = self._running = self._running or self._start()
            # An urgent caller must not wait behind the tokens of a background read.
            attempt.priority.priority = min(attempt.priority.priority, current_priority().priority)
            left = None if timeout is None else max(0, asked + timeout - time.monotonic())
            if not (await asyncio.wait([attempt.task], timeout=left))[0]:
                attempt.late.update([then] if then else [])
                raise AwsError(0, NO_ANSWER_YET, "AWS has not answered yet")
            attempt.task.result()
        return cast(V, self.last)

    def _start(self) -> _Attempt[V]:
        # A task of its own, so that a caller that gives up or is cancelled does not end it for the others.
        attempt = _Attempt(time.monotonic(), asyncio.ensure_future(self._read()), current_priority())
        attempt.task.add_done_callback(lambda _: self._finish(attempt))
        return attempt

    def _finish(self, attempt: _Attempt[V]) -> None:
        self._running = None
        if not attempt.task.cancelled() and attempt.task.exception() is None:
            self._began, self.last = attempt.began, attempt.task.result()
            while attempt.late:
                attempt.late.pop()()


class CachedReads(Generic[K, V]):
    """Values by key, such as tags by ARN, read in batches. A key that a read leaves out is not kept."""

    def __init__(
        self, read: Callable[[list[K]], Awaitable[Mapping[K, V]]], *, max_age: float, batch: int = 100
    ) -> None:
        self._read, self._max_age, self._batch = read, max_age, batch
        self._entries: dict[K, tuple[float, V]] = {}
        self._cleared = self._pruned = -math.inf

    def __contains__(self, key: K) -> bool:
        return key in self._entries and time.monotonic() - self._entries[key][0] < self._max_age

    def peek(self, key: K) -> V | None:
        """Without a call. None if the key is unknown or too old."""
        return self._entries[key][1] if key in self else None

    async def get(self, keys: Iterable[K], *, fresh: bool = False) -> dict[K, V]:
        """Each batch is kept as it comes, so a failure does not cost those before it."""
        desired = list(dict.fromkeys(keys))
        found = {key: self._entries[key][1] for key in desired if not fresh and key in self}
        missing = [key for key in desired if key not in found]
        for start in range(0, len(missing), self._batch):
            batch, began = missing[start : start + self._batch], time.monotonic()
            reply = await self._read(batch)
            for key in batch:
                if key in self._entries and self._entries[key][0] > began:  # a `put` came meanwhile
                    found[key] = self._entries[key][1]
                elif key in reply:
                    found[key] = reply[key]
                    self._keep(key, reply[key], began)
                else:
                    self.forget(key)
        return found

    def put(self, key: K, value: V) -> None:
        """Keep what a write or another read has shown. It beats any read that is under way."""
        self._keep(key, value, time.monotonic())

    def forget(self, key: K) -> None:
        self._entries.pop(key, None)

    def clear(self) -> None:
        self._entries.clear()
        self._cleared = time.monotonic()

    def _keep(self, key: K, value: V, began: float) -> None:
        if began - self._pruned > self._max_age:
            self._entries = {cached: entry for cached, entry in self._entries.items() if cached in self}
            self._pruned = began
        if began >= self._cleared:
            self._entries[key] = began, value
