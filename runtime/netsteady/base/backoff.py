"""Delays between attempts at something that keeps failing. Only failures may lengthen them."""

import random
import time

_QUIET_RESET = 120


def doubling(first: float, cap: float, failures: int) -> float:
    """The delay after so many earlier failures in a row: `first` after none."""
    return min(cap, first * 2.0 ** min(failures, 64))


class Backoff:
    """Doubles from `first` to `cap`, with up to as much again as jitter. Two quiet minutes reset it."""

    def __init__(self, first: float, cap: float) -> None:
        self._first, self._cap = first, cap
        self._failures, self._last = 0, 0.0

    def next(self, at_least: float = 0) -> float:
        now = time.monotonic()
        if now - self._last > _QUIET_RESET:
            self.reset()
        base = doubling(self._first, self._cap, self._failures)
        self._failures, self._last = self._failures + 1, now
        return max(at_least, base * random.uniform(1, 2))

    def reset(self) -> None:
        self._failures = 0
