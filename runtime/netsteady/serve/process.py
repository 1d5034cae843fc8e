"""What all five processes do the same way: start, listen, and stop on a signal."""

import asyncio
import contextlib
import gc
import signal
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Sequence
from typing import Any

import grpc
import prometheus_client
import structlog
import uvloop
from prometheus_client import Metric
from prometheus_client.registry import Collector

from netsteady.base.logs import configure_logs, log
from netsteady.base.metrics import gauge
from netsteady.base.settings import ProcessSettings
from netsteady.kube.connect import version
from netsteady.model.errors import StartupError
from netsteady.serve.http import probe_app, serve_http
from netsteady.serve.rpc import serve_rpc
from netsteady.serve.tls import Certificates


def mutual_tls(settings: ProcessSettings) -> Certificates | None:
    """The certificates for mutual TLS. None only if plaintext was chosen and is allowed."""
    if settings.plaintext == bool(settings.tls_dir):
        raise StartupError("give one of --tls-dir=DIR, for mutual TLS, and --plaintext, for loopback only")
    if settings.plaintext and not settings.listen.is_loopback:
        raise StartupError(
            f"--plaintext needs a loopback --listen, like 127.0.0.1:{settings.listen.port}; or use --tls-dir"
        )
    return Certificates.mutual(settings.tls_dir) if settings.tls_dir else None


def run_until_signalled(
    settings: ProcessSettings, main: Callable[[asyncio.Event], Coroutine[Any, Any, None]]
) -> None:
    """`main` is given an event that SIGTERM and SIGINT set."""

    async def supervised() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await main(stop)
        log.info("stopped")

    configure_logs(settings.log_level)
    structlog.configure(cache_logger_on_first_use=True)  # or each line would build a logger
    gc.freeze()  # objects made at start-up live for ever
    uvloop.run(supervised())


@contextlib.asynccontextmanager
async def listening(
    component: str,
    settings: ProcessSettings,
    certificates: Certificates | None,
    problem: Callable[[], str],
    add_services: Callable[[grpc.aio.Server], Sequence[str]],
    gauges: Callable[[], Iterable[Metric]],
) -> AsyncIterator[None]:
    """`problem` says why the process is not ready, or "" if it is."""

    class Gauges(Collector):
        def describe(self) -> Iterable[Metric]:
            return ()

        def collect(self) -> Iterator[Metric]:
            if certificates:
                certificates.current()  # with no new connection, nothing else would notice a rotation
            yield from gauges()
            build = component, version()
            yield gauge("netsteady_build_info", "Always 1", ("component", "version"), [(build, 1)])
            yield gauge("netsteady_tasks", "Tasks on the event loop", (), [((), len(asyncio.all_tasks()))])
            yield gauge("netsteady_threads", "Python threads", (), [((), threading.active_count())])

    prometheus_client.REGISTRY.register(Gauges())
    second = settings.probe_listen if settings.probe_listen != settings.metrics_listen else None
    # The probes listen last, so that none passes before the API answers.
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(serve_rpc(settings.listen, certificates, add_services, problem))
        for listen, flag in (settings.metrics_listen, "--metrics-listen"), (second, "--probe-listen"):
            if listen:
                await stack.enter_async_context(serve_http(probe_app(problem), listen, flag))
        log.info("started", version=version(), grpc=str(settings.listen), http=str(settings.metrics_listen))
        yield
