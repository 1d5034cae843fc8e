"""Loopback ports that stay free while the process that will listen on them starts or restarts."""

import fcntl
import functools
import os
import random
import socket
import threading

# Below the range from which Linux and macOS pick the ports of outgoing connections.
_PORTS = range(11000, 32000)
_ours: set[int] = set()
_choosing = threading.Lock()
_random = random.SystemRandom()


@functools.cache
def _ledger() -> int:
    """A file in which byte N is locked by the process that holds port N, until that process ends."""
    # Not under $TMPDIR: processes that disagree about it still share the machine's ports.
    path = f"/tmp/netsteady-ports-{os.getuid()}.lock"
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def free_port() -> int:
    """A port that nothing listens on and that no sandbox of this user, in any process, has been given."""
    with _choosing:
        for port in _random.sample(_PORTS, 500):
            if port not in _ours and _claim(port):
                _ours.add(port)
                return port
    raise OSError(f"found no free loopback port from {_PORTS.start} to {_PORTS.stop}")


def free_address() -> str:
    return f"127.0.0.1:{free_port()}"


def _claim(port: int) -> bool:
    descriptor = _ledger()
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
    except OSError:
        return False
    return True
