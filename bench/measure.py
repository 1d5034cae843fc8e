"""What the benchmarks share: a process's cost, read from Linux's /proc, and the printed table."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from netsteady_sandbox.process import Process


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
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def _proc(process: Process, file: str) -> str:
    assert process.child
    return Path(f"/proc/{process.child.pid}/{file}").read_text()
