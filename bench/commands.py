"""The CPU time of the commands that people type most, beside kubectl's."""

import argparse
import statistics
from collections.abc import Sequence

from bench.measure import print_table, run_command
from bench.stage import stage
from netsteady_sandbox.cluster import SERVICES
from netsteady_sandbox.product import NETSTEADY
from netsteady_sandbox.programs import program
from tests.cli.kubelet import kubelet
from tests.cli.test_deployed import deploy

# Each with kubectl's nearest command, and the goal.
COMMANDS = (
    ("--help", "--help", "0.1 s"),
    ("__complete status --", "__complete get --", "0.1 s"),
    ("status", "get pods -A", "0.4 s"),
)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="how often each command is run")
    rounds = parser.parse_args(argv).rounds
    with stage() as product, kubelet(product.cluster):
        cluster = product.cluster
        deploy(cluster, product, cluster.home, *SERVICES)
        env = {"KUBECONFIG": str(cluster.kubeconfig()), "KUBECACHEDIR": str(cluster.home / "kubectl")}

        def cpu(*words: str) -> str:
            return f"{statistics.median(run_command(words, env).cpu for _ in range(rounds)):.3f} s"

        rows = (
            (f"`{ours}`", cpu(*NETSTEADY, *ours.split()), cpu(str(program("kubectl")), *theirs.split()), goal)
            for ours, theirs, goal in COMMANDS
        )
        print_table("Commands: median CPU time", ("", "netsteady", "kubectl", "Goal"), rows)
