"""What each process costs on an empty cluster, beside the last release. Needs Linux."""

import argparse
import contextlib
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from bench.baseline import CURRENT, RELEASE, versions
from bench.measure import cpu_seconds, megabytes, print_table
from netsteady_sandbox.aws import Aws
from netsteady_sandbox.cluster import SERVICES, Cluster
from netsteady_sandbox.product import NETSTEADY, Component, Product

SETTLING = 10  # seconds for the Lease, the first reconciles and the first AWS calls


def as_pod(cluster: Cluster, component: Component) -> None:
    folder, server = cluster.home / f"account-{component.name}", urlsplit(cluster.url)
    folder.mkdir(exist_ok=True)
    (folder / "token").write_text(cluster.tokens[component.name])
    shutil.copy(cluster.ca, folder / "ca.crt")
    flags = (word for word in component.argv[len(NETSTEADY) :] if not word.startswith("--kubeconfig"))
    component.argv = [sys.executable, "-P", str(Path(__file__).with_name("in_pod.py")), *flags]
    component.env |= {
        "SERVICE_ACCOUNT": str(folder),
        "KUBERNETES_SERVICE_HOST": str(server.hostname),
        "KUBERNETES_SERVICE_PORT": str(server.port),
    }


def measure(cluster: Cluster, env: Mapping[str, str], in_pod: bool) -> dict[str, tuple[float, float]]:
    """Each process's memory and CPU time, with mutual TLS and a Lease as the chart has them."""

    def tls(name: str) -> str:
        return f"--tls-dir={cluster.authority.issue(f'netsteady-{name}', cluster.home / f'tls-{name}')}"

    with Aws() as aws, Product(cluster, aws) as product:
        lease = f"--leader-election-id=idle-{time.monotonic_ns()}"  # a new one, so that none waits for it
        for name in SERVICES:
            product.add(name, tls(name), "--leader-election-namespace=default", f"{lease}-{name}", env=env)
        product.add("gateway", tls("gateway"), *product.routes(), env=env)
        for component in product.components.values() if in_pod else ():
            as_pod(cluster, component)
        product.resume()
        time.sleep(SETTLING)
        return {
            name: (megabytes(component), cpu_seconds(component))
            for name, component in product.components.items()
        }


def main(argv: Sequence[str] | None = None) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(argv)
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="netsteady-bench-")))
        cluster = stack.enter_context(Cluster(home, audited=False))
        for title, in_pod in ("Idle, with a pod's service account", True), ("Idle, with a kubeconfig", False):
            found = {version: measure(cluster, env, in_pod) for version, env in versions().items()}
            rows = []
            for name, (memory, cpu) in found[CURRENT].items():
                old_memory, old_cpu = found[RELEASE][name]
                memories = f"{memory:.0f} MB", f"{old_memory:.0f} MB", f"{memory / old_memory:.2f}"
                rows.append([name, *memories, f"{cpu:.1f} s", f"{old_cpu:.1f} s"])
            print_table(title, ["", "Memory", RELEASE, "Ratio", "CPU to start", RELEASE], rows)


if __name__ == "__main__":
    main()
