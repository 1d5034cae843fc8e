"""Finds service replicas by watching their Pods, which needs neither DNS nor a Service address."""

import asyncio
from collections.abc import AsyncGenerator

import msgspec
from msgspec import field

from netsteady.base.flags import Address
from netsteady.feed.interest import Scope
from netsteady.feed.projection import paths_of
from netsteady.model.objects import Meta, Model, Object
from netsteady.model.resources import PODS
from netsteady_gateway.dialer import Replica
from netsteady_gateway.watches import Watches

SERVICE_LABEL, PORT_NAME = "netsteady.io/service", "grpc"


class _Labels(Model, frozen=True):
    service: str = field(default="", name=SERVICE_LABEL)


class _Meta(Meta, frozen=True):
    labels: _Labels = _Labels()


class _Port(Model, frozen=True):
    name: str = ""
    container_port: int = 0


class _Container(Model, frozen=True):
    ports: tuple[_Port, ...] = ()


class _Spec(Model, frozen=True):
    containers: tuple[_Container, ...] = ()


class _Status(Model, frozen=True):
    phase: str = ""
    pod_ip: str = field(default="", name="podIP")


class ServicePod(Object, frozen=True):
    metadata: _Meta = _Meta()
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def replica(self) -> Replica | None:
        """Readiness plays no part: a replica is not ready until it has been fed."""
        ports = [
            port for container in self.spec.containers for port in container.ports if port.name == PORT_NAME
        ]
        # A finished pod's address may already be another's.
        if not ports or not self.status.pod_ip or self.status.phase in ("Succeeded", "Failed"):
            return None
        return Replica(self.metadata.labels.service, Address(self.status.pod_ip, ports[0].container_port))


async def discover(watches: Watches, namespace: str) -> AsyncGenerator[set[Replica], None]:
    changed = asyncio.Event()
    scope = Scope(PODS, namespace, labels=((SERVICE_LABEL, None),))
    with watches.subscribe(scope, paths_of(ServicePod), changed.set) as (_, subscription):
        while True:
            await changed.wait()
            changed.clear()
            subscription.take()
            values = [value for value in subscription.view.objects.values() if isinstance(value, bytes)]
            pods = (msgspec.json.decode(value, type=ServicePod) for value in values)
            yield {found for pod in pods if (found := pod.replica())}
