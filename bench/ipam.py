"""ipam's planning cost as a cluster grows, and its speed beside kube-controller-manager."""

import argparse
import contextlib
import itertools
import ssl
import statistics
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from bench.measure import cpu_seconds, print_table
from bench.stage import stage, tls_flag
from netsteady.plan import Result, payload
from netsteady_ipam.model import FINALIZER, ClusterCidr, Node, NodeSpec
from netsteady_ipam.plan.allocator import Allocator
from netsteady_sandbox.api import Object, checked, manifest
from netsteady_sandbox.cluster import Cluster
from netsteady_sandbox.process import Process
from netsteady_sandbox.product import Product
from netsteady_sandbox.programs import program

POD_RANGE = "10.0.0.0/9"
# Longer than the gateway's pause after a batch, so that each node really joins alone.
BETWEEN_JOINS = 0.03

Controller = Callable[[Product], contextlib.AbstractContextManager[Sequence[Process]]]


class Row(NamedTuple):
    work: str
    unit: str
    ours: float
    baseline: float
    baseline_name: str
    target: str

    @property
    def ratio(self) -> float:
        return self.ours / self.baseline


class Run(NamedTuple):
    nodes_a_second: float
    writes_a_node: float
    join_ms: float
    own_cpu_ms: float  # for each node of the burst, as is the next
    server_cpu_ms: float


def _pool(name: str, ipv4: str, **spec: Any) -> Object:
    metadata, spec = {"finalizers": [FINALIZER], "uid": name}, {"ipv4": ipv4, "perNodeHostBits": 8, **spec}
    return manifest("networking.x-k8s.io/v1", "ClusterCIDR", name, metadata=metadata, spec=spec)


def _node(name: str, group: int = 0, *, bare: bool = False) -> Object:
    labels = {
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "m7i.2xlarge",
        "topology.kubernetes.io/region": "us-west-2",
        "topology.kubernetes.io/zone": "us-west-2a",
        "example.com/group": f"group-{group}",
    }
    return manifest("v1", "Node", name, metadata={} if bare else {"labels": labels})


def planning_cost(nodes: int, pools: int, samples: int = 3000) -> float:
    """Median microseconds for all that the allocator does to serve a node, with no I/O."""
    allocator = Allocator((), lambda: "")
    for group in range(pools):
        needs = {"kubernetes.io/os": "linux", "example.com/group": f"group-{group}"}
        term = {"matchExpressions": [{"key": k, "operator": "In", "values": [v]} for k, v in needs.items()]}
        pool = _pool(f"pool-{group}", f"10.{group}.0.0/16", nodeSelector={"nodeSelectorTerms": [term]})
        allocator.put_pool(f"pool-{group}", msgspec.convert(pool, ClusterCidr))

    def serve(number: int) -> float:
        name = f"node-{number:06}"
        obj = _node(name, number % pools)
        obj["metadata"] |= {"uid": name, "resourceVersion": "1"}
        node = msgspec.convert(obj, Node)
        began = time.perf_counter()
        allocator.put_node(name, node, False, 0)
        allocator.due()
        allocator.prepare(name)
        (write,) = allocator.plan_node(node.metadata, 0).writes
        allocator.begin(name, write)
        allocator.put_node(name, Node(node.metadata, NodeSpec(payload(write)["spec"]["podCIDR"])), False, 0)
        allocator.written(name, write, Result.APPLIED, 0)
        allocator.due()
        allocator.plan_node(node.metadata, 0)
        return (time.perf_counter() - began) * 1e6

    times = []
    for number in range(nodes + samples):
        times.append(serve(number))
        # The oldest node leaves, so that the cluster keeps its size.
        if number >= nodes:
            allocator.put_node(f"node-{number - nodes:06}", None, False, 0)
            allocator.due()
    return statistics.median(times[nodes:])


@contextlib.contextmanager
def _netsteady(product: Product) -> Iterator[Sequence[Process]]:
    cluster = product.cluster
    product.start(ipam=[tls_flag(cluster, "ipam")], gateway=[tls_flag(cluster, "gateway")], wait=False)
    yield list(product.components.values())


@contextlib.contextmanager
def _controller_manager(product: Product) -> Iterator[Sequence[Process]]:
    cluster = product.cluster
    argv: list[str | Path] = [
        program("kube-controller-manager"),
        f"--kubeconfig={cluster.kubeconfig('peer')}",
        "--controllers=node-ipam-controller",
        "--allocate-node-cidrs",
        f"--cluster-cidr={POD_RANGE}",
        "--node-cidr-mask-size=24",
        "--kube-api-qps=-1",  # to client-go, no limit
        "--leader-elect=false",
        "--secure-port=0",
    ]
    process = Process(argv, cluster.home / "kube-controller-manager.log").start()
    try:
        yield [process]
    finally:
        process.stop()


@contextlib.contextmanager
def _registrar(cluster: Cluster, bare: bool) -> Iterator[Callable[[str], None]]:
    """Creates nodes by name. A heavier client would add time to both sides, and flatter the ratio."""
    tls = ssl.create_default_context(cafile=cluster.ca)
    headers = {"Authorization": f"Bearer {cluster.tokens['admin']}", "Content-Type": "application/json"}

    def create(name: str) -> None:
        connection.request("POST", "/api/v1/nodes", msgspec.json.encode(_node(name, bare=bare)), headers)
        reply = connection.getresponse()
        body = reply.read()
        if reply.status != 201:
            raise RuntimeError(f"Node {name} was refused: {body!r}")

    with contextlib.closing(HTTPSConnection(urlsplit(cluster.url).netloc, context=tls)) as connection:
        yield create


