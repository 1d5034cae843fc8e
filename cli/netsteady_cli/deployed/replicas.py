"""Finds the running processes, by their pods or at given addresses, and opens a channel to each."""

import argparse
import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import grpc

from netsteady.kube.client import Kube
from netsteady.kube.connect import connect
from netsteady.model.descriptor import SERVICES
from netsteady.model.errors import StartupError
from netsteady.model.objects import Model
from netsteady.serve.rpc import KEEPALIVE
from netsteady.serve.tls import Certificates
from netsteady.v1 import controller_pb2, gateway_pb2
from netsteady.v1.controller_pb2_grpc import ControllerServiceStub
from netsteady.v1.gateway_pb2_grpc import GatewayServiceStub
from netsteady_cli import objects, options
from netsteady_cli.deployed.pods import component_of, find_pods, replica_name
from netsteady_cli.deployed.tunnel import Tunnel
from netsteady_cli.flags import COMPONENTS, ON_CALL_SECRET, Given
from netsteady_cli.objects import SECRETS, Pod

TIMEOUT = 15
REPLY_TIMEOUT = 2  # seconds for a first sign of life: a pod on a dead node never gives one
_TLS_FILES = ("ca.crt", "tls.key", "tls.crt")  # in the order in which gRPC takes them
_UNTRUSTED = "its certificate is not from the CA that was given, or is for another name"
# What gRPC's core says of a connection that failed, and what that means. The first that fits counts.
_TRANSPORT = {
    "certificate_verify": _UNTRUSTED,
    "verification": _UNTRUSTED,
    "peer name": _UNTRUSTED,
    "connection refused": "connection refused",
    "errors resolving": "its name does not resolve",
    "dns resolution": "its name does not resolve",
    "handshake": "the TLS handshake failed; it may run with --plaintext",
    "failed to connect": "the connection failed or was closed; it may not trust the client certificate",
    "socket closed": "the connection was closed",
    "connection reset": "the connection was closed",
    "ping timeout": "it stopped answering",
}
_MAX_REPLY = 64 << 20  # a plan lists every target of a large group


class NoAccess(StartupError):
    """There are pods, but no certificate with which to talk to them."""


class _Secret(Model, frozen=True):
    data: dict[str, bytes] = {}


@dataclass(slots=True)
class Replica:
    component: str
    name: str  # "namespace/pod", or an address
    channel: Any = None
    tunnel: Tunnel | None = None
    status: controller_pb2.GetStatusResponse | None = None  # of a service that has answered
    error: str = ""  # why it has not answered
    node: str = ""
    timeout: float = REPLY_TIMEOUT

    @property
    def where(self) -> str:
        return f", on node {self.node}" if self.node else ""

    def describe(self, error: grpc.aio.AioRpcError, call: str) -> str:
        code, details = error.code(), error.details() or ""
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            return f"no answer to {call} in time{self.where}"
        if code is not grpc.StatusCode.UNAVAILABLE:
            return details or f"it answered {call} with {code.name}"
        if self.tunnel and self.tunnel.failure:
            return f"no answer to {call}{self.where}: {self.tunnel.failure}"
        # A service uses this code too, with a sentence of its own.
        cause = next((text for mark, text in _TRANSPORT.items() if mark in details.lower()), "")
        return f"no answer to {call}{self.where}: {cause}" if cause else details


def best(replicas: Sequence[Replica], service: str) -> Replica | None:
    """The leader that writes; else a shadow, which plans too; else a standby, which has a cache."""
    ranked = [
        ((not status.leading, status.dry_run, bool(status.problem), position), replica)
        for position, replica in enumerate(replicas)
        if replica.component == service and (status := replica.status)
    ]
    return min(ranked)[1] if ranked else None


