"""The gateway at work: a dialer for each replica, and the watches that they share."""

import asyncio
import contextlib
import secrets
import socket
from collections import Counter
from collections.abc import Iterator, Set

from prometheus_client import Metric

from netsteady.base.logs import log
from netsteady.base.metrics import gauge
from netsteady.feed.interest import State
from netsteady.kube.client import Kube
from netsteady.model.errors import KubeError
from netsteady.serve.tls import Certificates
from netsteady_gateway.dialer import Dialer, Replica
from netsteady_gateway.discovery import discover
from netsteady_gateway.settings import Settings
from netsteady_gateway.watches import Watches

_PROBE_PERIOD, _RETRY_PERIOD = 5, 1


class Gateway:
    def __init__(self, settings: Settings, kube: Kube, certificates: Certificates | None) -> None:
        self.name = f"{socket.gethostname()}_{secrets.token_hex(3)}"
        self.problem = "the API server has not answered yet"
        self._settings, self._kube, self._certificates = settings, kube, certificates
        self._tasks = asyncio.TaskGroup()
        self.watches = Watches(kube, self._tasks)
        self._dialers: dict[Replica, tuple[Dialer, asyncio.Task[None]]] = {}

    def dialers(self) -> list[Dialer]:
        return [dialer for dialer, _ in self._dialers.values()]

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._probe_api_server())
            if self._settings.services:
                self._dial(set(self._settings.services))
                return
            async with contextlib.aclosing(discover(self.watches, self._settings.namespace)) as discovered:
                async for replicas in discovered:
                    self._dial(
                        {replica for replica in replicas if self._certificates or replica.address.is_loopback}
                    )

    def gauges(self) -> Iterator[Metric]:
        states = Counter({(state,): 0 for state in State})
        states.update((watch.state,) for watch in self.watches)
        yield gauge("netsteady_gateway_watches", "Watches in each state", ("state",), states.items())
        feeds: Counter[tuple[str, ...]] = Counter()
        waiting: Counter[tuple[str, ...]] = Counter()
        for dialer in self.dialers():
            session = dialer.session
            state = "down" if not session else "followed" if session.followed else "standby"
            feeds[dialer.target.service, state] += 1
            waiting[dialer.target.service,] += session.waiting_keys if session else 0
        yield gauge("netsteady_gateway_feeds", "Replicas dialled", ("service", "state"), feeds.items())
        yield gauge("netsteady_gateway_waiting_keys", "Changes not yet sent", ("service",), waiting.items())

    def _dial(self, replicas: Set[Replica]) -> None:
        for gone in self._dialers.keys() - replicas:
            self._dialers.pop(gone)[1].cancel()
        for new in replicas - self._dialers.keys():
            dialer = Dialer(self.name, new, self.watches, self._certificates)
            self._dialers[new] = dialer, self._tasks.create_task(dialer.run())

    async def _probe_api_server(self) -> None:
        """A gateway that nobody follows has no watch to tell it."""
        while True:
            try:
                await self._kube.request("GET", "/version", timeout=_PROBE_PERIOD)
                self.problem = ""
            except KubeError as error:
                if self.problem != str(error):
                    log.warning("waiting for the API server", cause=str(error))
                self.problem = str(error)
            await asyncio.sleep(_RETRY_PERIOD if self.problem else _PROBE_PERIOD)
