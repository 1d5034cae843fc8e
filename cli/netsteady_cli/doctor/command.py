"""Lists what the checks need, with nothing but reads."""

import argparse
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from netsteady.kube.client import Kube
from netsteady.model.descriptor import SERVICES
from netsteady.model.errors import KubeError, StartupError, Unavailable
from netsteady.model.resources import PODS, Resource
from netsteady_cli import objects, options, terminal, usage
from netsteady_cli.components import descriptor, service_type
from netsteady_cli.doctor import roles
from netsteady_cli.doctor.checks import diagnose
from netsteady_cli.doctor.checks.controllers import our_pods
from netsteady_cli.doctor.differences import differences
from netsteady_cli.doctor.report import Skipped, render
from netsteady_cli.doctor.snapshot import Snapshot, resources
from netsteady_cli.objects import Item
from netsteady_cli.service_flags import cluster_flags, settings_of


async def main(argv: list[str]) -> int:
    parser = usage.doctor()
    args, flags = parser.parse_known_intermixed_args(argv)
    if unknown := [name for name in args.services if name not in SERVICES]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(SERVICES)}")
    if (flags or args.role) and len(args.services) != 1:
        parser.error(f"name one service, for {flags[0] if flags else '--role'} to apply to")
    if flags:  # a misspelt one is refused before anything slow
        settings_of(service_type(args.services[0]), None, flags)
    named = list(dict.fromkeys(args.services))
    with terminal.progress() as progress:
        async with options.cluster("doctor", args) as kube:
            snapshot = await _read_snapshot(kube, named or SERVICES, args.namespace or "", progress)
            diagnosis = diagnose(snapshot, named)
            for name in diagnosis.services:
                progress(f"Checking {name}")
                diagnosis = diagnosis.plus(await _ask_further(kube, snapshot, name, args, flags, progress))
    terminal.show_as(args.output, diagnosis, render)
    return diagnosis.exit_code(args.fail_on)


async def _ask_further(
    kube: Kube,
    snapshot: Snapshot,
    name: str,
    args: argparse.Namespace,
    flags: list[str],
    progress: terminal.Progress,
) -> roles.Results:
    """The checks that need more than the snapshot: AWS's answers, and the service's own planners."""
    service, pod = service_type(name), next(iter(our_pods(snapshot, name)), None)
    # A role that is named is the one to write with, though the pods that run now may be a shadow.
    given = [*(["--dry-run=false"] if args.role else []), *flags, *cluster_flags(args)]
    try:
        settings = settings_of(service, pod, given)
    except StartupError as error:
        return [Skipped("differences", name, f"its pod's flags cannot be read: {error}")]
    results = await roles.upstream_role(snapshot, args.upstream_role) if name == "readiness" else []
    if descriptor(name).uses_aws:
        results += await roles.own_role(snapshot, name, settings, args.role)
        if not (pod or flags):  # this machine's instance metadata would say nothing of the cluster
            cause = "it has no pod; pass its flags, as for `netsteady plan`"
            return [*results, Skipped("differences", name, cause)]
    return results + await differences(kube, snapshot, service, settings, progress)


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
