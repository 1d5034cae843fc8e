"""readiness: how soon gates open, what a change costs in CPU, and rollouts among many settled bindings."""

import argparse
from collections.abc import Callable

from bench import readiness_cpu, readiness_gates, readiness_rollouts


def main(argv: list[str] | None = None) -> None:
    parts: dict[str, Callable[[], None]] = {
        "gates": readiness_gates.one_rollout,
        "crowd": lambda: readiness_gates.many_rollouts(args.settled, args.crowd),
        "calls": readiness_gates.calls,
        "endpoints": lambda: readiness_cpu.endpoint_changes(args.pods),
        "nodes": lambda: readiness_cpu.node_changes(args.instance_bindings, args.nodes),
        "rollouts": lambda: readiness_rollouts.run(args),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(parts), help="run just this part; repeatable")
    parser.add_argument(
        "--settled", type=int, default=1000, help="crowd, rollouts: how many bindings there are"
    )
    parser.add_argument("--crowd", type=int, default=200, help="crowd: bindings that roll at once")
    parser.add_argument("--pods", type=int, default=100, help="endpoints: pods in the smaller binding")
    parser.add_argument("--instance-bindings", type=int, default=100, help="nodes: bindings")
    parser.add_argument("--nodes", type=int, default=1000, help="nodes: nodes")
    parser.add_argument("--rolling", type=int, default=5, help="rollouts: bindings that roll all the time")
    parser.add_argument(
        "--seconds", type=float, default=35, help="rollouts: length of each of the two phases"
    )
    parser.add_argument("--aws-latency", type=float, default=0.03, help="rollouts: seconds for each AWS call")
    args = parser.parse_args(argv)
    for name in args.only or parts:
        parts[name]()


if __name__ == "__main__":
    main()
