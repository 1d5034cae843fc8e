"""The command: its flags, its folder, and stopping all that it started however it ends."""

import argparse
import contextlib
import shlex
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import grpc

from netsteady.model.errors import StartupError

from ..aws import Aws
from ..cluster import Cluster
from ..crds import KINDS, real_crds
from ..product import NETSTEADY, Product
from ..programs import program
from .show import play
from .terminal import Terminal

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise StartupError(f"{message}; see `{self.prog} --help`")


class _Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.exit_code = 128 + number


def main(argv: list[str]) -> int:
    """Run `netsteady demo`. Raises `StartupError` if the sandbox cannot be started."""
    parser = _Parser(
        prog="netsteady demo",
        description="Start a real API server, stand-ins for AWS and netsteady's five processes, all on "
        "loopback, and play one story for each service. Exits 0 only if every story held.",
        allow_abbrev=False,
    )
    parser.add_argument("--keep", action="store_true", help="leave it all running afterwards, until Ctrl-C")
    parser.add_argument(
        "--crds", type=Path, metavar="DIR", help="use the real CRDs under DIR in place of stand-ins"
    )
    options = parser.parse_args(argv)

    try:
        with _stoppable():
            # Whatever can fail before anything has started does so here.
            if options.crds:
                real_crds(options.crds)
            for name in ("etcd", "kube-apiserver", *(("kubectl", "grpcurl") if options.keep else ())):
                program(name)
            return _run(options.crds, options.keep)
    except _Stopped as stop:
        return stop.exit_code


@contextlib.contextmanager
def _stoppable() -> Iterator[None]:
    def stop(number: int, frame: object) -> None:
        # A second Ctrl-C must not cut the clean-up short.
        for stop_signal in _STOP_SIGNALS:
            signal.signal(stop_signal, signal.SIG_IGN)
        raise _Stopped(number)

    previous = {number: signal.signal(number, stop) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _folder() -> Iterator[Path]:
    """A temporary folder. After a failure its logs are left there."""
    home = doomed = Path(tempfile.mkdtemp(prefix="netsteady-demo-"))
    try:
        yield home
    except Exception:
        doomed = home / "etcd"
        raise
    finally:
        shutil.rmtree(doomed, ignore_errors=True)


def _run(crd_folder: Path | None, keep: bool) -> int:
    terminal, began = Terminal(), time.monotonic()
    terminal.heading(
        "netsteady demo", "Everything runs on loopback; no cluster or AWS account of yours is used"
    )
    terminal.blank()
    # The coordinator's story is about a cluster without Calico.
    kinds = [kind.name for kind in KINDS if kind.name != "IPPool"]
    try:
        with _folder() as home, contextlib.ExitStack() as running:
            with terminal.waiting("Starting etcd and kube-apiserver"):
                cluster = running.enter_context(Cluster(home, crds=kinds, crd_folder=crd_folder))
            aws = running.enter_context(Aws())
            product = running.enter_context(Product(cluster, aws))
            terminal.started("kube-apiserver and etcd", cluster.url)
            terminal.started("stand-ins for AWS", aws.url)
            play(product, terminal)
            terminal.verdict(
                f"Every story held, and the restart cost 0 writes ({time.monotonic() - began:.0f} s)", True
            )
            if keep:
                _keep_running(product, terminal)
    except (AssertionError, grpc.RpcError) as error:
        terminal.verdict(f"The demo failed. {error}\nThe logs are in {home}", False)
        return 1
    return 0


def _keep_running(product: Product, terminal: Terminal) -> None:
    kubeconfig = shlex.quote(f"--kubeconfig={product.cluster.kubeconfig()}")
    netsteady, kubectl = shlex.join(NETSTEADY), f"{shlex.quote(str(program('kubectl')))} {kubeconfig}"
    addresses = " ".join(f"--address={component.address}" for component in product.components.values())
    grpcurl = shlex.join([str(program("grpcurl")), "-plaintext"])
    gateway, lattice, ipam = product["gateway"], product["lattice"], product["ipam"]
    controller = "netsteady.v1.ControllerService"
    curl = "curl -s --noproxy 127.0.0.1"
    with contextlib.suppress(_Stopped):
        terminal.heading("Still running", "Paste these into another terminal, and press Ctrl-C here to stop")
        terminal.paste(
            "Ask why /cart gives 404, and how everything is doing",
            f"{netsteady} explain httproute/shop {kubeconfig} --plaintext --address={lattice.address}",
            f"{netsteady} status --plaintext {addresses}",
        )
        terminal.paste(
            "Look around, then give the route its missing Service",
            f"{kubectl} get pods,targetgroupbindings,httproutes,spidercoordinators,clustercidrs,nodes",
            f"{kubectl} create service clusterip cart --tcp=80:8080",
        )
        terminal.paste(
            "Ask what was written, why things are as they are, and what else can be asked",
            f"{grpcurl} {lattice.address} {controller}/WatchWrites",
            f"""{grpcurl} -d '{{"key": "HTTPRoute/default/shop"}}' {lattice.address} {controller}/Plan""",
            f"""{grpcurl} -d '{{"key": "Node/gpu-1"}}' {ipam.address} {controller}/Plan""",
            f"{grpcurl} {gateway.address} list",
        )
        terminal.paste(
            f"Metrics and probes. The logs are in {product.cluster.home}",
            f"{curl} http://{lattice.metrics_address}/metrics | grep ^netsteady_",
            f"{curl} http://{gateway.metrics_address}/readyz",
        )
        while True:
            time.sleep(3600)
