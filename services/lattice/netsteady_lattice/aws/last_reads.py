"""The latest direct read of each resource, so that a poll need read only what it waits for."""

import math
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

LONGEST_REUSE = 600.0  # seconds; as long as the default resync lets drift go unseen


class _Read(NamedTuple):
    value: Any = None
    began: float = -math.inf
    written: float = -math.inf  # when our latest write to the resource ended


class LastReads:
    def __init__(self) -> None:
        self._reads: dict[Hashable, _Read] = {}

    async def get(
        self,
        key: Hashable,
        read: Callable[[], Awaitable[T]],
        since: float,
        steady: Callable[[Any], object] = lambda _: True,
    ) -> T:
        """Reuses a read that began at `since` or later, unless AWS is about to change what it shows."""
        last = self._reads.get(key, _Read())
        if last.value is not None and last.began >= since and steady(last.value):
            value: T = last.value
            return value
        began, value = time.monotonic(), await read()
        if max(self._reads.get(key, _Read())[1:]) <= began:  # no write or later read has overtaken it
            self._reads[key] = _Read(value, began)
        return value

    def put(self, key: Hashable, value: object) -> None:
        """Record what a write has left. None means that only a read can tell."""
        self._reads[key] = _Read(value, now := time.monotonic(), now)

    def amend(self, key: Hashable, change: Callable[[Any], object]) -> None:
        """Record a write to a part. The other parts are no better known for it, so the age stays."""
        value, began, _ = self._reads.get(key, _Read())
        self._reads[key] = _Read(None if value is None else change(value), began, time.monotonic())

    def prune(self) -> None:
        oldest = time.monotonic() - LONGEST_REUSE
        self._reads = {key: last for key, last in self._reads.items() if max(last[1:]) > oldest}
