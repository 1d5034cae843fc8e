"""Lets concurrent reads of single target groups share a call, since ELB's rate limit counts calls."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

from netsteady.model.errors import AwsError
from netsteady.model.objects import Json

_MOST = 20  # groups in one call, by ELB's limit
_LONGEST_WAIT = 1  # seconds, so that a call that hangs fails only its own callers


@dataclass(slots=True)
class _Batch:
    names: list[str]
    closed: bool = False
    reply: Json | None = None
    ended: asyncio.Future[None] = field(default_factory=asyncio.Future)


class Batches:
    """A read is sent at once if none like it is under way. Those that come meanwhile share the next call."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, _Batch] = {}

    async def read(self, kind: Hashable, name: str, call: Callable[[list[str]], Awaitable[Json]]) -> Json:
        """A reply that covers `name`, and perhaps others. Reads of one `kind` must make the same `call`."""
        previous = self._latest.get(kind)
        if previous and not previous.closed and len(previous.names) < _MOST:
            previous.names.append(name)
            await asyncio.wait([previous.ended])
            return previous.reply or await call([name])
        batch = self._latest[kind] = _Batch([name])
        try:
            if previous:
                await asyncio.wait([previous.ended], timeout=_LONGEST_WAIT)
            batch.closed = True
            batch.reply = await call(list(dict.fromkeys(batch.names)))
        except AwsError:
            # One unknown group fails the whole call, so each caller then asks for its own.
            if len(batch.names) == 1:
                raise
        finally:
            batch.ended.set_result(None)
            if self._latest.get(kind) is batch:
                del self._latest[kind]
        return batch.reply or await call([name])
