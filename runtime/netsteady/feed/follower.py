"""Follows one gateway at a time, and feeds the stores from it."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from netsteady.base.backoff import Backoff
from netsteady.base.logs import log
from netsteady.feed.interest import State
from netsteady.feed.store import Store
from netsteady.feed.wire import SILENCE, interest_to_wire, state_from_wire
from netsteady.model.errors import InvalidRequest
from netsteady.model.keys import Key
from netsteady.v1.feed_pb2 import FeedRequest, FeedResponse, InterestStatus, ObjectChange, Update

_TICK = 0.25
_REMINDER = 30


@dataclass(eq=False)
class _Link:
    gateway: str
    heard_at: float = field(default_factory=time.monotonic)
    outbox: asyncio.Queue[FeedResponse | None] = field(default_factory=asyncio.Queue)  # None hangs up
    # By interest, while it is being replayed: what we held before and have not been sent again.
    unseen: dict[int, set[Key]] = field(default_factory=dict)
    # By interest: changes that wait for the rest of their group.
    partial: dict[int, list[ObjectChange]] = field(default_factory=dict)

    @property
    def alive(self) -> bool:
        return time.monotonic() - self.heard_at < SILENCE


class Follower:
    def __init__(self, service: str, stores: Sequence[Store[Any]], on_change: Callable[[], None]) -> None:
        self.epoch = 0  # moves whenever what was planned before must not be written
        self._service, self._stores, self._on_change = service, stores, on_change
        self._links: list[_Link] = []
        self._followed: _Link | None = None
        self._refresh = 0  # the latest asked for; 0 on a replica that has never had to write

    @property
    def following(self) -> bool:
        link = self._followed
        return link is not None and link.alive

    @property
    def gateway(self) -> str:
        return self._followed.gateway if self._followed else ""

    def refresh(self) -> None:
        self._refresh += 1
        self._distrust()
        if self._followed:
            self._followed.outbox.put_nowait(FeedResponse(refresh=self._refresh))

    async def serve(
        self, requests: AsyncIterator[FeedRequest], send: Callable[[FeedResponse], Awaitable[None]]
    ) -> None:
        """Handle one gateway's stream until either side ends it."""
        hello = await anext(requests, None)
        if hello is None:
            return
        if hello.service != self._service:
            raise InvalidRequest(f"this is {self._service}, not {hello.service[:63]}: check --service")
        link = _Link(hello.gateway)
        self._links.append(link)
        self._choose()
        reader = asyncio.create_task(self._read(link, requests))
        reader.add_done_callback(lambda _: link.outbox.put_nowait(None))
        try:
            while (response := await link.outbox.get()) is not None:
                await send(response)
            if reader.done():
                reader.result()
        finally:
            reader.cancel()
            self._leave(link, "the stream ended")

    async def run(self) -> None:
        """Leave a gateway that has gone silent, or whose watches are failing while another stands by."""
        patience, give_up_at = Backoff(1.5, 15), None
        silent: list[_Link] = []
        remind_at = time.monotonic() + SILENCE
        while True:
            await asyncio.sleep(_TICK)
            now = time.monotonic()
            # Two ticks in a row, since after a pause of our own the heartbeats are merely unread.
            before, silent = silent, [link for link in self._links if not link.alive]
            for link in (each for each in silent if each in before):
                self._leave(link, "its heartbeats stopped")
            self._choose()
            if not self._followed:
                if now > remind_at:
                    log.warning("waiting for a gateway to connect")
                    remind_at = now + _REMINDER
            elif not any(store.state is State.STALE and not store.optional for store in self._stores):
                give_up_at = None
            elif give_up_at is None:
                give_up_at = now + patience.next()
            elif now > give_up_at and sum(link.alive for link in self._links) > 1:
                give_up_at = None
                self._leave(self._followed, "its watches are failing")

    async def _read(self, link: _Link, requests: AsyncIterator[FeedRequest]) -> None:
        async for request in requests:
            was_alive, link.heard_at = link.alive, time.monotonic()
            if link is self._followed:
                for update in request.updates:
                    self._take(link, update)
                if not was_alive:
                    self._on_change()

    def _choose(self) -> None:
        if self._followed or not (link := next((each for each in self._links if each.alive), None)):
            return
        self._followed = link
        for number, store in enumerate(self._stores):
            store.state, store.detail = State.SYNCING, ""
            link.unseen[number] = store.fed_keys()
        # This gateway may be further behind than the last. Asked with the subscription, it costs no list.
        self._refresh += bool(self._refresh)
        interests = [interest_to_wire(store.scope, store.paths) for store in self._stores]
        link.outbox.put_nowait(FeedResponse(interests=interests, refresh=self._refresh))
        log.info("following a gateway", gateway=link.gateway)
        self._distrust()

    def _distrust(self) -> None:
        self.epoch += 1
        for store in self._stores:
            store.refresh_asked()
        self._on_change()

    def _leave(self, link: _Link, why: str) -> None:
        if link not in self._links:
            return
        self._links.remove(link)
        link.outbox.put_nowait(None)
        if link is self._followed:
            log.warning("left the gateway", gateway=link.gateway, cause=why)
            self._followed = None
            self._on_change()
            self._choose()

    def _take(self, link: _Link, update: Update) -> None:
        store, unseen = self._stores[update.interest], link.unseen.get(update.interest)
        # A replay is applied as it comes, which keeps each step short: nothing is planned before it ends.
        if update.more and unseen is None:
            link.partial.setdefault(update.interest, []).extend(update.changes)
            return
        for change in (*link.partial.pop(update.interest, ()), *update.changes):
            key = Key(store.resource.kind, sys.intern(change.namespace), change.name)
            store.feed(key, change.value or change.error or None)
            if unseen:
                unseen.discard(key)
        if update.HasField("status"):
            self._take_status(link, update.interest, update.status)

    def _take_status(self, link: _Link, number: int, status: InterestStatus) -> None:
        store, state = self._stores[number], state_from_wire(status.state)
        if state is not store.state:
            worrying = state in (State.FORBIDDEN, State.STALE)
            report = log.warning if worrying else log.info
            report("interest changed state", scope=str(store.scope), state=state, cause=status.detail)
        store.state, store.detail, store.version = state, status.detail, status.version
        if store.known:
            for key in link.unseen.pop(number, ()):
                store.feed(key, None)
            store.ever_settled = True
        if status.refreshed >= self._refresh:
            store.refresh_answered()
        self._on_change()
