"""Where the benchmarks run: an API server, the stand-ins for AWS, and netsteady as the chart runs it."""

import contextlib
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from netsteady_sandbox.api import Object
from netsteady_sandbox.aws import Aws
from netsteady_sandbox.cluster import Cluster
from netsteady_sandbox.product import NETSTEADY, Component, Product

PATIENCE = 900


@contextlib.contextmanager
def stage(crds: Iterable[str] | None = None) -> Iterator[Product]:
    """With nothing of netsteady started yet. All CRDs are installed unless some are named."""
    with (
        tempfile.TemporaryDirectory(prefix="netsteady-bench-") as home,
        Cluster(Path(home), crds=crds, audited=False) as cluster,
        Aws() as aws,
        Product(cluster, aws) as product,
    ):
        yield product


def create_all(cluster: Cluster, objects: Iterable[Object]) -> list[Object]:
    with ThreadPoolExecutor(6) as threads:
        return list(threads.map(cluster.apply, objects))


def await_quiet(aws: Aws, seconds: float) -> None:
    """Returns once AWS has had no call for so long."""
    calls = -1
    while calls != (calls := len(aws.calls)):
        time.sleep(seconds)


def tls_flag(cluster: Cluster, component: str) -> str:
    return f"--tls-dir={cluster.authority.issue(f'netsteady-{component}', cluster.home / f'tls-{component}')}"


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
