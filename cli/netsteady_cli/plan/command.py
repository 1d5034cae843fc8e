"""Runs one service in dry run, with any manifests laid over the cluster, and prints its plans."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from netsteady.base.flags import Parser, add_flags
from netsteady.base.settings import ServiceSettings
from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Service
from netsteady.model.descriptor import SERVICES
from netsteady.plan import KubeCall, Plan, Write, payload, references, resolve
from netsteady.writes.holds import holds
from netsteady_cli import local, options, terminal
from netsteady_cli.components import service_type
from netsteady_cli.manifests.overlay import Overlay, prepare
from netsteady_cli.manifests.read import Manifest, read_manifests
from netsteady_cli.plan import report
from netsteady_cli.plan.diff import changes
from netsteady_cli.plan.rounds import Rounds, Work

_DESCRIPTION = """Print what a service would write, and why, without writing anything. It takes the service's
own flags and variables. Exits 0 if there is nothing to write, 2 if there is, and 1 on an error."""


def main(argv: list[str]) -> int:
    position = _service_position(argv)
    if position is None:
        parser = _parser("plan")
        parser.add_argument("service", choices=SERVICES)
        parser.parse_known_args(argv)
        parser.error(f"name a service first: {', '.join(SERVICES)}")
    service = service_type(argv[position])
    parser = _parser(f"plan {service.name}")
    add_flags(parser, service.settings_type)
    args = parser.parse_args(argv[:position] + argv[position + 1 :])
    settings = local.dry_settings(service, args)
    manifests = read_manifests(args.filename, recursive=args.recursive) if args.filename else None
    return options.run(
        _plan(service, settings, manifests, args), settings.log_level if args.log_level else "error"
    )


def _service_position(argv: Sequence[str]) -> int | None:
    """The flags depend on the service, so it is found before they are parsed. `-n ipam` does not name it."""
    for position, word in enumerate(argv):
        previous = argv[position - 1] if position else ""
        if word in SERVICES and previous not in ("-n", "--namespace", "-f", "--filename", "--context"):
            return position
    return None


def _parser(command: str) -> Parser:
    parser = options.new_parser(command, _DESCRIPTION, "for manifests that name none; else the context's")
    parser.add_argument(
        "-f",
        "--filename",
        action="append",
        metavar="FILE|DIR|-",
        help="plan as if these manifests had been applied; may be repeated",
    )
    parser.add_argument("-R", "--recursive", action="store_true", help="read the folders inside DIR too")
    parser.add_argument(
        "--fail-on", choices=("any", "traffic"), default="any", help="which writes give exit code 2"
    )
    return parser


async def _plan(
    service: type[Service],
    settings: ServiceSettings,
    manifests: list[Manifest] | None,
    args: argparse.Namespace,
) -> int:
    with terminal.progress() as progress:
        async with (
            options.cluster("plan", settings) as kube,
            local.synced_manager(service, settings, kube, progress) as manager,
        ):
            runtime, overlay = manager.runtime, Overlay()
            if manifests is not None:
                progress("Merging the manifests")
                namespace = args.namespace or options.context_namespace(settings)
                overlay = await prepare(runtime, manifests, namespace)
            assumptions = await local.assumptions(manager)
            rounds = Rounds(manager, progress)
            await rounds.settle()
            live = dict(rounds.plans)
            if overlay.edits:
                overlay.lay()
                await rounds.settle()
            runtime.require_synced()
            outcome = report.PlanReport(
                service=service.name,
                assumptions=assumptions,
                notes=local.blind_spots(runtime),
                manifests=overlay.notes,
                effects=report.effects(live, rounds.plans),
                writes=list(_writes(runtime, live, rounds.plans)),
                problems=report.problems(rounds.plans),
                errors=_failures(runtime, rounds),
            )
    if args.output == "json":
        terminal.show_json(outcome)
    else:
        terminal.show(report.render(outcome))
    return outcome.exit_code(args.fail_on)


def _writes(
    runtime: Runtime, live: Mapping[Work, Plan], plans: Mapping[Work, Plan]
) -> Iterator[report.PlannedWrite]:
    for work in sorted(plans, key=lambda work: (work[1], work[0])):
        key, plan = work[1], plans[work]
        earlier = live.get(work, Plan())
        anyway = [] if plan is earlier else [_essence(write) for write in earlier.writes]
        targets = {write.id: write.target for write in plan.writes}
        for write, held in zip(plan.writes, holds(runtime, key, plan.writes), strict=True):
            yield report.PlannedWrite(
                key=str(key),
                system="kubernetes" if isinstance(write.call, KubeCall) else "aws",
                id=write.id,
                target=write.target,
                action=write.action,
                reason=write.reason,
                traffic=write.traffic,
                held="" if held == "dry run" else held,
                paused=held.endswith(" is paused"),
                from_manifests=plan is not earlier and _essence(write) not in anyway,
                changes=changes(write, _stored(runtime, write), targets),
                body=resolve(payload(write), str),
            )


def _essence(write: Write) -> object:
    """The same for two writes that differ only in their guards, clocks and ids."""
    return write.target, write.action, changes(write, None, dict.fromkeys(references(payload(write)), ""))


def _stored(runtime: Runtime, write: Write) -> dict[str, Any] | None:
    if not isinstance(write.call, KubeCall):
        return None
    found = (store.get(write.call.key) for store in runtime.stores_for(write.call.resource, write.call.key))
    return next((msgspec.to_builtins(each) for each in found if each), None)


def _failures(runtime: Runtime, rounds: Rounds) -> list[report.Failure]:
    causes = {
        key: f"it cannot be decoded: {cause}"
        for store in runtime.stores
        for key, cause in store.unknown.items()
    }
    causes |= {key: cause for (_, key), cause in rounds.failures.items()}
    blind = [report.Failure(f"AWS {operation}", cause) for operation, cause in rounds.unanswered.items()]
    return blind + [report.Failure(str(key), cause) for key, cause in sorted(causes.items())]
