"""The pages of a list, each asked for while the one before is still on its way."""

import asyncio
import re
from collections.abc import AsyncGenerator, Mapping

import msgspec

from netsteady.kube.client import PAGE_SIZE, Kube, ListMeta

_TIMEOUT = 70
_AHEAD = 2  # requests under way at once
# Built-in kinds have the list's metadata before its items. Custom resources have it after them.
_HEAD = re.compile(rb'\{"kind":"\w+","apiVersion":"[\w./-]+","metadata":(\{[^{}]*\}),"items":')


class _Page(msgspec.Struct):
    metadata: ListMeta


class _Request:
    def __init__(self, kube: Kube, path: str, params: Mapping[str, str]) -> None:
        self.next_token: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.body = asyncio.create_task(self._read(kube, path, params))
        self.body.add_done_callback(self._ended)

    async def _read(self, kube: Kube, path: str, params: Mapping[str, str]) -> bytes:
        chunks: list[bytes] = []
        async with kube.stream("GET", path, params, timeout=_TIMEOUT) as reply:
            async for chunk in reply.content.iter_any():
                if not chunks and (head := _HEAD.match(chunk)):
                    self.next_token.set_result(msgspec.json.decode(head[1], type=ListMeta).next_token)
                chunks.append(chunk)
        body = b"".join(chunks)
        if not self.next_token.done():
            self.next_token.set_result(msgspec.json.decode(body, type=_Page).metadata.next_token)
        return body

    def _ended(self, body: "asyncio.Task[bytes]") -> None:
        if not body.cancelled():
            body.exception()  # or asyncio would log one that an earlier page's failure left unread
        if not self.next_token.done():
            self.next_token.set_result("")


async def pages(kube: Kube, path: str, selectors: Mapping[str, str]) -> AsyncGenerator[bytes, None]:
    """In order. With no resourceVersion, which makes the list a consistent read.

    The API server spends longer on encoding a page than we do on decoding it, so the two overlap.
    """
    params = {**selectors, "limit": str(PAGE_SIZE)}
    requests = [_Request(kube, path, params)]
    try:
        while requests:
            while len(requests) < _AHEAD and (token := await asyncio.shield(requests[-1].next_token)):
                requests.append(_Request(kube, path, params | {"continue": token}))
            yield await requests[0].body
            del requests[0]
    finally:
        for request in requests:
            request.body.cancel()
