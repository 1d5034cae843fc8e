"""netsteady's processes as children, started and inspected only from outside."""

import functools
import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import grpc
import requests
from prometheus_client.parser import text_string_to_metric_families

from netsteady.v1.controller_pb2 import PlanRequest, PlanResponse
from netsteady.v1.controller_pb2_grpc import ControllerServiceStub

from .api import Object
from .aws import ACCOUNT, REGION, Aws
from .cluster import SERVICES, Cluster
from .polling import eventually, stays
from .ports import free_address
from .process import Process
from .programs import program

NETSTEADY = (sys.executable, "-m", "netsteady_cli")
CLUSTER_NAME = "sandbox"


def account_flags(name: str, aws: Aws) -> tuple[str, ...]:
    """What readiness would otherwise ask of instance metadata."""
    return (f"--cluster-name={CLUSTER_NAME}", f"--aws-vpc-id={aws.elb.vpc}") if name == "readiness" else ()


def account_environment(name: str, aws: Aws) -> dict[str, str]:
    """The stand-ins' endpoint and keys, and what lattice would otherwise ask of instance metadata."""
    environment = aws.environment()
    if name != "lattice":
        return environment
    return {
        "REGION": REGION,
        "AWS_ACCOUNT_ID": ACCOUNT,
        "CLUSTER_VPC_ID": aws.elb.vpc,
        "CLUSTER_NAME": CLUSTER_NAME,
    } | environment


