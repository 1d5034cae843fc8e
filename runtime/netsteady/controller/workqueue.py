"""A queue of keys: no duplicates, one worker per key, no lost wake-up, urgent keys first."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Collection
from itertools import chain
from typing import NamedTuple

from netsteady.base import metrics
from netsteady.base.backoff import doubling
from netsteady.base.priority import CurrentPriority
from netsteady.model.keys import Key
from netsteady.model.priority import Priority

_FIRST_BACKOFF = 0.005
_LONGEST_FOLLOW_UP = 1.0  # after writes that all succeeded
# Against starvation: one turn in _AGED_TURN goes to the oldest key that has waited _AGED_AFTER seconds.
# Promoting old keys instead would bury urgent ones under the backlog at start-up.
_AGED_TURN, _AGED_AFTER = 4, 1.0


class _Running(NamedTuple):
    current: CurrentPriority
    began: float
    added: float


class WorkQueue:
    def __init__(self, name: str, *, background_slots: int, max_backoff: float) -> None:
        self.name = name
        self.accepting = False
        self._background_slots, self._max_backoff = background_slots, max_backoff
        # A key in `_desired` needs a reconcile that has not started yet. It is in exactly one lane, that of
        # its priority, unless it is running: then `done` puts it there.
        self._desired: dict[Key, Priority] = {}
        self._lanes: list[OrderedDict[Key, float]] = [OrderedDict() for _ in Priority]
        self._running: dict[Key, _Running] = {}
        self._timers: dict[Key, tuple[float, Priority, asyncio.TimerHandle]] = {}
        self._failures: dict[Key, int] = {}
        self._follow_ups: dict[Key, int] = {}
        self._added: dict[Key, float] = {}  # when each key in `_desired` was added
        self._turns = 0  # since a key was last picked by age
        self._sleepers: list[asyncio.Future[None]] = []
        self._adds = metrics.QUEUE_ADDS.labels(name, name)
        self._retries = metrics.QUEUE_RETRIES.labels(name, name)
        self._waited = metrics.QUEUE_WAIT.labels(name, name)
        self._worked = metrics.QUEUE_WORK.labels(name, name)

    def __len__(self) -> int:
        return len(self._desired)

    def depths(self) -> dict[Priority, int]:
        return {priority: len(self._lanes[priority]) for priority in Priority}

    def running_for(self) -> list[float]:
        """The age of each reconcile that is under way, in seconds."""
        return [time.monotonic() - work.began for work in self._running.values()]

    def add(self, key: Key, priority: Priority = Priority.CHANGE, after: float = 0) -> None:
        if not self.accepting:
            return
        if after > 0:
            self._add_later(key, priority, after)
            return
        earlier = self._desired.get(key)
        if earlier is not None and earlier <= priority:
            return
        self._desired[key] = priority
        if earlier is None:
            self._adds.inc()
            self._added[key] = time.monotonic()
        if key in self._running:
            current = self._running[key].current
            current.priority = min(current.priority, priority)
        else:
            since = time.monotonic() if earlier is None else self._lanes[earlier].pop(key)
            self._lanes[priority][key] = since
        self._wake_one()

    def put_back(self, key: Key, priority: Priority) -> None:
        """For a running key whose plan was thrown away. It stays part of any backlog that it was in."""
        self.add(key, priority)
        if key in self._added:
            self._added[key] = self._running[key].added

    def has_backlog(self, since: float, besides: Collection[Key]) -> bool:
        """Whether any key that was queued at `since`, other than those given, is still unfinished."""
        running = ((key, work.added) for key, work in self._running.items())
        return any(at <= since and key not in besides for key, at in chain(running, self._added.items()))

    async def drain(self, within: float) -> list[Key]:
        """Take every waiting key, with those that would be added within this many seconds."""
        horizon = asyncio.get_running_loop().time() + within
        for key, (due, _, handle) in list(self._timers.items()):
            if due <= horizon:
                handle.cancel()
                self._fire(key)
        keys = []
        while self._desired:
            keys.append((await self.get())[0])
            self.done(keys[-1])
        return keys

    def back_off(self, key: Key, *, failed: bool) -> float:
        """Seconds until an unsettled key's next reconcile. Only consecutive failures make it long."""
        counts, longest = self._failures, self._max_backoff
        if failed:
            self._retries.inc()
        else:
            self._failures.pop(key, None)
            counts, longest = self._follow_ups, min(longest, _LONGEST_FOLLOW_UP)
        counts[key] = counts.get(key, 0) + 1
        return doubling(_FIRST_BACKOFF, longest, counts[key] - 1)

    def is_failing(self, key: Key) -> bool:
        """Whether the key's latest finished reconcile failed."""
        return key in self._failures

    def forget(self, key: Key) -> None:
        self._follow_ups.pop(key, None)
        self._failures.pop(key, None)

    async def get(self) -> tuple[Key, CurrentPriority]:
        while (priority := self._next_lane()) is None:
            self._sleepers.append(asyncio.get_running_loop().create_future())
            await self._sleepers[-1]
        key, since = self._lanes[priority].popitem(last=False)
        del self._desired[key]
        # The reconcile about to start sets the next timer itself.
        if timer := self._timers.pop(key, None):
            timer[2].cancel()
        now, current = time.monotonic(), CurrentPriority(priority)
        self._running[key] = _Running(current, now, self._added.pop(key))
        self._waited.observe(now - since)
        return key, current

    def done(self, key: Key) -> None:
        now = time.monotonic()
        self._worked.observe(now - self._running.pop(key).began)
        if key in self._desired:
            self._lanes[self._desired[key]][key] = now
        self._wake_one()

    def close(self) -> None:
        """Drop all work and take no more, so that a standby holds nothing."""
        self.accepting = False
        for _, _, handle in self._timers.values():
            handle.cancel()
        self._desired, self._added, self._timers, self._failures, self._follow_ups = {}, {}, {}, {}, {}
        self._lanes = [OrderedDict() for _ in Priority]

    def _next_lane(self) -> Priority | None:
        lanes = [priority for priority in Priority if self._lanes[priority]]
        if Priority.BACKGROUND in lanes:
            # Background reconciles wait long for AWS tokens, and must not hold every worker meanwhile.
            busy = sum(work.current.priority is Priority.BACKGROUND for work in self._running.values())
            lanes = lanes if busy < self._background_slots else lanes[:-1]
        if not lanes:
            return None
        self._turns += 1
        if self._turns >= _AGED_TURN and len(lanes) > 1:
            since, oldest = min((next(iter(self._lanes[lane].values())), lane) for lane in lanes[1:])
            if time.monotonic() - since > _AGED_AFTER:
                self._turns = 0
                return oldest
        return lanes[0]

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
