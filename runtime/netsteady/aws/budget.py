"""Token buckets for AWS calls, handed out by priority, and a rate that follows throttling."""

import asyncio
import math
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from netsteady.base.flags import comma_list
from netsteady.base.priority import CurrentPriority
from netsteady.model.priority import Priority

# Background work leaves this share of a bucket alone, so that an urgent call finds a token waiting.
_RESERVE = 0.25
_AGED, _PASSES = 1.0, 2  # seconds of waiting, and how often such a waiter may be passed over
_CUT, _RECOVERY = 0.5, 1.2  # rate multipliers: on throttling, and per second without it
_UNLIMITED = 50.0  # calls a second from which to slow down an operation that no limit covers
# The share of the default budget for a dry run or one-off plan, which runs beside a live controller.
_DRY_RUN_SHARE = 0.1
_SMALL_BURST = 10  # is not shared: with a token or two, `plan` would wait for every page of a list


@dataclass(frozen=True, slots=True)
class Limit:
    service_id: str  # as AWS's SDKs spell it: "Elastic Load Balancing v2"
    operations: str  # a regular expression, searched for in the operation's name
    rate: float
    burst: int


def limits(text: str) -> tuple[Limit, ...]:
    """Parse `SERVICE:REGEX=RATE:BURST,...`."""
    parsed = []
    for item in comma_list(text):
        found = re.fullmatch(r"([^:]+):(.+)=([0-9]{1,9}(?:\.[0-9]+)?):([0-9]{1,9})", item)
        if not found or not float(found[3]) or not int(found[4]):
            raise ValueError("use SERVICE:REGEX=RATE:BURST, with a rate and a burst above zero")
        try:
            re.compile(found[2])
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{found[2]!r} is not a regular expression: {error}") from None
        parsed.append(Limit(found[1], found[2], float(found[3]), int(found[4])))
    return tuple(parsed)


def budget(defaults: Iterable[Limit], given: Sequence[Limit], *, dry_run: bool) -> list[Limit]:
    """The limits that a service runs under. Naming a service replaces all its defaults."""
    named = {limit.service_id for limit in given}
    kept = (limit for limit in defaults if limit.service_id not in named)
    return [*given, *(map(_dry_run_share, kept) if dry_run else kept)]


def _dry_run_share(limit: Limit) -> Limit:
    burst = limit.burst if limit.burst <= _SMALL_BURST else round(limit.burst * _DRY_RUN_SHARE)
    return replace(limit, rate=limit.rate * _DRY_RUN_SHARE, burst=burst)


class _Waiter(NamedTuple):
    current: CurrentPriority
    since: float
    granted: asyncio.Future[None]


class Bucket:
    """The most urgent waiter goes first, except that one who has waited long is passed over only twice.

    So however busy the urgent work is, the rest gets a third of the tokens, and no more.
    """

    def __init__(self, limit: Limit) -> None:
        self.limit = limit
        self._tokens, self._filled = float(limit.burst), time.monotonic()
        self._waiters: list[_Waiter] = []  # in order of arrival
        self._passed_over = 0  # tokens handed out since the longest waiter last got one
        self._timer: asyncio.TimerHandle | None = None

    @property
    def rate(self) -> float:
        return self.limit.rate

    def covers(self, service_id: str, operation: str) -> bool:
        return service_id == self.limit.service_id and bool(re.search(self.limit.operations, operation))

    async def take(self, priority: CurrentPriority) -> None:
        granted = asyncio.get_running_loop().create_future()
        self._waiters.append(_Waiter(priority, time.monotonic(), granted))
        self._hand_out()
        await granted

    def throttled(self) -> None:
        """AWS throttled a call: something else has spent the account's shared rate limit."""
        self._refill()
        self._tokens = min(self._tokens, 0)

    def _refill(self) -> None:
        now = time.monotonic()
        self._tokens = min(self.limit.burst, self._tokens + (now - self._filled) * self.rate)
        self._filled = now

    def _hand_out(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._refill()
        self._waiters = [waiter for waiter in self._waiters if not waiter.granted.done()]
        while self._waiters:
            first = self._waiters[0]
            aged = self._passed_over >= _PASSES and time.monotonic() - first.since > _AGED
            # Chosen afresh each time, since a waiter's priority can rise.
            chosen = first if aged else min(self._waiters, key=lambda waiter: waiter.current.priority)
            background = chosen.current.priority is Priority.BACKGROUND and not aged
            needed = 1 + ((self.limit.burst - 1) * _RESERVE if background else 0)
            if self._tokens < needed:
                wait = min(1, needed - self._tokens) / self.rate
                self._timer = asyncio.get_running_loop().call_later(max(wait, 0.001), self._hand_out)
                return
            self._tokens -= 1
            self._passed_over = 0 if chosen is first else self._passed_over + 1
            chosen.granted.set_result(None)
            self._waiters.remove(chosen)


class Slowdown(Bucket):
    """A bucket for an operation that AWS has throttled. Its rate halves each time, then recovers.

    There is one for each operation and role, apart from the shared buckets, so that an account that is
    throttled slows no other.
    """

    def __init__(self, shared: Iterable[Bucket]) -> None:
        usual = min((bucket.rate for bucket in shared), default=_UNLIMITED)
        super().__init__(Limit("", "", usual, burst=1))
        self._cut_to, self._cut_at = math.inf, -math.inf

    @property
    def rate(self) -> float:
        quiet = min(time.monotonic() - self._cut_at, 3600)
        return min(self.limit.rate, self._cut_to * math.pow(_RECOVERY, quiet))

    async def take(self, priority: CurrentPriority) -> None:
        if self.rate < self.limit.rate:
            await super().take(priority)

    def throttled(self) -> None:
        now = time.monotonic()
        if now - self._cut_at > 1:  # a burst of throttled calls cuts the rate only once
            self._cut_to, self._cut_at = max(self.rate * _CUT, min(1, self.limit.rate * _CUT)), now
