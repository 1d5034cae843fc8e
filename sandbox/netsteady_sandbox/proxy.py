"""A loopback proxy in front of the API server, through which a test disturbs each client separately."""

import asyncio
import contextlib
import json
import math
import ssl
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Self, TypeVar

import aiohttp
from aiohttp import web

from .api import Api, Object
from .aws import Hangup
from .ports import free_port

T = TypeVar("T")

_FORWARDED = ("Authorization", "Content-Type", "Accept", "User-Agent")
_HOOKS_AT_ONCE = 256  # a hook may hold its request for as long as it likes
_TICK = 0.05


@dataclass(slots=True)
class Request:
    client: str
    method: str
    path: str
    query: dict[str, str]  # a hook may edit it before proceeding
    headers: Mapping[str, str] = field(repr=False)
    body: bytes

    @property
    def is_watch(self) -> bool:
        return self.query.get("watch") == "true"

    @property
    def resource(self) -> str:
        """With its subresource, as RBAC spells it: "pods/status". Empty if the path names none."""
        parts = self.path.split("/")[3 if self.path.startswith("/api/") else 4 :]
        if len(parts) > 2 and parts[0] == "namespaces":
            parts = parts[2:]
        return "/".join(parts[::2])


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=lambda: {"Content-Type": "application/json"})

    def json(self) -> Object:
        decoded: Object = json.loads(self.body)
        return decoded


def refusal(status: int) -> Reply:
    """An error as the API server words it. Priority and fairness sends its 429 in plain text."""
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        headers = {"Content-Type": "text/plain", "Retry-After": "1"}
        return Reply(status, b"Too many requests, please try again later.\n", headers)
    reason = "Expired" if status == HTTPStatus.GONE else HTTPStatus(status).phrase.replace(" ", "")
    body = {"kind": "Status", "status": "Failure", "code": status, "reason": reason, "message": "injected"}
    return Reply(status, json.dumps(body).encode())


_OPEN_THE_WATCH = Reply(200, b"")
_EXPIRY = b'{"type":"ERROR","object":%s}\n' % refusal(HTTPStatus.GONE).body


class Watch:
    """An open watch. Its methods may be called from any thread."""

    def __init__(self, request: Request, lag: Callable[[Request], float]) -> None:
        self.request = request
        self._lag, self._loop = lag, asyncio.get_running_loop()
        self._silent = False
        self._outcome: asyncio.Future[bytes | None] = self._loop.create_future()  # last words; None cuts

    def cut(self) -> None:
        """Break the connection in the middle of a line."""
        self._loop.call_soon_threadsafe(self._end, None)

    def expire(self) -> None:
        """End with a 410 inside the stream. Events that were lagging are never delivered."""
        self._loop.call_soon_threadsafe(self._end, _EXPIRY)

    def silence(self) -> None:
        """Leave the connection half-open: from now on only the client can end it."""
        self._silent = True

    def _end(self, last_words: bytes | None) -> None:
        if not self._outcome.done() and not self._silent:
            self._outcome.set_result(last_words)

    async def relay(self, upstream: aiohttp.ClientResponse, response: web.StreamResponse) -> None:
        lines: asyncio.Queue[tuple[float, bytes | None]] = asyncio.Queue()

        async def read() -> None:
            try:
                while line := await upstream.content.readline():
                    lines.put_nowait((time.monotonic(), line))
                lines.put_nowait((time.monotonic(), b""))
            except aiohttp.ClientError:
                lines.put_nowait((time.monotonic(), None))

        async def write() -> None:
            with contextlib.suppress(ConnectionError):
                while True:
                    arrived, line = await lines.get()
                    while time.monotonic() < arrived + (
                        math.inf if self._silent else self._lag(self.request)
                    ):
                        await asyncio.sleep(_TICK)
                    if not line:
                        return self._end(line)
                    await response.write(line)

        tasks = asyncio.create_task(read()), asyncio.create_task(write())
        try:
            last_words = await self._outcome
        finally:
            for task in tasks:
                task.cancel()
        await response.write(b'{"type":"MODIFIED","obj' if last_words is None else last_words)
        if last_words is None:
            raise Hangup


