"""The programs that the sandbox runs: the user's own, or a build fetched once, without root."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, SpinnerColumn, TaskID, TextColumn

from netsteady.model.errors import StartupError

CHANNEL = "conda-forge"
PACKAGES = {
    "etcd": ("etcd", "3.4.16"),
    "kube-apiserver": ("kubernetes-server", "1.34.3"),
    "kube-controller-manager": ("kubernetes-server", "1.34.3"),
    "kubectl": ("kubernetes-client", "1.34.3"),
    "grpcurl": ("grpcurl", "1.9.3"),
    "helm": ("kubernetes-helm", "4.2.0"),
    "prometheus": ("prometheus", "2.34.0"),
    "buf": ("buf", "1.66.0"),
}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "netsteady"


def program(name: str) -> Path:
    """Where `name` is: in $KUBEBUILDER_ASSETS if it is there, else in the cache, fetched if need be."""
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    if assets and (own := shutil.which(name, path=assets)):
        return Path(own).absolute()
    if name == "promtool":
        return _promtool()
    package, version = PACKAGES[name]
    if package == "kubernetes-server":
        version = os.environ.get("NETSTEADY_KUBERNETES") or version
    prefix = cache_folder() / f"{package}-{version}"
    try:
        _fetch_once(prefix, lambda: asyncio.run(_install(package, version, prefix)))
    except Exception as error:  # rattler's exceptions share no base class.
        cause = str(error).rpartition("Caused by:")[2]
        raise _cannot_fetch(name, f"{package} {version} from conda-forge", cause) from error
    return prefix / "bin" / name


def _cannot_fetch(name: str, what: str, cause: str) -> StartupError:
    return StartupError(
        f"cannot fetch {what} ({' '.join(cause.split())}); "
        f"check the network, or put {name} in a folder and name that folder in KUBEBUILDER_ASSETS"
    )


def _promtool() -> Path:
    """conda-forge's prometheus lacks it, so it is the one on PATH or else the distribution's."""
    if installed := shutil.which("promtool"):
        return Path(installed)
    prefix = cache_folder() / "promtool"
    try:
        _fetch_once(prefix, lambda: _unpack_promtool(prefix))
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", None) or str(error)
        raise _cannot_fetch("promtool", "promtool with apt", cause) from error
    return prefix / "usr/bin/promtool"


def _unpack_promtool(prefix: Path) -> None:
    """With package lists of its own, apt needs no root. Unpacking installs nothing and starts no daemon."""
    print(f"Fetching promtool into {prefix}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:

        def run(*argv: str | Path) -> str:
            return subprocess.run(argv, cwd=folder, check=True, capture_output=True, text=True).stdout

        Path(folder, "lists/partial").mkdir(parents=True)
        own = "-qq", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"
        run("apt-get", *own, "update")
        # Newer distributions have split it out of the server's package.
        split = run("apt-cache", *own, "search", "--names-only", "^promtool$")
        run("apt-get", *own, "download", "promtool" if split else "prometheus")
        run("dpkg-deb", "--extract", *Path(folder).glob("*.deb"), prefix)


def _fetch_once(prefix: Path, fetch: Callable[[], None]) -> None:
    # Written last, so that an interrupted fetch is begun again and never mistaken for a whole one.
    complete = prefix / ".complete"
    if complete.exists():
        return
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            fetch()
            complete.touch()


async def _install(package: str, version: str, prefix: Path) -> None:
    # Imported here because it is large, and only the first run needs it.
    from rattler import Gateway, VirtualPackage, install, solve
    from rattler.install import InstallerReporter

    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), DownloadColumn()
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    sizes: dict[str, int | None] = {}

    class Reporter(InstallerReporter):
        """rattler hands back the number that a callback returned; here that is the bar's id."""

        def on_populate_cache_start(self, operation: int, package_name: str) -> int:
            return progress.add_task(package_name, total=sizes.get(package_name), visible=False)

        def on_download_start(self, cache_entry: int) -> int:
            return cache_entry

        def on_download_progress(self, download_idx: int, done: int, total: int | None) -> None:
            progress.update(TaskID(download_idx), completed=done, total=total, visible=True)

    console.print(
        f"Fetching {package} {version} into {prefix}", markup=False, highlight=False, soft_wrap=True
    )
    with progress:
        resolving = progress.add_task("package index", total=None)
        records = await solve(
            [CHANNEL],
            [f"{package}=={version}"],
            gateway=Gateway(cache_dir=prefix.parent / "index"),
            virtual_packages=VirtualPackage.detect(),
        )
        progress.remove_task(resolving)
        sizes.update((record.name.normalized, record.size) for record in records)
        reporter = Reporter()  # type: ignore[abstract]  # rattler's other callbacks do nothing by default.
        await install(records, prefix, prefix.parent / "packages", show_progress=False, reporter=reporter)
