"""Token buckets, as AWS keeps them for each account."""

import re
import threading
import time
from dataclasses import dataclass, field

from .calls import Call


@dataclass
class _Bucket:
    rate: float
    burst: int
    levels: dict[str, tuple[float, float]] = field(default_factory=dict)  # by account: tokens, and when

    def take(self, account: str) -> bool:
        now = time.monotonic()
        tokens, then = self.levels.get(account, (self.burst, now))
        tokens = min(self.burst, tokens + (now - then) * self.rate)
        self.levels[account] = (tokens - 1 if tokens >= 1 else tokens, now)
        return tokens >= 1


class Throttle:
    def __init__(self) -> None:
        self._buckets: dict[tuple[str, str], _Bucket] = {}
        self._lock = threading.Lock()

    def limit(self, service: str, operations: str, rate: float | None, burst: int) -> None:
        with self._lock:
            if rate is None:
                self._buckets.pop((service, operations), None)
            else:
                self._buckets[service, operations] = _Bucket(rate, burst)

    def admits(self, call: Call) -> bool:
        with self._lock:
            return all(
                bucket.take(call.account)
                for (service, operations), bucket in self._buckets.items()
                if service == call.service and re.match(operations, call.operation)
            )
