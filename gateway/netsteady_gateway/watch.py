"""One list-and-watch loop against the API server."""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

import msgspec
from prometheus_client import Counter

from netsteady.base.backoff import Backoff
from netsteady.base.logs import log
from netsteady.feed.interest import Scope, State
from netsteady.feed.projection import Path
from netsteady.kube.client import Kube, RawEvent, status_error
from netsteady.kube.pages import pages
from netsteady.model.errors import KubeError
from netsteady_gateway.view import Objects, Subscription, View

_EVENTS = Counter("netsteady_gateway_events_total", "Watch events received", ["resource"])
_LISTS = Counter("netsteady_gateway_lists_total", "Lists completed", ["resource"])

# HTTP/1.1 has no pings, so a watch's length is also the longest that a half-open connection can
# blind us. The server ends it; our own deadline, a little later, is for when it cannot.
WATCH_SECONDS = (40, 55)
DEADLINE_SLACK = 5
_TOO_SHORT = 1.0  # a watch that ends sooner, having said nothing, has failed
_PROBATION = 0.25  # expiry arrives inside a 200, so a resumed watch is not believed at once
_MAX_LINE = 32 << 20


class Watch:
    def __init__(self, scope: Scope, kube: Kube) -> None:
        self.scope = scope
        self.state, self.detail = State.SYNCING, ""
        self.version, self.resource_version = "", ""
        self.views: dict[frozenset[Path], View] = {}
        self._kube = kube
        self._must_list, self._just_listed = True, False
        self._interruption: asyncio.Timeout | None = None
        self._failures, self._outage, self._absences = Backoff(0.5, 15), Backoff(0.5, 0.75), Backoff(0.5, 5)
        self._events = _EVENTS.labels(str(scope.resource))

    def subscriptions(self) -> Iterator[Subscription]:
        return (subscription for view in self.views.values() for subscription in view.subscriptions)

    def subscribe(self, paths: frozenset[Path], wake: Callable[[], None]) -> Subscription:
        """Starts with every object changed, which is the replay."""
        if paths not in self.views:
            self.views[paths] = View(paths)
            self._relist()  # the fields that it wants were dropped from what we hold
        view = self.views[paths]
        subscription = Subscription(view, wake, dict.fromkeys(view.objects))
        view.subscriptions.add(subscription)
        return subscription

    def unsubscribe(self, subscription: Subscription) -> None:
        subscription.view.subscriptions.remove(subscription)
        self.views = {paths: view for paths, view in self.views.items() if view.subscriptions}

    def refresh(self, subscription: Subscription, number: int) -> None:
        subscription.refresh_asked = number
        self._relist()

    def state_of(self, subscription: Subscription) -> State:
        failing = self.state in (State.FORBIDDEN, State.STALE)
        return self.state if failing or subscription.view.listed else State.SYNCING

    async def run(self) -> None:
        while True:
            try:
                if self._must_list:
                    await self._list()
                elif self.state is State.NOT_SERVED:
                    await self._until_relist(asyncio.sleep(self._absences.next()))
                    self._must_list = True
                else:
                    await self._until_relist(self._watch())
            except KubeError as error:
                await asyncio.sleep(self._delay_after(error))

    def _delay_after(self, error: KubeError) -> float:
        """An attempt costs an API server that is down nothing, and work must resume soon after its return."""
        if error.code == "Unreachable" or error.status in (502, 503):
            # etcd may be restored meanwhile, and a watch from a version that is yet to come stays silent.
            self._must_list |= not isinstance(error.__cause__, TimeoutError)
            self._failures.reset()  # a server that is starting refuses a few requests in other ways
            return self._outage.next(error.retry_after)
        return self._failures.next(error.retry_after)

    def _relist(self) -> None:
        self._must_list = True
        if self._interruption and not self._interruption.expired():
            self._interruption.reschedule(0)

    async def _until_relist(self, work: Coroutine[Any, Any, None]) -> None:
        with contextlib.suppress(TimeoutError):
            try:
                async with asyncio.timeout(None) as self._interruption:
                    await work
            finally:
                self._interruption = None

    async def _list(self) -> None:
        """Serves the views and refreshes that exist as it begins. Later ones set `_must_list` again."""
        self._must_list = False
        views = list(self.views.values())
        refreshes = [(subscription, subscription.refresh_asked) for subscription in self.subscriptions()]
        try:
            listed = await self._list_best_version(views)
        except KubeError as error:
            self._must_list = True
            self._fail(error)
            raise
        else:
            # Not served is not empty: the objects may still be stored, and return with their API.
            for view, objects in zip(views, listed or [view.objects for view in views], strict=True):
                view.replace(objects)
            self._enter(State.NOT_SERVED if listed is None else State.SYNCED)
            self._just_listed = True
        finally:
            # A failure is an answer too: a service may be able to do without this resource.
            for subscription, number in refreshes:
                subscription.refresh_answered = number
                subscription.wake()

    async def _list_best_version(self, views: list[View]) -> list[Objects] | None:
        for version in self.scope.resource.versions:
            try:
                return await self._list_pages(version, views)
            except KubeError as error:
                if error.status != 404:
                    raise
        self.version = self.resource_version = ""
        return None

    async def _list_pages(self, version: str, views: list[View]) -> list[Objects]:
        """An expired page token fails it whole."""
        path = self.scope.resource.path(self.scope.namespace, version=version)
        listed: list[Objects] = [{} for _ in views]
        with _decoding():
            async with contextlib.aclosing(pages(self._kube, path, self.scope.selectors())) as bodies:
                async for body in bodies:
                    for view, into in zip(views, listed, strict=True):
                        meta = view.read_page(body, into)
        self.version, self.resource_version = version, meta.resource_version
        _LISTS.labels(str(self.scope.resource)).inc()
        return listed

    async def _watch(self) -> None:
        """Returns when it is right to go on at once, and raises when it is right to back off."""
        began, resumed_from = time.monotonic(), self.resource_version
        resuming, self._just_listed = not self._just_listed, False
        error = KubeError(0, "WatchEnded", "the watch ended as soon as it began")
        try:
            await self._stream()
        except KubeError as raised:
            error = raised
        healthy = self.resource_version != resumed_from or time.monotonic() - began > _TOO_SHORT
        expired = error.status in (404, 410) or "Too large resource version" in error.message
        self._must_list |= expired
        if expired and resuming:
            return  # routine, above all after an outage, whose back-off has been sat out already
        if not (healthy and self.state is State.SYNCED and (expired or error.code in ("WatchEnded", "Cut"))):
            self._fail(error)
            raise error
        self._failures.reset()

    async def _stream(self) -> None:
        seconds = random.randint(*WATCH_SECONDS)
        params = self.scope.selectors() | {
            "watch": "true",
            "resourceVersion": self.resource_version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        path = self.scope.resource.path(self.scope.namespace, version=self.version)
        probation = None
        try:
            async with self._kube.stream("GET", path, params, timeout=seconds + DEADLINE_SLACK) as reply:
                probation = asyncio.get_running_loop().call_later(_PROBATION, self._enter, State.SYNCED)
                rest = b""
                async for chunk in reply.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    if len(rest) > _MAX_LINE:
                        raise KubeError(410, "EventTooLarge", f"an event exceeds {_MAX_LINE >> 20} MiB")
                    with _decoding():
                        for line in filter(None, lines):
                            self._take_event(line)
                    await asyncio.sleep(0)  # a busy stream always has more, and would starve the feeds
        except KubeError as error:
            if probation and error.code == "Unreachable" and not isinstance(error.__cause__, TimeoutError):
                raise KubeError(0, "Cut", error.message) from None
            raise
        finally:
            if probation:
                probation.cancel()

    def _take_event(self, line: bytes) -> None:
        kind = ""
        for view in self.views.values():
            if not view.listed:
                continue
            kind, (name, resource_version, value) = view.read_event(line)
            if kind == "ERROR":
                raise status_error(msgspec.json.decode(line, type=RawEvent).object)
            if kind == "DELETED":
                view.remove(name)
            elif kind != "BOOKMARK":
                view.put(name, value)
            self.resource_version = resource_version
        if kind != "BOOKMARK":
            self._events.inc()

    def _fail(self, error: KubeError) -> None:
        self._enter(State.FORBIDDEN if error.status == 403 else State.STALE, str(error))

    def _enter(self, state: State, detail: str = "") -> None:
        if (state, detail) == (self.state, self.detail):
            return
        (log.warning if detail else log.info)(
            "watch changed state", scope=str(self.scope), state=state, cause=detail
        )
        self.state, self.detail = state, detail
        for subscription in self.subscriptions():
            subscription.wake()


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    """What cannot be read cannot be resumed from either, so it counts as expiry."""
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise KubeError(410, "BadReply", f"the API server's reply cannot be read: {error}") from None
