"""Reads once or again and again, and prints the rows."""

import argparse
import asyncio
import time
from datetime import UTC, datetime
from typing import Any

from netsteady.kube.client import Kube
from netsteady.model.errors import KubeError, StartupError
from netsteady.model.resources import ENDPOINT_SLICES, EVENTS, LEASES, NAMESPACES, PODS, SERVICES
from netsteady_cli import objects, options, terminal, usage
from netsteady_cli.backends import USERS
from netsteady_cli.components import descriptor
from netsteady_cli.deployed.replicas import Finder, best
from netsteady_cli.deployed.status import pools_of
from netsteady_cli.deployed.status_report import pool_table
from netsteady_cli.get.report import render
from netsteady_cli.get.serving import REASON, Row, Survey
from netsteady_cli.reading import Reading

_KINDS = {
    "bindings": USERS["readiness"],
    "routes": USERS["lattice"],
    "all": (*USERS["readiness"], *USERS["lattice"]),
}
_PERIOD, _REST = 2, 5  # a watch rests this many times as long as its last reading took, to spare the server


async def main(argv: list[str]) -> int:
    args = usage.get().parse_intermixed_args(argv)
    namespace = "" if args.all_namespaces else args.namespace or options.context_namespace(args)
    last: list[Any] | None = None
    async with options.cluster("get", args) as kube:
        while True:
            began = time.monotonic()
            try:
                rows, notes = await (_pools(args) if args.what == "pools" else _rows(kube, args, namespace))
            except KubeError as error:
                if last is None:
                    raise
                terminal.warn(error.attributed())
            else:
                if rows != last:
                    _show(args, rows, last, namespace)
                for note in notes if last is None else ():
                    terminal.warn(note)
                last = rows
            if not args.watch:
                break
            await asyncio.sleep(max(_PERIOD, _REST * (time.monotonic() - began)))
    if any(row.problem if args.what == "pools" else row.troubled for row in rows):
        return options.FOUND
    return options.FAILED if notes else options.CLEAN


async def _rows(kube: Kube, args: argparse.Namespace, namespace: str) -> tuple[list[Any], list[str]]:
    """And what keeps them from being the whole truth."""
    reading = Reading(kube)
    await reading.users(_KINDS[args.what], namespace)
    # A route may lead to another namespace's Service.
    homes = {backend.service.namespace for backend in reading.backends()} if namespace else {""}
    leases = ({"fieldSelector": f"metadata.name={descriptor(service).lease}"} for service in USERS)
    await asyncio.gather(
        reading.add((SERVICES, ENDPOINT_SLICES, PODS), homes),
        reading.add([EVENTS], [namespace], {"fieldSelector": f"reason={REASON}"}),
        *(reading.add([LEASES], [args.system_namespace or ""], named) for named in leases),
        *(_add_namespace(reading, home) if home else reading.add([NAMESPACES], [""]) for home in homes),
    )
    rows = Survey(reading.all, reading.unreadable.keys(), datetime.now(UTC)).rows()
    if args.names:
        rows = [row for row in rows if row.name in args.names]
        if not args.watch and (missing := set(args.names) - {row.name for row in rows}):
            raise StartupError(f"none of the {args.what} in {namespace or 'the cluster'} is {min(missing)!r}")
    needed = (SERVICES, ENDPOINT_SLICES, PODS, EVENTS) if rows else _KINDS[args.what]
    causes = (reading.unreadable.get((kind, namespace)) for kind in needed)
    return rows, [f"{cause}, so this is incomplete" for cause in causes if cause]


async def _add_namespace(reading: Reading, name: str) -> None:
    """A Role can let its holder get the namespace itself, but only by name."""
    with objects.suppress_status(403):
        if found := await objects.read(reading.kube, NAMESPACES, NAMESPACES.key(name), objects.Item):
            reading.lists.setdefault(NAMESPACES, []).append(found)


async def _pools(args: argparse.Namespace) -> tuple[list[Any], list[str]]:
    async with Finder(args, args.system_namespace) as finder, finder.replicas(["ipam"]) as replicas:
        ipam = best(replicas, "ipam")
        pools = await pools_of(ipam)
    causes = (f"{r.name}: {cause}" for r in replicas if (cause := r.error or (r.status and r.status.problem)))
    notes = [] if pools else list(causes)
    return [pool for pool in pools if pool.pool in (args.names or [pool.pool])], notes


def _show(args: argparse.Namespace, rows: list[Any], last: list[Any] | None, namespace: str) -> None:
    if args.output == "json":
        terminal.show_json({"items": rows}, indent=None if args.watch else 2)
    elif args.output == "yaml":
        terminal.show_yaml({"items": rows}, separate=args.watch)
    elif args.what == "pools" and rows:
        terminal.show(pool_table(rows))
    elif changed := [row for row in rows if row not in (last or ())]:
        terminal.show(render(changed, namespaces=not namespace, wide=args.output == "wide"))
    elif last is None:
        what = "bindings or routes" if args.what == "all" else args.what
        terminal.warn(f"found no {what}{f' in {namespace}' if namespace and what != 'pools' else ''}")
    if args.output in ("text", "wide"):
        keys = {row.key for row in rows if isinstance(row, Row)}
        for row in last or ():
            if isinstance(row, Row) and row.key not in keys:
                terminal.show([terminal.line(f"{row.key} is gone")])
