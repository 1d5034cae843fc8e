"""What is still to be written, and what was written lately."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from netsteady.model.keys import Key
from netsteady.plan import Result, Write
from netsteady.writes.safeguards import Hold

RECORD_LENGTH = 1000


@dataclass(slots=True)
class Pending:
    """What a key's latest reconcile left undone."""

    writes: dict[int, Write]  # by position in the plan
    error: str = ""
    held: Sequence[Hold] = ()  # one for each write that is held


@dataclass(frozen=True, slots=True)
class Attempt:
    sequence: int
    time: datetime
    key: Key
    write: Write
    result: Result
    error: str


class Journal:
    def __init__(self) -> None:
        self.pending: dict[str, dict[Key, Pending]] = {}  # by reconciler
        self._recent: deque[Attempt] = deque(maxlen=RECORD_LENGTH)
        self._count = 0
        self._grown = asyncio.Event()

    def pending_writes(self) -> int:
        return sum(len(entry.writes) for entries in self.pending.values() for entry in entries.values())

    def record(self, key: Key, write: Write, result: Result, error: str) -> None:
        self._count += 1
        self._recent.append(Attempt(self._count, datetime.now(UTC), key, write, result, error))
        self._grown.set()

    def recently_written(self) -> set[Key]:
        applied = (attempt for attempt in self._recent if attempt.result is Result.APPLIED)
        return {key for attempt in applied for key in (attempt.key, *attempt.write.owners)}

    async def attempts(self, after: int, follow: bool) -> AsyncIterator[Attempt]:
        """Yield the attempts since `after`. A slow reader misses some, and never delays a write."""
        while True:
            for attempt in [record for record in self._recent if record.sequence > after]:
                after = attempt.sequence
                yield attempt
            if not follow:
                return
            while self._count <= after:
                self._grown.clear()
                await self._grown.wait()
