"""How fast readiness serves a few rollouts among many settled bindings, within AWS's request limits."""

import argparse
import json
import random
import statistics
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.measure import print_table
from netsteady_sandbox.api import Api, Object, manifest
from netsteady_sandbox.aws import Aws, Call
from netsteady_sandbox.cluster import Cluster
from netsteady_sandbox.polling import eventually
from netsteady_sandbox.product import Product

GATE = "target-health.elbv2.k8s.aws/"
SETTLED, ROLLING = "settled", "rolling"  # namespaces
PATIENCE = 30
HEALTH_CHECKS = (1.0, 4.0)  # seconds from registration to health, drawn evenly
UNLIMITED = "--aws-api-throttle=Elastic Load Balancing v2:.=1000:1000"


class Moments:
    """When each thing first happened, for whichever thread waits for it."""

    def __init__(self) -> None:
        self._times: dict[tuple[str, str], float] = {}
        self._changed = threading.Condition()

    def note(self, what: str, name: str, when: float) -> None:
        with self._changed:
            self._times.setdefault((what, name), when)
            self._changed.notify_all()

    def wait(self, what: str, name: str) -> float:
        with self._changed:
            if not self._changed.wait_for(lambda: (what, name) in self._times, PATIENCE):
                raise TimeoutError(f"no {what} for {name} within {PATIENCE} s")
            return self._times[what, name]


@dataclass
class Phase:
    to_open: list[float] = field(default_factory=list)
    to_deregister: list[float] = field(default_factory=list)
    pods: list[str] = field(default_factory=list)
    reads_a_second: float = 0
    throttled: int = 0


class App:
    """A binding, its Service and its pods. It plays the kubelet and the EndpointSlice controller."""

    def __init__(self, api: Api, aws: Aws, namespace: str, number: int) -> None:
        self._api, self._namespace, self._number = api, namespace, number
        self.name, self._born = f"{namespace}-{number}", 0
        self.group = aws.elb.create_group(self.name, drained_after=5)
        self._endpoints: list[Object] = []
        self._chance = random.Random(self.name)  # for all phases, or each would repeat the first one's luck

    def create(self) -> None:
        """With one pod, which is already a healthy target."""
        address = self._add_pod(ready=True)[1]
        self.group.register([{"Id": address, "Port": 8080}])
        self.group.set_health("healthy")
        service = {"clusterIP": "None", "ports": [{"name": "http", "port": 80}]}
        binding = {"serviceRef": {"name": self.name, "port": 80}, "targetType": "ip"}
        self._api.apply(
            manifest("v1", "Service", self.name, self._namespace, spec=service),
            manifest(
                "discovery.k8s.io/v1", "EndpointSlice", self.name, self._namespace,
                metadata={"labels": {"kubernetes.io/service-name": self.name}},
                addressType="IPv4", ports=[{"name": "http", "port": 8080}], endpoints=self._endpoints,
            ),
            manifest(
                "elbv2.k8s.aws/v1beta1", "TargetGroupBinding", self.name, self._namespace,
                spec=binding | {"targetGroupARN": self.group.arn},
            ),
        )  # fmt: skip

    def roll(self, until: float, moments: Moments, phase: Phase) -> None:
        """Replace the pod again and again, as a Deployment with a surge of one does."""
        while time.monotonic() < until:
            name, address = self._add_pod(ready=False)
            self._publish()
            moments.wait("RegisterTargets", f"{self.group.arn} {address}")
            time.sleep(self._chance.uniform(*HEALTH_CHECKS))
            healthy = time.monotonic()
            self.group.set_health("healthy", f"{address}:8080")
            phase.to_open.append(moments.wait("open gate", name) - healthy)
            phase.pods.append(name)

            old, new = self._endpoints
            new["conditions"] = {"ready": True}
            self._publish()
            time.sleep(self._chance.uniform(0, 0.2))
            old["conditions"] = {"ready": False, "terminating": True}
            terminating = time.monotonic()
            self._publish()
            arrival = moments.wait("DeregisterTargets", f"{self.group.arn} {old['addresses'][0]}")
            phase.to_deregister.append(arrival - terminating)
            self._api.delete("Pod", old["targetRef"]["name"], self._namespace)
            self._endpoints = [new]

    def _add_pod(self, *, ready: bool) -> tuple[str, str]:
        self._born += 1
        name, address = f"{self.name}-{self._born}", f"10.0.{self._born % 256}.{self._number % 250 + 1}"
        gate = GATE + self.name
        containers = [{"name": "app", "image": "app", "ports": [{"containerPort": 8080}]}]
        spec = {"nodeName": "node", "containers": containers, "readinessGates": [{"conditionType": gate}]}
        true = ("ContainersReady", "Ready", gate) if ready else ("ContainersReady",)
        status = {"conditions": [{"type": kind, "status": "True"} for kind in true]}
        pod = self._api.apply(manifest("v1", "Pod", name, self._namespace, spec=spec, status=status))
        reference = {"kind": "Pod", "name": name, "uid": pod["metadata"]["uid"]}
        self._endpoints.append(
            {"addresses": [address], "targetRef": reference, "conditions": {"ready": ready}}
        )
        return name, address

    def _publish(self) -> None:
        self._api.patch("EndpointSlice", self.name, {"endpoints": self._endpoints}, self._namespace)


def watch_gates(cluster: Cluster, moments: Moments) -> None:
    """Runs until the API server stops."""
    reply = cluster.http.get(
        cluster.path("Pod", "", ROLLING), params={"watch": "true", "resourceVersion": "0"}, stream=True
    )
    try:
        for line in reply.iter_lines(chunk_size=None):
            pod = json.loads(line)["object"]
            conditions = pod.get("status", {}).get("conditions", ())
            if any(
                condition["type"].startswith(GATE) and condition["status"] == "True"
                for condition in conditions
            ):
                moments.note("open gate", pod["metadata"]["name"], time.monotonic())
    except OSError:
        return


