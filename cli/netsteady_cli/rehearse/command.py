"""Reads the flags, asks for consent, runs the rehearsal and prints what it found."""

import argparse
import asyncio
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime

from netsteady.kube.client import Kube
from netsteady.model.errors import KubeError, StartupError, first_of
from netsteady_cli import objects, options, terminal, usage
from netsteady_cli.deployed.history import Record, read_history
from netsteady_cli.deployed.pods import NoPods, find_pods
from netsteady_cli.kinds import GATES, WORKLOADS, kinds_of, parse_target
from netsteady_cli.rehearse.analysis import WayIn, WayOut
from netsteady_cli.rehearse.pods import PodWatch
from netsteady_cli.rehearse.report import Rehearsal, render, replaced
from netsteady_cli.rehearse.run import CLOCK_TOLERANCE, Drill, Run, Stopped
from netsteady_cli.rehearse.traffic import Load
from netsteady_cli.rehearse.workload import Workload, method_for

_KINDS = kinds_of(resource for resource in WORKLOADS if resource.kind in ("Deployment", "StatefulSet"))
_MOST_IN_FLIGHT = 1000  # each takes a file descriptor


async def main(argv: list[str]) -> int:
    parser = usage.rehearse()
    args = parser.parse_args(argv)
    if args.rate * args.max_time > _MOST_IN_FLIGHT:
        parser.error(f"--rate times --max-time allows more than {_MOST_IN_FLIGHT:,} requests in flight")
    if args.settle >= args.timeout:
        parser.error("--timeout must be longer than --settle")
    if args.url.user and any(name.lower() == "authorization" for name, _ in args.header):
        parser.error("give a user in --url or an Authorization header, and not both")
    namespace = args.namespace or options.context_namespace(args)
    kind, key = parse_target(args.target, namespace, _KINDS, "rehearse")
    async with options.cluster("rehearse", args) as kube:
        workload = await objects.read_existing(kube, kind.resource, key, Workload)
        method, now = method_for(key, workload), await _cluster_clock(kube)
        watch = PodWatch(kube, key, workload.spec.selector, now)
        await watch.list()
        # The oldest pod is the likeliest to lack a gate or a sleep, and the next rollout will replace it too.
        pods = sorted(
            (seen.pod.metadata for seen in watch.pods.values() if seen.serving),
            key=lambda meta: (meta.creation_timestamp, meta.name),
        )[: None if args.all else 1]
        if not pods:
            raise StartupError(f"{key} has no pod that is Ready")
        load = Load(
            args.url, tuple(args.header), args.rate, args.max_time, args.expect_status, not args.insecure
        )
        uids = [meta.uid for meta in pods]
        drill = Drill(kind.resource, key, workload, method, uids, load, args.settle, args.timeout)
        if not args.yes:
            terminal.confirm(_question(drill, pods[0].name, kube.server))
        return await _perform(args, kube, drill, watch, now)


def _question(drill: Drill, first: str, server: str) -> str:
    if drill.method == "restart":
        action = f"restart {drill.key}, as `kubectl rollout restart` does, since it has only one pod"
    elif len(drill.uids) > 1:
        action = f"evict the {len(drill.uids)} pods of {drill.key}, one at a time"
    else:
        action = f"evict {first}, a pod of {drill.key}"
    return (
        f"On {server}, this will {action}. It sends {terminal.count(drill.load.rate, 'GET')} a second to "
        f"{drill.load.shown_url} meanwhile. If those fail, so do real users' requests."
    )


async def _cluster_clock(kube: Kube) -> Callable[[], float]:
    """Seconds since the epoch, never stepping. netsteady's writes are stamped with the cluster's time."""
    async with kube.stream("GET", "/api") as reply:
        local, date = time.time(), reply.headers.get("Date")
    remote = parsedate_to_datetime(date).timestamp() + 0.5 if date else local  # Date drops the fraction
    offset = (remote if abs(remote - local) > CLOCK_TOLERANCE else local) - time.monotonic()
    return lambda: time.monotonic() + offset


async def _perform(
    args: argparse.Namespace, kube: Kube, drill: Drill, watch: PodWatch, now: Callable[[], float]
) -> int:
    stopped, interrupted = "", False
    records: list[Record] | None = None
    with terminal.progress() as progress:
        run = Run(kube, drill, watch, now, progress)
        try:
            await run.perform()
        except* (Stopped, KubeError) as errors:
            stopped = str(first_of(errors))
        except* asyncio.CancelledError:  # Ctrl-C
            stopped, interrupted = "it was interrupted", True
        notes = []
        if run.turns and not interrupted:
            progress("Reading netsteady's record of writes")
            age = now() - run.turns[0].old.steps[WayIn.CREATED]
            try:
                records = await _writes(args, kube, age + CLOCK_TOLERANCE)
            except (NoPods, KubeError) as error:
                notes.append(f"Registrations and deregistrations are not shown: {error}.")
    if not run.turns and not interrupted:
        raise StartupError(stopped)
    replacements = run.replacements(records)
    if any(not found.old.gated and WayOut.DEREGISTERED not in found.old.steps for found in replacements):
        notes.append("The old pod had no gate and no known deregistration: check that the URL leads to it.")
    if not stopped and (spared := len(drill.uids) - len(run.turns)):
        notes.append(f"Since requests failed, {terminal.count(spared, 'more pod')} went unreplaced.")
    rehearsal = Rehearsal(
        workload=str(drill.key),
        url=drill.load.shown_url,
        method=drill.method,
        sent=len(run.traffic.requests),
        failed=len(run.traffic.failures),
        replacements=list(map(replaced, replacements)),
        stopped=stopped,
        notes=notes,
    )
    terminal.show_as(args.output, rehearsal, render)
    if interrupted:
        raise asyncio.CancelledError
    return options.FOUND if rehearsal.failed else options.FAILED if stopped else options.CLEAN


async def _writes(args: argparse.Namespace, kube: Kube, seconds: float) -> list[Record]:
    pods = await find_pods(kube, args, GATES, args.system_namespace)
    history = await read_history(kube, pods, seconds)
    if history.errors and not history.records:
        raise NoPods(history.errors[0])
    return history.records
