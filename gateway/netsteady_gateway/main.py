"""The gateway as a process."""

import asyncio

import grpc

from netsteady.kube.connect import connect
from netsteady.model.errors import StartupError
from netsteady.serve.process import listening, mutual_tls, run_until_signalled
from netsteady.v1.gateway_pb2_grpc import add_GatewayServiceServicer_to_server
from netsteady_gateway.api import GatewayApi
from netsteady_gateway.gateway import Gateway
from netsteady_gateway.settings import Settings


def run_gateway(settings: Settings) -> None:
    certificates = mutual_tls(settings)
    if not settings.services and not settings.namespace:
        raise StartupError("nobody to feed: give --service=NAME=HOST:PORT, or --namespace to find Pods in")

    async def main(stop: asyncio.Event) -> None:
        async with connect("gateway", settings) as kube:
            gateway = Gateway(settings, kube, certificates)

            def add_services(server: grpc.aio.Server) -> list[str]:
                add_GatewayServiceServicer_to_server(GatewayApi(gateway), server)
                return ["netsteady.v1.GatewayService"]

            async with (
                listening(
                    "gateway", settings, certificates, lambda: gateway.problem, add_services, gateway.gauges
                ),
                asyncio.TaskGroup() as tasks,
            ):
                running = tasks.create_task(gateway.run())
                await stop.wait()
                running.cancel()

    run_until_signalled(settings, main)
