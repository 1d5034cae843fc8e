"""python -m tests.e2e [SCENARIO...]"""

import argparse
import logging
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from netsteady.model.errors import StartupError
from netsteady_sandbox.realcluster import host, isolation
from netsteady_sandbox.realcluster.cluster import RealCluster
from netsteady_sandbox.realcluster.images import BUSYBOX, Image
from tests.e2e import prepare, scenarios, waiting
from tests.e2e.runner import name_of, play_all
from tests.e2e.stage import Stage


def parse(argv):
    names = ", ".join(map(name_of, scenarios.ALL))
    parser = argparse.ArgumentParser(prog="python -m tests.e2e", epilog=f"Scenarios: {names}.")
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help="all but the long ones by default")
    named = parser.add_argument_group("a cluster of your own, which you can afford to lose")
    named.add_argument("--kubeconfig", type=Path)
    named.add_argument("--address", help="this machine's address, as the cluster's pods reach it")
    named.add_argument("--image", default=prepare.IMAGE, help="k8s/Dockerfile, built from this checkout")
    named.add_argument(
        "--released-image", default=prepare.RELEASED_IMAGE, help=f"and from {prepare.RELEASED}"
    )
    named.add_argument("--busybox", default=BUSYBOX)
    # What the run outside the cluster's namespaces tells the one inside.
    parser.add_argument("--home", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--load", nargs=2, action="append", default=[], help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if unknown := set(options.names) - set(map(name_of, scenarios.ALL)):
        parser.error(f"no scenario is called {', '.join(sorted(unknown))}; choose from {names}")
    if bool(options.kubeconfig) != bool(options.address):
        parser.error("--kubeconfig and --address go together")
    return options


def play(options, kubeconfig, address, nodes):
    waiting.log.addHandler(handler := logging.FileHandler(options.home / "waits.log"))
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    waiting.log.setLevel(logging.INFO)
    stage = Stage(options, kubeconfig, address, nodes)
    passed = play_all(stage, scenarios.waves(options.names))
    stage.plane.stop()
    return 0 if passed else 1


def inside(options):
    cluster = RealCluster(options.home / "cluster")
    cluster.start([Image(name, Path(archive)) for name, archive in options.load])
    os.nice(-10)  # The load balancers run in this process, and a stall of theirs would fail requests.
    return play(options, cluster.kubeconfig, isolation.ADDRESS, cluster.nodes)


def outside(options, argv):
    released = None
    if not options.names or "upgrade" in options.names:
        released = options.home / "released"
        prepare.unpack_release(released)
    if options.kubeconfig:
        return play(options, options.kubeconfig.absolute(), options.address, {})
    loads = [
        word
        for image in prepare.build_images(released)
        for word in ("--load", image.name, str(image.archive))
    ]
    print("Starting the cluster", flush=True)
    return isolation.run_isolated(
        [sys.executable, "-m", "tests.e2e", *argv, f"--home={options.home}", *loads]
    )


def main(argv):
    options, began = parse(argv), time.monotonic()
    if options.home:
        return inside(options)
    if not options.kubeconfig and (reason := host.obstacle()):
        raise StartupError(f"this machine cannot host the cluster: {reason}. See docs/testing.md")
    options.home, code = Path(tempfile.mkdtemp(prefix="netsteady-e2e-")), None
    try:
        code = outside(options, argv)
    finally:
        if code:
            print(f"The logs are in {options.home}", file=sys.stderr)
        else:
            shutil.rmtree(options.home)
    print(f"Took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return code


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except StartupError as error:
        sys.exit(f"e2e: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
