"""Keeps some workers free for reads while registrations queue for AWS's few write tokens."""

from itertools import islice

from netsteady.model.keys import Key


class Turns:
    """Limits how many bindings register at once, so that a burst of pods cannot block every worker."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._holders: set[Key] = set()  # registering, or enqueued to register
        self._waiting: dict[Key, None] = {}  # oldest first; empty while a slot is free

    def is_turn_of(self, key: Key) -> bool:
        return key in self._holders or len(self._holders) < self._slots

    def clear(self) -> None:
        self._holders, self._waiting = set(), {}

    def begin(self, key: Key) -> None:
        self._holders.add(key)

    def end(self, key: Key, *, waits: bool = False) -> list[Key]:
        """Release the key's slot, after any reconcile. Returns the keys whose turn has come."""
        self._holders.discard(key)
        if waits:
            self._waiting.setdefault(key)
        else:
            self._waiting.pop(key, None)
        successors = list(islice(self._waiting, max(0, self._slots - len(self._holders))))
        for successor in successors:
            del self._waiting[successor]
        self._holders.update(successors)
        return successors
