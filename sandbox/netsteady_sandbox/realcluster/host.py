"""What the real cluster needs of this machine, and the Debian packages that it unpacks.

Run as a module, it prints why the machine cannot host the cluster, or an empty line if it can.
"""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from netsteady.model.errors import StartupError

from ..programs import cache_folder

PACKAGES = (
    "buildah",
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "iproute2",
    "jq",
    "mmdebstrap",
    "nftables",
    "runc",
)
CGROUPS = Path("/sys/fs/cgroup")


def obstacle() -> str:
    """Why this machine cannot host the cluster; empty if it can."""
    if sys.platform != "linux" or platform.freedesktop_os_release().get("ID") != "debian":
        return "it needs Debian, whose containerd and buildah it unpacks"
    if os.geteuid() != 0:
        return "it needs root, to make namespaces and cgroups"
    if not os.access(CGROUPS / "memory/cgroup.procs", os.W_OK):
        return f"it needs cgroup v1, mounted writable at {CGROUPS}"
    if "overlay" not in Path("/proc/filesystems").read_text().split():
        return "it needs overlayfs: try modprobe overlay"
    namespaces = "--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork"
    trial = subprocess.run(["unshare", *namespaces, "true"], capture_output=True, text=True)
    return f"it needs to make namespaces ({trial.stderr.strip()})" if trial.returncode else ""


def run(*argv: str | Path) -> str:
    """What a program prints. If it fails, the error quotes the end of that."""
    words = [str(word) for word in argv]
    result = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        said = "\n".join((result.stdout.splitlines()[-20:]) + result.stderr.splitlines()[-20:])
        raise StartupError(f"{' '.join(words)} failed:\n{said}")
    return result.stdout


def tools() -> Path:
    """The root of `PACKAGES` and of what they need that the machine lacks, fetched if need be.

    They are unpacked and not installed, so that no daemon starts and the machine stays as it was.
    """
    root = cache_folder() / f"debian-{hashlib.sha256(' '.join(PACKAGES).encode()).hexdigest()[:8]}"
    if not root.exists():
        print(f"Unpacking {', '.join(PACKAGES)} into {root}", file=sys.stderr)
        draft = root.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        for folder in ("archives/partial", "lists/partial"):
            (draft / "apt" / folder).mkdir(parents=True)
        apt = "apt-get", "-qq", f"-oDir::Cache={draft}/apt", f"-oDir::State::Lists={draft}/apt/lists"
        run(*apt, "update")
        run(*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *PACKAGES)
        for package in draft.glob("apt/archives/*.deb"):
            run("dpkg-deb", "--extract", package, draft)
        shutil.rmtree(draft / "apt")
        for folder in ("bin", "sbin", "lib"):  # On the machine these are links into /usr.
            if (draft / folder).exists():
                run("cp", "--archive", "--no-clobber", draft / folder, draft / "usr")
        draft.rename(root)
    return root


def with_tools(*options: str) -> list[str]:
    """The start of a command line. The rest runs where `PACKAGES` look installed, in new mount and process
    namespaces, so its mounts and children end with it, and it ends with the caller.

    `options` ask unshare for further namespaces.
    """
    overlay = 'mount -t overlay -o "lowerdir=$0/usr:/usr" overlay /usr && PATH=$PATH:/usr/sbin exec "$@"'
    return [
        *("setpriv", "--pdeathsig=KILL"),
        *("unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", *options),
        *("sh", "-c", overlay, str(tools())),
    ]


if __name__ == "__main__":
    print(obstacle())
