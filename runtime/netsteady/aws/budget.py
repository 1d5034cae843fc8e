"""Token buckets for AWS calls, handed out by urgency."""

import asyncio
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass

from netsteady.base.flags import comma_list
from netsteady.base.priority import CurrentPriority
from netsteady.model.priority import Priority

# Background work leaves this share of a bucket alone, so that an urgent call finds a token waiting.
_RESERVE = 0.25
# What a shadow or a one-off plan takes of the default budget, since it runs beside a live controller.
SHADOW_SHARE = 0.1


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


def effective_limits(defaults: Iterable[Limit], given: Iterable[Limit], share: float = 1) -> list[Limit]:
    """Naming a service replaces all its defaults. The remaining defaults are scaled by `share`."""
    given = list(given)
    named = {limit.service_id for limit in given}
    return given + [
        Limit(each.service_id, each.operations, each.rate * share, max(1, round(each.burst * share)))
        for each in defaults
        if each.service_id not in named
    ]


def budget(defaults: Iterable[Limit], given: Iterable[Limit], *, dry_run: bool) -> list[Limit]:
    """The limits that a service runs under."""
    return effective_limits(defaults, given, SHADOW_SHARE if dry_run else 1)


class Bucket:
    def __init__(self, limit: Limit) -> None:
        self.limit = limit
        self._tokens, self._filled = float(limit.burst), time.monotonic()
        self._waiters: list[tuple[CurrentPriority, asyncio.Future[None]]] = []
        self._timer: asyncio.TimerHandle | None = None

    def covers(self, service_id: str, operation: str) -> bool:
        return service_id == self.limit.service_id and bool(re.search(self.limit.operations, operation))

    async def take(self, urgency: CurrentPriority) -> None:
        granted = asyncio.get_running_loop().create_future()
        self._waiters.append((urgency, granted))
        self._hand_out()
        await granted

    def throttled(self) -> None:
        """The allowance is shared with the whole account, and somebody else has spent it."""
        self._refill()
        self._tokens = min(self._tokens, 0)

    def _refill(self) -> None:
        now = time.monotonic()
        self._tokens = min(self.limit.burst, self._tokens + (now - self._filled) * self.limit.rate)
        self._filled = now

    def _hand_out(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._refill()
        # Sorted afresh each time, since a waiter's priority can rise.
        self._waiters = sorted((w for w in self._waiters if not w[1].done()), key=lambda w: w[0].priority)
        while self._waiters:
            urgency, granted = self._waiters[0]
            reserve = (self.limit.burst - 1) * _RESERVE if urgency.priority is Priority.BACKGROUND else 0
            if self._tokens < 1 + reserve:
                wait = min(1, 1 + reserve - self._tokens) / self.limit.rate
                self._timer = asyncio.get_running_loop().call_later(max(wait, 0.001), self._hand_out)
                return
            self._tokens -= 1
            granted.set_result(None)
            del self._waiters[0]
