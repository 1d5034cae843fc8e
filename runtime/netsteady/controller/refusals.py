"""Remembers refused writes, so that plans can report them and space out their retries.

It only delays retries, so it is safe to lose: after a restart, the next refusal rebuilds it.
"""

import time
from collections.abc import Callable, Container, Hashable
from dataclasses import replace
from typing import Any

from netsteady.model.keys import Key
from netsteady.plan.refusals import Refusal


class RefusalMemory:
    """By key, and by an item that the reconciler chooses: a write's action and target, a rule, an address."""

    def __init__(self) -> None:
        self._records: dict[Key, dict[Hashable, Refusal]] = {}

    def __contains__(self, key: Key) -> bool:
        return key in self._records

    def of(self, key: Key) -> dict[Any, Refusal]:
        """The key's refusals, least recently tried first."""
        now = time.monotonic()
        return {
            item: replace(old, due=old.retry_at <= now) for item, old in self._records.get(key, {}).items()
        }

    def count(self, key: Key, item: Hashable) -> int:
        """How many times in a row the item has been refused."""
        refusal = self._records.get(key, {}).get(item)
        return refusal.count if refusal else 0

    def refused(self, key: Key, item: Hashable, refusal: Refusal, pause: float) -> None:
        """The item is due again in `pause` seconds."""
        count, records = self.count(key, item) + 1, self._records.setdefault(key, {})
        records.pop(item, None)
        records[item] = replace(refusal, count=count, retry_at=time.monotonic() + pause)

    def accepted(self, key: Key, item: Hashable) -> bool:
        """Forget the item's refusal, and return whether there was one."""
        records = self._records.get(key, {})
        was_refused = records.pop(item, None) is not None
        if not records:
            self.forget(key)
        return was_refused

    def retry_now(self, key: Key, which: Callable[[Any, Refusal], bool] = lambda *_: True) -> None:
        """End the backoff, after an input changed or a deletion may have freed quota.

        Accepted writes keep their backoff: each attempt changes the inputs itself.
        """
        for item, refusal in self.of(key).items():
            if not refusal.accepted and which(item, refusal):
                self._records[key][item] = replace(refusal, retry_at=0)

    def keep_only(self, key: Key, items: Container[Any]) -> None:
        """Forget all other items, except accepted writes: their backoff must keep growing."""
        for item, record in list(self._records.get(key, {}).items()):
            if item not in items and not record.accepted:
                self.accepted(key, item)

    def forget(self, key: Key) -> None:
        self._records.pop(key, None)

    def clear(self) -> None:
        self._records.clear()
