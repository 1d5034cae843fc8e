"""A gateway inside a service's own process, for commands that run with nothing deployed."""

import asyncio
from collections.abc import AsyncIterator
from typing import TypeVar

from netsteady.controller.runtime import Runtime
from netsteady.v1.feed_pb2 import FeedRequest, FeedResponse
from netsteady_gateway.session import Session
from netsteady_gateway.watches import Watches

T = TypeVar("T")


async def feed_locally(runtime: Runtime) -> None:
    """Until cancelled. The messages are those of a real feed; only gRPC is left out."""
    while True:
        requests: asyncio.Queue[FeedRequest] = asyncio.Queue(1)
        responses: asyncio.Queue[FeedResponse] = asyncio.Queue()
        async with asyncio.TaskGroup() as tasks:
            session = Session("local", runtime.name, Watches(runtime.kube, tasks))
            feeding = tasks.create_task(session.run(_drain(responses), requests.put))
            await runtime.feed.serve(_drain(requests), responses.put)
            feeding.cancel()


async def _drain(queue: asyncio.Queue[T]) -> AsyncIterator[T]:
    while True:
        yield await queue.get()
