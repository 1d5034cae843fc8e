"""The way from a load balancer to its targets, for requests and for health checks."""

import asyncio

import aiohttp
from aiohttp import web
from yarl import URL

from ..ec2 import Ec2
from ..health import HealthCheck
from .table import Address

_CONNECT_TIMEOUT, _REPLY_TIMEOUT = 3, 10
_HOP_BY_HOP = {"connection", "keep-alive", "transfer-encoding", "content-length", "te", "upgrade"}


class Network:
    """Unless it is `direct`, it dials only loopback: the ports in `pods`. Made and used in one event loop."""

    def __init__(self, ec2: Ec2, direct: bool) -> None:
        self.pods: dict[Address, int] = {}
        self.sources: dict[str, str] = {}  # by group: the peer that a security group's rule must name
        self._ec2, self._direct = ec2, direct
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True, limit=0, ssl=False),
            timeout=aiohttp.ClientTimeout(total=_REPLY_TIMEOUT, sock_connect=_CONNECT_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
            auto_decompress=False,
        )

    async def close(self) -> None:
        await self._http.close()

    async def forward(self, request: web.BaseRequest, group: str, target: Address) -> web.Response:
        headers = [(k, v) for k, v in request.headers.items() if k.lower() not in _HOP_BY_HOP]
        body = await request.read() or None
        try:
            url = self._url(group, target, request.raw_path)
            async with self._http.request(
                request.method, url, headers=headers, data=body, allow_redirects=False
            ) as reply:
                kept = [(k, v) for k, v in reply.headers.items() if k.lower() not in _HOP_BY_HOP]
                return web.Response(status=reply.status, headers=kept, body=await reply.read())
        except (aiohttp.ClientError, OSError) as error:
            status = 504 if isinstance(error, TimeoutError) else 502
            return web.Response(status=status, text=f"{target.host}:{target.port}: {error!r}")

    async def passes(self, group: str, target: Address, check: HealthCheck) -> bool:
        try:
            url = self._url(group, Address(target.host, check.port or target.port), check.path)
            async with asyncio.timeout(check.timeout):
                if check.protocol == "TCP":
                    _, writer = await asyncio.open_connection(url.host, url.port)
                    writer.close()
                    return True
                url = url.with_scheme(check.protocol.lower())
                async with self._http.get(url, allow_redirects=False) as reply:
                    return check.accepts(reply.status)
        except (aiohttp.ClientError, OSError):
            return False

    def _url(self, group: str, target: Address, path: str) -> URL:
        source = self.sources.get(group)
        if source and not self._ec2.admits(*target, source):
            raise TimeoutError(f"no security group lets {source} in")
        if target in self.pods:
            target = Address("127.0.0.1", self.pods[target])
        elif not self._direct or target.host.startswith("i-"):
            raise ConnectionRefusedError("nothing has this address")
        return URL(f"{URL.build(scheme='http', host=target.host, port=target.port)}{path}", encoded=True)
