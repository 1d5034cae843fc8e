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


class Probes:
    """`/readyz?latched` stays 200 once the process has been ready.

    So a pod goes on answering webhooks from its cache while the gateways are down.
    """

    def __init__(self, problem: Callable[[], str]) -> None:
        self.listening = False
        self._problem, self._has_been_ready = problem, False

    def problem(self) -> str:
        problem = self._problem() if self.listening else "still starting"
        self._has_been_ready |= not problem
        return problem

    def app(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/metrics", self._metrics)
        return app

    async def _healthz(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, request: web.Request) -> web.Response:
        problem = self.problem()
        if problem and not ("latched" in request.query and self._has_been_ready):
            return web.Response(status=503, text=f"{problem}\n")
        return web.Response(text="ok\n")

    async def _metrics(self, request: web.Request) -> web.Response:
        content_type = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=prometheus_client.generate_latest(), headers=content_type)
