"""Delays between attempts at something that keeps failing."""

import random
import time

_QUIET_RESET = 120


class Backoff:
    """Doubles from `first` to `cap`, with up to as much again as jitter. Two quiet minutes reset it."""

    def __init__(self, first: float, cap: float) -> None:
        self._first, self._cap = first, cap
        self._base, self._last = first, 0.0

    def next(self, at_least: float = 0) -> float:
        now = time.monotonic()
        if now - self._last > _QUIET_RESET:
            self.reset()
        base, self._base, self._last = self._base, min(2 * self._base, self._cap), now
        return max(at_least, base * random.uniform(1, 2))

    def reset(self) -> None:
        self._base = self._first
