"""The gateway and readiness on a large cluster, beside two peers. Needs Linux."""

import argparse
import contextlib
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from bench import workload
from bench.apps import binding
from bench.measure import cpu_seconds, megabytes, print_table
from bench.stage import PATIENCE, as_pod, stage
from netsteady_sandbox.aws import Aws
from netsteady_sandbox.cluster import SERVICES, Cluster
from netsteady_sandbox.polling import eventually
from netsteady_sandbox.process import Process
from netsteady_sandbox.product import Product
from netsteady_sandbox.programs import program

UPDATES, CHANGES = 2000, 15
# kopf's start-up time grows much faster than the cluster: at 3,000 pods it is over a minute of CPU.
KOPF_MOST_PODS = 1500
OURS, GO, KOPF = "netsteady", "kube-controller-manager", "kopf"


@dataclass
class Contender:
    processes: list[Process]
    synced: Callable[[], bool]
    figures: dict[str, float] = field(default_factory=dict)

    def sync(self, cluster: Cluster) -> None:
        began, servers_before = time.monotonic(), cpu_seconds(cluster.apiserver, cluster.etcd)
        for process in self.processes:
            process.start()
        self.processes[0].await_ready(self.synced, PATIENCE)
        self.figures["Time to sync, s"] = time.monotonic() - began
        self.figures["CPU to sync, start-up included, s"] = cpu_seconds(*self.processes)
        servers = cpu_seconds(cluster.apiserver, cluster.etcd) - servers_before
        self.figures["The API server's and etcd's CPU meanwhile, s"] = servers
        self.figures["Peak memory, MB"] = megabytes(*self.processes, peak=True)


def peer(cluster: Cluster, name: str, *argv: str | Path) -> Contender:
    process = Process(argv, cluster.home / f"{name}.log", {"KUBECONFIG": str(cluster.kubeconfig("peer"))})
    return Contender([process], lambda: "Caches are synced" in process.output())


def ours(product: Product) -> Contender:
    readiness = product.add("readiness", "--leader-election-namespace=default")
    gateway = product.add("gateway", *product.routes())
    for component in (readiness, gateway):
        as_pod(product.cluster, component)

    def ready() -> bool:
        time.sleep(0.2)  # answering costs the CPU that is being measured
        return readiness.fetch("/readyz").ok

    return Contender([readiness, gateway], ready)


def contenders(cluster: Cluster, product: Product, pods: int) -> dict[str, Contender]:
    found = {
        OURS: ours(product),
        GO: peer(
            cluster, GO, program(GO), f"--kubeconfig={cluster.kubeconfig('peer')}", "--secure-port=0",
            "--controllers=pod-garbage-collector-controller", "--leader-elect=false", "--kube-api-qps=-1",
        ),
    }  # fmt: skip
    if pods <= KOPF_MOST_PODS:
        operator = Path(__file__).with_name("kopf_peer.py")
        found[KOPF] = peer(cluster, KOPF, sys.executable, "-m", "kopf", "run", "-A", "--standalone", operator)
    return found


