"""Earlier states, for reads that lag writes."""

import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

State = TypeVar("State")


class History(Generic[State]):
    """Writes come to show in the order in which they were made, and a read never goes back in time."""

    def __init__(self) -> None:
        self._unseen: deque[tuple[float, State]] = deque()  # when a write will show, and the state before it

    def record(self, lag: float, state: Callable[[], State]) -> None:
        """Call this before a write that reads will miss for `lag` seconds."""
        self._expire()
        if lag:
            self._unseen.append((time.monotonic() + lag, state()))

    def stale(self) -> State | None:
        """What a read sees in place of the present, or None if every write shows by now."""
        self._expire()
        return self._unseen[0][1] if self._unseen else None

    def _expire(self) -> None:
        while self._unseen and self._unseen[0][0] <= time.monotonic():
            self._unseen.popleft()
