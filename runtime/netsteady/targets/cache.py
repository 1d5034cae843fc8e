"""Each target group as last read, with every write of ours that no read has shown yet."""

import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic

from netsteady.aws.expectations import Expectations
from netsteady.plan import Result
from netsteady.plan.listing import K, Listing, V

# Lists the given targets, or the whole group if there are none. It may call its second argument as each
# attempt is sent, so that the wait for a token does not count toward the read's age.
Lister = Callable[[Collection[K], Callable[[], None]], Awaitable[Mapping[K, V]]]


@dataclass(slots=True)
class _Group(Generic[K, V]):
    expected: Expectations[K, V]
    targets: Mapping[K, V] | None = None  # replaced and never changed, since listings share it
    read_at: float = -math.inf
    whole_at: float = -math.inf
    wrote_at: float | None = None
    lagging: bool = False  # the latest read did not show all our writes
    doubted_until: float = -math.inf  # a write whose reply was lost may show until then
    sending: set[K] = field(default_factory=set)
    unanswered: dict[K, float] = field(default_factory=dict)  # registrations, and until when they may show


class TargetCache(Generic[K, V]):
    """By the group's id or ARN, so that what is known outlives the binding or route that wrote it."""

    def __init__(self, is_registered: Callable[[V], bool], lag: float) -> None:
        """A read that begins `lag` seconds after a write is believed whatever it shows."""
        self._is_registered, self._lag, self._inherited_until = is_registered, lag, -math.inf
        self._groups: dict[str, _Group[K, V]] = defaultdict(lambda: _Group(Expectations(lag)))

    def peek(self, group: str) -> Listing[K, V] | None:
        """The latest listing, however old, without a call."""
        known = self._groups.get(group)
        return None if known is None or known.targets is None else self._listing(known)

    async def read(
        self, group: str, list_targets: Lister[K, V], max_age: float = 0, only: Collection[K] = ()
    ) -> Listing[K, V]:
        """Calls AWS, unless the whole group was read within `max_age` and that read can be trusted.

        With `only`, the other targets stay as they were last read. Readers do not wait for each other, so
        that a deregistration never queues behind a background read or another role's.
        """
        began, last = time.monotonic(), self.peek(group)
        outgrown = last and 0 < last.inherited_until <= began
        if last and began - last.whole_at < max_age and not (last.unsettled or outgrown):
            return last
        only = only if last and not last.inherited_until else ()

        def sent() -> None:
            nonlocal began
            began = time.monotonic()

        found = await list_targets(only, sent)
        known = self._groups[group]
        if known.targets is not None and began < known.whole_at:  # a later read was answered first
            return self._listing(known)
        if began < known.read_at or (only and known.targets is None):  # this reply cannot be merged
            return await self.read(group, list_targets)
        if only:
            targets = dict(known.targets or {})
            for target in only:
                targets.pop(target, None)
                if (entry := known.expected.overlay_one(target, found.get(target), began)) is not None:
                    targets[target] = entry
        else:
            targets, known.whole_at = known.expected.overlay(found, began), began
        known.targets, known.read_at, known.wrote_at = targets, began, None
        known.lagging = bool(known.expected.pending)
        known.unanswered = {t: at for t, at in known.unanswered.items() if not self._is_in(found.get(t))}
        return self._listing(known)

    def registering(self, group: str, targets: Iterable[K]) -> None:
        """Note a call that is about to be sent. `written` must follow."""
        self._groups[group].sending.update(targets)

    def written(self, group: str, entries: Mapping[K, V], result: Result) -> None:
        """Take in a call's result. `entries` are its targets as AWS will list them if it took effect."""
        known, now = self._groups[group], time.monotonic()
        known.sending -= entries.keys()
        if result is Result.UNKNOWN:
            known.targets, known.doubted_until = None, now + self._lag
            known.unanswered |= {t: now + self._lag for t, entry in entries.items() if self._is_in(entry)}
        elif result is Result.APPLIED:
            for target, entry in entries.items():
                shown = self._is_in if self._is_in(entry) else lambda found: not self._is_in(found)
                known.expected.expect(target, entry, shown, before=(known.targets or {}).get(target))
                known.unanswered.pop(target, None)
            known.targets = None if known.targets is None else {**known.targets, **entries}
            known.wrote_at = known.wrote_at or now

    def invalidate(self, group: str) -> None:
        """Forget the read, but not our writes."""
        self._groups[group].targets = None

    def new_term(self, inherited_until: float) -> None:
        """Another leader may have undone our writes, and reads may lack its own until `inherited_until`."""
        self._inherited_until = inherited_until
        for known in self._groups.values():
            known.unanswered |= dict.fromkeys(
                known.expected.pending, (known.wrote_at or known.read_at) + self._lag
            )
            known.targets = None
            known.expected.clear()

    def prune(self, max_age: float, keep: Container[str] = ()) -> None:
        """Free old reads, which would otherwise be a second copy of every target."""
        now = time.monotonic()
        for group, known in list(self._groups.items()):
            needed_until = max(known.read_at + max_age, known.doubted_until, *known.unanswered.values())
            if now > needed_until and not (known.expected or known.sending or group in keep):
                del self._groups[group]

    def _is_in(self, entry: V | None) -> bool:
        return entry is not None and self._is_registered(entry)

    def _listing(self, known: _Group[K, V]) -> Listing[K, V]:
        now = time.monotonic()
        return Listing(
            targets=known.targets or {},
            read_at=known.read_at,
            whole_at=known.whole_at,
            wrote_at=known.wrote_at,
            pending=known.expected.pending,
            may_appear=known.sending | {target for target, until in known.unanswered.items() if until > now},
            unsettled=known.lagging or known.read_at < known.doubted_until,
            inherited_until=self._inherited_until if known.whole_at < self._inherited_until else 0,
        )
