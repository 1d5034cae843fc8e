"""Servers on loopback that stand for pods, where no pod can run."""

from collections.abc import Callable

from aiohttp import web


class EchoPod:
    """Answers every request, health checks too, with `status` and a JSON account of what it was sent."""

    def __init__(self, name: str, stop: Callable[[], None]) -> None:
        self.name = name
        self.status = 200
        self.port = 0  # on loopback
        self.stop = stop  # from then on, its address refuses connections

    async def answer(self, request: web.BaseRequest) -> web.Response:
        seen = {"method": request.method, "path": request.raw_path, "host": request.host}
        headers = {name.lower(): value for name, value in request.headers.items()}
        return web.json_response({"pod": self.name, **seen, "headers": headers}, status=self.status)