def _create_nodes(cluster: Cluster, count: int, bare: bool, clients: int = 16) -> None:
    def create_share(first: int) -> None:
        with _registrar(cluster, bare) as create:
            for number in range(first, count, clients):
                create(f"node-{number:06}")

    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(create_share, range(clients)))


def _node_patches(cluster: Cluster) -> float:
    """As the API server counts them, refused ones included."""
    lines = cluster.http.get(f"{cluster.url}/metrics").text.splitlines()
    text = "\n".join(line for line in lines if line.startswith("apiserver_request_total{"))
    return sum(
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if (sample.labels["resource"], sample.labels["verb"]) == ("nodes", "PATCH")
    )


@contextlib.contextmanager
def _assignments(cluster: Cluster) -> Iterator[Iterator[float]]:
    """The moments at which a watch shows nodes with a CIDR. It decodes nothing, to stay out of the way."""
    url = cluster.path("Node")
    version = checked(cluster.http.get(url, params={"limit": 1}))["metadata"]["resourceVersion"]

    def moments(version: str) -> Generator[float, None, None]:
        # The server hangs up on a watcher that falls behind.
        while True:
            params, last = {"watch": "true", "resourceVersion": version}, b""
            with cluster.http.get(url, params=params, stream=True, timeout=60) as reply:
                reply.raise_for_status()
                for last in filter(None, reply.iter_lines(chunk_size=None, delimiter=b"\n")):
                    if b'"podCIDR"' in last:
                        yield time.perf_counter()
            if last:
                version = msgspec.json.decode(last)["object"]["metadata"]["resourceVersion"]

    with contextlib.closing(moments(version)) as seen:
        yield seen


def _run(controller: Controller, nodes: int, joins: int, bare: bool) -> Run:
    with stage(["ClusterCIDR"]) as product, contextlib.ExitStack() as stack:
        cluster = product.cluster
        cluster.apply(_pool("all", POD_RANGE))
        _create_nodes(cluster, nodes, bare)
        assigned, create = (
            stack.enter_context(_assignments(cluster)),
            stack.enter_context(_registrar(cluster, bare)),
        )
        sides = stack.enter_context(controller(product)), (cluster.apiserver, cluster.etcd)

        first, cpu_before = next(assigned), [cpu_seconds(*side) for side in sides]
        *_, last = itertools.islice(assigned, nodes - 1)
        cpu = [(cpu_seconds(*side) - was) * 1000 / nodes for side, was in zip(sides, cpu_before, strict=True)]
        time.sleep(1)
        writes = _node_patches(cluster)

        waits = []
        for number in range(joins):
            time.sleep(BETWEEN_JOINS)
            began = time.perf_counter()
            create(f"late-{number:06}")
            waits.append(next(assigned) - began)
    return Run((nodes - 1) / (last - first), writes / nodes, statistics.median(waits) * 1000, *cpu)


def rows(nodes: int = 5000, joins: int = 100, rounds: int = 3) -> list[Row]:
    """Each figure is the median of `rounds`, in which the sides take turns on new API servers."""
    costs = [(planning_cost(5000, 200), planning_cost(50, 2)) for _ in range(rounds)]
    large, small = map(statistics.median, zip(*costs, strict=True))
    planning = "ipam, planning one more node at 5,000 nodes and 200 pools"
    table = [Row(planning, "µs", large, small, "itself at 50 nodes and 2 pools", "about 1")]
    for bare in False, True:
        runs = [
            [_run(side, nodes, joins, bare) for side in (_netsteady, _controller_manager)]
            for _ in range(rounds)
        ]
        ours, theirs = (
            Run(*map(statistics.median, zip(*side, strict=True))) for side in zip(*runs, strict=True)
        )
        table += _comparison(ours, theirs, nodes, bare)
    return table


def _comparison(ours: Run, theirs: Run, nodes: int, bare: bool) -> list[Row]:
    kind = "bare" if bare else "labelled"
    peer, burst = "kube-controller-manager", f"ipam, {nodes:,} {kind} nodes waiting"
    return [
        Row(burst, "nodes a second", ours.nodes_a_second, theirs.nodes_a_second, peer, "at least 1"),
        Row(burst, "writes a node", ours.writes_a_node, theirs.writes_a_node, peer, "at most 1"),
        Row(burst, "own CPU ms a node", ours.own_cpu_ms, theirs.own_cpu_ms, peer, "at most 2"),
        Row(burst, "API server and etcd CPU ms a node", ours.server_cpu_ms, theirs.server_cpu_ms, peer, ""),
        Row(f"ipam, one {kind} node joining", "ms", ours.join_ms, theirs.join_ms, peer, "at most 1.3"),
    ]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.ipam", description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="how many wait at the start")
    parser.add_argument("--joins", type=int, default=100, help="how many then join, one at a time")
    parser.add_argument("--rounds", type=int, default=3, help="how often each side is run")
    options = parser.parse_args(argv)
    if not (100 <= options.nodes <= 30_000 and 1 <= options.joins <= 2000 and options.rounds >= 1):
        parser.error("use 100 to 30,000 nodes, 1 to 2,000 joins and at least one round")
    table = [
        (
            row.work,
            row.unit,
            f"{row.ours:,.2f}",
            f"{row.baseline:,.2f}",
            row.baseline_name,
            f"{row.ratio:.2f}",
            row.target,
        )
        for row in rows(**vars(options))
    ]
    print_table("ipam", ("Work", "Unit", "netsteady", "Baseline", "Which is", "Ratio", "Target"), table)
