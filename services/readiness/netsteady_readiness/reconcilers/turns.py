"""Keeps some workers free for reads while registrations queue for AWS's few write tokens."""

from collections.abc import Callable

from netsteady.model.keys import Key


class Turns:
    """Limits how many bindings register at once, so that a burst of pods cannot block every worker."""

    def __init__(self, slots: int, enqueue: Callable[[Key], None]) -> None:
        self._slots, self._enqueue = slots, enqueue
        self._holders: set[Key] = set()  # registering, or enqueued to register
        self._waiting: dict[Key, None] = {}  # oldest first; empty while a slot is free

    def is_turn_of(self, key: Key) -> bool:
        return key in self._holders or len(self._holders) < self._slots

    def clear(self) -> None:
        self._holders, self._waiting = set(), {}

    def begin(self, key: Key) -> None:
        self._holders.add(key)

    def end(self, key: Key, *, waits: bool = False) -> None:
        """Release the key's slot. Call it after every reconcile, including failed ones."""
        self._holders.discard(key)
        if waits:
            self._waiting.setdefault(key)
        else:
            self._waiting.pop(key, None)
        while self._waiting and len(self._holders) < self._slots:
            first = next(iter(self._waiting))
            del self._waiting[first]
            self._holders.add(first)
            self._enqueue(first)
