"""Which objects we know better than the feed does, because we have just written or read them.

A lower resourceVersion does not show that the feed is behind, since the gateway suppresses changes
to fields that we do not read. So our own value stands until the feed shows the same fields, and is
read again, with back-off, for as long as the two differ.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from netsteady.base.backoff import doubling
from netsteady.feed.projection import same_fields
from netsteady.model.keys import Key

Value = bytes | str | None  # a projected object, why it cannot be projected, or absence

# The feed has since sent another value: it may be ahead of us, and that change should not wait.
_SOON = 0.02
# The feed has sent nothing: it is most likely just behind.
_FIRST_WAIT, _LONGEST_WAIT = 2.0, 30.0


@dataclass(slots=True)
class _Entry:
    ours: Value
    fed: Value
    checks: int = 0
    timer: asyncio.TimerHandle | None = None
    outdated: bool = False  # learnt before the latest refresh, whose list is then at least as new


class Call:
    """A read or write of one object that is under way."""

    def __init__(self, calls: dict[Key, list["Call"]], key: Key) -> None:
        self._calls, self.key = calls, key
        self.fed_meanwhile = False
        self.overtaken = False  # by the reply to another call, or by a refresh

    def __enter__(self) -> "Call":
        self._calls.setdefault(self.key, []).append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._calls[self.key].remove(self)
        if not self._calls[self.key]:
            del self._calls[self.key]


class Overlay:
    def __init__(self, read_again: Callable[[Key], None]) -> None:
        self._read_again = read_again
        self._entries: dict[Key, _Entry] = {}
        self._calls: dict[Key, list[Call]] = {}

    def __contains__(self, key: Key) -> bool:
        return key in self._entries

    def keys(self) -> list[Key]:
        return list(self._entries)

    def last_fed(self, key: Key, shown: Value) -> Value:
        return self._entries[key].fed if key in self._entries else shown

    def call(self, key: Key) -> Call:
        return Call(self._calls, key)

    def fed(self, key: Key, value: Value) -> bool:
        """Note the feed's value, and say whether it is the one to show."""
        for call in self._calls.get(key, ()):
            call.fed_meanwhile = True
        entry = self._entries.get(key)
        if entry is None:
            return True
        entry.fed = value
        if same_fields(entry.ours, value):
            self._drop(key)
            return True
        self._check(key, _SOON)
        return False

    def learnt(self, key: Key, ours: Value, shown: Value, in_doubt: bool) -> None:
        """Note the API server's value, which replaces `shown`."""
        entry = self._entries.setdefault(key, _Entry(ours, fed=shown))
        entry.outdated = False
        if not same_fields(entry.ours, ours):
            entry.ours, entry.checks = ours, 0
        if not same_fields(shown, ours):
            for call in self._calls.get(key, ()):
                call.overtaken = True
        if same_fields(entry.fed, ours):
            self._drop(key)
        elif in_doubt:
            self._check(key, _SOON)
        else:
            self.check_later(key)

    def outdate(self) -> None:
        for entry in self._entries.values():
            entry.outdated = True
        for calls in self._calls.values():
            for call in calls:
                call.overtaken = True

    def drop_outdated(self) -> list[tuple[Key, Value]]:
        """Drop the outdated entries, and return the feed's values for their keys."""
        dropped = [(key, entry.fed) for key, entry in self._entries.items() if entry.outdated]
        for key, _ in dropped:
            self._drop(key)
        return dropped

    def check_later(self, key: Key) -> None:
        if entry := self._entries.get(key):
            self._check(key, doubling(_FIRST_WAIT, _LONGEST_WAIT, entry.checks))
            entry.checks += 1

    def _check(self, key: Key, after: float) -> None:
        entry = self._entries[key]
        if entry.timer:
            entry.timer.cancel()
        entry.timer = asyncio.get_running_loop().call_later(after, self._read_again, key)

    def _drop(self, key: Key) -> None:
        if timer := self._entries.pop(key).timer:
            timer.cancel()
