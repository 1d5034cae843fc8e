"""The HTTP listeners: metrics and probes."""

import contextlib
import os
import ssl
from collections.abc import AsyncIterator, Callable

import prometheus_client
from aiohttp import web

from netsteady.base.flags import Address
from netsteady.model.errors import StartupError


@contextlib.asynccontextmanager
async def serve_http(
    app: web.Application, listen: Address, flag: str, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, listen.host or None, listen.port, ssl_context=tls).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise StartupError(f"cannot listen on {listen}: {cause}; change {flag}") from None
        yield
    finally:
        await runner.cleanup()


def probe_app(problem: Callable[[], str]) -> web.Application:
    """`/readyz?latched` stays 200 once the process has been ready.

    So a pod goes on answering webhooks from its cache while the gateways are down.
    """
    has_been_ready = False

    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        nonlocal has_been_ready
        has_been_ready |= not (cause := problem())
        if cause and not ("latched" in request.query and has_been_ready):
            return web.Response(status=503, text=f"{cause}\n")
        return web.Response(text="ok\n")

    async def metrics(request: web.Request) -> web.Response:
        content_type = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=prometheus_client.generate_latest(), headers=content_type)

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    return app
