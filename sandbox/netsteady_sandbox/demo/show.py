"""The running order: start the five processes, play the stories, restart everything."""

import contextlib
import threading
from collections.abc import Iterator

import grpc

from netsteady.v1.controller_pb2 import GetStatusRequest, WatchWritesRequest
from netsteady.v1.controller_pb2_grpc import ControllerServiceStub

from ..cluster import SERVICES
from ..product import Component, Product
from .stories import STORIES
from .terminal import Terminal

# At the default interval, polling a target's health would take a quarter of the demo.
_BRISK = ("--targetgroupbinding-requeue-duration=1s",)


def play(product: Product, terminal: Terminal) -> None:
    """Raises `Disappointed` at the first check that fails."""
    with terminal.waiting("Starting the gateway and the four services"):
        product.start(readiness=_BRISK, lattice=(), coordinator=(), ipam=())
    for name, component in product.components.items():
        terminal.started(
            f"netsteady {name}", f"gRPC {component.address}, metrics {component.metrics_address}"
        )
    terminal.legend()

    with contextlib.ExitStack() as streams:
        for name in SERVICES:
            streams.enter_context(_showing_writes(product[name], terminal))
        for number, story in enumerate(STORIES, 1):
            terminal.heading(f"{number}. {story.service}", story.title)
            story.play(product.cluster, product.aws, terminal)
        product.settle(1)

    terminal.heading(f"{len(STORIES) + 1}. all five", "A restart causes no writes")
    _restart(product, terminal)


@contextlib.contextmanager
def _showing_writes(service: Component, terminal: Terminal) -> Iterator[None]:
    stream = ControllerServiceStub(service.channel).WatchWrites(WatchWritesRequest(follow=True))

    def show() -> None:
        # Cancelling the stream is what ends it. A service that dies fails its story.
        with contextlib.suppress(grpc.RpcError):
            for record in stream:
                terminal.wrote(record)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stream.cancel()
        thread.join()


def _restart(product: Product, terminal: Terminal) -> None:
    cluster, aws = product.cluster, product.aws
    to_kubernetes, to_aws = len(cluster.writes()), len(aws.writes())
    terminal.act(
        f"So far there were {to_kubernetes} writes to Kubernetes, Events included, and {to_aws} to AWS. "
        "Kill all five processes with SIGKILL, and start them again"
    )
    with terminal.waiting("Restarting"):
        product.restart()
    # Silence proves nothing until each service has reconciled its objects again.
    terminal.expect(
        "services that have reconciled since the restart",
        lambda: [name for name in SERVICES if _caught_up(product[name])],
        list(SERVICES),
    )
    terminal.expect_lasting(
        "new writes in the API server's audit log", lambda: len(cluster.writes()) - to_kubernetes, 0, 2
    )
    terminal.expect_lasting(
        "new writes in the AWS stand-ins' call log", lambda: len(aws.writes()) - to_aws, 0, 0
    )


def _caught_up(service: Component) -> bool:
    status = ControllerServiceStub(service.channel).GetStatus(GetStatusRequest(), timeout=30)
    busy = (
        status.hold or status.pending_writes or any(queue.depth or queue.running for queue in status.queues)
    )
    return not busy and service.metric("controller_runtime_reconcile_total") > 0
