"""readiness beside aws-load-balancer-controller, each alone on the same work and with its default settings.

That program has no flag for its webhook's address, so it listens on every interface while it runs.
"""

import argparse
import contextlib
import functools
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from bench.apps import App, binding
from bench.measure import cpu_seconds, print_table
from bench.stage import create_all, stage, tls_flag
from netsteady_readiness.model import INJECT_LABEL
from netsteady_sandbox.api import Object, manifest
from netsteady_sandbox.aws import REGION, Aws, Call
from netsteady_sandbox.cluster import Cluster
from netsteady_sandbox.crds import Kind, stand_in
from netsteady_sandbox.polling import eventually
from netsteady_sandbox.ports import free_address
from netsteady_sandbox.process import Process
from netsteady_sandbox.product import Product, account_flags
from netsteady_sandbox.webhooks import Webhooks

NAMESPACE, REPLICAS = "shop", 20
ELB, LATENCY, HEALTHY_AFTER = "elasticloadbalancing", 0.03, 5
WORKS = {"filling": "Filling", "throttled": "Filling, throttled", "rolling": "Rolling 100 pods"}
_TAIL = 10  # seconds after the work, so that the reads which confirm it are counted
_ELECTION = "--leader-election-namespace=default"
# Upstream exits unless this kind is served.
_CLASS_PARAMS = Kind("IngressClassParams", "elbv2.k8s.aws", "ingressclassparams", ("v1beta1",), "", False)

Controller = Callable[[Product, Webhooks], contextlib.AbstractContextManager[Sequence[Process]]]


class Cost(NamedTuple):
    seconds: float
    cpu: float
    calls: Counter[str]  # to ELB, by operation, the throttled ones too


@contextlib.contextmanager
def netsteady(product: Product, hooks: Webhooks) -> Iterator[Sequence[Process]]:
    product.add("readiness", tls_flag(product.cluster, "readiness"), _ELECTION, *hooks.flags)
    product.add("gateway", tls_flag(product.cluster, "gateway"), *product.routes())
    with product:
        product.resume()
        yield list(product.components.values())


@contextlib.contextmanager
def upstream(binary: Path, product: Product, hooks: Webhooks) -> Iterator[Sequence[Process]]:
    cluster, aws = product.cluster, product.aws
    flags = (
        f"--kubeconfig={cluster.kubeconfig('peer')}",
        f"--aws-region={REGION}",
        f"--metrics-bind-addr={free_address()}",
        f"--health-probe-bind-addr={free_address()}",
    )
    argv = [str(binary), *flags, *account_flags("readiness", aws), _ELECTION, *hooks.flags]
    process = Process(argv, cluster.home / f"upstream-{hooks.port}.log", aws.environment()).start()
    try:
        process.await_ready(
            lambda: '"Starting workers","controller":"targetGroupBinding"' in process.output()
        )
        yield [process]
    finally:
        process.stop()


def new_aws(throttled: bool) -> Aws:
    def answer(call: Call, proceed: Callable[[], Object]) -> Object:
        time.sleep(LATENCY)
        return proceed()

    aws = Aws()
    aws.intercept = answer
    if throttled:
        aws.throttle(ELB, "Register|Deregister", rate=4, burst=20)
        aws.throttle(ELB, ".", rate=10, burst=40)
    return aws


def install_webhooks(hooks: Webhooks) -> None:
    path = "elbv2-k8s-aws-v1beta1-targetgroupbinding"
    bindings = "elbv2.k8s.aws/v1beta1", "targetgroupbindings", "CREATE", "UPDATE"
    hooks.install(
        [hooks.hook("mutate-v1-pod", "v1", "pods", "CREATE"), hooks.hook(f"mutate-{path}", *bindings)],
        [hooks.hook(f"validate-{path}", *bindings)],
    )


