"""Kubernetes Events, sent in the background and limited as client-go limits them."""

import asyncio
import functools
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from netsteady.base.backoff import Backoff
from netsteady.base.logs import log
from netsteady.controller.runtime import Runtime
from netsteady.controller.sender import send
from netsteady.model.errors import Halted
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp
from netsteady.model.resources import EVENTS
from netsteady.plan import Event, KubeCall, Result, Write

_BURST, _REFILL = 25, 300  # per object: the burst, then seconds per Event
_SIMILAR, _SIMILAR_WINDOW = 10, 600  # more messages than this for one reason are merged
_REMEMBERED_OBJECTS = 4096
_MAX_MESSAGE, _ATTEMPTS = 1024, 3
_COMBINED = "(combined from similar events): "


@dataclass(slots=True)
class _Series:
    """One stored Event, whose count rises with each repeat."""

    name: str
    count: int = 0
    seen: float = 0


@dataclass(slots=True)
class History:
    """The recent Events of one object, and its rate limit."""

    tokens: float = _BURST
    filled: float | None = None
    series: dict[tuple[str, str | None], _Series] = field(default_factory=dict)  # by reason and message

    def admit(self, event: Event, now: float) -> tuple[_Series, str] | None:
        """The series and message for this event, unless the object has had too many."""
        self.tokens = min(_BURST, self.tokens + (now - (self.filled or now)) / _REFILL)
        self.filled = now
        if self.tokens < 1 and not event.is_state:
            return None
        self.tokens -= not event.is_state
        self.series = {
            key: series for key, series in self.series.items() if now - series.seen < _SIMILAR_WINDOW
        }
        message = event.message[:_MAX_MESSAGE]
        key: tuple[str, str | None] = event.reason, event.type if event.is_state else message
        if key not in self.series and sum(reason == event.reason for reason, _ in self.series) >= _SIMILAR:
            key, message = (event.reason, None), _COMBINED + message
        name = f"{event.about.name[:230].rstrip('.-')}.{time.time_ns():x}"
        series = self.series.setdefault(key, _Series(name))
        series.count, series.seen = series.count + 1, now
        return series, message


class Recorder:
    def __init__(self, runtime: Runtime, source: str) -> None:
        self._runtime, self._source = runtime, source
        self._history_of = functools.lru_cache(_REMEMBERED_OBJECTS)(lambda uid: History())

    async def run(self) -> None:
        while True:
            key, event = await self._runtime.events.get()
            if admitted := self._history_of(event.about.uid).admit(event, time.monotonic()):
                await self._deliver(key, event, *admitted)
            else:
                log.debug("event dropped: too many for one object", key=str(key), reason=event.reason)
            self._runtime.events.task_done()

    async def _deliver(self, key: Key, event: Event, series: _Series, message: str) -> None:
        exists, backoff = series.count > 1, Backoff(0.2, 2)
        for _ in range(_ATTEMPTS):
            outcome = await send(self._runtime, key, self._write(event, series, message, exists), self._check)
            if exists and outcome.result is Result.OUTDATED:  # the stored Event has expired
                exists = False
            elif outcome.error and outcome.error.transient:
                await asyncio.sleep(backoff.next(outcome.error.retry_after))
            else:
                return

    def _check(self) -> None:
        if not (self._runtime.term and self._runtime.writing):
            raise Halted

    def _write(self, event: Event, series: _Series, message: str, exists: bool) -> Write:
        about, now = event.about, timestamp(datetime.now(UTC))
        key = EVENTS.key(series.name, about.namespace or "default")
        body = {"count": series.count, "message": message, "lastTimestamp": now}
        if not exists:
            involved = {"apiVersion": event.resource.api_version(), "kind": event.resource.kind}
            body |= {
                "metadata": {"name": key.name},
                "involvedObject": involved
                | {"namespace": about.namespace, "name": about.name, "uid": about.uid},
                "type": event.type,
                "reason": event.reason,
                "firstTimestamp": now,
                "source": {"component": self._source},
                "reportingComponent": self._source,
            }
        call = KubeCall("merge" if exists else "create", EVENTS, key, body)
        return Write(call=call, action="Event", reason=f"{event.reason}: {message}")
