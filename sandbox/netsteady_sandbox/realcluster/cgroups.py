"""cgroups (v1) under the caller's own, so that the caller's limits hold for every container."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from ..polling import eventually
from .host import CGROUPS

_SHARES_OF_A_PROCESS = 1024


def _own() -> list[Path]:
    """This process's cgroup in each hierarchy."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return [CGROUPS / name.removeprefix("name=") / path.lstrip("/") for _, name, path in lines if name]


def create(name: str, weight: int) -> list[Path]:
    """On a busy machine it gets as much CPU as `weight` processes beside it would."""
    folders = [parent / name for parent in _own()]
    for folder in folders:
        folder.mkdir()
        for file in ("cpuset.cpus", "cpuset.mems"):  # A new cpuset is empty, and admits no process.
            if (folder / file).exists():
                (folder / file).write_text((folder.parent / file).read_text())
        if (folder / "cpu.shares").exists():
            (folder / "cpu.shares").write_text(str(weight * _SHARES_OF_A_PROCESS))
    return folders


def joining(folders: list[Path]) -> list[str]:
    """The start of a command line whose rest runs in these cgroups."""
    script = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"'
    return ["sh", "-ec", script, "sh", *map(str, folders), "--"]


@contextlib.contextmanager
def temporary(name: str, weight: int) -> Iterator[list[Path]]:
    """Removes the cgroups, and all below them, once their processes have ended."""
    try:
        yield create(name, weight)
    finally:
        eventually(lambda: _remove(name), 60, f"the cgroup {name} removed")


def _remove(name: str) -> bool:
    folders = [Path(path) for parent in _own() for path, _, _ in os.walk(parent / name, topdown=False)]
    for folder in folders:
        # runc freezes a container for a moment to update it, and a frozen process cannot be killed.
        if (folder / "freezer.state").exists():
            (folder / "freezer.state").write_text("THAWED")
    for folder in folders:
        folder.rmdir()
    return True
