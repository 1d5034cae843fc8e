"""How long each gRPC method and each command that reads takes, at a usual size and at ten times that."""

import argparse
import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass

from bench import lattice, workload
from bench.measure import print_table, run_command
from bench.readiness_rollouts import UNLIMITED
from bench.stage import PATIENCE, await_quiet, stage
from netsteady.v1 import controller_pb2, coordinator_pb2, gateway_pb2, ipam_pb2, lattice_pb2, readiness_pb2
from netsteady_sandbox.api import Object, manifest
from netsteady_sandbox.cluster import SERVICES
from netsteady_sandbox.polling import eventually
from netsteady_sandbox.product import NETSTEADY, Product
from tests.cli.kubelet import kubelet
from tests.cli.test_deployed import deploy

TEAM, APP, POD, NODE = (
    workload.namespace_of(0),
    workload.app_name(7),
    workload.pod_name(7, 3),
    workload.node_name(7),
)
ROUTE = "HTTPRoute/default/route-7"
# By component: its own API, and a key to plan.
APIS = {
    "gateway": (gateway_pb2, ""),
    "readiness": (readiness_pb2, f"TargetGroupBinding/{TEAM}/{APP}"),
    "lattice": (lattice_pb2, ROUTE),
    "coordinator": (coordinator_pb2, "SpiderCoordinator/default"),
    "ipam": (ipam_pb2, f"Node/{NODE}"),
}
COMMANDS = (
    "status",
    "get -A",
    f"get bindings {APP} -n {TEAM}",
    f"explain pod/{POD} -n {TEAM}",
    f"explain tgb/{APP} -n {TEAM}",
    "explain httproute/route-7",
    f"explain node/{NODE}",
    "writes",
    "doctor",
    "support-bundle",
    "freeze ipam --reason=bench",
    "unfreeze ipam",
)

Timings = Iterator[tuple[str, float]]


def build(product: Product, bindings: int) -> None:
    """For each binding, 15 pods, half a node and three tenths of a route."""
    cluster, routes = product.cluster, bindings * 3 // 10
    workload.fill(cluster, bindings * workload.PODS_PER_SERVICE, namespaces=1)
    workload.bind_all(cluster, product.aws, bindings, workload.PODS_PER_SERVICE)
    account = lattice.Account(product)
    for number in range(routes):
        account.add_route(f"route-{number}", rules=2)
    pool = {"ipv4": "172.16.0.0/12", "perNodeHostBits": 8}
    cilium = {"ipam": "cluster-pool", "cluster-pool-ipv4-cidr": pool["ipv4"]}
    cluster.apply(
        manifest("networking.x-k8s.io/v1", "ClusterCIDR", "all", spec=pool),
        manifest("v1", "ConfigMap", "cilium-config", "kube-system", data=cilium),
        manifest("spiderpool.spidernet.io/v2beta1", "SpiderCoordinator", "default", spec={}),
    )


def median_seconds(action: Callable[[], object], rounds: int) -> float:
    def once() -> float:
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(rounds))


def call(channel: grpc.Channel, method: MethodDescriptor, fields: Object) -> None:
    """To the end of the stream, or of the last page."""
    request, reply_type = GetMessageClass(method.input_type)(**fields), GetMessageClass(method.output_type)
    path = f"/{method.containing_service.full_name}/{method.name}"
    # A unary reply is a stream of one.
    send = channel.unary_stream(path, type(request).SerializeToString, reply_type.FromString)
    while tokens := [
        reply.next_page_token for reply in send(request) if getattr(reply, "next_page_token", "")
    ]:
        request.page_token = tokens[0]


def methods(product: Product, on_call: Path, rounds: int) -> Timings:
    requests: dict[str, Object] = {
        "ExplainPod": {"namespace": TEAM, "name": POD},
        "ListBindingTargets": {"namespace": TEAM, "name": APP},
        "GetRoute": {"key": ROUTE},
        "Trace": {"host": "route-7-default", "port": 80, "path": "/01"},
        "ListCidrHolders": {"cluster_cidr": "all"},
        "ExplainNode": {"node": NODE},
    }
    tls = grpc.ssl_channel_credentials(
        *((on_call / name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt"))
    )
    for name, (api, key) in APIS.items():
        options = [("grpc.ssl_target_name_override", f"netsteady-{name}"), ("grpc.enable_http_proxy", 0)]
        with grpc.secure_channel(product[name].address, tls, options) as channel:
            for module in (api, controller_pb2) if key else (api,):
                (service,) = module.DESCRIPTOR.services_by_name.values()
                for method in service.methods:
                    fields = {"key": key} if method.name == "Plan" else requests.get(method.name, {})
                    yield (
                        f"{name} {method.name}",
                        median_seconds(partial(call, channel, method, fields), rounds),
                    )


def commands(product: Product, rounds: int) -> Timings:
    env = {"KUBECONFIG": str(product.cluster.kubeconfig()), **product.aws.environment()}

    def run(words: str) -> None:
        # A bundle is named by the second, and overwrites no other.
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            run_command((*NETSTEADY, *words.split()), env)

    for words in COMMANDS:
        yield f"`{words}`", median_seconds(partial(run, words), rounds)


def measure(bindings: int, rounds: int) -> dict[str, float]:
    with stage() as product:
        build(product, bindings)
        cluster = product.cluster
        with kubelet(cluster):
            on_call = deploy(
                cluster, product, cluster.home, *SERVICES, readiness=[UNLIMITED], lattice=lattice.FLAGS
            )
            eventually(lambda: product.aws.calls, PATIENCE)
            await_quiet(product.aws, 5)
            return dict((*methods(product, on_call, 3 * rounds), *commands(product, rounds)))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bindings", type=int, nargs="+", default=[100, 1000], help="at least 30")
    parser.add_argument("--rounds", type=int, default=3, help="how often each command is run")
    args = parser.parse_args(argv)
    columns = [measure(bindings, args.rounds) for bindings in args.bindings]
    print_table(
        "gRPC methods, to their last page, and commands: median time, ms",
        ("", *(f"{bindings:,} bindings" for bindings in args.bindings)),
        ([name, *(f"{column[name] * 1000:,.1f}" for column in columns)] for name in columns[0]),
    )
