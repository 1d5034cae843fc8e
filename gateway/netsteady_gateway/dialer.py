"""Keeps a feed open to one replica of one service."""

import asyncio
import re
from collections.abc import Coroutine
from typing import Any, NamedTuple

import grpc

from netsteady.base.backoff import Backoff
from netsteady.base.flags import Address, address
from netsteady.base.logs import log
from netsteady.serve.rpc import KEEPALIVE
from netsteady.serve.tls import Certificates
from netsteady.v1.feed_pb2_grpc import FeedServiceStub
from netsteady_gateway.session import Session
from netsteady_gateway.watches import Watches

_CONNECT_TIMEOUT = 5


class Replica(NamedTuple):
    service: str
    address: Address


def replica(text: str) -> Replica:
    found = re.fullmatch(r"([a-z0-9-]{1,53})=(.+:.*)", text)
    if not found:
        raise ValueError("use NAME=HOST:PORT")
    return Replica(found[1], address(found[2]))


class Dialer:
    def __init__(
        self, gateway: str, target: Replica, watches: Watches, certificates: Certificates | None
    ) -> None:
        self.target = target
        self.session: Session | None = None
        self.error = ""
        self._gateway, self._watches, self._certificates = gateway, watches, certificates

    async def run(self) -> None:
        backoff = Backoff(0.05, 0.5)
        while True:
            try:
                await _cancellable(self._feed())
                backoff.reset()
            except* (
                grpc.aio.AioRpcError,
                grpc.aio.BaseError,
                TimeoutError,
                asyncio.InvalidStateError,
            ) as errors:
                self._report(errors.exceptions[0])
            finally:
                self.session = None
            await asyncio.sleep(backoff.next())

    async def _feed(self) -> None:
        # A channel for each attempt picks up rotated certificates, and avoids gRPC's own long back-off.
        async with self._channel() as channel:
            call = FeedServiceStub(channel).Feed()
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                await call.wait_for_connection()
            self.session = Session(self._gateway, self.target.service, self._watches)
            await self.session.run(aiter(call), call.write)
        self.error = ""

    def _channel(self) -> grpc.aio.Channel:
        where = f"dns:///{self.target.address}"
        options: list[tuple[str, int | str]] = [
            *KEEPALIVE,
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        if not self._certificates:
            return grpc.aio.insecure_channel(where, options)
        material = self._certificates.current()
        credentials = grpc.ssl_channel_credentials(material.authorities, material.key, material.certificate)
        options.append(("grpc.ssl_target_name_override", f"netsteady-{self.target.service}"))
        return grpc.aio.secure_channel(where, credentials, options)

    def _report(self, error: BaseException) -> None:
        cause = error.details() if isinstance(error, grpc.aio.AioRpcError) else str(error)
        if self.error != (cause := cause or "no answer in time"):
            self.error = cause
            log.warning(
                "feed is down", service=self.target.service, address=str(self.target.address), cause=cause
            )


async def _cancellable(work: Coroutine[Any, Any, None]) -> None:
    """A TaskGroup that fails as it is cancelled raises the failure and drops the cancellation, and both come
    at once when a replica is deleted. Run in a task of its own, it cannot drop ours."""
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        raise
    task.result()
