"""How long the pod webhook keeps a pod that is behind no load balancer, among many bindings."""

import argparse
import contextlib
import json
import multiprocessing
import ssl
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from http.client import HTTPSConnection
from pathlib import Path

from bench import workload
from bench.measure import cpu_seconds, print_table
from bench.stage import PATIENCE, await_quiet, stage
from netsteady_sandbox.polling import eventually
from netsteady_sandbox.webhooks import Webhooks

RATE = 200
# So that the first sweep of the groups ends soon.
UNLIMITED = "--aws-api-throttle=Elastic Load Balancing v2:.=1000:1000"


def admit_pods(port: int, ca: Path, seconds: float) -> list[float]:
    """Each wait counts from when the pod was due, so a stall is charged for every pod that it held up."""
    request = {"uid": "1", "operation": "CREATE", "namespace": workload.namespace_of(0)}
    review, waits = json.dumps({"request": request | {"object": workload.pod()}}).encode(), []
    tls = ssl.create_default_context(cafile=ca)
    with contextlib.closing(HTTPSConnection("127.0.0.1", port, context=tls)) as connection:
        connection.connect()
        began = time.perf_counter()
        for number in range(int(seconds * RATE)):
            due = began + number / RATE
            time.sleep(max(0, due - time.perf_counter()))
            connection.request("POST", "/mutate-v1-pod", review)
            answer = json.load(connection.getresponse())["response"]
            waits.append(time.perf_counter() - due)
            assert answer["allowed"] and "patch" not in answer, answer
    return waits


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bindings", type=int, default=1000, help="with one pod each, in one namespace")
    parser.add_argument("--seconds", type=float, default=15, help="the length of each phase")
    args = parser.parse_args(argv)
    # The client has a process of its own, since the stand-ins' threads would delay it in this one.
    client = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with client, stage(["TargetGroupBinding"]) as product:
        cluster, hooks = product.cluster, Webhooks(product.cluster)
        workload.fill(cluster, args.bindings, 1, namespaces=1)
        workload.bind_all(cluster, product.aws, args.bindings, 1)
        product.start(readiness=[UNLIMITED, *hooks.flags])
        eventually(lambda: len(product.aws.calls) >= args.bindings, PATIENCE)
        await_quiet(product.aws, 6)
        client.submit(admit_pods, hooks.port, cluster.ca, 1).result()

        def phase(meanwhile: Callable[[], object]) -> Sequence[str]:
            before = cpu_seconds(product["readiness"])
            admitting = client.submit(admit_pods, hooks.port, cluster.ca, args.seconds)
            meanwhile()
            waits = admitting.result()
            spent, cuts = cpu_seconds(product["readiness"]) - before, statistics.quantiles(waits, n=100)
            return [
                f"{value * 1000:.1f} ms" for value in (cuts[49], cuts[98], max(waits), spent / len(waits))
            ]

        def replace_gateway() -> None:
            product.kill("gateway")
            product.resume("gateway")

        rows = [("Settled", *phase(lambda: None)), ("During a resync", *phase(replace_gateway))]
    title = f"The pod webhook, among {args.bindings:,} bindings at {RATE} pods a second (goal: p99 of 5 ms)"
    print_table(title, ("", "Median", "p99", "Longest", "All of readiness's CPU, for each pod"), rows)