class Proxy:
    """Serves plain HTTP from the moment it is made until `stop`. Pass `url(name)` as `--apiserver`.

    `intercept(request, proceed)` runs for every request, in a thread of its own, and returns the reply.
    `proceed()` sends the request on. It works even after the client has died or been answered. So a hook can:

    - refuse: return `refusal(status)` and never proceed;
    - lose the reply: proceed, then raise `Hangup`;
    - crash the client just before or after its write: kill it, on either side of `proceed()`;
    - land a write late: answer with an error, and proceed later from another thread.

    `lag(request)` is asked again and again for the seconds by which that watch's events are to be late.
    """

    def __init__(self, api: Api) -> None:
        self.intercept: Callable[[Request, Callable[[], Reply]], Reply] = lambda request, proceed: proceed()
        self.lag: Callable[[Request], float] = lambda request: 0
        self._api, self._port = api, free_port()
        self._watches: set[Watch] = set()
        self._hooks = ThreadPoolExecutor(_HOOKS_AT_ONCE, "proxy-hook")
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()
        self._run(self._listen())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Waits for hooks that are still running."""
        self._run(self._runner.cleanup())
        self._hooks.shutdown()
        self._run(self._session.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def url(self, client: str) -> str:
        return f"http://127.0.0.1:{self._port}/{client}"

    def watches(self, *clients: str) -> list[Watch]:
        """Those that these clients, or any, have open now."""
        return [watch for watch in self._watches.copy() if not clients or watch.request.client in clients]

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _listen(self) -> None:
        connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=self._api.ca))
        self._session = aiohttp.ClientSession(
            self._api.url, connector=connector, timeout=aiohttp.ClientTimeout(), read_bufsize=4 << 20
        )
        server = web.Server(self._serve, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()

    async def _serve(self, incoming: web.BaseRequest) -> web.StreamResponse:
        _, client, path = incoming.path.split("/", 2)
        headers = {name: incoming.headers[name] for name in _FORWARDED if name in incoming.headers}
        try:
            body = await incoming.read()
            request = Request(client, incoming.method, f"/{path}", dict(incoming.query), headers, body)

            def proceed() -> Reply:
                return _OPEN_THE_WATCH if request.is_watch else self._run(self._forward(request))

            reply = await self._loop.run_in_executor(self._hooks, self.intercept, request, proceed)
            if reply is _OPEN_THE_WATCH:
                return await self._watch(request, incoming)
            return web.Response(status=reply.status, body=reply.body, headers=reply.headers)
        except (Hangup, ConnectionError, aiohttp.ClientError):
            if incoming.transport:
                incoming.transport.close()
            raise asyncio.CancelledError from None

    def _send(self, request: Request) -> contextlib.AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self._session.request(
            request.method,
            request.path,
            params=request.query,
            headers=request.headers,
            data=request.body or None,
        )

    async def _forward(self, request: Request) -> Reply:
        try:
            async with self._send(request) as upstream:
                return Reply(upstream.status, await upstream.read(), _reply_headers(upstream))
        except aiohttp.ClientError as error:
            raise Hangup from error

    async def _watch(self, request: Request, incoming: web.BaseRequest) -> web.StreamResponse:
        async with self._send(request) as upstream:
            response = web.StreamResponse(status=upstream.status, headers=_reply_headers(upstream))
            await response.prepare(incoming)
            watch = Watch(request, lambda request: self.lag(request))
            self._watches.add(watch)
            try:
                await watch.relay(upstream, response)
            finally:
                self._watches.remove(watch)
            return response


def _reply_headers(upstream: aiohttp.ClientResponse) -> dict[str, str]:
    return {
        name: upstream.headers[name] for name in ("Content-Type", "Retry-After") if name in upstream.headers
    }