def update_unread_fields(cluster: Cluster, product: Product, everyone: Sequence[Contender], pods: int) -> int:
    """Records each contender's CPU for an update, and returns how many keys the gateway sent."""

    def touch_pod(turn: int) -> None:
        service, replica = divmod(turn % pods, workload.PODS_PER_SERVICE)
        note = {"metadata": {"annotations": {"example.com/seen": str(turn)}}}
        cluster.patch("Pod", workload.pod_name(service, replica), note, workload.namespace_of(service))

    def heartbeat(turn: int) -> None:
        beat = {"type": "Ready", "lastHeartbeatTime": f"2026-01-02T00:{turn // 60 % 60:02}:{turn % 60:02}Z"}
        name = workload.node_name(turn % (pods // workload.PODS_PER_NODE))
        cluster.patch("Node", name, {"status": {"conditions": [beat]}}, "", "status", style="strategic-merge")

    gateway = product["gateway"]
    sent = gateway.metric("netsteady_gateway_keys_sent_total")
    for label, update in ("pod update", touch_pod), ("node heartbeat", heartbeat):
        seen = gateway.metric("netsteady_gateway_events_total")
        before = [cpu_seconds(*contender.processes) for contender in everyone]
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(update, range(UPDATES)))
        time.sleep(1)
        for contender, earlier in zip(everyone, before, strict=True):
            spent = cpu_seconds(*contender.processes) - earlier
            contender.figures[f"CPU for an unread {label}, µs"] = spent / UPDATES * 1e6
        assert gateway.metric("netsteady_gateway_events_total") >= seen + UPDATES
    return int(gateway.metric("netsteady_gateway_keys_sent_total") - sent)


def change_latency(cluster: Cluster, aws: Aws) -> float:
    """Median seconds from asking that an endpoint be marked terminating to its deregistration."""
    group, name, namespace = aws.elb.create_group("web"), workload.app_name(0), workload.namespace_of(0)
    cluster.apply(binding(name, namespace, group.arn))
    eventually(lambda: len(group.live()) == workload.PODS_PER_SERVICE, PATIENCE)
    waits = []
    for number in range(CHANGES):
        time.sleep(0.5)
        ending = {"ready": False, "terminating": True}
        patch = [{"op": "replace", "path": f"/endpoints/{number}/conditions", "value": ending}]
        began, left = time.monotonic(), len(group.live()) - 1
        cluster.patch("EndpointSlice", name, patch, namespace, style="json")
        eventually(lambda left=left: len(group.live()) == left, PATIENCE)  # type: ignore[misc]
        waits.append([call for call in aws.calls if call.operation == "DeregisterTargets"][-1].time - began)
    return statistics.median(waits)


def resync(cluster: Cluster, product: Product) -> tuple[float, float]:
    """Replace the gateway. Gives the slowest probe and the longest gap between renewals, in seconds."""
    readiness, slowest, renewals = product["readiness"], 0.0, set()
    product.kill("gateway")
    eventually(lambda: not readiness.fetch("/readyz").ok)
    product.resume("gateway")
    while len(renewals) < 3 or not readiness.fetch("/readyz").ok:
        for component in product.components.values():
            slowest = max(slowest, component.fetch("/healthz").elapsed.total_seconds())
        renewals.add(
            datetime.fromisoformat(cluster.read("Lease", "netsteady-readiness")["spec"]["renewTime"])
        )
        time.sleep(0.05)
    return slowest, max((b - a).total_seconds() for a, b in itertools.pairwise(sorted(renewals)))


def all_four(product: Product) -> dict[str, float]:
    """Each process's peak memory, once one gateway has synced all four services."""
    product.kill()
    # In dry run, since no ClusterCIDR selects these nodes and each would get an Event.
    for name in SERVICES:
        as_pod(product.cluster, product.add(name, "--dry-run"))
    as_pod(product.cluster, product.add("gateway", *product.routes()))
    product.resume(wait=False)
    eventually(
        lambda: all(component.fetch("/readyz").ok for component in product.components.values()), PATIENCE
    )
    time.sleep(10)  # for their first reconciles
    return {name: megabytes(process, peak=True) for name, process in product.components.items()}


def run(pods: int) -> None:
    with stage(["TargetGroupBinding"]) as product, contextlib.ExitStack() as stack:
        cluster, aws = product.cluster, product.aws
        size = workload.fill(cluster, pods)
        # The server's own cache is filled once a list at any version succeeds.
        eventually(
            lambda: cluster.http.get(f"{cluster.path('Pod', '', 'default')}?resourceVersion=0").ok, PATIENCE
        )
        everyone = contenders(cluster, product, pods)
        for contender in everyone.values():
            for process in contender.processes:
                stack.callback(process.stop)
            contender.sync(cluster)
        keys_sent = update_unread_fields(cluster, product, list(everyone.values()), pods)
        for contender in everyone.values():
            contender.figures["Memory after those updates, MB"] = megabytes(*contender.processes)
        shares = {name: megabytes(process) for name, process in product.components.items()}
        for name in everyone.keys() - {OURS}:
            for process in everyone[name].processes:
                process.stop()
        latency, (probe, renewal) = change_latency(cluster, aws), resync(cluster, product)
        peaks = {name: megabytes(process, peak=True) for name, process in product.components.items()}
        together = all_four(product)

    nodes, services = pods // workload.PODS_PER_NODE, pods // workload.PODS_PER_SERVICE
    print_table(
        f"{pods:,} pods of {size / 1000:.1f} KB, {nodes:,} nodes, {services:,} Services",
        ["", *everyone, f"Against {GO}"],
        (
            [
                label,
                *(_figure(contender.figures[label]) for contender in everyone.values()),
                f"{figure / theirs:.2f}" if (theirs := everyone[GO].figures[label]) else "",
            ]
            for label, figure in everyone[OURS].figures.items()
        ),
    )
    print_table(
        "netsteady alone",
        ["", "Measured"],
        [
            ["Keys sent for unread updates", keys_sent],
            ["Endpoint terminating to DeregisterTargets, median", f"{latency * 1000:.0f} ms"],
            ["Slowest probe during a full resync", f"{probe * 1000:.0f} ms"],
            ["Longest gap between Lease renewals then (2 s is due)", f"{renewal:.2f} s"],
            *(
                [f"{name}: memory, and its peak", f"{shares[name]:.0f} MB, {peaks[name]:.0f} MB"]
                for name in shares
            ),
            *([f"{name}: peak with all four services", f"{peak:.0f} MB"] for name, peak in together.items()),
        ],
    )


def _figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.1f}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pods", type=int, nargs="+", default=[KOPF_MOST_PODS, 15_000], help="Kubernetes supports 150000"
    )
    sizes = parser.parse_args(argv).pods
    if not all(workload.PODS_PER_NODE <= pods <= 300_000 for pods in sizes):
        parser.error(f"--pods must be from {workload.PODS_PER_NODE} to 300000")
    for pods in sizes:
        run(pods)
