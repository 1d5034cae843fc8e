"""What `plan -f` of one object costs among many."""

import argparse
import json
from collections.abc import Iterator, Sequence

from bench import workload
from bench.lattice import Account
from bench.measure import print_table, run_command
from bench.stage import stage
from netsteady_sandbox.api import Object, manifest
from netsteady_sandbox.product import NETSTEADY, Product, account_environment, account_flags

Row = Sequence[object]


def plan(product: Product, service: str, obj: Object) -> Row:
    cluster, aws, file = product.cluster, product.aws, product.cluster.home / "edit.json"
    file.write_text(json.dumps(obj))
    flags = f"--kubeconfig={cluster.kubeconfig()}", *account_flags(service, aws), "--fail-on=harm", "-ojson"
    before = len(aws.calls)
    ran = run_command((*NETSTEADY, "plan", service, f"-f{file}", *flags), account_environment(service, aws))
    verdict = json.loads(ran.output)["verdict"]
    return f"{ran.seconds:.1f} s", f"{ran.cpu:.1f} s", len(aws.calls) - before, verdict


def as_written(stored: Object, **spec: object) -> Object:
    name, namespace = stored["metadata"]["name"], stored["metadata"]["namespace"]
    return manifest(stored["apiVersion"], stored["kind"], name, namespace, spec=stored["spec"] | spec)


def among_bindings(count: int, replicas: int) -> Iterator[Row]:
    with stage(["TargetGroupBinding"]) as product:
        workload.fill(product.cluster, count * replicas, replicas, namespaces=1)
        workload.bind_all(product.cluster, product.aws, count, replicas)
        service = product.cluster.read("Service", workload.app_name(7), workload.namespace_of(0))
        edits = {
            "An unchanged Service": as_written(service),
            "A mistyped selector": as_written(service, selector={"app": "typo"}),
        }
        for edit, obj in edits.items():
            yield f"{count:,} bindings, {count * replicas:,} pods", edit, *plan(product, "readiness", obj)


def among_routes(count: int) -> Iterator[Row]:
    with stage() as product:
        account = Account(product)
        for number in range(count):
            account.add_route(f"route-{number}", rules=2)
        account.serve(count)
        product.settle(3)
        product.kill()
        route = product.cluster.read("HTTPRoute", "route-7")
        edits = {
            "An unchanged route": as_written(route),
            "A rule is removed": as_written(route, rules=route["spec"]["rules"][:1]),
        }
        for edit, obj in edits.items():
            yield f"{count:,} routes", edit, *plan(product, "lattice", obj)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bindings", type=int, default=1000, help="with one pod each; 0 skips them")
    parser.add_argument("--services", type=int, default=1200, help="with a binding and five pods each")
    parser.add_argument("--routes", type=int, default=300, help="with two rules each")
    args = parser.parse_args(argv)

    def rows() -> Iterator[Row]:
        yield from among_bindings(args.bindings, 1) if args.bindings else ()
        yield from among_bindings(args.services, 5) if args.services else ()
        yield from among_routes(args.routes) if args.routes else ()

    title = "`plan -f` of one object, in a namespace with many (goal: 5 s, and under 15 AWS calls)"
    print_table(title, ("Among", "Edit", "Time", "CPU", "AWS calls", "Verdict"), rows())
