"""Child processes that can be signalled, restarted, and never outlive the sandbox."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from netsteady.model.errors import StartupError

from . import reaper
from .polling import eventually


@functools.cache
def _reaper() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-I", "-S", reaper.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )


def _tell_reaper(line: str) -> None:
    pipe = _reaper().stdin
    assert pipe
    pipe.write(f"{line}\n".encode())


def loopback_environment() -> dict[str, str]:
    """This process's environment, less whatever could lead a child to a real cluster, account or proxy."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "ETCD_", "KUBECONFIG", "KUBERNETES_"))
        and not name.lower().endswith("_proxy")
    }


class Process:
    """A child in a process group of its own. Each start uses `argv` and `env` as they are then."""

    def __init__(self, argv: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.argv = [str(word) for word in argv]
        self.log = log
        self.env = loopback_environment() | dict(env or {})
        self.child: subprocess.Popen[bytes] | None = None
        self._watched = False

    @property
    def running(self) -> bool:
        if self.child is None:
            return False
        if self.child.poll() is None:
            return True
        if self._watched:
            # The id is free for reuse now, so the reaper must forget it.
            self._watched = False
            _tell_reaper(f"-{self.child.pid}")
        return False

    def start(self) -> Self:
        if self.running:
            return self
        _reaper()
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(
                self.argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.env,
                start_new_session=True,
            )
        _tell_reaper(f"+{self.child.pid}")
        self._watched = True
        return self

    def send(self, number: signal.Signals) -> None:
        if self.child and self.running:
            # It may exit between the look and the signal; macOS reports that as a permission error.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.child.pid, number)

    def stop(self, number: signal.Signals = signal.SIGKILL) -> int | None:
        """Send the signal, wait for the exit, and return the exit code if it was ever started."""
        if self.child is None:
            return None
        self.send(number)
        self.child.wait(60)
        return None if self.running else self.child.returncode

    def output(self) -> str:
        """All that it has printed, over every start."""
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def await_ready(self, ready: Callable[[], bool], timeout: float = 120) -> None:
        def ready_unless_dead() -> bool:
            if not self.running:
                last_line = self.output().strip().rpartition("\n")[2]
                raise StartupError(f"{self.log.stem} exited while starting ({last_line}); see {self.log}")
            return ready()

        eventually(ready_unless_dead, timeout, f"{self.log.stem} ready")
