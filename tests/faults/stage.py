"""netsteady behind the proxy, with a world to serve and the means to wait for calm."""

import contextlib
import math
import signal
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from random import Random

from netsteady.v1.gateway_pb2 import ListFeedsRequest
from netsteady.v1.gateway_pb2_grpc import GatewayServiceStub
from netsteady_sandbox.aws import Aws
from netsteady_sandbox.cluster import SERVICES
from netsteady_sandbox.polling import eventually, settles
from netsteady_sandbox.product import NETSTEADY, Product
from netsteady_sandbox.proxy import Proxy
from netsteady_sandbox.webhooks import Webhooks
from tests.faults.scenes.base import PATIENCE
from tests.faults.traffic import Traffic
from tests.faults.world import World

LAUNCHER = sys.executable, str(Path(__file__).with_name("launcher.py"))
QUICK_LEASE = (
    "--leader-elect-lease-duration=5s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=500ms",
)
NAMESPACES = ("--leader-election-namespace=default", "--control-namespace=default")
# Resyncs and drift checks keep their long defaults, since they would cover up a lost wake-up.
FLAGS = {
    "readiness": ["--targetgroupbinding-requeue-duration=1s", "--handover-overlap=300ms"],
    "lattice": ["--rule-quota=30", "--handover-overlap=300ms"],
    "coordinator": ["--not-ready-grace=0"],
}


class Violation(AssertionError):
    pass


class Stage:
    """`patches` name changes that the launcher makes inside each process. A `cold` one starts none."""

    def __init__(
        self, cluster, seed, services=SERVICES, replicas=2, patches=(), lease=QUICK_LEASE, cold=False
    ):
        self.cluster, self.seed, self.services = cluster, seed, services
        self._began = time.monotonic()
        self.random = Random(f"faults {seed}")
        self.injected = Counter()
        # Held patches wait for the churn, so a fault that stops it and needs a patch must not overlap them.
        self.holding_patches = threading.Lock()
        self.crash_points = set()
        self.webhooks = {}
        self.lags = []
        self.paces = []  # a dependency's fault, and how long unrelated work took before it and in it
        self._replicas, self._patches, self._lease, self._cold = replicas, patches, lease, cold

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            # The proxy shares this interpreter with the oracles. It needs the GIL many times for one request,
            # and at the usual 5 ms each, that adds up to more than a Lease's renewal may take.
            stack.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(0.0005)
            self.aws = stack.enter_context(Aws(realistic=True))
            self.proxy = stack.enter_context(Proxy(self.cluster))
            self.proxy.lag = lambda request: sum(lag(request) for lag in self.lags.copy())
            self.product = stack.enter_context(Product(self.cluster, self.aws))
            self.world = World(self.cluster, self.aws, self.seed, self.services)
            self.traffic = Traffic(self.proxy, self.aws, self.world.scenes)
            for service in self.services:
                for label in self.replicas(service):
                    flags = [*NAMESPACES, *self._lease, *FLAGS.get(service, ())]
                    if service in ("readiness", "lattice"):
                        self.webhooks[label] = Webhooks(self.cluster)
                        flags += self.webhooks[label].flags
                    self._add(label, flags)
            for label in self.gateways:
                self._add(label, self.product.routes())
            if not self._cold:
                self.product.resume()
                self.await_recovery()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind, error, trace):
        self._stack.close()
        if error:
            error.add_note(f"seed {self.seed}, step {self.world.steps}; logs are in {self.cluster.home}")

    def _add(self, label, flags):
        apiserver = f"--apiserver={self.proxy.url(label)}"
        component = self.product.add(label, apiserver, *flags, env={"AWS_ACCESS_KEY_ID": label})
        if self._patches:
            component.argv[: len(NETSTEADY)] = [*LAUNCHER, ",".join(self._patches)]

    def say(self, text):
        print(f"{time.monotonic() - self._began:6.1f} s  {text}\n", end="", flush=True)  # from two threads

    def replicas(self, name):
        return [f"{name}-{number}" for number in range(1, self._replicas + 1)]

    @property
    def gateways(self):
        return self.replicas("gateway")

    def leader(self, service):
        return self.traffic.leaders[service][0]

    def leaders(self):
        return [self.leader(service) for service in self.services]

    def standbys(self):
        return [
            replica
            for name in self.services
            for replica in self.replicas(name)
            if replica != self.leader(name)
        ]

    def gateway_of(self, label):
        def followed(gateway):
            stub = GatewayServiceStub(self.product[gateway].channel)
            feeds = stub.ListFeeds(ListFeedsRequest(), timeout=PATIENCE, wait_for_ready=True).feeds
            return any(feed.followed and feed.address == self.product[label].address for feed in feeds)

        return eventually(lambda: next(filter(followed, self.gateways), None), PATIENCE, f"{label} being fed")

    def busiest_gateway(self):
        return max(self.gateways, key=lambda gateway: len(self.proxy.watches(gateway)))

    @contextlib.contextmanager
    def paused(self, *labels):
        for label in labels:
            self.traffic.excused_from[label] = math.inf
            self.product[label].send(signal.SIGSTOP)
        try:
            yield
        finally:
            for label in labels:
                self.traffic.excused_from[label] = time.monotonic()
                self.product[label].send(signal.SIGCONT)

    def await_that(self, condition, what):
        """A violation ends the wait, since it is likely to be why the condition would never hold."""
        eventually(lambda: self.traffic.violations or condition(), PATIENCE, what)
        self.check()

    def await_problem(self, service, reason, present=True):
        def as_expected():
            return (
                bool(self.product[self.leader(service)].metric("netsteady_problems", reason=reason))
                == present
            )

        self.await_that(
            as_expected, f"{service} {'reporting' if present else 'no longer reporting'} {reason}"
        )

    def await_successors(self, *labels):
        eventually(lambda: set(labels).isdisjoint(self.leaders()), PATIENCE, f"successors to {labels}")

    def await_recovery(self):
        """Every process is ready, with no restart that a fault did not ask for, and each service is led."""
        since = time.monotonic()

        def recovered():
            if any(not component.running for component in self.product.components.values()):
                return True  # for `check` to report
            for label, component in self.product.components.items():
                reply = component.fetch("/readyz")
                assert reply.ok, f"{label}: {reply.text}"
            return all(self.traffic.leaders[service][1] > since for service in self.services)

        eventually(recovered, PATIENCE, "recovery")
        self.check()

    def check(self):
        problems = self.traffic.violations + [
            f"{label} exited: {component.output()[-2000:]}"
            for label, component in self.product.components.items()
            if not component.running
        ]
        if problems:
            raise Violation("\n".join(problems[:5]))

    def await_calm(self):
        """With the churn stopped: all is as the specs ask, and nothing more is being written."""

        def unmet():
            time.sleep(0.5)
            self.world.tend()
            return [] if self.traffic.violations else self.world.unmet()

        def quiet():
            before = len(self.sound_writes())
            time.sleep(1)
            pending = sum(
                self.product[leader].metric("netsteady_pending_writes") for leader in self.leaders()
            )
            return len(self.sound_writes()) == before and not pending

        self.await_recovery()
        settles(unmet, [], PATIENCE)
        self.check()
        eventually(quiet, PATIENCE, "an end to the writes")
        settles(unmet, [], PATIENCE)
        self.check()

    def sound_writes(self):
        """The writes so far, but for those about an object that is meant to keep failing."""
        return [call for call in self.traffic.writes if not (call.about_broken_object or call.is_reminder)]
