"""How long each handover and each braked removal has been held, and whether it has been approved."""

from collections.abc import Iterable

from netsteady.model.keys import Key
from netsteady.plan import Wait

Starts = dict[str, dict[str, float]]  # by controller and key, then by the wait's name

_APPROVED = 0.0  # stored in place of the start time


class Waits:
    """Times are on the wall clock, since the next leader carries on from them.

    A key's clock runs only between `resume` and `stop`, so a timeout does not run out during an outage.
    """

    def __init__(self) -> None:
        self._starts: dict[Key, dict[str, dict[str, float]]] = {}  # by key, controller and name
        self._owners: dict[Key, Key] = {}  # the object that each key is approved by
        self._stopped: dict[Key, float] = {}
        self._inherited: Starts = {}

    def __contains__(self, key: Key) -> bool:
        return key in self._starts

    def inherit(self, controller: str, key: Key) -> None:
        """Adopt the key's waits from the previous leader. `observe` then drops those no longer planned."""
        if self._inherited and (starts := self._inherited.pop(f"{controller} {key}", None)):
            self._starts.setdefault(key, {})[controller] = starts

    def observe(self, controller: str, key: Key, owner: Key, waits: Iterable[Wait], now: float) -> None:
        """Start the waits that a plan asks for, and end those that it no longer does."""
        by_controller = self._starts.pop(key, {})
        before = by_controller.pop(controller, {})
        if starts := {wait.name: before.get(wait.name, now) for wait in waits}:
            by_controller[controller], self._owners[key] = starts, owner
        if by_controller:
            self._starts[key] = by_controller
        else:
            self._owners.pop(key, None)
            self._stopped.pop(key, None)

    def stop(self, key: Key, now: float) -> None:
        if key in self._starts:
            self._stopped.setdefault(key, now)

    def resume(self, key: Key, now: float) -> None:
        if (since := self._stopped.pop(key, None)) is not None:
            for starts in self._starts[key].values():
                starts |= _later(starts, now - since, now)

    def left(self, key: Key, wait: Wait, now: float) -> float | None:
        """Seconds until the wait times out: 0 if it has or is approved, None if it has not begun."""
        for starts in self._starts.get(key, {}).values():
            if (start := starts.get(wait.name)) is not None:
                return 0 if start == _APPROVED else max(0, start + wait.limit - self._stopped.get(key, now))
        return None

    def approve(self, only: str) -> None:
        """Release the current waits of the object `only`, or of all objects if that is ""."""
        own = (found for key, found in self._starts.items() if only in ("", str(self._owners.get(key))))
        inherited = (
            starts for name, starts in self._inherited.items() if only in ("", name.partition(" ")[2])
        )
        for starts in (*(starts for found in own for starts in found.values()), *inherited):
            starts |= dict.fromkeys(starts, _APPROVED)

    def dump(self, now: float) -> Starts:
        own = {
            f"{controller} {key}": _later(starts, now - self._stopped.get(key, now), now)
            for key, found in self._starts.items()
            for controller, starts in found.items()
        }
        return own | self._inherited

    def restore(self, stored: Starts, leaderless: float, now: float) -> None:
        """Load the previous leader's waits. The `leaderless` seconds do not count towards timeouts."""
        self._starts, self._owners, self._stopped = {}, {}, {}
        self._inherited = {name: _later(starts, leaderless, now) for name, starts in stored.items()}

    def drop_inherited(self) -> None:
        self._inherited = {}


def _later(starts: dict[str, float], seconds: float, now: float) -> dict[str, float]:
    """Shift the start times, but not past `now`: the previous leader's clock may have been ahead."""
    return {name: start and min(start + seconds, now) for name, start in starts.items()}
