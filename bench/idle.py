"""What each process costs on an empty cluster, with mutual TLS and a Lease as in the chart. Needs Linux."""

import argparse
import time
from collections.abc import Sequence

from bench.measure import cpu_seconds, megabytes, print_table
from bench.stage import as_pod, stage, tls_flag
from netsteady_sandbox.cluster import SERVICES

SETTLING = 10  # seconds for the Lease, the first reconciles and the first AWS calls


def main(argv: Sequence[str] | None = None) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(argv)
    with stage() as product:
        cluster = product.cluster
        for name in SERVICES:
            as_pod(cluster, product.add(name, tls_flag(cluster, name), "--leader-election-namespace=default"))
        as_pod(cluster, product.add("gateway", tls_flag(cluster, "gateway"), *product.routes()))
        product.resume()
        time.sleep(SETTLING)
        rows = (
            (name, f"{megabytes(process):.0f} MB", f"{cpu_seconds(process):.1f} s")
            for name, process in product.components.items()
        )
        print_table("Idle", ("", "Memory", "CPU to start"), rows)
