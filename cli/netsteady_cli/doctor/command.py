"""Lists what the checks need, with nothing but reads."""

import argparse
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from netsteady.kube.client import Kube
from netsteady.model.descriptor import SERVICES
from netsteady.model.errors import KubeError, StartupError, Unavailable
from netsteady.model.resources import PODS, Resource
from netsteady_cli import objects, options, terminal
from netsteady_cli.doctor.checks import diagnose
from netsteady_cli.doctor.report import render
from netsteady_cli.doctor.snapshot import Item, Snapshot, resources

_DESCRIPTION = """Find what would break a switch to netsteady, a rollback or a rollout, and print each fix.
Exits 0 if it finds nothing, 2 if it does, and 1 on an error."""


def main(argv: list[str]) -> int:
    parser = options.new_parser("doctor", _DESCRIPTION, "examine only this namespace's workloads and objects")
    parser.add_argument("services", nargs="*", metavar="SERVICE", help="else those that the cluster uses")
    parser.add_argument("--fail-on", choices=("any", "error"), default="any", help="what gives exit code 2")
    options.add_cluster_flags(parser)
    args = parser.parse_intermixed_args(argv)
    if unknown := [name for name in args.services if name not in SERVICES]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(SERVICES)}")
    return options.run(_doctor(args))


async def _doctor(args: argparse.Namespace) -> int:
    named = list(dict.fromkeys(args.services))
    with terminal.progress() as progress:
        async with options.cluster("doctor", options.cluster_settings(args)) as kube:
            snapshot = await _read_snapshot(kube, named or SERVICES, args.namespace or "", progress)
        progress("Checking")
        diagnosis = diagnose(snapshot, named)
    if args.output == "json":
        terminal.show_json(diagnosis)
    else:
        terminal.show(render(diagnosis))
    return diagnosis.exit_code(args.fail_on)


async def _read_snapshot(
    kube: Kube, services: Sequence[str], namespace: str, progress: terminal.Progress
) -> Snapshot:
    lists: dict[Resource, Sequence[Any]] = {}
    not_served, unreadable = set(), {}
    for resource in resources(services):
        progress(f"Reading {resource}")
        model: type[Any] = objects.Pod if resource == PODS else Item
        try:
            listed = await objects.read_list(kube, resource, model)
        except Unavailable as error:
            unreadable[resource] = str(error)
        except KubeError as error:
            if error.status != 403:
                raise
            unreadable[resource] = f"this kubeconfig may not list {resource}"
        else:
            lists[resource] = listed or ()
            if listed is None:
                not_served.add(resource)
        if resource == PODS and resource in unreadable:
            raise StartupError(f"nearly every check needs the pods of all namespaces: {unreadable[resource]}")
    return Snapshot(datetime.now(UTC), namespace, lists, frozenset(not_served), unreadable)
