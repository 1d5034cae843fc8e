"""A steady stream of GETs, each on a new connection."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, field

import aiohttp
from yarl import URL

from netsteady_cli.rehearse.analysis import Request

_LONGEST_BODY = 1 << 20


@dataclass(frozen=True, slots=True)
class Load:
    url: URL
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    rate: int  # requests a second
    max_time: float
    expected_status: int | None  # None for any 2xx
    verify: bool

    @property
    def shown_url(self) -> str:
        """Without the password and the query, which may hold a token."""
        return str(self.url.with_user(None).with_query(None))

    @property
    def server_name(self) -> str | None:
        """A load balancer picks its certificate by the name that the Host header carries."""
        host = next((value for name, value in self.headers if name.lower() == "host"), None)
        return URL.build(authority=host).host if host and self.url.scheme == "https" else None


class Traffic:
    def __init__(self, load: Load, now: Callable[[], float]) -> None:
        self.requests: list[Request] = []  # in the order in which they ended
        self.failures: list[Request] = []
        self._load, self._now = load, now
        self._stopped = False

    def stop(self) -> None:
        """`run` returns once the requests in flight have ended."""
        self._stopped = True

    async def run(self) -> None:
        # A connection that is kept open stays with one target, and would miss the others.
        connector = aiohttp.TCPConnector(force_close=True, limit=0, ssl=self._load.verify)
        async with (
            aiohttp.ClientSession(
                connector=connector,
                headers={"User-Agent": "netsteady-rehearse"},
                cookie_jar=aiohttp.DummyCookieJar(),  # a sticky session would reach only one pod
                auto_decompress=False,
                timeout=aiohttp.ClientTimeout(total=None),
                middlewares=[_never_retry],
            ) as session,
            asyncio.TaskGroup() as tasks,
        ):
            due = self._now()
            while not self._stopped:
                tasks.create_task(self._send(session))
                # After a stall the stream resumes at its rate, and does not burst to catch up.
                due = max(due + 1 / self._load.rate, self._now())
                await asyncio.sleep(due - self._now())

    async def _send(self, session: aiohttp.ClientSession) -> None:
        sent = self._now()
        try:
            async with asyncio.timeout(self._load.max_time):
                error = await self._get(session)
        except TimeoutError:
            error = f"no answer in {self._load.max_time:g} s"
        except (aiohttp.ClientError, _Dropped) as failure:
            error = _describe(failure)
        request = Request(sent, self._now(), error)
        self.requests.append(request)
        if error:
            self.failures.append(request)

    async def _get(self, session: aiohttp.ClientSession) -> str:
        load = self._load
        async with session.get(
            load.url, headers=load.headers, allow_redirects=False, server_hostname=load.server_name
        ) as reply:
            while reply.content.total_bytes < _LONGEST_BODY and await reply.content.readany():
                pass
            # A redirect is no success: a load balancer can answer it without asking any pod.
            expected = [load.expected_status] if load.expected_status else range(200, 300)
            return "" if reply.status in expected else f"HTTP {reply.status}"


class _Dropped(Exception):
    """The connection was closed before the reply."""


async def _never_retry(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp repeats a GET whose connection is dropped, which would hide a lost request."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _Dropped from error


def _describe(error: Exception) -> str:
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return "the server's certificate is not trusted for this name"
        case aiohttp.ClientSSLError():
            return "the TLS handshake failed"
        case aiohttp.ClientConnectorDNSError():
            return "the name does not resolve"
        case aiohttp.ClientConnectorError() if error.errno:
            return os.strerror(error.errno).lower()
        case aiohttp.ClientConnectorError():
            return "no connection"
        case aiohttp.ClientResponseError():
            return "the reply is not HTTP"
    return "the connection was closed before the reply ended"
