"""A service as a process of its own."""

import asyncio
import contextlib
from functools import partial
from pathlib import Path

import grpc

from netsteady.base.flags import Address
from netsteady.base.settings import ServiceSettings, WebhookSettings
from netsteady.controller.manager import Manager
from netsteady.controller.service import Service
from netsteady.kube.connect import connect
from netsteady.serve.controller_api import ControllerApi, FeedApi
from netsteady.serve.gauges import service_gauges
from netsteady.serve.http import serve_http
from netsteady.serve.process import listening, mutual_tls, run_until_signalled
from netsteady.serve.tls import Certificates
from netsteady.serve.webhooks import rotating_context, webhook_app
from netsteady.v1.controller_pb2_grpc import add_ControllerServiceServicer_to_server
from netsteady.v1.feed_pb2_grpc import add_FeedServiceServicer_to_server


def run_service(service_type: type[Service], settings: ServiceSettings) -> None:
    certificates = mutual_tls(settings)

    async def main(stop: asyncio.Event) -> None:
        async with contextlib.AsyncExitStack() as stack:
            kube = await stack.enter_async_context(connect(service_type.name, settings))
            manager = Manager(service_type, await service_type.complete_settings(settings), kube)

            def add_services(server: grpc.aio.Server) -> list[str]:
                add_FeedServiceServicer_to_server(FeedApi(manager.runtime), server)
                add_ControllerServiceServicer_to_server(ControllerApi(manager), server)
                return [
                    "netsteady.v1.FeedService",
                    "netsteady.v1.ControllerService",
                    manager.service.add_api(server),
                ]

            if isinstance(settings, WebhookSettings) and settings.webhook_cert_dir:
                await stack.enter_async_context(_serve_webhooks(manager.service, settings))
            problem, gauges = manager.runtime.problem, partial(service_gauges, manager)
            async with listening(service_type.name, settings, certificates, problem, add_services, gauges):
                await manager.run(stop)

    run_until_signalled(settings, main)


def _serve_webhooks(
    service: Service, settings: WebhookSettings
) -> contextlib.AbstractAsyncContextManager[None]:
    folder = Path(settings.webhook_cert_dir)
    files = folder / settings.webhook_cert_file, folder / settings.webhook_key_file
    tls = rotating_context(Certificates("webhook", "--webhook-cert-dir", *files, None))
    app = webhook_app(service.webhooks(), dry_run=settings.dry_run)
    return serve_http(app, Address(settings.listen.host, settings.webhook_port), "--webhook-bind-port", tls)
