"""What one change costs the readiness process in CPU, with real servers."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench.measure import cpu_seconds, print_table
from netsteady_readiness.aws.elbv2 import READ_LAG
from netsteady_sandbox.api import Object, manifest
from netsteady_sandbox.aws import Aws
from netsteady_sandbox.aws.elb import Group
from netsteady_sandbox.cluster import Cluster
from netsteady_sandbox.polling import eventually
from netsteady_sandbox.product import Product

GATE = "target-health.elbv2.k8s.aws/"
FLAGS = ["--aws-api-throttle=Elastic Load Balancing v2:.=1000:1000", "--drift-check-period=1h"]
READY = {"conditions": [{"type": "Ready", "status": "True"}]}
_SLICE_SIZE = 100
_QUIET = 2.5  # seconds without a call to AWS, which covers the read that confirms a write
_PATIENCE = 600


class Bench:
    def __init__(self, cluster: Cluster, aws: Aws) -> None:
        self.cluster, self.aws = cluster, aws

    def create(self, objects: Sequence[Object]) -> list[Object]:
        with ThreadPoolExecutor(6) as threads:
            return list(threads.map(self.cluster.apply, objects))

    def bind(self, name: str, service: str, target_type: str, targets: list[Object]) -> Group:
        group = self.aws.elb.create_group(name, target_type, healthy_after=0, drained_after=0)
        group.quota = len(targets) + 10
        group.register(targets)
        spec = {
            "serviceRef": {"name": service, "port": 80},
            "targetType": target_type,
            "targetGroupARN": group.arn,
        }
        self.cluster.apply(manifest("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", name, spec=spec))
        return group

    @contextmanager
    def running(self, groups: int) -> Iterator[Callable[[Callable[[], None]], float]]:
        """Gives a function that makes a change, and returns the CPU seconds that it cost."""
        with Product(self.cluster, self.aws) as product:
            before = len(self.aws.calls)
            product.start(readiness=FLAGS)
            eventually(lambda: len(self.aws.calls) - before >= groups, _PATIENCE)
            time.sleep(READ_LAG + 2)  # a new leader reads its first groups again
            self._await_quiet(product)

            def cost(change: Callable[[], None]) -> float:
                began = cpu_seconds(product["readiness"])
                change()
                self._await_quiet(product)
                return cpu_seconds(product["readiness"]) - began

            yield cost

    def _await_quiet(self, product: Product) -> None:
        calls, spent = -1, 0.0
        # A process that is still working through replies is not quiet either.
        while calls != len(self.aws.calls) or cpu_seconds(product["readiness"]) - spent > 0.02:
            calls, spent = len(self.aws.calls), cpu_seconds(product["readiness"])
            time.sleep(_QUIET)


@contextmanager
def bench() -> Iterator[Bench]:
    with (
        tempfile.TemporaryDirectory() as home,
        Cluster(Path(home), crds=["TargetGroupBinding"]) as cluster,
        Aws() as aws,
    ):
        yield Bench(cluster, aws)


def _address(number: int) -> str:
    return f"10.0.{number // 250}.{number % 250 + 1}"


def _flapping_app(on: Bench, pods: int) -> Callable[[], None]:
    """A binding with so many serving pods. Gives a function that takes one endpoint out, or puts it back."""
    name = f"pods-{pods}"
    status = {"conditions": [{"type": kind, "status": "True"} for kind in ("ContainersReady", GATE + name)]}
    containers = [{"name": "app", "image": "app", "ports": [{"containerPort": 8080}]}]
    spec = {"nodeName": "node", "containers": containers, "readinessGates": [{"conditionType": GATE + name}]}
    made = on.create([manifest("v1", "Pod", f"{name}-{n}", spec=spec, status=status) for n in range(pods)])
    references = (
        {"kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]} for pod in made
    )
    endpoints = [
        {"addresses": [_address(n)], "targetRef": reference} for n, reference in enumerate(references)
    ]
    on.cluster.apply(manifest("v1", "Service", name, spec={"clusterIP": "None", "ports": [{"port": 80}]}))
    for start in range(0, pods, _SLICE_SIZE):
        body: Object = {
            "addressType": "IPv4",
            "ports": [{"port": 8080}],
            "endpoints": endpoints[start : start + _SLICE_SIZE],
        }
        labels = {"labels": {"kubernetes.io/service-name": name}}
        on.cluster.apply(
            manifest("discovery.k8s.io/v1", "EndpointSlice", f"{name}-{start}", metadata=labels, **body)
        )
    group = on.bind(name, name, "ip", [{"Id": _address(n), "Port": 8080} for n in range(pods)])

    def change() -> None:
        leaving = len(group.live()) == pods
        endpoints[0]["conditions"] = {"ready": not leaving, "terminating": leaving}
        on.cluster.patch("EndpointSlice", f"{name}-0", {"endpoints": endpoints[:_SLICE_SIZE]})
        eventually(lambda: len(group.live()) == pods - leaving, _PATIENCE)

    return change


def endpoint_changes(pods: int, changes: int = 10) -> None:
    def spaced(change: Callable[[], None]) -> None:
        for _ in range(changes):
            change()
            time.sleep(1.2)  # so that no two changes share a read

    with bench() as on:
        on.cluster.apply(manifest("v1", "Node", "node", status=READY))
        apps = [_flapping_app(on, size) for size in (pods, 10 * pods)]
        with on.running(len(apps)) as cost:
            for change in apps:  # the first changes also load botocore's models, and fill the caches
                change()
                cost(change)
            small, large = (cost(partial(spaced, change)) / changes for change in apps)
    row = f"{small * 1e3:.0f} ms", f"{large * 1e3:.0f} ms", f"{large / small:.1f}x"
    title = "readiness: CPU for one endpoint change in a binding that is changing (goal: 1.5x)"
    print_table(title, (f"{pods} pods", f"{10 * pods} pods", "Ratio"), [row])


def node_changes(bindings: int, nodes: int, changes: int = 2) -> None:
    def node(number: int) -> Object:
        spec = {"providerID": f"aws:///us-west-2a/i-{number:08}"}
        return manifest("v1", "Node", f"node-{number}", spec=spec, status=READY)

    with bench() as on:
        on.create([node(number) for number in range(nodes)])
        ports = [{"port": 80, "nodePort": 30080}]
        on.cluster.apply(manifest("v1", "Service", "web", spec={"type": "NodePort", "ports": ports}))
        targets = [{"Id": f"i-{number:08}", "Port": 30080} for number in range(nodes)]
        groups = [on.bind(f"nodes-{number}", "web", "instance", targets) for number in range(bindings)]

        def change() -> None:
            joining = len(groups[0].live()) == nodes
            if joining:
                on.cluster.apply(node(nodes))
            else:
                on.cluster.delete("Node", f"node-{nodes}")
            for group in groups:
                eventually(lambda: len(group.live()) == nodes + joining, _PATIENCE)  # noqa: B023

        with on.running(bindings) as cost:
            first, *later = (cost(change) for _ in range(1 + changes))
    title = f"readiness: CPU for one node change, {bindings} instance bindings, {nodes} nodes"
    print_table(
        title, ("The first", "Each later one"), [(f"{first:.2f} s", f"{statistics.mean(later):.2f} s")]
    )
