"""Images built with buildah from a local base, since no image registry is assumed.

Layers stay in the cache folder, so a build after a change of source repeats only the last steps.
"""

import json
import shutil
import sys
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from ..programs import cache_folder
from .host import run, tools, with_tools

# grpcio's wheel needs the C++ library, which python:slim has too.
_BASE_PACKAGES = "python3-pip,python-is-python3,libstdc++6"
BASE = f"localhost/base:{zlib.crc32(_BASE_PACKAGES.encode()):x}"
BUSYBOX = "localhost/busybox:local"
# What a build needs of this machine to reach pip's index as the machine does.
_LENT = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pip.conf")


@dataclass(frozen=True, slots=True)
class Image:
    name: str
    archive: Path


def busybox() -> Image:
    """A shell, httpd and sleep. It is also each pod's sandbox image."""
    with tempfile.TemporaryDirectory() as folder:
        context = Path(folder)
        shutil.copy2(tools() / "usr/bin/busybox", context)
        (context / "Dockerfile").write_text(
            "FROM scratch\n"
            "COPY busybox /bin/busybox\n"
            'RUN ["/bin/busybox", "--install", "-s", "/bin"]\n'
            'CMD ["/bin/sleep", "2147483647"]\n'
        )
        return _build(BUSYBOX, context / "Dockerfile", context)


def netsteady(name: str, dockerfile: Path, source: Path) -> Image:
    """The product's image, on Debian's Python in place of the Dockerfile's usual base."""
    base()
    volumes = [f"--volume={path}:{path}:ro" for path in _LENT if Path(path).exists()]
    return _build(name, dockerfile, source, f"--build-arg=BASE={BASE}", *volumes)


def base() -> None:
    """Made once, from Debian's packages."""
    if BASE in _buildah("images", "--format={{.Name}}:{{.Tag}}").split():
        return
    print(f"Building {BASE}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        context = Path(folder)
        context.chmod(0o755)  # apt downloads as a user of its own.
        run(
            *with_tools(),
            "mmdebstrap",
            "--variant=essential",
            f"--include={_BASE_PACKAGES}",
            *(f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("doc", "info", "locale", "man")),
            "--dpkgopt=force-unsafe-io",
            "bookworm",
            context / "root.tar",
        )
        (context / "Dockerfile").write_text("FROM scratch\nADD root.tar /\nENV PATH=/usr/sbin:/usr/bin\n")
        _buildah("build", f"--signature-policy={_policy()}", f"--tag={BASE}", context)


def _build(name: str, dockerfile: Path, context: Path, *options: str) -> Image:
    print(f"Building {name}", file=sys.stderr)
    policy = f"--signature-policy={_policy()}"
    how = "--layers", "--pull-never", "--isolation=chroot", policy
    _buildah("build", *how, *options, f"--file={dockerfile}", f"--tag={name}", context)
    identity = _buildah("images", "--quiet", name).strip()
    folder = _home() / "archives" / name.replace("/", "_").replace(":", "_")
    archive = folder / f"{identity}.tar"
    if not archive.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        _buildah("push", policy, name, f"docker-archive:{folder}/draft:{name}")
        (folder / "draft").rename(archive)
    return Image(name, archive)


def _home() -> Path:
    return cache_folder() / "images"


def _policy() -> Path:
    """buildah wants a policy on signatures even for images that it has just made."""
    path = _home() / "policy.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
    return path


def _buildah(*words: str | Path) -> str:
    storage = f"--root={_home()}/storage", f"--runroot={_home()}/run", "--storage-driver=overlay"
    return run(*with_tools(), "buildah", *storage, *words)
