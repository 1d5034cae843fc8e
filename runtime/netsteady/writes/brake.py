"""Counts the objects that one cause would take out of service, and engages once they are many.

Objects are reconciled one at a time, so the first few would be gone before the count showed. A cause's
removals therefore wait until the keys that were queued when it appeared have been planned too.
"""

import time
from collections.abc import Callable, Set
from dataclasses import dataclass, field

from netsteady.model.keys import Key

THRESHOLD = 5  # objects; one more engages the brake
LONGEST_COUNT = 30  # seconds
_WINDOW = 600  # seconds for which an object that was taken out still counts


@dataclass(slots=True)
class Cause:
    counting_since: float | None = None  # on the queues' monotonic clock; None once the count is complete
    count_until: float = 0
    planned: set[tuple[str, Key]] = field(default_factory=set)  # (controller, key) of each planned removal
    let_through: dict[Key, float] = field(default_factory=dict)  # so that a slow trickle adds up too
    engaged: bool = False

    @property
    def keys(self) -> set[Key]:
        return {key for _, key in self.planned}


class Brake:
    def __init__(self) -> None:
        self.causes: dict[str, Cause] = {}

    def observe(self, controller: str, key: Key, causes: Set[str], now: float) -> None:
        """Record the causes for which the key's latest plan would remove serving targets."""
        for name, cause in list(self.causes.items()):
            cause.let_through = {other: at for other, at in cause.let_through.items() if at > now - _WINDOW}
            if name not in causes:
                cause.planned.discard((controller, key))
                if not cause.planned and (cause.engaged or not cause.let_through):
                    del self.causes[name]
        for name in causes:
            cause = self.causes.setdefault(name, Cause())
            if not cause.planned:
                cause.counting_since, cause.count_until = time.monotonic(), now + LONGEST_COUNT
            cause.planned.add((controller, key))
            cause.engaged |= len(cause.keys | cause.let_through.keys()) > THRESHOLD

    def engaged(self, cause: str) -> bool:
        return cause in self.causes and self.causes[cause].engaged

    def taken_out(self, key: Key, cause: str, now: float) -> None:
        if (found := self.causes.get(cause)) and key in found.keys:
            found.let_through[key] = now

    def finish_counts(self, now: float, has_backlog: Callable[[float, Set[Key]], bool]) -> set[Key]:
        """End the counts that are complete, and return the keys that were waiting for them."""
        waiting: set[Key] = set()
        for cause in self.causes.values():
            if cause.counting_since is None:
                continue
            if cause.engaged or now >= cause.count_until or not has_backlog(cause.counting_since, cause.keys):
                cause.counting_since = None
                waiting |= cause.keys
        return waiting
