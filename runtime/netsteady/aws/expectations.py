"""Our own writes, laid over AWS reads that may not show them yet.

AWS's reads lag its writes, so a read that does not show a write proves nothing. What the write
should have left stands in for it until a read agrees or a bound passes. Meanwhile the item is
*pending*, and its reconciler must come back and read again.
"""

import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_WRITES_KEPT = 8  # of an item that is written over and over


@dataclass(slots=True)
class _Expected(Generic[V]):
    value: V | None
    shown: Callable[[V | None], bool]
    written: float
    before: V | None
    # What reads showed before the recent writes that this one follows. Until `ambiguous_until`, a read
    # that shows one of those may be older than all the writes.
    older: tuple[V | None, ...]
    ambiguous_until: float
    confirmed: bool = False


class Expectations(Generic[K, V]):
    """For the items of one read: a group's targets, a listener's rules, the account's services."""

    def __init__(self, bound: float = 30, linger: float = 5) -> None:
        """A read that begins `bound` seconds after a write is believed whatever it shows.

        AWS answers from several replicas, so one read that agrees does not prove that the next will:
        for `linger` seconds after a write, a read that disagrees makes it pending again.
        """
        self._bound, self._linger = bound, linger
        self._expected: dict[K, _Expected[V]] = {}

    def __bool__(self) -> bool:
        """Whether any write could still override a read. If not, this object can be dropped."""
        now = time.monotonic()
        return any(not self._expired(expected, now) for expected in self._expected.values())

    @property
    def pending(self) -> frozenset[K]:
        """The items whose writes the latest read did not show, or that have not been read since."""
        return frozenset(key for key, expected in self._expected.items() if not expected.confirmed)

    def expect(
        self,
        key: K,
        value: V | None,
        shown: Callable[[V | None], bool] | None = None,
        *,
        before: V | None = None,
    ) -> None:
        """Note a write that AWS accepted. `value` is what it left, and None stands for absence.

        `shown` says whether what a read has for the item includes the write; by default, whether it
        is present or absent as `value` is. `before` is what the plan saw. It matters when a write
        undoes another: after a deregistration and a registration, `healthy` may predate both.
        """
        now, earlier = time.monotonic(), self._expected.get(key)
        ambiguous_until = now
        older: tuple[V | None, ...] = ()
        if earlier and not self._expired(earlier, now):
            older = (*earlier.older, earlier.before)[-_WRITES_KEPT:]
            ambiguous_until = earlier.written + (self._linger if earlier.confirmed else self._bound)
        shown = shown or (lambda found: (found is None) == (value is None))
        self._expected[key] = _Expected(value, shown, now, before, older, ambiguous_until)

    def overlay(self, observed: Mapping[K, V], began: float) -> dict[K, V]:
        """A complete read, which `began` at that time, with our pending writes laid over it."""
        result = dict(observed)
        for key in list(self._expected):
            if (value := self.overlay_one(key, observed.get(key), began)) is None:
                result.pop(key, None)
            else:
                result[key] = value
        return result

    def overlay_one(self, key: K, found: V | None, began: float) -> V | None:
        """The same for a read of one item."""
        expected = self._expected.get(key)
        if expected is None or self._expired(expected, began):
            self._expected.pop(key, None)
            return found
        if began < expected.written:
            return expected.value
        if found not in expected.older:
            # Reads have caught up with the earlier write, though one replica may still be behind.
            expected.ambiguous_until = min(expected.ambiguous_until, expected.written + self._linger)
        may_predate = found in expected.older and began < expected.ambiguous_until
        expected.confirmed = expected.shown(found) and not may_predate
        return found if expected.confirmed else expected.value

    def forget(self, key: K) -> None:
        self._expected.pop(key, None)

    def clear(self) -> None:
        self._expected.clear()

    def _expired(self, expected: _Expected[V], at: float) -> bool:
        return at > expected.written + (self._linger if expected.confirmed else self._bound)
