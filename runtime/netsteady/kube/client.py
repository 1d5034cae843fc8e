"""Requests to the API server. Bodies stay bytes, so each caller decodes only what it needs."""

import asyncio
import contextlib
import dataclasses
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, TypeVar

import aiohttp
import msgspec
from yarl import URL

from netsteady.base import metrics
from netsteady.base.logs import log
from netsteady.kube.credentials import Credentials
from netsteady.model.errors import KubeError, StartupError, Unavailable
from netsteady.model.keys import Key
from netsteady.model.resources import Resource

T = TypeVar("T")

PAGE_SIZE = 500
_WHO = "the API server"
_TIMEOUT = 30
_CREDENTIALS_AGE = 60  # service-account tokens rotate
_LONGEST_RETRY_AFTER = 60


class ListMeta(msgspec.Struct):
    resource_version: str = msgspec.field(default="", name="resourceVersion")
    next_token: str = msgspec.field(default="", name="continue")


class RawPage(msgspec.Struct):
    metadata: ListMeta
    items: list[msgspec.Raw] | None = None


class RawEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class ObjectMissing(KubeError):
    """A 404 that names the object. Any other means that nothing is served at that path."""


class _Details(msgspec.Struct):
    name: str = ""


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details | None = None


def status_error(body: bytes | msgspec.Raw, status: int = 0, retry_after: float = 0) -> KubeError:
    try:
        found = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:  # proxies, and priority and fairness, answer in plain text
        found = _Status(message=bytes(body)[:300].decode(errors="replace").strip())
    status = status or found.code
    kind = ObjectMissing if status == 404 and found.details and found.details.name else KubeError
    return kind(status, found.reason or f"HTTP {status}", found.message, retry_after)


