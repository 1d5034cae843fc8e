"""A script that kills the sandbox's children if the sandbox dies without stopping them.

It reads "+PID" and "-PID" lines. Its input ends when the sandbox does, for any reason, SIGKILL included.
"""

import contextlib
import os
import signal
import sys


def main() -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line.startswith("+") else groups.discard)(int(line[1:]))
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    main()
