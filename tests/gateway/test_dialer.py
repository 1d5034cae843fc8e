import asyncio

from netsteady_gateway.dialer import Dialer, replica
from tests.coroutines import until


async def test_a_dialer_ends_when_it_is_cancelled_just_as_its_stream_fails():
    dialer, streams = Dialer("g", replica("s=127.0.0.1:1"), None, None), []

    async def stream():
        streams.append(cut := asyncio.get_running_loop().create_future())
        try:
            await cut
        finally:
            if len(streams) == 1:
                raise TimeoutError

    async def feed():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(stream())

    dialer._feed = feed
    dialling = asyncio.create_task(dialer.run())
    await until(lambda: streams)
    dialling.cancel()
    await until(lambda: dialling.done() or len(streams) > 1)
    assert dialling.cancelled()
