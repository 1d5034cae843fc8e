"""The programs that the sandbox runs: the user's own, or a pinned build fetched once from conda-forge."""

import asyncio
import fcntl
import os
import shutil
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
    package, version = PACKAGES[name]
    prefix = cache_folder() / f"{package}-{version}"
    try:
        _fetch_once(package, version, prefix)
    except Exception as error:  # rattler's exceptions share no base class.
        cause = " ".join(str(error).rpartition("Caused by:")[2].split())
        raise StartupError(
            f"cannot fetch {package} {version} from conda-forge ({cause}); "
            f"check the network, or put {name} in a folder and name that folder in KUBEBUILDER_ASSETS"
        ) from error
    return prefix / "bin" / name


def _fetch_once(package: str, version: str, prefix: Path) -> None:
    # Written last, so that an interrupted fetch is begun again and never mistaken for a whole one.
    complete = prefix / ".complete"
    if complete.exists():
        return
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_install(package, version, prefix))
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
