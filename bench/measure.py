"""What the benchmarks share: a process's cost, read from Linux's /proc, and the printed table."""

import itertools
import os
import re
import resource
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from netsteady_sandbox.process import Process, loopback_environment


class Ran(NamedTuple):
    seconds: float
    cpu: float
    output: str


def run_command(argv: Sequence[str], env: Mapping[str, str]) -> Ran:
    """Exit code 2 is a finding, and any other but 0 is a failure."""

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    began, before = time.monotonic(), spent()
    done = subprocess.run(argv, env={**loopback_environment(), **env}, capture_output=True, text=True)
    if done.returncode not in (0, 2):
        raise RuntimeError(f"{' '.join(argv)} exited with {done.returncode}: {done.stdout}{done.stderr}")
    return Ran(time.monotonic() - began, spent() - before, done.stdout)


def cpu_seconds(*processes: Process) -> float:
    """User and system time so far, of all threads."""
    fields = (_proc(process, "stat").rpartition(")")[2].split() for process in processes)
    return sum(int(field[11]) + int(field[12]) for field in fields) / os.sysconf("SC_CLK_TCK")


def megabytes(*processes: Process, peak: bool = False) -> float:
    """Resident memory. The peak of several is the sum of each one's own."""
    pattern = rf"^{'VmHWM' if peak else 'VmRSS'}:\s+(\d+) kB"
    return (
        sum(int(re.findall(pattern, _proc(process, "status"), re.M)[0]) for process in processes) * 1024 / 1e6
    )


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, ready for the docs."""
    print(f"\n## {title}\n")
    for row in itertools.chain((header, ["---"] * len(header)), rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def _proc(process: Process, file: str) -> str:
    assert process.child
    return Path(f"/proc/{process.child.pid}/{file}").read_text()
