"""Runs a command in a network with no route out, and leaves nothing of it behind.

Run as a module, this is the first process in there.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence

from netsteady.model.errors import StartupError

from ..process import loopback_environment
from . import cgroups
from .host import obstacle, run, with_tools

BRIDGE = "vpc"
# Inside the AWS stand-ins' subnet. Nodes follow it, and their pods need ranges of 10.0.128.0/17.
ADDRESS = "10.0.0.1"
POD_RANGE = "10.0.128.0/17"
_MARK = "NETSTEADY_ISOLATED"


def isolated() -> bool:
    return _MARK in os.environ


def run_isolated(argv: Sequence[str]) -> int:
    """The command's exit code. Every process, mount, link and cgroup that it made ends with it."""
    if reason := obstacle():
        raise StartupError(f"this machine cannot host the real cluster: {reason}")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    start = *with_tools("--net", "--uts", "--ipc"), sys.executable, "-m", __name__
    with cgroups.temporary(f"netsteady-{os.getpid()}", weight=16) as folders:
        # In a session of its own, so that Ctrl-C reaches only us, and we end it in one way.
        child = subprocess.Popen(
            [*cgroups.joining(folders), *start, *argv],
            env=loopback_environment() | {_MARK: "1"},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            return child.wait()
        finally:
            child.kill()
            child.wait()


def _init(argv: list[str]) -> int:
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", BRIDGE, "up", "address", "02:00:00:00:00:01", "type", "bridge")
    run("ip", "address", "add", f"{ADDRESS}/24", "dev", BRIDGE)
    with open("/proc/sys/net/ipv4/ip_forward", "w") as setting:  # This network's own.
        setting.write("1")
    command = os.posix_spawnp(argv[0], argv, os.environ)
    while True:  # containerd's shims are orphans, and fall to us.
        pid, status = os.wait()
        if pid == command:
            return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(_init(sys.argv[1:]))