class Finder:
    """Use as an async context manager."""

    def __init__(self, args: argparse.Namespace, namespace: str | None) -> None:
        self.given: list[Given] = args.address or []
        self._namespace, self._settings = namespace, options.cluster_settings(args)
        self._own = _own_credentials(args, self.given)
        self.timeout = self._settings.request_timeout or REPLY_TIMEOUT
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> "Finder":
        if not self.given:
            self.kube: Kube = await self._stack.enter_async_context(connect("cli", self._settings))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @contextlib.asynccontextmanager
    async def replicas(
        self, components: Collection[str], desired: Callable[[str], bool] = lambda _: True
    ) -> AsyncIterator[list[Replica]]:
        """Each has been asked once, and has an `error` if it did not answer. `desired` is given its name."""
        async with contextlib.AsyncExitStack() as stack:
            if self.given:
                found = [self._at_address(stack, at) for at in self.given if desired(str(at.address))]
            else:
                pods = [pod for pod in await self.pods(components) if desired(replica_name(pod))]
                homes = {pod.metadata.namespace for pod in pods}
                tls = {home: self._own or await self._on_call_credentials(home) for home in homes}
                found = [self._in_pod(stack, pod, tls[pod.metadata.namespace]) for pod in pods]
            replicas = [r for r in await asyncio.gather(*found) if r.component in ("", *components)]
            order = (*COMPONENTS, "")
            yield sorted(replicas, key=lambda replica: (order.index(replica.component), replica.name))

    async def pods(self, components: Collection[str]) -> list[Pod]:
        return await find_pods(self.kube, self._settings, components, self._namespace)

    async def _on_call_credentials(self, namespace: str) -> grpc.ChannelCredentials:
        key = SECRETS.key(ON_CALL_SECRET, namespace)
        with objects.suppress_status(403):
            secret = await objects.read(self.kube, SECRETS, key, _Secret)
            if secret is None or not all(map(secret.data.get, _TLS_FILES)):
                raise NoAccess(f"there is no {key} with ca.crt, tls.crt and tls.key; pass --tls-dir")
            return grpc.ssl_channel_credentials(*(secret.data[name] for name in _TLS_FILES))
        raise NoAccess(f"this kubeconfig may not get {key}; ask for the on-call Role")

    async def _in_pod(
        self, stack: contextlib.AsyncExitStack, pod: Pod, credentials: grpc.ChannelCredentials
    ) -> Replica:
        replica = Replica(component_of(pod), replica_name(pod), node=pod.spec.node_name, timeout=self.timeout)
        ports = [port.container_port for port in pod.ports if port.name == "grpc"]
        if pod.status.phase != "Running":
            replica.error = f"the pod is {pod.status.phase}{replica.where}"
        elif not ports:
            replica.error = "the pod has no port named grpc"
        else:
            replica.tunnel = Tunnel(self.kube, pod.key, ports[0])
            where = await stack.enter_async_context(replica.tunnel.listening())
            replica.channel = await stack.enter_async_context(_channel(where, replica.component, credentials))
            await greet(replica)
        return replica

    async def _at_address(self, stack: contextlib.AsyncExitStack, given: Given) -> Replica:
        """A certificate names its component, so under TLS each name is tried until one is accepted."""
        where = str(given.address)
        for component in COMPONENTS if self._own and not given.component else (given.component,):
            channel = await stack.enter_async_context(_channel(where, component, self._own))
            replica = Replica(component, where, channel, timeout=self.timeout)
            if await greet(replica):
                return replica
            if _UNTRUSTED not in replica.error:
                break
        return Replica(given.component, where, error=replica.error)


def _own_credentials(args: argparse.Namespace, given: Sequence[Given]) -> grpc.ChannelCredentials | None:
    on_loopback = given and all(target.address.is_loopback for target in given)
    if args.plaintext and (args.tls_dir or not on_loopback):
        raise StartupError("--plaintext is only for a loopback --address, and excludes --tls-dir")
    if given and not args.plaintext and not args.tls_dir:
        raise StartupError("--address needs --tls-dir=DIR, or --plaintext if it is on loopback")
    if not args.tls_dir:
        return None
    material = Certificates.mutual(args.tls_dir).current()
    return grpc.ssl_channel_credentials(material.authorities, material.key, material.certificate)


def _channel(where: str, component: str, credentials: grpc.ChannelCredentials | None) -> grpc.aio.Channel:
    settings = [*KEEPALIVE, ("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", _MAX_REPLY)]
    target = f"dns:///{where}"  # without the scheme, a host called "unix" would mean a socket
    if credentials is None:
        return grpc.aio.insecure_channel(target, settings)
    name = "grpc.ssl_target_name_override", f"netsteady-{component}"
    return grpc.aio.secure_channel(target, credentials, [*settings, name])


async def greet(replica: Replica) -> bool:
    """Learn which component it is and, of a service, its status."""
    try:
        try:
            status = await ControllerServiceStub(replica.channel).GetStatus(
                controller_pb2.GetStatusRequest(), timeout=replica.timeout
            )
            replica.component, replica.status = status.service if status.service in SERVICES else "", status
        except grpc.aio.AioRpcError as error:
            if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
                raise
            request = gateway_pb2.ListFeedsRequest(page_size=1)
            await GatewayServiceStub(replica.channel).ListFeeds(request, timeout=TIMEOUT)
            replica.component = "gateway"
    except grpc.aio.AioRpcError as error:
        replica.error = replica.describe(error, "GetStatus")
    return not replica.error
