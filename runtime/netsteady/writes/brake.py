"""Holds back removals when one cause would take many objects out of service.

Objects are reconciled one at a time, so the first few would be gone before the count showed. A cause's
removals therefore wait until the keys that were queued when it appeared have been planned too.
"""

from collections.abc import Callable, Collection, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from netsteady.model.keys import Key

THRESHOLD = 5  # objects; one more engages the brake
LONGEST_COUNT = 30  # seconds

# Whether any key besides these is still owed the reconcile that it was owed when the cause appeared.
Backlog = Callable[[Collection[Key]], bool]


class Engagement(NamedTuple):
    since: float  # on the wall clock
    approval: str  # the one in force then; any later one releases the brake


@dataclass(slots=True)
class Cause:
    backlog: Backlog | None  # None once the count is complete
    count_until: float
    wanting: set[tuple[str, Key]] = field(default_factory=set)  # by controller
    let_through: dict[Key, float] = field(default_factory=dict)  # so that a slow trickle adds up too
    engaged: Engagement | None = None

    @property
    def keys(self) -> set[Key]:
        return {key for _, key in self.wanting}


class Brake:
    def __init__(self, duration: float) -> None:
        self.duration = duration  # seconds; 0 is off
        self.approval = ""
        self.causes: dict[str, Cause] = {}
        self._inherited: dict[str, Engagement] = {}

    def observe(
        self, controller: str, key: Key, causes: Set[str], backlog: Callable[[], Backlog], now: float
    ) -> None:
        """Note the causes for which a key's latest plan would take it out of service."""
        for name, cause in list(self.causes.items()):
            cause.let_through = {
                other: at for other, at in cause.let_through.items() if at > now - self.duration
            }
            if name not in causes:
                cause.wanting.discard((controller, key))
                if not cause.wanting and (cause.engaged or not cause.let_through):
                    del self.causes[name]
        for name in causes if self.duration else ():
            cause = self.causes.setdefault(name, Cause(None, now, engaged=self._inherited.pop(name, None)))
            if not cause.wanting:
                cause.backlog, cause.count_until = backlog(), now + LONGEST_COUNT
            cause.wanting.add((controller, key))
            if not cause.engaged and len(cause.keys | cause.let_through.keys()) > THRESHOLD:
                cause.engaged = Engagement(now, self.approval)

    def taken_out(self, key: Key, cause: str, now: float) -> None:
        if found := self.causes.get(cause):
            found.let_through[key] = now

    def finish_counts(self, now: float) -> set[Key]:
        """End the counts that are complete, and give the keys that were waiting for them."""
        waiting: set[Key] = set()
        for cause in self.causes.values():
            if cause.backlog and (cause.engaged or now >= cause.count_until or not cause.backlog(cause.keys)):
                cause.backlog = None
                waiting |= cause.keys
        return waiting

    def holds_until(self, name: str, now: float) -> float | None:
        """None unless the brake is engaged for this cause, and neither approved nor run out."""
        engaged = self.causes[name].engaged if name in self.causes else None
        if engaged is None or self.approval not in ("", engaged.approval):
            return None
        return until if (until := engaged.since + self.duration) > now else None

    def restart(self, now: float) -> None:
        """Give people the whole hold again, after a time in which nothing could be written."""
        for cause in self.causes.values():
            cause.engaged = cause.engaged and cause.engaged._replace(since=now)

    def dump(self) -> dict[str, Engagement]:
        return {name: cause.engaged for name, cause in self.causes.items() if cause.engaged} | self._inherited

    def restore(self, engagements: dict[str, Engagement], now: float) -> None:
        self.causes = {}
        self._inherited = {
            name: engagement._replace(since=min(engagement.since, now))
            for name, engagement in engagements.items()
        }

    def drop_inherited(self) -> None:
        self._inherited = {}
