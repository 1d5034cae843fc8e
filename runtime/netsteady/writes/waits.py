"""When each bounded wait began."""

from collections.abc import Iterable

from netsteady.model.keys import Key
from netsteady.plan import BoundedWait

Starts = dict[str, dict[str, float]]  # by controller and key, then by the wait's name


class Waits:
    """Times are on the wall clock, since the next leader carries on from them."""

    def __init__(self) -> None:
        self._starts: dict[Key, dict[str, dict[str, float]]] = {}  # by key, controller and name
        self._inherited: Starts = {}

    def observe(self, controller: str, key: Key, waits: Iterable[BoundedWait], now: float) -> None:
        """Start the waits that a plan asks for, and end those that it no longer does."""
        by_controller = self._starts.pop(key, {})
        before = by_controller.pop(controller, None) or self._inherited.pop(f"{controller} {key}", {})
        # The previous leader's clock may be ahead of ours.
        if starts := {wait.name: min(before.get(wait.name, now), now) for wait in waits}:
            by_controller[controller] = starts
        if by_controller:
            self._starts[key] = by_controller

    def deadline(self, key: Key, wait: BoundedWait) -> float | None:
        """None if it has not begun."""
        starts = (starts[wait.name] for starts in self._starts.get(key, {}).values() if wait.name in starts)
        return next((start + wait.limit for start in starts), None)

    def dump(self) -> Starts:
        own = {f"{name} {key}": start for key, found in self._starts.items() for name, start in found.items()}
        return own | self._inherited

    def restore(self, starts: Starts) -> None:
        self._starts, self._inherited = {}, starts

    def drop_inherited(self) -> None:
        self._inherited = {}
