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
from netsteady.feed.wire import HEARTBEAT, SILENCE, interest_to_wire, state_from_wire
from netsteady.model.errors import InvalidRequest
from netsteady.model.keys import Key
from netsteady.v1.feed_pb2 import FeedRequest, FeedResponse, InterestStatus, ObjectChange, Update

_TICK = 0.25
_REMINDER = 30
_CATCH_UP, _CATCH_UP_TURNS = 1.0, 200
_EPISODE = 600  # seconds without a failure, after which `_failed_at` forgets a kind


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
        self.epoch = 0  # incremented whenever earlier plans must not be applied
        self._service, self._stores, self._on_change = service, stores, on_change
        self._links: list[_Link] = []
        self._followed: _Link | None = None
        self._refresh = 0  # the latest asked for; 0 on a replica that has never had to write
        self._failed_at: dict[tuple[str, int], float] = {}  # by gateway and interest: when last seen stale

    @property
    def following(self) -> bool:
        link = self._followed
        return link is not None and link.alive

    @property
    def gateway(self) -> str:
        return self._followed.gateway if self._followed else ""

    async def catch_up(self) -> None:
        """After work that kept the loop busy, read the heartbeats that came meanwhile.

        Without this, a plan that takes longer than the gateway may stay silent would never be applied.
        It does not yield while the feed is alive.
        """
        # Counted in turns and not by the clock, since another worker's plan may block the loop meanwhile.
        for _ in range(_CATCH_UP_TURNS):
            if self.following or not self._followed:
                return
            await asyncio.sleep(_CATCH_UP / _CATCH_UP_TURNS)

    def refresh(self) -> None:
        self._refresh += 1
        self._invalidate()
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
        timeout, give_up_at = Backoff(1.5, 15), None
        now = busy_at = time.monotonic()
        remind_at = now + SILENCE
        while True:
            await asyncio.sleep(_TICK)
            before, now = now, time.monotonic()
            if now - before > HEARTBEAT:
                busy_at = now
            # Just after our own loop was busy or paused, the heartbeats are merely unread.
            if now - busy_at > _CATCH_UP:
                for link in [link for link in self._links if not link.alive]:
                    self._leave(link, "its heartbeats stopped")
            self._choose()
            if not self._followed:
                if now > remind_at:
                    log.warning("waiting for a gateway to connect")
                    remind_at = now + _REMINDER
            elif not (stale := self._note_stale(self._followed, now)):
                give_up_at = None
            elif give_up_at is None:
                give_up_at = now + timeout.next()
            elif now > give_up_at and self._another_may_do_better(stale):
                give_up_at = None
                self._leave(self._followed, "its watches are failing")

    def _note_stale(self, link: _Link, now: float) -> list[int]:
        stale = [
            n for n, store in enumerate(self._stores) if store.state is State.STALE and not store.optional
        ]
        failing = {number for (_, number), at in self._failed_at.items() if now - at < _EPISODE}
        self._failed_at = {failure: at for failure, at in self._failed_at.items() if failure[1] in failing}
        self._failed_at |= {(link.gateway, number): now for number in stale}
        return stale

    def _another_may_do_better(self, stale: Sequence[int]) -> bool:
        """Whether to switch gateway. A switch relists every kind and holds all writes meanwhile.

        So while this gateway has working watches, a failing kind gets only one try at each of the others.
        """
        others = [link.gateway for link in self._links if link.alive and link is not self._followed]
        if not any(store.state is State.SYNCED for store in self._stores):
            return bool(others)
        return any((gateway, number) not in self._failed_at for gateway in others for number in stale)

    async def _read(self, link: _Link, requests: AsyncIterator[FeedRequest]) -> None:
        async for request in requests:
            was_alive, link.heard_at = link.alive, time.monotonic()
            if link is self._followed:
                for update in request.updates:
                    self._take(link, update)
                if not was_alive:
                    self._on_change()

    def _choose(self) -> None:
        if self._followed or not (link := next((link for link in self._links if link.alive), None)):
            return
        self._followed = link
        for number, store in enumerate(self._stores):
            store.state, store.detail = State.SYNCING, ""
            link.unseen[number] = store.fed_keys()
        # This gateway may be further behind than the last. A refresh sent with the subscription costs no
        # extra list.
        self._refresh += bool(self._refresh)
        interests = [interest_to_wire(store.scope, store.paths) for store in self._stores]
        link.outbox.put_nowait(FeedResponse(interests=interests, refresh=self._refresh))
        log.info("following a gateway", gateway=link.gateway)
        self._invalidate()

    def _invalidate(self) -> None:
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
        # A replay is applied as it comes, which keeps each step short, if nothing is planned before it ends.
        if update.more and (unseen is None or store.settled):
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
        if state is State.SYNCED:  # no other state says that what was not replayed has gone
            for key in link.unseen.pop(number, ()):
                store.feed(key, None)
        store.ever_settled |= state in (State.SYNCED, State.NOT_SERVED)
        if status.refreshed >= self._refresh:
            store.refresh_answered()
        self._on_change()
