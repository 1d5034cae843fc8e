"""What lattice costs in AWS calls, counted at the stand-in, and in CPU time."""

import argparse
import contextlib
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from netsteady_sandbox.api import Object, manifest
from netsteady_sandbox.aws import Aws
from netsteady_sandbox.aws.lattice import SERVICE_LINK
from netsteady_sandbox.baseline import Baseline
from netsteady_sandbox.cluster import Cluster
from netsteady_sandbox.polling import eventually
from netsteady_sandbox.product import Product
from tests.lattice.cases import rule
from tests.lattice.holds import HOLDS, SWEEP, serve_shop
from tests.lattice.world import simulation

from .lattice_ordering import reversal
from .measure import cpu_seconds, print_table

GATEWAY_API = "gateway.networking.k8s.io/v1"
# These grow with time and not with reconciles, so they are counted apart.
ACCOUNT_WIDE = ("ListServices", "ListTargetGroups", "ListServiceNetworks", "GetResources")
# The budgets only pace calls, which would make the run longer and the counts no different.
FLAGS = ["--aws-api-throttle=VPC Lattice:.=10000:10000"]
CHANGES = 30


class Account:
    """A cluster with one Gateway, and an AWS account with its network."""

    def __init__(self, product: Product) -> None:
        self.product, self.cluster, self.lattice = product, product.cluster, product.aws.lattice
        self.lattice.page = self.lattice.target_page = 100
        self.lattice.quotas["rule"] = 100
        product.aws.client("vpc-lattice").create_service_network(name="town")
        controller = {"controllerName": "application-networking.k8s.aws/gateway-api-controller"}
        gateway = {
            "gatewayClassName": "lattice",
            "listeners": [{"name": "http", "protocol": "HTTP", "port": 80}],
        }
        self.cluster.apply(
            manifest(GATEWAY_API, "GatewayClass", "lattice", spec=controller),
            manifest(GATEWAY_API, "Gateway", "town", spec=gateway),
        )

    def add_route(self, name: str, rules: int, backends: int = 1) -> None:
        for number in range(backends):
            service = manifest("v1", "Service", f"{name}-{number}", spec={"ports": [{"port": 80}]})
            self.cluster.apply(endpoints(f"{name}-{number}", "10.1.0.1"), service)
        listed = [
            {
                "matches": [{"path": {"type": "PathPrefix", "value": f"/{number:02}"}}],
                "backendRefs": [{"name": f"{name}-{number % backends}", "port": 80}],
            }
            for number in range(rules)
        ]
        spec = {"parentRefs": [{"name": "town"}], "rules": listed}
        self.cluster.apply(manifest(GATEWAY_API, "HTTPRoute", name, spec=spec))

    def serve(self, routes: int) -> None:
        self.product.start(lattice=FLAGS)
        eventually(lambda: len(self.lattice.all(SERVICE_LINK)) == routes, 600)

    def count(self, action: Callable[[], object], quiet: float = 3) -> Counter[str]:
        """The reads, writes and account-wide lists from `action` until lattice has nothing left to do."""
        mark, seen = len(self.lattice.log), [0]
        action()

        def calls() -> int:
            return sum(call.operation not in ACCOUNT_WIDE for call in self.lattice.log[mark:])

        def done() -> bool:
            self.product.settle(quiet)
            seen.append(calls())
            return seen[-1] == seen[-2] and not self.product["lattice"].metric("workqueue_depth")

        eventually(done, 600)
        return Counter(
            "lists" if call.operation in ACCOUNT_WIDE else "writes" if call.mutates else "reads"
            for call in self.lattice.log[mark:]
        )


def endpoints(service: str, *addresses: str, part: int = 0) -> Object:
    return manifest(
        "discovery.k8s.io/v1",
        "EndpointSlice",
        f"{service}-{part}",
        metadata={"labels": {"kubernetes.io/service-name": service}},
        addressType="IPv4",
        ports=[{"name": "", "port": 8080}],
        endpoints=[{"addresses": [address]} for address in addresses],
    )


@contextlib.contextmanager
def account(cluster: Cluster, baseline: Baseline) -> Iterator[Account]:
    baseline.restore()
    with Aws() as aws, Product(cluster, aws) as product:
        yield Account(product)


def one_route(scene: Account, rules: int, backends: int) -> Sequence[object]:
    scene.add_route("shop", rules, backends)
    scene.count(lambda: scene.serve(1), 1)
    change = scene.count(lambda: scene.cluster.apply(endpoints("shop-0", "10.1.0.2")), 1)
    full = scene.count(scene.product.restart, 1)
    theirs = 14 + rules * (rules + 3) if backends == 1 else "-"
    passing = full["reads"], full["writes"], full["lists"]
    return rules, backends, change["reads"] + change["writes"], *passing, theirs


def many_routes(scene: Account, routes: int) -> Sequence[object]:
    for number in range(routes):
        scene.add_route(f"route-{number}", rules=2)
    creating, passing = scene.count(lambda: scene.serve(routes)), scene.count(scene.product.restart)
    change = scene.count(lambda: scene.cluster.apply(endpoints("route-0-0", "10.1.0.2")), 1)
    per_route = (
        f"{calls[kind] / routes:.2f}"
        for calls in (creating, passing)
        for kind in ("reads", "writes", "lists")
    )
    return routes, *per_route, change["reads"] + change["writes"]


