"""Lists what the checks need, with nothing but reads."""

import argparse
from collections.abc import Sequence
from datetime import UTC, datetime

from netsteady.kube.client import Kube
from netsteady.model.descriptor import SERVICES
from netsteady.model.errors import StartupError
from netsteady.model.resources import PODS
from netsteady_cli import options, terminal, usage
from netsteady_cli.components import descriptor, service_type
from netsteady_cli.doctor import roles
from netsteady_cli.doctor.checks import diagnose
from netsteady_cli.doctor.checks.controllers import our_pods
from netsteady_cli.doctor.differences import differences
from netsteady_cli.doctor.report import Skipped, render
from netsteady_cli.doctor.snapshot import Snapshot, resources
from netsteady_cli.reading import Reading
from netsteady_cli.service_flags import settings_of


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
            progress("Reading the cluster")
            snapshot = await _read_snapshot(kube, named or SERVICES, args.namespace or "")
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
    given = [*(["--dry-run=false"] if args.role else []), *flags]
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


async def _read_snapshot(kube: Kube, services: Sequence[str], namespace: str) -> Snapshot:
    reading = Reading(kube)
    await reading.add(resources(services), [""])
    unreadable = {resource: cause for (resource, _), cause in reading.unreadable.items()}
    if PODS in unreadable:
        raise StartupError(f"nearly every check needs the pods of all namespaces: {unreadable[PODS]}")
    return Snapshot(datetime.now(UTC), namespace, reading.lists, frozenset(reading.not_served), unreadable)
