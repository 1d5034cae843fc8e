"""An API server that follows a script, for the replies that a real one gives only on a bad day."""

import asyncio
import contextlib
import json
import ssl
import time

from aiohttp import web
from aiohttp.test_utils import TestServer

from netsteady.kube.client import Kube
from netsteady.kube.credentials import Credentials
from netsteady_gateway.watches import Watches

HANG, CUT = object(), object()


def thing(name, version="1", **spec):
    return {"metadata": {"name": name, "resourceVersion": version, "uid": name}, "spec": spec}


def listing(version, *items, more=""):
    return web.json_response({"metadata": {"resourceVersion": version, "continue": more}, "items": items})


def failure(code, message="no"):
    return {"kind": "Status", "metadata": {}, "status": "Failure", "code": code, "message": message}


def refusal(code, message="no"):
    return web.json_response(failure(code, message), status=code)


class Script:
    """Each request takes the next reply: a response, or a list of watch events as (type, object)."""

    def __init__(self):
        self.requests, self.times, self.tokens = [], [], []
        self._replies = asyncio.Queue()

    def then(self, *replies):
        for reply in replies:
            self._replies.put_nowait(reply)

    @property
    def calls(self):
        return [f"watch {q['resourceVersion']}" if "watch" in q else "list" for q in self.requests]

    async def answer(self, request):
        self.requests.append({"path": request.path, **request.query})
        self.times.append(time.monotonic())
        self.tokens.append(request.headers["Authorization"])
        reply = await self._replies.get()
        if isinstance(reply, web.Response):
            return reply
        stream = web.StreamResponse()
        await stream.prepare(request)
        for event in reply:
            if event is HANG:
                await asyncio.Event().wait()
            elif event is CUT:
                await asyncio.sleep(0.1)
                request.transport.abort()
            else:
                line = json.dumps({"type": event[0], "object": event[1]}).encode() + b"\n"
                await stream.write(line[:9])
                await stream.write(line[9:])
        return stream


@contextlib.asynccontextmanager
async def scripted(*replies, token=lambda: "t"):
    script, app = Script(), web.Application()
    script.then(*replies)
    app.router.add_get("/{path:.*}", script.answer)
    async with TestServer(app, host="127.0.0.1") as server:
        url, tls = f"http://127.0.0.1:{server.port}", ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        kube = Kube(lambda: Credentials(url, token(), tls), "test")
        async with kube, asyncio.TaskGroup() as tasks:
            yield script, Watches(kube, tasks)
