"""A queue of keys: no duplicates, one worker per key, no lost wake-up, urgent keys first."""

import asyncio
import time
from collections import OrderedDict

from netsteady.base import metrics
from netsteady.base.priority import CurrentPriority
from netsteady.model.keys import Key
from netsteady.model.priority import Priority

_FIRST_BACKOFF = 0.005


class WorkQueue:
    def __init__(self, name: str, *, background_slots: int, max_backoff: float) -> None:
        self.name = name
        self.accepting = False
        self._background_slots, self._max_backoff = background_slots, max_backoff
        # A key in `_wanted` is owed a pass that starts later. It is in exactly one lane, that of its
        # priority, unless it is running: then `done` puts it there.
        self._wanted: dict[Key, Priority] = {}
        self._lanes: list[OrderedDict[Key, float]] = [OrderedDict() for _ in Priority]
        self._running: dict[Key, tuple[CurrentPriority, float]] = {}
        self._timers: dict[Key, tuple[float, Priority, asyncio.TimerHandle]] = {}
        self._failures: dict[Key, int] = {}
        self._sleepers: list[asyncio.Future[None]] = []
        self._adds = metrics.QUEUE_ADDS.labels(name, name)
        self._retries = metrics.QUEUE_RETRIES.labels(name, name)
        self._waited = metrics.QUEUE_WAIT.labels(name, name)
        self._worked = metrics.QUEUE_WORK.labels(name, name)

    def __len__(self) -> int:
        return len(self._wanted)

    def depths(self) -> dict[Priority, int]:
        return {priority: len(self._lanes[priority]) for priority in Priority}

    def running_for(self) -> list[float]:
        """The age of each pass that is under way, in seconds."""
        return [time.monotonic() - since for _, since in self._running.values()]

    def add(self, key: Key, priority: Priority = Priority.CHANGE, after: float = 0) -> None:
        if not self.accepting:
            return
        if after > 0:
            self._add_later(key, priority, after)
            return
        earlier = self._wanted.get(key)
        if earlier is not None and earlier <= priority:
            return
        self._wanted[key] = priority
        if earlier is None:
            self._adds.inc()
        if key in self._running:
            urgency = self._running[key][0]
            urgency.priority = min(urgency.priority, priority)
        else:
            since = time.monotonic() if earlier is None else self._lanes[earlier].pop(key)
            self._lanes[priority][key] = since
        self._wake_one()

    def hurry(self, within: float) -> None:
        """Add now the keys that would be added within this many seconds."""
        horizon = asyncio.get_running_loop().time() + within
        for key, (due, _, handle) in list(self._timers.items()):
            if due <= horizon:
                handle.cancel()
                self._fire(key)

    def back_off(self, key: Key, *, failed: bool) -> float:
        """Count one more unsettled pass, and give the seconds to wait before the next."""
        count = self._failures[key] = self._failures.get(key, 0) + 1
        if failed:
            self._retries.inc()
        return min(_FIRST_BACKOFF * 2.0 ** min(count - 1, 30), self._max_backoff)

    def forget(self, key: Key) -> None:
        self._failures.pop(key, None)

    async def get(self) -> tuple[Key, CurrentPriority]:
        while (priority := self._next_lane()) is None:
            self._sleepers.append(asyncio.get_running_loop().create_future())
            await self._sleepers[-1]
        key, since = self._lanes[priority].popitem(last=False)
        del self._wanted[key]
        # The pass about to start sets the next timer itself.
        if timer := self._timers.pop(key, None):
            timer[2].cancel()
        now, urgency = time.monotonic(), CurrentPriority(priority)
        self._running[key] = urgency, now
        self._waited.observe(now - since)
        return key, urgency

    def done(self, key: Key) -> None:
        now = time.monotonic()
        self._worked.observe(now - self._running.pop(key)[1])
        if key in self._wanted:
            self._lanes[self._wanted[key]][key] = now
        self._wake_one()

    def close(self) -> None:
        """Drop all work and take no more, so that a standby holds nothing."""
        self.accepting = False
        for _, _, handle in self._timers.values():
            handle.cancel()
        self._wanted, self._timers, self._failures = {}, {}, {}
        self._lanes = [OrderedDict() for _ in Priority]

    def _next_lane(self) -> Priority | None:
        priority = next((each for each in Priority if self._lanes[each]), None)
        if priority is Priority.BACKGROUND:
            # Background passes wait long for AWS tokens, and must not hold every worker meanwhile.
            busy = sum(urgency.priority is priority for urgency, _ in self._running.values())
            return priority if busy < self._background_slots else None
        return priority

    def _add_later(self, key: Key, priority: Priority, after: float) -> None:
        loop = asyncio.get_running_loop()
        due = loop.time() + after
        if earlier := self._timers.get(key):
            due, priority = min((due, priority), earlier[:2])
            earlier[2].cancel()
        self._timers[key] = due, priority, loop.call_at(due, self._fire, key)

    def _fire(self, key: Key) -> None:
        self.add(key, self._timers.pop(key)[1])

    def _wake_one(self) -> None:
        while self._sleepers:
            if not (sleeper := self._sleepers.pop()).done():
                sleeper.set_result(None)
                return
