"""Reading a node's CNI configuration directory. Blocks, so call it in a thread."""

import os
from dataclasses import replace
from pathlib import Path

from netsteady_coordinator.plan import readers
from netsteady_coordinator.plan.cidrs import excerpt
from netsteady_coordinator.plan.sources import Failure, Reading
from netsteady_coordinator.plan.syntax import MAX_CHARACTERS

# Enough for any text within the limit, and for one past it to be refused as such.
_MOST_BYTES = 4 * (MAX_CHARACTERS + 1)


def read_directory(directory: Path) -> Reading:
    return replace(_first_file(directory), place=f"the CNI directory {directory}")


def _first_file(directory: Path) -> Reading:
    try:
        candidates = [path for path in directory.iterdir() if _is_configuration(path)]
    except FileNotFoundError:
        return Reading()
    except OSError as error:
        return Reading(failure=Failure("cannot read the CNI directory", error.strerror or str(error)))
    if not candidates:
        return Reading()
    first = min(candidates, key=os.fsencode)
    try:
        if not first.is_file():  # opening a pipe would wait for ever
            raise OSError("it is neither a regular file nor a link to one")
        with first.open("rb") as file:
            return readers.cni_file(first.name, file.read(_MOST_BYTES))
    except OSError as error:
        name = excerpt(first.name)
        return Reading(
            failure=Failure(f"invalid CNI config file {name}", f"{name}: {error.strerror or error}")
        )


def _is_configuration(path: Path) -> bool:
    # Multus only delegates to the default network, whose own file comes next.
    return path.name.endswith((".conf", ".conflist")) and "00-multus" not in path.name and not path.is_dir()
