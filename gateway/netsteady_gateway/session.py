"""One feed stream, from the gateway's side. It knows nothing of how messages travel."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from prometheus_client import Counter

from netsteady.base.logs import log
from netsteady.feed.wire import HEARTBEAT, interest_from_wire, state_to_wire
from netsteady.v1.feed_pb2 import STATE_STALE, STATE_SYNCED, FeedRequest, FeedResponse, InterestStatus, Update
from netsteady_gateway.view import Subscription
from netsteady_gateway.watch import Watch
from netsteady_gateway.watches import Watches

_KEYS_SENT = Counter("netsteady_gateway_keys_sent_total", "Changed objects sent", ["service"])

BATCH_BYTES = 256 << 10
_KEY_OVERHEAD = 400  # the longest namespace and name, and their framing
# A key costs far less in a batch. Sending at once and pausing afterwards gets batches in a burst
# without delaying a lone change.
_PAUSE = 0.01
# Keys of deleted objects would pile up for ever behind a service that has stopped reading.
STALLED = 30
_ANY_REFRESH = 2**64 - 1


class Session:
    def __init__(self, gateway: str, service: str, watches: Watches) -> None:
        self._hello = FeedRequest(gateway=gateway, service=service)
        self._watches = watches
        self._subscriptions: dict[int, tuple[Watch, Subscription]] = {}
        self._refusals: list[Update] = []
        self._reported: dict[int, InterestStatus] = {}
        self._replayed: set[int] = set()
        self._wake = asyncio.Event()
        self._keys_sent = _KEYS_SENT.labels(service)

    @property
    def followed(self) -> bool:
        return bool(self._subscriptions)

    @property
    def waiting_keys(self) -> int:
        return sum(len(subscription.changed) for _, subscription in self._subscriptions.values())

    async def run(
        self, responses: AsyncIterator[FeedResponse], send: Callable[[FeedRequest], Awaitable[None]]
    ) -> None:
        """Until the service hangs up. Failures, a stalled service's TimeoutError too, come in a group."""
        with contextlib.ExitStack() as subscriptions:
            async with asyncio.TaskGroup() as tasks:
                sender = tasks.create_task(self._keep_sending(send))
                async for response in responses:
                    self._take(response, subscriptions)
                sender.cancel()

    def _take(self, response: FeedResponse, subscriptions: contextlib.ExitStack) -> None:
        for number, interest in enumerate(() if self.followed else response.interests):
            try:
                subscribed = self._watches.subscribe(*interest_from_wire(interest), self._wake.set)
                self._subscriptions[number] = subscriptions.enter_context(subscribed)
            except ValueError as error:
                log.warning(
                    "interest refused", service=self._hello.service, plural=interest.plural, cause=str(error)
                )
                detail = f"the gateway refused this interest: {error}"
                status = InterestStatus(state=STATE_STALE, detail=detail, refreshed=_ANY_REFRESH)
                self._refusals.append(Update(interest=number, status=status))
        for watch, subscription in self._subscriptions.values() if response.refresh else ():
            watch.refresh(subscription, response.refresh)
        self._wake.set()

    async def _keep_sending(self, send: Callable[[FeedRequest], Awaitable[None]]) -> None:
        await send(self._hello)
        while True:
            heartbeat = asyncio.get_running_loop().call_later(HEARTBEAT, self._wake.set)
            await self._wake.wait()
            heartbeat.cancel()
            self._wake.clear()
            for batch in self._batches():
                async with asyncio.timeout(STALLED):
                    await send(batch)
            if batch.updates:
                await asyncio.sleep(_PAUSE)

    def _batches(self) -> Iterator[FeedRequest]:
        """At least one, which is a heartbeat if there is no news."""
        batch, size = FeedRequest(updates=self._refusals), 0
        self._refusals = []
        for number, (watch, subscription) in list(self._subscriptions.items()):
            # Taken together with the keys, so that it never claims more than they show.
            status = _status(watch, subscription)
            # The replay waits for a watch that works. Until then the service may hold newer values than
            # we do, and would get back objects that it has seen deleted.
            if status.state == STATE_SYNCED:
                self._replayed.add(number)
            changes = subscription.take() if number in self._replayed else []
            if not changes and status == self._reported.get(number):
                continue
            update = batch.updates.add(interest=number)
            for (namespace, name), value in changes:
                if size > BATCH_BYTES:
                    update.more = True
                    yield batch
                    batch, size = FeedRequest(), 0
                    update = batch.updates.add(interest=number)
                if isinstance(value, str):
                    update.changes.add(namespace=namespace, name=name, error=value)
                else:
                    update.changes.add(namespace=namespace, name=name, value=value)
                size += _KEY_OVERHEAD + len(value or "")
            self._keys_sent.inc(len(changes))
            if status != self._reported.get(number):
                self._reported[number] = status
                update.status.CopyFrom(status)
        yield batch


def _status(watch: Watch, subscription: Subscription) -> InterestStatus:
    return InterestStatus(
        state=state_to_wire(watch.state_of(subscription)),
        detail=watch.detail,
        version=watch.version,
        refreshed=subscription.refresh_answered,
    )
