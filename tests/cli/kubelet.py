"""A stand-in for what the API server asks of a kubelet here: port-forward over a WebSocket, and logs.

Every pod's network is this machine's loopback. It refuses what a real kubelet refuses; `make e2e` runs
the same commands against one.
"""

import asyncio
import contextlib
import functools
import json
import ssl
import threading
import time
from datetime import datetime

from aiohttp import web

from netsteady_sandbox.api import manifest
from netsteady_sandbox.ports import free_port

NODE = "loopback"


@contextlib.contextmanager
def kubelet(cluster, logs=lambda pod, previous: ""):
    """Registers the Node `NODE`, and answers for it. `logs` gives a container's JSON lines."""
    folder, port = cluster.authority.issue("kubelet", cluster.home / "kubelet"), free_port()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    app = web.Application()
    app.router.add_get("/portForward/{namespace}/{pod}", _forward)
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", functools.partial(_log, logs))
    loop, runner = asyncio.new_event_loop(), web.AppRunner(app, shutdown_timeout=0.1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }
        cluster.apply(manifest("v1", "Node", NODE, spec={"podCIDR": "192.168.0.0/24"}, status=status))
        yield
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _log(logs, request):
    query, lines = request.query, []
    for text in logs(request.match_info["pod"], query.get("previous") == "true").splitlines(keepends=True):
        stamp = json.loads(text)["ts"]
        if time.time() - datetime.fromisoformat(stamp).timestamp() <= int(query.get("sinceSeconds", 1 << 40)):
            lines.append(f"{stamp} {text}" if query.get("timestamps") == "true" else text)
    return web.Response(body="".join(lines).encode()[: int(query.get("limitBytes", 1 << 40))])


async def _forward(request):
    # The kubelet's route declares no media type, so only a wildcard matches it.
    accepted = (entry.partition(";")[0].strip() for entry in request.headers.get("Accept", "*/*").split(","))
    if "*/*" not in accepted:
        raise web.HTTPNotAcceptable
    port = int(request.query["port"])
    socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
    if not 0 < port < 1 << 16 or not socket.can_prepare(request).protocol:
        raise web.HTTPBadRequest
    await socket.prepare(request)
    for channel in (b"\0", b"\1"):
        await socket.send_bytes(channel + port.to_bytes(2, "little"))
    try:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
    except OSError:
        await socket.send_bytes(b"\1" + f"error forwarding port {port}: connection refused".encode())
        return socket

    async def outward():
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 15):
                await socket.send_bytes(b"\0" + data)
        await socket.close()

    task = asyncio.create_task(outward())
    try:
        async for message in socket:
            if message.type is web.WSMsgType.BINARY:
                writer.write(message.data[1:])
    finally:
        task.cancel()
        writer.close()
    return socket
