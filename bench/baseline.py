"""The last release, to be measured in the same run as the working tree.

    for name, env in versions().items():
        product.start(env=env, ipam=[])

Both run on this environment's Python and packages, so only netsteady's own code differs.
"""

import compileall
import functools
import io
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

RELEASE = "a64ca3c"
CURRENT = "netsteady"
_ROOT = Path(__file__).parents[1]


def versions() -> dict[str, dict[str, str]]:
    """By the name of a table's column, the environment that makes a child process run that version."""
    return {CURRENT: {}, RELEASE: released()}


def released() -> dict[str, str]:
    root = Path(_unpacked().name)
    folders = [root / "runtime", root / "gateway", root / "cli", *root.glob("services/*")]
    return {"PYTHONPATH": os.pathsep.join(map(str, folders))}


@functools.cache
def _unpacked() -> tempfile.TemporaryDirectory[str]:
    """Removed when this process ends."""
    argv = ["git", "archive", RELEASE, "runtime", "gateway", "cli", "services"]
    archive = subprocess.run(argv, cwd=_ROOT, capture_output=True)
    if archive.returncode:
        raise SystemExit(
            f"the baseline needs a git clone that has commit {RELEASE}: run git fetch --unshallow"
        )
    folder = tempfile.TemporaryDirectory(prefix="netsteady-baseline-")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder.name, filter="data")
    compileall.compile_dir(folder.name, quiet=1)  # or its first start would be charged for compiling
    return folder