def clear(cluster: Cluster) -> None:
    """Remove what a controller that has stopped leaves for the next."""
    for kind in "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "Lease":
        for obj in cluster.list(kind, "default"):
            cluster.delete(kind, obj["metadata"]["name"])

    def unbound() -> bool:
        for obj in cluster.list("TargetGroupBinding"):
            cluster.release("TargetGroupBinding", obj["metadata"])
            cluster.delete("TargetGroupBinding", obj["metadata"]["name"], NAMESPACE)
        return True

    eventually(unbound)  # the API server goes on calling a deleted webhook for a moment


def run(cluster: Cluster, controller: Controller, work: str, apps: list[App]) -> Cost:
    hooks, rolling = Webhooks(cluster), apps[: 100 // REPLICAS] if work == "rolling" else []
    with new_aws(work == "throttled") as aws, controller(Product(cluster, aws), hooks) as processes:
        install_webhooks(hooks)
        groups = [
            aws.elb.create_group(app.name, healthy_after=HEALTHY_AFTER, drained_after=5) for app in apps
        ]

        def await_targets() -> None:
            eventually(lambda: all(len(group.live()) == REPLICAS for group in groups), 300, "full groups")

        def fill() -> None:
            create_all(cluster, (binding(group.name, NAMESPACE, group.arn) for group in groups))
            await_targets()

        def roll() -> None:
            with ThreadPoolExecutor(len(rolling)) as threads:
                list(threads.map(App.roll, rolling))
            await_targets()

        if rolling:
            fill()
            time.sleep(HEALTHY_AFTER + 1)
        began, cpu, first = time.monotonic(), cpu_seconds(*processes), len(aws.calls)
        (roll if rolling else fill)()
        seconds = time.monotonic() - began
        for app in rolling:
            app.end_old_pods()
        time.sleep(_TAIL)
        calls = Counter(call.operation for call in aws.calls[first:] if call.service == ELB)
        cost = Cost(seconds, cpu_seconds(*processes) - cpu, calls)
    clear(cluster)
    for app in rolling:
        app.renew()
    return cost


def compare(work: str, ours: Cost, theirs: Cost) -> Iterator[Sequence[str]]:
    for unit, one, other in (
        ("Time, s", ours.seconds, theirs.seconds),
        ("CPU, s", ours.cpu, theirs.cpu),
        ("ELB calls", ours.calls.total(), theirs.calls.total()),
        *((name, ours.calls[name], theirs.calls[name]) for name in sorted(ours.calls | theirs.calls)),
    ):
        yield work, unit, f"{one:.3g}", f"{other:.3g}", f"{one / other:.2f}" if other else ""


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="an aws-load-balancer-controller that you built")
    parser.add_argument("--bindings", type=int, default=50, help=f"with {REPLICAS} pods each")
    parser.add_argument("--only", choices=WORKS, help="run just this work")
    args = parser.parse_args(argv)
    if not args.binary:
        print("\nThe rows beside aws-load-balancer-controller were left out: give UPSTREAM=PATH for them.")
        return
    if not (args.binary.is_file() and os.access(args.binary, os.X_OK)):
        parser.error(f"{args.binary} is not a program")
    if not 10 <= args.bindings <= 250:
        parser.error("use 10 to 250 bindings")
    sides: list[Controller] = [netsteady, functools.partial(upstream, args.binary.absolute())]
    rows: list[Sequence[str]] = []
    with stage(["TargetGroupBinding"]) as product, ThreadPoolExecutor(6) as threads:
        cluster, ready = product.cluster, {"conditions": [{"type": "Ready", "status": "True"}]}
        namespace = manifest("v1", "Namespace", NAMESPACE, metadata={"labels": {INJECT_LABEL: "enabled"}})
        cluster.apply(stand_in(_CLASS_PARAMS), namespace, manifest("v1", "Node", "node", status=ready))
        apps = list(threads.map(lambda n: App(cluster, NAMESPACE, n, REPLICAS), range(args.bindings)))
        for work in [args.only] if args.only else WORKS:
            rows += compare(WORKS[work], *(run(cluster, side, work, apps) for side in sides))
    title = (
        f"Beside aws-load-balancer-controller: {args.bindings} bindings, {args.bindings * REPLICAS:,} pods"
    )
    print_table(title, ("Work", "", "netsteady", "Upstream", "Ratio"), rows)