def changes_and_deletion(scene: Account) -> list[object]:
    """The CPU for one of a run of endpoint changes, at 100 and 1,000 pods, and the calls for a deletion."""
    scene.add_route("shop", rules=10)
    scene.lattice.quotas["target"] = 2000
    scene.count(lambda: scene.serve(1), 1)
    group, fresh = scene.lattice.one("targetgroup")["id"], (f"10.2.0.{number}" for number in range(1, 255))
    steady, figures = [f"10.3.0.{number}" for number in range(1, 100)], list[object]()

    def change() -> None:
        scene.cluster.apply(endpoints("shop-0", *steady, address := next(fresh)))
        eventually(lambda: f"{address}:8080" in scene.lattice.targets(group), 600)

    def cpu() -> float:
        scene.product.settle(1)
        return cpu_seconds(scene.product["lattice"])

    for slices in (1, 10):
        for part in range(1, slices):
            scene.cluster.apply(endpoints("shop-0", *(f"10.3.{part}.{n}" for n in range(1, 101)), part=part))
        change()
        before = cpu()
        for _ in range(CHANGES):
            change()
        figures.append(f"{(cpu() - before) / CHANGES * 1000:.0f} ms")
    for part in range(1, 10):
        scene.cluster.apply(endpoints("shop-0", part=part))
    scene.count(change, 1)
    calls = scene.count(lambda: scene.cluster.delete("HTTPRoute", "shop"), 2)
    return [*figures, calls["reads"] + calls["writes"], calls["lists"]]


def created_at_once(routes: int) -> Sequence[object]:
    with simulation(Aws(listen=False)) as world:
        world.start(1)
        mark = len(world.lattice.log)
        for number in range(routes):
            world.backend(f"app-{number}")
            world.route(f"app-{number}", rule("/", f"app-{number}"))
        while len(world.lattice.all(SERVICE_LINK)) < routes:
            world.run(5)
        world.run(60)
        calls = world.lattice.log[mark:]
        writes = sum(call.mutates for call in calls)
        return routes, *(f"{count / routes:.1f}" for count in (len(calls), writes))


def while_held(name: str) -> Sequence[object]:
    with simulation(Aws(listen=False)) as world:
        serve_shop(world)
        HOLDS[name](world)
        world.run(60)
        calls = world.calls(200)
        lists = sum(calls.pop(operation, 0) for operation in SWEEP)
        return name, calls.total(), lists


def simulated(routes: int) -> None:
    header = ["Hold", "Calls", "Lists of the account, of which the sweep makes up to 14"]
    print_table("lattice: AWS calls in 200 s while a route is held", header, map(while_held, HOLDS))
    header = ["Routes", "Calls a route", "Of those, writes"]
    print_table("lattice: creating routes at once, at the default budget", header, [created_at_once(routes)])


def changes() -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        Cluster(Path(home)) as cluster,
        account(cluster, Baseline(cluster)) as scene,
    ):
        row = changes_and_deletion(scene)
    header = ["CPU a change, 100 pods", "1,000 pods", "Calls to delete", "Shared lists meanwhile"]
    print_table("lattice: endpoint changes, and deleting a route with 10 rules", header, [row])


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", type=int, nargs="*", default=[1, 10, 16], help="of the single route")
    parser.add_argument("--routes", type=int, nargs="*", default=[20, 200], help="of two rules each")
    parser.add_argument("--reversals", type=int, nargs="*", default=[10, 25, 50, 100], help="counts of rules")
    parser.add_argument("--no-changes", action="store_true", help="skip endpoint changes and the deletion")
    parser.add_argument(
        "--created", type=int, default=270, help="routes created at once, on a simulated clock"
    )
    parser.add_argument("--simulated", action="store_true", help="only what needs no API server")
    options = parser.parse_args(argv)
    simulated(options.created)
    rows = ((rules, *reversal(rules)) for rules in options.reversals)
    print_table("lattice: planning a reversal of overlapping rules", ["Rules", "CPU", "Writes"], rows)
    if options.simulated:
        return
    if not options.no_changes:
        changes()
    if not options.rules and not options.routes:
        return
    with tempfile.TemporaryDirectory() as home, Cluster(Path(home)) as cluster:
        baseline, single, many = Baseline(cluster), [], []
        for rules, backends in [
            *((count, 1) for count in options.rules),
            *([(10, 2), (10, 10)] if 10 in options.rules else ()),
        ]:
            with account(cluster, baseline) as scene:
                single.append(one_route(scene, rules, backends))
        header = [
            "Rules",
            "Groups",
            "Endpoint change",
            "Full reconcile: reads",
            "Writes",
            "Lists",
            "Old controller, from its source",
        ]
        print_table("lattice: AWS calls for one route", header, single)
        for routes in options.routes:
            with account(cluster, baseline) as scene:
                many.append(many_routes(scene, routes))
        header = [
            "Routes",
            "Creating: reads",
            "Writes",
            "Lists",
            "Full reconcile: reads",
            "Writes",
            "Lists",
            "Endpoint change",
        ]
        print_table("lattice: AWS calls per route, as routes grow", header, many)


if __name__ == "__main__":
    main()
