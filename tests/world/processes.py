"""The world, and the services' processes in it."""

import asyncio
import contextlib
import functools
from unittest import mock

from structlog.processors import format_exc_info
from structlog.testing import capture_logs

from netsteady.aws import session
from netsteady.base.flags import parse_settings
from netsteady.controller.manager import Manager
from netsteady.kube.lease import Term
from netsteady_sandbox.aws import ACCOUNT, REGION, VPC, Aws
from netsteady_sandbox.product import CLUSTER_NAME

from .account import Account, Sdk, attempt
from .apiserver import ApiServer, Client
from .clock import START, Clock, Loop
from .feed import Feed

_IN_AWS = [f"--cluster-name={CLUSTER_NAME}", f"--aws-region={REGION}", f"--aws-vpc-id={VPC}"]
_FLAGS = {"readiness": _IN_AWS, "lattice": [*_IN_AWS, f"--aws-account-id={ACCOUNT}"]}


@contextlib.contextmanager
def simulation(start=START):
    """Gives an event loop on the simulated clock, whose `logs` has what the product logs."""
    clock = Clock(start)
    read = lambda: clock.now  # noqa: E731
    with (
        mock.patch.multiple("time", monotonic=read, time=read),
        mock.patch("netsteady.controller.runtime.Follower", Feed),
        mock.patch("netsteady.aws.session.attempt", attempt),
        capture_logs(processors=[format_exc_info]) as logs,
        asyncio.Runner(loop_factory=lambda: Loop(clock)) as runner,
    ):
        loop = runner.get_loop()
        loop.logs = logs
        yield loop


def simulate(main):
    with simulation() as loop:
        return loop.run_until_complete(main)


def simulated(test):
    """Runs an `async def` test on the simulated clock, where `asyncio.sleep` costs nothing."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        simulate(test(*args, **kwargs))

    return run


class World:
    """A cluster and an AWS account, which outlast the processes that `start` makes."""

    def __init__(self, aws=None):
        self.api, self.aws = ApiServer(), aws or Aws(listen=False)
        self.account = Account(self.aws)

    def settings(self, service_type, *flags):
        """Without election, unless the flags have --leader-elect and a namespace for the Lease."""
        usual = ["--leader-elect=false", *_FLAGS.get(service_type.name, ())]
        return parse_settings(service_type.settings_type, [*usual, *flags], {})

    def start(self, service_type, settings=None):
        """The process remembers nothing, and begins to work at the caller's next `await`."""
        return Process(self, service_type, settings or self.settings(service_type))

    def clients(self):
        """The product's clients for Kubernetes and AWS, for a test of one part of a service."""
        with mock.patch("netsteady.aws.session.Sdk", lambda *_: Sdk(self.account)):
            return Client(self.api), session.Aws(REGION)

    @contextlib.asynccontextmanager
    async def running(self, service_type, settings=None):
        process = self.start(service_type, settings)
        try:
            await asyncio.sleep(0.002)
            yield process
        finally:
            await process.kill()


class Process:
    def __init__(self, world, service_type, settings):
        self.kube, self._sdk = Client(world.api), Sdk(world.account)
        with mock.patch("netsteady.aws.session.Sdk", lambda *_: self._sdk):
            self.manager = Manager(service_type, settings, self.kube)
        self.service, self.runtime = self.manager.service, self.manager.runtime
        self.feed = self.runtime.feed
        self.feed.connect(world.api)
        self._stop = asyncio.Event()
        self.task = asyncio.get_running_loop().create_task(self.manager.run(self._stop))

    async def stop(self):
        """As on SIGTERM: writes in flight end, and the Lease is released."""
        self._stop.set()
        await self.task
        self.kube.connected = self._sdk.connected = False

    def crash(self):
        """Nothing more is sent, though a call that is on its way to AWS still arrives."""
        self.kube.connected = self._sdk.connected = False
        self.task.cancel()

    async def kill(self):
        """Raises what ended the process, if it had ended by itself."""
        self.crash()
        await asyncio.wait([self.task])
        if not self.task.cancelled():
            self.task.result()

    def lead(self, term: Term | None, holds=""):
        """For a process without election: begin this term, or with None, stand by."""
        self.runtime.elector = mock.Mock(term=term, stored_holds=holds)
        self.runtime.term_changed()

    def problems(self):
        return sorted((listed.key.name, listed.problem.reason) for listed in self.manager.problems())

    def metric(self, name, /, **labels):
        samples = (sample for family in self.service.collect() for sample in family.samples)
        named = (sample for sample in samples if sample.name == name)
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())
