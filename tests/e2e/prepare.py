"""Everything that needs the network, done before the cluster is cut off from it."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from netsteady.model.errors import StartupError
from netsteady_sandbox.programs import program
from netsteady_sandbox.realcluster import images
from netsteady_sandbox.realcluster.cluster import fetch_programs
from netsteady_sandbox.realcluster.host import run, tools

ROOT = Path(__file__).parents[2]
RELEASED = "6445ea1"
IMAGE = "localhost/netsteady:current"
RELEASED_IMAGE = f"localhost/netsteady:{RELEASED}"
CLIENTS = ("kubectl", "helm", "grpcurl", "prometheus")


def unpack_release(folder):
    """The source of the release that the upgrade starts from."""
    if subprocess.run(["git", "-C", ROOT, "cat-file", "-e", RELEASED], capture_output=True).returncode:
        raise StartupError(
            f"the upgrade starts from commit {RELEASED}, which this checkout lacks; "
            "in a shallow clone, run git fetch --unshallow"
        )
    run("git", "-C", ROOT, "archive", f"--output={folder}.tar", RELEASED)
    shutil.unpack_archive(f"{folder}.tar", folder)


def fetch_clients():
    for name in CLIENTS:
        program(name)


def build_images(released_source):
    """Also fetches the cluster's programs meanwhile. `released_source` is None if no upgrade is run."""
    tools()
    dockerfile = ROOT / "k8s/Dockerfile"
    with ThreadPoolExecutor() as pool:
        fetching = pool.submit(lambda: (fetch_programs(), fetch_clients()))
        images.base()
        builds = [pool.submit(images.netsteady, IMAGE, dockerfile, ROOT), pool.submit(images.busybox)]
        if released_source:
            builds.append(pool.submit(images.netsteady, RELEASED_IMAGE, dockerfile, released_source))
        fetching.result()
        return [build.result() for build in builds]
