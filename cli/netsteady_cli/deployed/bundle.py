"""`netsteady support-bundle`: one archive for a bug report. What cannot be had is listed in it."""

import asyncio
import contextlib
import io
import json
import math
import os
import platform
import tarfile
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from netsteady.base.flags import declared
from netsteady.kube.connect import version
from netsteady.model.errors import KubeError, StartupError, attributed
from netsteady_cli import options, terminal, usage
from netsteady_cli.components import service_type
from netsteady_cli.deployed.history import WRITE, first_line_at, log_lines
from netsteady_cli.deployed.pods import component_of, pod_settings, replica_name
from netsteady_cli.deployed.redact import redact
from netsteady_cli.deployed.replicas import Finder
from netsteady_cli.deployed.status import ask_all
from netsteady_cli.flags import COMPONENTS
from netsteady_cli.objects import Pod

_LINES = 20_000  # the last of each container's log


class _Bundle:
    def __init__(self) -> None:
        self.documents: dict[str, Any] = {"versions": {"cli": version(), "python": platform.python_version()}}
        self.logs: dict[str, list[Any]] = {}
        self.missing: list[str] = []

    @contextlib.contextmanager
    def trying(self, what: str) -> Iterator[None]:
        """A bundle is wanted most when things are broken."""
        try:
            yield
        except (KubeError, StartupError) as error:
            self.missing.append(f"{what}: {attributed(error)}")

    def files(self) -> Iterator[tuple[str, str]]:
        """Everything passes through `redact` here."""
        lines = (line for log in self.logs.values() for line in log if isinstance(line, dict))
        writes = sorted((line for line in lines if line.get("msg") == WRITE), key=lambda w: str(w.get("ts")))
        for name, document in (self.documents | {"writes": writes, "missing": self.missing}).items():
            yield f"{name}.json", json.dumps(redact(msgspec.to_builtins(document)), indent=2) + "\n"
        for name, log in self.logs.items():
            yield f"logs/{name}.jsonl", "".join(json.dumps(redact(line)) + "\n" for line in log)


async def main(argv: list[str]) -> int:
    args, bundle = usage.support_bundle().parse_args(argv), _Bundle()
    path = args.file or time.strftime("netsteady-support-%Y%m%dT%H%M%SZ.tar.gz", time.gmtime())
    with terminal.progress():
        async with Finder(args, args.system_namespace or args.namespace) as finder:
            from_pods = [] if args.address else [_pods(bundle, finder, args.since)]
            await asyncio.gather(_status(bundle, finder), *from_pods)
    _write(path, bundle)
    wrote = terminal.line(f"Wrote {path}. It names your objects, addresses and AWS resources.")
    terminal.show_as(args.output, {"file": path, "missing": bundle.missing}, lambda _: [wrote])
    for cause in bundle.missing:
        terminal.warn(f"left out {cause}")
    return options.CLEAN


async def _status(bundle: _Bundle, finder: Finder) -> None:
    with bundle.trying("the status"):
        report = await ask_all(finder)
        bundle.documents |= {"status": report, "problems": report.troubles}
        bundle.documents["versions"]["replicas"] = {r.name: r.version for r in report.replicas if r.version}


async def _pods(bundle: _Bundle, finder: Finder, since: float) -> None:
    with bundle.trying("the pods"):
        server = json.loads(await finder.kube.request("GET", "/version"))
        bundle.documents["versions"]["kubernetes"] = server.get("gitVersion")
        pods = await finder.pods(COMPONENTS)
        bundle.documents["settings"] = {replica_name(pod): _described(pod) for pod in pods}
        await asyncio.gather(*(_logs(bundle, finder, pod, since) for pod in pods))


def _described(pod: Pod) -> dict[str, Any]:
    """Only the variables that are settings: any other may be a credential."""
    component, settings = component_of(pod), {}
    if component != "gateway":
        values, flags = pod_settings(pod), declared(service_type(component).settings_type)
        settings = {flag.names[0]: str(getattr(values, name)) for name, flag in flags.items()}
    containers = [{"image": c.image, "args": c.args} for c in pod.spec.containers if c.name == component]
    return {"node": pod.spec.node_name, "containers": containers, "settings": settings, "status": pod.status}


async def _logs(bundle: _Bundle, finder: Finder, pod: Pod, since: float) -> None:
    component = component_of(pod)
    restarted = any(c.restart_count for c in pod.status.container_statuses if c.name == component)
    with bundle.trying(f"the log of {replica_name(pod)}, on node {pod.spec.node_name}"):
        for previous in (False, True) if restarted else (False,):
            params = {"container": component, "previous": str(previous).lower()}
            await first_line_at(finder.kube, pod, params, finder.timeout)
            params |= {"sinceSeconds": str(math.ceil(since)), "tailLines": str(_LINES)}
            lines = [_parsed(text) async for text in log_lines(finder.kube, pod, params)]
            bundle.logs[replica_name(pod) + ".previous" * previous] = lines


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text.decode(errors="replace").rstrip()


def _write(path: str, bundle: _Bundle) -> None:
    try:
        with (
            open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
            tarfile.open(fileobj=file, mode="w:gz") as archive,
        ):
            for name, text in bundle.files():
                entry = tarfile.TarInfo(f"netsteady-support/{name}")
                entry.size, entry.mtime = len(text), time.time()  # JSON is written in ASCII
                archive.addfile(entry, io.BytesIO(text.encode()))
    except OSError as error:
        raise StartupError(f"cannot write {path}: {error.strerror}") from None