class Kube:
    """Use as an async context manager. Every failure is a KubeError, and nothing is retried here."""

    def __init__(
        self, load_credentials: Callable[[], Credentials], user_agent: str, timeout: float = 0
    ) -> None:
        self._timeout = timeout or _TIMEOUT
        self._load_credentials, self._user_agent = load_credentials, user_agent
        self._credentials, self._loaded_at = load_credentials(), time.monotonic()
        self._rejected = False
        self.server = self._credentials.server
        self._host = URL(self.server).raw_authority

    async def __aenter__(self) -> "Kube":
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"User-Agent": self._user_agent, "Accept": "application/json"},
            # Compression costs both sides more than it saves inside a cluster.
            skip_auto_headers=["Accept-Encoding"],
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=1 << 20,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @contextlib.asynccontextmanager
    async def stream(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None = None,
        body: Any = None,
        content_type: str = "application/json",
        timeout: float = 0,
        check: Callable[[], None] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful reply, not yet read. `timeout` covers reading it too.

        `check` runs after any wait and just before sending, and may raise to call the request off.
        """
        credentials = await self._current_credentials()
        if check:
            check()
        headers = credentials.headers()
        if body is not None:
            headers.append(("Content-Type", content_type))
        started, code = time.monotonic(), "<error>"
        try:
            async with self._session.request(
                method,
                URL(self.server + path, encoded=True).with_query(params),
                data=None if body is None else msgspec.json.encode(body),
                headers=headers,
                ssl=credentials.tls,
                server_hostname=credentials.tls_server_name,
                proxy=credentials.proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout or self._timeout, sock_connect=5),
            ) as reply:
                code = str(reply.status)
                metrics.KUBE_REQUESTS.labels(code, method, self._host).inc()
                metrics.KUBE_LATENCY.labels(method, self._host).observe(time.monotonic() - started)
                if reply.status >= 300:
                    self._rejected |= reply.status == 401
                    wait = reply.headers.get("Retry-After", "")
                    seconds = min(int(wait), _LONGEST_RETRY_AFTER) if wait.isdecimal() else 0
                    raise status_error(await reply.read(), reply.status, seconds).of(_WHO, f"{method} {path}")
                yield reply
        except (aiohttp.ClientError, TimeoutError) as error:
            if code == "<error>":
                metrics.KUBE_REQUESTS.labels(code, method, self._host).inc()
            raise self._unreachable(error).of(_WHO, f"{method} {path}") from error

    async def request(self, method: str, path: str, **options: Any) -> bytes:
        async with self.stream(method, path, **options) as reply:
            return await reply.read()

    async def websocket(
        self, path: str, params: Mapping[str, str], protocol: str
    ) -> aiohttp.ClientWebSocketResponse:
        """An open connection, which the caller closes."""
        credentials = await self._current_credentials()
        # The API server passes this on, and a kubelet answers 406 to anything narrower.
        headers = [*credentials.headers(), ("Accept", "*/*")]
        try:
            async with asyncio.timeout(self._timeout):
                return await self._session.ws_connect(
                    URL(self.server + path, encoded=True).with_query(params),
                    protocols=[protocol],
                    headers=headers,
                    ssl=credentials.tls,
                    server_hostname=credentials.tls_server_name,
                    proxy=credentials.proxy,
                )
        except aiohttp.WSServerHandshakeError as error:
            raise KubeError(error.status, f"HTTP {error.status}", f"no WebSocket at {path}") from error
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable(error).of(_WHO, f"GET {path}") from error

    def _unreachable(self, error: Exception) -> KubeError:
        cause = str(error) or "no answer in time"
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            why = getattr(error.certificate_error, "verify_message", "") or "it cannot be verified"
            cause = f"its certificate is not trusted ({why}); check the address and the CA"
        elif isinstance(error, aiohttp.ClientSSLError) or "[SSL" in cause:
            cause = "the TLS handshake failed; check that it serves HTTPS, and the client certificate"
        elif isinstance(error, aiohttp.ClientConnectorDNSError):
            cause = f"the name {error.host} does not resolve"
        elif isinstance(error, aiohttp.ClientConnectorError) and error.errno:
            cause = f"cannot connect to {error.host}:{error.port}: {os.strerror(error.errno).lower()}"
        return KubeError(0, "Unreachable", f"API server {self.server}: {cause}")

    async def read(
        self, resource: Resource, key: Key, version: str = "", confirm: bool = False
    ) -> bytes | None:
        """A consistent read of one object; None if it does not exist.

        A kind that is not served says nothing of its objects: with `confirm`, that raises Unavailable.
        """
        if key.name in ("", ".", ".."):  # no object's name, but a valid path to something else
            return None
        try:
            return await self.request("GET", resource.path(key.namespace, key.name, version=version))
        except KubeError as error:
            if error.status != 404:
                raise
            if confirm and not isinstance(error, ObjectMissing):
                raise Unavailable(f"{resource} is not served") from None
            return None

    async def read_all(
        self,
        resource: Resource,
        decode: Callable[[msgspec.Raw], T],
        namespace: str = "",
        selectors: Mapping[str, str] | None = None,
    ) -> list[T] | None:
        """A consistent list, in the best version that is served; None if none is.

        Each page is decoded before the next is fetched, so only what `decode` keeps adds up.
        """
        for version in resource.versions:
            path, items = resource.path(namespace if resource.namespaced else "", version=version), []
            params = {**(selectors or {}), "limit": str(PAGE_SIZE)}
            try:
                while True:
                    page = msgspec.json.decode(await self.request("GET", path, params=params), type=RawPage)
                    items += [decode(item) for item in page.items or ()]
                    if not page.metadata.next_token:
                        return items
                    params["continue"] = page.metadata.next_token
            except KubeError as error:
                if error.status != 404:
                    raise
        return None

    async def _current_credentials(self) -> Credentials:
        age = time.monotonic() - self._loaded_at
        if age > _CREDENTIALS_AGE or (self._rejected and age > 1):
            self._loaded_at, self._rejected = time.monotonic(), False
            try:
                new, old = await asyncio.to_thread(self._load_credentials), self._credentials
            except StartupError as error:
                log.warning("credentials cannot be read again; keeping the old ones", cause=str(error))
            else:
                # Connections are pooled by TLS context, so a new one would drop them all.
                unchanged = new.tls_material == old.tls_material
                self._credentials = dataclasses.replace(new, tls=old.tls) if unchanged else new
        return self._credentials
