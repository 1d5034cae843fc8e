"""A loopback port that leads to a pod's port, through the API server's port-forward."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import aiohttp

from netsteady.kube.client import Kube
from netsteady.model.errors import KubeError
from netsteady.model.keys import Key
from netsteady.model.resources import PODS

# Each message starts with its channel's number, and each channel opens with the port in two bytes.
_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERROR = b"\0", b"\1"
_PORT_BYTES = 2
_CHUNK = 32 << 10


class Tunnel:
    def __init__(self, kube: Kube, pod: Key, port: int) -> None:
        self.failure = ""  # gRPC sees only a closed connection; this is why it was closed
        self._kube, self._pod, self._port = kube, pod, port
        self._connections: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Gives the address. Whoever else finds it still needs a certificate: TLS runs end to end."""
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        try:
            yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            server.close()
            for task in self._connections:
                task.cancel()
            await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._forward(reader, writer))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        path = PODS.path(self._pod.namespace, self._pod.name, "portforward")
        try:
            socket = await self._kube.websocket(path, {"ports": str(self._port)}, _PROTOCOL)
            async with socket, asyncio.TaskGroup() as tasks:
                sending = tasks.create_task(_send(reader, socket))
                await self._receive(socket, writer)
                sending.cancel()
        except* KubeError as errors:
            error = errors.exceptions[0]
            forbidden = isinstance(error, KubeError) and error.status == 403
            cause = "it needs get and create on pods/portforward" if forbidden else error
            self.failure = f"port-forward failed: {cause}"
        except* (aiohttp.ClientError, OSError) as errors:
            self.failure = self.failure or f"port-forward broke: {errors.exceptions[0]}"
        finally:
            writer.close()

    async def _receive(self, socket: aiohttp.ClientWebSocketResponse, writer: asyncio.StreamWriter) -> None:
        opened = set()
        async for message in socket:
            if message.type is not aiohttp.WSMsgType.BINARY:
                continue
            channel, data = message.data[:1], message.data[1:]
            if channel not in opened:
                opened.add(channel)
                data = data[_PORT_BYTES:]
            if channel == _DATA and data:
                self.failure = ""
                writer.write(data)
                await writer.drain()
            elif channel == _ERROR and data:
                self.failure = f"port-forward failed: {data[:300].decode(errors='replace')}"
                return


async def _send(reader: asyncio.StreamReader, socket: aiohttp.ClientWebSocketResponse) -> None:
    while data := await reader.read(_CHUNK):
        await socket.send_bytes(_DATA + data)
    await socket.close()
