"""The load balancers: their listeners, the loop that checks targets, and the lag."""

import asyncio
import itertools
import math
import socket
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from functools import partial
from typing import Any, Self, TypeVar

from aiohttp import web

from ..calls import Json
from ..elb import Group
from ..endpoint import Aws
from ..health import HealthCheck
from ..lattice.traffic import matches
from . import checks
from .lag import Lags, Tables
from .network import Network
from .pods import EchoPod
from .table import Address, Table, snapshot

T = TypeVar("T")
Handler = Callable[[web.BaseRequest], Awaitable[web.Response]]

_TICK = 0.1


class DataPlane:
    """Carries requests from the moment it is made until `stop`, and decides the health of Lattice's targets
    and of those of each ELB group that it listens for.

    Requests follow every change of targets, health and rules `lag` seconds late: one figure, or one for each
    kind of load balancer. No health check waits longer than `longest_interval` for the next. Only a `direct`
    one dials targets at their own addresses, so use that, and a `host` other than loopback, only inside a
    network namespace with no route out.
    """

    def __init__(
        self,
        aws: Aws,
        *,
        lag: float | Lags = 0,
        longest_interval: float = math.inf,
        direct: bool = False,
        host: str = "127.0.0.1",
    ) -> None:
        self.lag, self.longest_interval = lag, longest_interval
        self._aws, self._host = aws, host
        self._groups: dict[str, Group] = {}  # by ARN: those that have a load balancer
        self._lattice_urls: dict[int, str] = {}
        self._own_lags: dict[str, float] = {}  # by ARN: of the groups that do not lag as their kind does
        self._tables = Tables(self._snapshot())
        self._turns: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)  # by group
        self._credit: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by forward action, then group
        self._runners: list[web.ServerRunner] = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="dataplane", daemon=True)
        self._thread.start()
        aws.lattice.dialled = True
        self._run(self._start(direct))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Raises whatever went wrong inside, since that would have looked like a target's fault."""
        try:
            self._run(self._stop())
        finally:
            self._aws.lattice.dialled = False
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def listen(self, group: Group, *, source: str = "", lag: float | None = None) -> str:
        """Puts a load balancer in front of an ELB group, and returns its URL. With a `source`, a security
        group's id or a CIDR, it reaches a target only while a rule on the target's interface names that.
        A `lag` replaces that of the group's kind."""
        if lag is not None:
            self._own_lags = self._own_lags | {group.arn: lag}
        group.health_check = group.health_check or HealthCheck()
        group.healthy_after, group.in_use = None, True
        self._network.sources[group.arn] = source
        self._groups = self._groups | {group.arn: group}

        async def forward(request: web.BaseRequest) -> web.Response:
            return await self._forward(request, self._table(self._lag_of(group)), group.arn)

        return f"http://{self._host}:{self._run(self._serve(forward, self._host))}"

    def has_caught_up(self, front: Group | str) -> bool:
        """Whether requests follow every change so far, for an ELB group or a Lattice service's name."""

        async def check() -> bool:
            self._remember()
            now = time.monotonic()
            if isinstance(front, str):
                return self._tables.unchanged_since(now - self._lags.lattice, lambda table: table.of(front))
            moment = now - self._lag_of(front)
            return self._tables.unchanged_since(moment, lambda table: table.groups.get(front.arn))

        return self._run(check())

    def lattice_url(self, port: int = 80) -> str:
        """The URL of every Lattice listener on a port. A request's Host header picks the service."""
        if port not in self._lattice_urls:
            own = self._run(self._serve(partial(self._route, port), self._host))
            self._lattice_urls[port] = f"http://{self._host}:{own}"
        return self._lattice_urls[port]

    def add_pod(self, target: str, name: str = "", answer: Handler | None = None) -> EchoPod:
        """Starts a server on loopback that gets whatever is sent to `target`, which is "address:port"."""
        host, _, port = target.rpartition(":")
        address = Address(host, int(port))

        def stop() -> None:
            if self._network.pods.get(address) == pod.port:
                del self._network.pods[address]

        pod = EchoPod(name or target, stop)
        pod.port = self._network.pods[address] = self._run(self._serve(answer or pod.answer, "127.0.0.1"))
        return pod

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self, direct: bool) -> None:
        self._network = Network(self._aws.ec2, direct)
        self._watching = asyncio.create_task(self._watch())

    async def _stop(self) -> None:
        self._watching.cancel()
        await asyncio.wait([self._watching])
        await asyncio.gather(*(runner.cleanup() for runner in self._runners))
        await self._network.close()
        if not self._watching.cancelled():
            self._watching.result()

    async def _serve(self, handler: Handler, host: str) -> int:
        runner = web.ServerRunner(web.Server(handler, access_log=None), shutdown_timeout=0.1)
        self._runners.append(runner)
        await runner.setup()
        listening = socket.create_server((host, 0))
        await web.SockSite(runner, listening).start()
        return int(listening.getsockname()[1])

    async def _watch(self) -> None:
        records: dict[object, checks.Record] = {}
        async with asyncio.TaskGroup() as probes:
            while True:
                now, earlier, records = time.monotonic(), records, {}
                for subject in self._subjects():
                    interval = min(subject.check.interval, self.longest_interval)
                    record = records[subject.key] = earlier.get(subject.key) or checks.Record(now + interval)
                    if record.due <= now:
                        record.due = now + interval
                        probes.create_task(self._probe(subject, record))
                self._remember()
                await asyncio.sleep(_TICK)

    def _subjects(self) -> Iterator[checks.Subject]:
        for group in self._groups.values():
            yield from checks.of_elb(group, self._aws.ec2)
        yield from checks.of_lattice(self._aws.lattice)

    async def _probe(self, subject: checks.Subject, record: checks.Record) -> None:
        passed = await self._network.passes(subject.key[0], subject.address, subject.check)
        if record.note(passed, subject.check):
            subject.report(passed)

    def _snapshot(self) -> Table:
        existing = [group for arn, group in self._groups.items() if arn in self._aws.elb.groups]
        return snapshot(existing, self._aws.ec2, self._aws.lattice)

    @property
    def _lags(self) -> Lags:
        return self.lag if isinstance(self.lag, Lags) else Lags(self.lag, self.lag, self.lag)

    def _lag_of(self, group: Group) -> float:
        return self._own_lags.get(group.arn, self._lags.of(group))

    def _remember(self) -> None:
        self._tables.add(time.monotonic(), self._snapshot(), max(*self._lags, *self._own_lags.values()))

    def _table(self, lag: float) -> Table:
        if not lag:
            self._remember()
        return self._tables.at(time.monotonic() - lag)

    async def _route(self, port: int, request: web.BaseRequest) -> web.Response:
        table = self._table(self._lags.lattice)
        listener = table.listeners.get((request.host.partition(":")[0].lower(), port))
        if not listener:
            return web.Response(
                status=404, text=f"no service in a network listens at {request.host} on {port}"
            )
        if not listener.open:
            return web.Response(status=403, text="the auth policy does not let an unsigned request in")
        asked = request.method, request.raw_path.partition("?")[0], dict(request.headers)
        action = next(rule["action"] for rule in listener.rules if matches(rule, *asked))
        if "fixedResponse" in action:
            return web.Response(status=action["fixedResponse"]["statusCode"], text="a fixed response")
        return await self._forward(request, table, self._weighted(action["forward"]["targetGroups"]))

    def _weighted(self, entries: list[Json]) -> str:
        """Smooth weighted round robin, so that any run of requests is shared out almost exactly."""
        weights = {entry["targetGroupIdentifier"]: entry["weight"] for entry in entries if entry["weight"]}
        credit = self._credit[str(weights)]
        credit.update(weights)
        chosen: str = max(weights, key=credit.__getitem__, default="")
        credit[chosen] -= sum(weights.values())
        return chosen

    async def _forward(self, request: web.BaseRequest, table: Table, group: str) -> web.Response:
        targets = table.groups.get(group)
        if not targets:
            return web.Response(status=503, text=f"no target to send to in {group or 'any group'}")
        return await self._network.forward(request, group, targets[next(self._turns[group]) % len(targets)])