def impose_limits(aws: Aws, moments: Moments, latency: float) -> None:
    def answer(call: Call, proceed: Callable[[], Object]) -> Object:
        time.sleep(latency / 2)
        arrival, reply = time.monotonic(), proceed()
        for target in call.params.get("Targets", ()):
            moments.note(call.operation, f"{call.params['TargetGroupArn']} {target['Id']}", arrival)
        time.sleep(latency / 2)
        return reply

    aws.intercept = answer
    aws.throttle("elasticloadbalancing", "Register|Deregister", rate=4, burst=20)
    aws.throttle("elasticloadbalancing", ".", rate=10, burst=40)  # the account's, which reads alone can empty


def roll(apps: list[App], aws: Aws, moments: Moments, seconds: float) -> Phase:
    phase, first_call, began = Phase(), len(aws.calls), time.monotonic()
    with ThreadPoolExecutor(len(apps)) as threads:
        list(threads.map(lambda app: app.roll(began + seconds, moments, phase), apps))
    calls = aws.calls[first_call:]
    reads = sum(call.operation == "DescribeTargetHealth" for call in calls)
    phase.reads_a_second = reads / (time.monotonic() - began)
    phase.throttled = sum(call.error == "Throttling" for call in calls)
    return phase


def populate(cluster: Cluster, aws: Aws, counts: dict[str, int]) -> dict[str, list[App]]:
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    cluster.apply(manifest("v1", "Node", "node", status=ready))
    apps = defaultdict(list)
    for namespace, count in counts.items():
        cluster.apply(manifest("v1", "Namespace", namespace))
        apps[namespace] = [App(cluster, aws, namespace, number) for number in range(count)]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(App.create, [*apps[SETTLED], *apps[ROLLING]]))
    return apps


def measure(cluster: Cluster, aws: Aws, product: Product, args: argparse.Namespace) -> None:
    apps, moments = populate(cluster, aws, {SETTLED: args.settled, ROLLING: args.rolling}), Moments()
    product.start(readiness=[UNLIMITED])
    adopted = args.settled + args.rolling
    eventually(
        lambda: product["readiness"].metric("netsteady_writes_total", action="UpdateStatus") >= adopted, 600
    )
    product.settle(3)
    product.kill()

    impose_limits(aws, moments, args.aws_latency)
    threading.Thread(target=watch_gates, args=(cluster, moments), daemon=True).start()
    cluster.audit.forget()
    first_call = len(aws.calls)
    product.start(readiness=[])
    restarted = time.monotonic()
    phases = [roll(apps[ROLLING], aws, moments, args.seconds)]

    def groups(calls: list[Call]) -> list[Any]:
        return [call.params.get("TargetGroupArn") for call in calls if not call.error]

    settled = {app.group.arn for app in apps[SETTLED]}
    eventually(lambda: settled <= set(groups(aws.calls[first_call:])), PATIENCE + args.settled)
    swept = time.monotonic() - restarted
    phases.append(roll(apps[ROLLING], aws, moments, args.seconds))

    writes = [request for request in cluster.audit.read() if request.verb not in ("get", "list", "watch")]
    to_aws = groups([call for call in aws.calls[first_call:] if call.mutates])
    needless = sum(write.namespace == SETTLED for write in writes) + sum(arn in settled for arn in to_aws)
    patches = Counter(write.name for write in writes if write.resource == "pods/status")
    report(phases, patches, needless, swept, args)


def report(
    phases: list[Phase], patches: Counter[str], needless: int, swept: float, args: argparse.Namespace
) -> None:
    def p95(values: list[float]) -> float:
        return statistics.quantiles(values, n=20, method="inclusive")[-1]

    rows: list[tuple[str, Callable[[Phase], str], str]] = [
        ("Pods replaced", lambda p: str(len(p.pods)), ""),
        ("Healthy to gate True, median", lambda p: f"{statistics.median(p.to_open):.2f} s", "1.5 s"),
        ("Healthy to gate True, p95", lambda p: f"{p95(p.to_open):.2f} s", ""),
        (
            "Terminating to deregistered, median",
            lambda p: f"{statistics.median(p.to_deregister) * 1e3:.0f} ms",
            "",
        ),
        ("Terminating to deregistered, p95", lambda p: f"{p95(p.to_deregister) * 1e3:.0f} ms", "250 ms"),
        ("Terminating to deregistered, most", lambda p: f"{max(p.to_deregister) * 1e3:.0f} ms", ""),
        ("Patches per pod, most", lambda p: str(max(patches[name] for name in p.pods)), "2"),
        ("Health reads a second", lambda p: f"{p.reads_a_second:.1f}", ""),
        ("Calls throttled", lambda p: str(p.throttled), ""),
    ]
    print_table(
        f"readiness: {args.rolling} bindings rolling among {args.settled} settled ones",
        ("", "After a restart", "Steady", "Target"),
        [(name, *map(cell, phases), target) for name, cell, target in rows],
    )
    print(f"\nWrites for the settled bindings, from the restart on: {needless} (target 0).")
    print(f"Every group had been read {swept:.0f} s after the restart.")


def run(args: argparse.Namespace) -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        Cluster(Path(home), crds=["TargetGroupBinding"]) as cluster,
        Aws() as aws,
        Product(cluster, aws) as product,
    ):
        measure(cluster, aws, product, args)