class Component(Process):
    """The gateway or a service. A flag in `flags` replaces the sandbox's own of that name."""

    def __init__(
        self,
        name: str,
        cluster: Cluster,
        aws: Aws,
        flags: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        given = {flag.partition("=")[0] for flag in flags}
        usual = [
            f"--kubeconfig={cluster.kubeconfig(name)}",
            f"--listen={free_address()}",
            f"--metrics-listen={free_address()}",
            *(() if "--tls-dir" in given else ["--plaintext"]),
            *account_flags(name, aws),
            *(["--rule-settle-time=1s"] if name == "lattice" else ()),  # no client lags behind the stand-in
        ]
        flags = [*(flag for flag in usual if flag.partition("=")[0] not in given), *flags]
        values = dict(flag.partition("=")[::2] for flag in flags)
        self.name, self.address, self.metrics_address = name, values["--listen"], values["--metrics-listen"]
        log = cluster.home / f"{name}-{self.address.rpartition(':')[2]}.log"
        super().__init__([*NETSTEADY, name, *flags], log, account_environment(name, aws) | dict(env or {}))
        self._channel: grpc.Channel | None = None

    def stop(self, number: signal.Signals = signal.SIGKILL) -> int | None:
        code = super().stop(number)
        if self._channel:
            # Kept across a restart, it would sit out its reconnection back-off.
            self._channel.close()
            self._channel = None
        return code

    def fetch(self, path: str) -> requests.Response:
        with requests.Session() as http:
            http.trust_env = False
            return http.get(f"http://{self.metrics_address}{path}", timeout=10)

    def wait(self, path: str = "/readyz") -> None:
        self.await_ready(lambda: self.fetch(path).ok, 60)

    def metric(self, name: str, /, **labels: str) -> float:
        """The sum of the samples with this name and these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.fetch("/metrics").text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def logs(self, **fields: object) -> list[Object]:
        """The JSON log records that have these fields, over every start."""
        lines = self.output().splitlines(keepends=True)
        records = (json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n"))
        return [record for record in records if fields.items() <= record.items()]

    @property
    def channel(self) -> grpc.Channel:
        """A plaintext channel for the generated stubs, open until the next `stop`."""
        if self._channel is None:
            options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
            self._channel = grpc.insecure_channel(self.address, options)
        return self._channel

    def plan(self, key: str) -> PlanResponse:
        """What the service would write for a key such as "Node/a". Raises `grpc.RpcError`."""
        return ControllerServiceStub(self.channel).Plan(PlanRequest(key=key), timeout=30)

    def grpcurl(self, *words: str, data: Any = None) -> subprocess.CompletedProcess[str]:
        request = [] if data is None else ["-d", json.dumps(data)]
        argv = [str(program("grpcurl")), "-plaintext", "-max-time", "30", *request, self.address, *words]
        return subprocess.run(argv, env=self.env, capture_output=True, text=True)


class Product:
    """The services that a caller names and the gateway that feeds them, each a process of its own."""

    def __init__(self, cluster: Cluster, aws: Aws) -> None:
        self.cluster, self.aws = cluster, aws
        self.components: dict[str, Component] = {}

    def __getitem__(self, label: str) -> Component:
        return self.components[label]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def add(self, label: str, *flags: str, env: Mapping[str, str] | None = None) -> Component:
        """Prepare "ipam", or a further replica such as "ipam-2", in place of any with that label."""
        if label in self.components:
            self.kill(label)
        self.components[label] = Component(label.partition("-")[0], self.cluster, self.aws, flags, env)
        return self[label]

    def routes(self) -> tuple[str, ...]:
        """The flags that point a gateway at every service replica."""
        components = self.components.values()
        return tuple(
            f"--service={component.name}={component.address}"
            for component in components
            if component.name in SERVICES
        )

    def start(
        self,
        replicas: int = 1,
        *,
        gateways: int = 1,
        gateway: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        wait: bool = True,
        **services: Sequence[str],
    ) -> None:
        """Start each named service with its extra flags, as in `start(ipam=["--dry-run"], lattice=[])`.

        Replicas elect a leader only if there are several. A later call replaces the gateway and the
        services that it names, and leaves the rest as they are.
        """
        election = "--leader-election-namespace=default" if replicas > 1 else "--leader-elect=false"
        labels = []
        for name, flags in services.items():
            for label in _labels(name, replicas):
                self.add(label, election, *flags, env=env)
                labels.append(label)
        for label in _labels("gateway", gateways):
            self.add(label, *self.routes(), *gateway, env=env)
            labels.append(label)
        self.resume(*labels, wait=wait)

    def kill(self, *labels: str) -> None:
        """SIGKILL the named components, or all of them."""
        for label in labels or self.components:
            self[label].stop()

    def resume(self, *labels: str, wait: bool = True) -> None:
        """Start the named components, or all, that are not running, and wait until they are ready."""
        started = [self[label].start() for label in labels or self.components if not self[label].running]
        for component in started if wait else ():
            component.await_ready(functools.partial(self._ready, component, started), 60)

    @staticmethod
    def _ready(component: Component, started: Sequence[Component]) -> bool:
        # A service would wait for ever on a gateway that died while starting.
        for other in started:
            if not other.running:
                other.wait()
        return component.fetch("/readyz").ok

    def writes(self) -> tuple[str, ...]:
        """Every write so far, to Kubernetes (Events too, Leases not) and to AWS."""
        return self.cluster.writes() + self.aws.writes()

    def settle(self, seconds: float = 1.5) -> None:
        """Wait until nothing has been written for `seconds`."""

        def quiet() -> bool:
            before = self.writes()
            time.sleep(seconds)
            return self.writes() == before

        eventually(quiet, 60, "an end to the writes")

    def assert_no_writes(self, during: Callable[[], object] = lambda: None, seconds: float = 3) -> None:
        """Once settled, `during` and the seconds after it must cause no write at all."""
        self.settle()
        to_kubernetes, to_aws = len(self.cluster.writes()), len(self.aws.writes())
        during()
        stays(lambda: self.cluster.writes()[to_kubernetes:] + self.aws.writes()[to_aws:], (), seconds)

    def restart(self) -> None:
        self.kill()
        self.resume()

    def assert_restart_writes_nothing(self) -> None:
        self.assert_no_writes(self.restart)


def _labels(name: str, replicas: int) -> list[str]:
    return [name if number == 1 else f"{name}-{number}" for number in range(1, replicas + 1)]
