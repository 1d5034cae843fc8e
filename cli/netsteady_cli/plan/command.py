"""Runs one service in dry run, with any manifests laid over the cluster, and prints its plans."""

import argparse
import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from netsteady.base.flags import add_flags
from netsteady.base.settings import ServiceSettings
from netsteady.controller.holds import find_holds
from netsteady.controller.preview import Preview, Work
from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Service
from netsteady.feed.interest import State
from netsteady.model.descriptor import SERVICES
from netsteady.model.errors import KubeError
from netsteady.model.keys import Key
from netsteady.plan import KubeCall, Plan, Write, payload, resolve
from netsteady.writes.safeguards import HoldKind
from netsteady_cli import local, options, terminal, usage
from netsteady_cli.components import service_type
from netsteady_cli.deployed.pods import NoPods, control_namespace, find_pods, read_control
from netsteady_cli.flags import CLUSTER_FLAGS
from netsteady_cli.manifests.overlay import Overlay, OverlayBuilder
from netsteady_cli.manifests.read import Manifest, read_manifests, unread
from netsteady_cli.plan import report
from netsteady_cli.plan.diff import changes
from netsteady_cli.plan.edit import Damage, try_edit
from netsteady_cli.plan.harm import caused, planned_harm
from netsteady_cli.plan.markdown import markdown
from netsteady_cli.service_flags import unchecked_settings

_ATTEMPTS = 3
_PARTLY = "Only what they touch was planned; leave out -f to plan everything."
_TAKE_A_NAME = ("-n", "--namespace", "-f", "--filename", "--base", *CLUSTER_FLAGS.values())


class _Edit(NamedTuple):
    manifests: list[Manifest]
    base: list[Manifest]
    unread: list[str]


def main(argv: list[str]) -> int:
    position = _service_position(argv)
    if position is None:
        parser = usage.plan()
        parser.parse_known_args(argv)
        parser.error(f"name a service first: {', '.join(SERVICES)}")
    service = service_type(argv[position])
    parser = usage.plan(service.name)
    add_flags(parser, service.settings_type)
    args = parser.parse_args(argv[:position] + argv[position + 1 :])
    settings = unchecked_settings(service, args)
    if args.base and not args.filename:
        parser.error("--base needs -f")
    if [*args.filename, *args.base].count("-") > 1:
        parser.error("standard input can be read only once")
    manifests = read_manifests(args.filename, recursive=args.recursive)
    base = read_manifests(args.base, recursive=args.recursive)
    edit = _Edit(manifests, base, unread(args.filename, recursive=args.recursive))
    return options.run(
        _plan(service, settings, edit, args), settings.log_level if args.log_level else "error"
    )


def _service_position(argv: Sequence[str]) -> int | None:
    """The flags depend on the service, so it is found before they are parsed. `-n ipam` does not name it."""
    for position, (previous, word) in enumerate(itertools.pairwise(["", *argv])):
        if word in SERVICES and previous not in _TAKE_A_NAME:
            return position
    return None


async def _plan(
    service: type[Service], settings: ServiceSettings, edit: _Edit, args: argparse.Namespace
) -> int:
    also = set[Key]()
    with terminal.progress() as progress:
        for _ in range(_ATTEMPTS):
            outcome, unexpected = await _attempt(service, settings, edit, args, also, progress)
            if not unexpected:
                break
            also |= unexpected
    if args.output == "json":
        terminal.show_json(msgspec.to_builtins(outcome) | {"verdict": outcome.verdict})
    elif args.output == "markdown":
        print(markdown(outcome), flush=True)
    else:
        verdict = [terminal.line((report.verdict_line(outcome), "bold"))] if args.fail_on == "harm" else []
        terminal.show([*report.render(outcome), *verdict])
    return outcome.exit_code(args.fail_on)


async def _attempt(
    service: type[Service],
    settings: ServiceSettings,
    edit: _Edit,
    args: argparse.Namespace,
    also: set[Key],
    progress: terminal.Progress,
) -> tuple[report.PlanReport, set[Key]]:
    """With a service of its own: one that has seen the edit remembers it."""
    async with (
        options.cluster("plan", settings) as kube,
        local.synced_manager(service, settings, kube, progress) as manager,
    ):
        runtime, overlay, edited = manager.runtime, Overlay(), bool(edit.manifests or args.delete)
        preview, assumptions = manager.preview, await local.assumptions(manager)
        if edited:
            progress("Merging the manifests")
            namespace = args.default_namespace or options.context_namespace(settings)
            builder = OverlayBuilder(runtime, namespace, manager.service.webhooks())
            overlay = await builder.build(edit.manifests, edit.base, args.delete)
            damage = await try_edit(manager, overlay, also, progress)
            live = damage.live
        else:  # as before a switch: the problems are there already, and the writes are not
            live = dict((await manager.plan_all(progress)).plans)
            problems = {work: Plan(problems=plan.problems) for work, plan in live.items()}
            damage = Damage(list(dict.fromkeys(planned_harm(problems, live))))
        await runtime.feed.catch_up()
        runtime.require_synced()
        unseen = [f"Could not read {s.scope}, which is {s.state}." for s in runtime.stores if not s.known]
        absent = ", ".join(
            dict.fromkeys(str(s.resource) for s in runtime.stores if s.state is State.NOT_SERVED)
        )
        skipped = [f"{file} was not read; pass -R." for file in edit.unread]
        outcome = report.PlanReport(
            service=service.name,
            assumptions=assumptions,
            notes=unseen + [f"Not installed: {absent}."] * bool(absent) + await _freezes(runtime),
            manifests=overlay.notes + [_PARTLY] * (damage.planned is not None),
            effects=report.effects(live, preview.plans),
            writes=list(_writes(runtime, live, preview.plans)),
            problems=report.problems(preview.plans),
            errors=_failures(runtime, preview, overlay),
            harm=damage.harm,
            doubts=[*overlay.doubts, *damage.doubts, *(unseen if edited else ()), *skipped],
            differences=report.differences(preview.plans),
        )
    return outcome, damage.unexpected


async def _freezes(runtime: Runtime) -> list[str]:
    """A dry run is held whatever else holds it, so a freeze of the deployed service would not show."""
    namespaces, found = {runtime.settings.control_namespace}, []
    with contextlib.suppress(NoPods, KubeError):  # a plan needs no right to read either
        if not runtime.settings.control_namespace:
            pods = await find_pods(runtime.kube, runtime.settings, [runtime.name], None)
            namespaces = set(map(control_namespace, pods))
        for namespace in sorted(namespaces):
            if frozen := (await read_control(runtime.kube, runtime.name, namespace)).frozen:
                until = f"netsteady unfreeze {runtime.name} -n {namespace}"
                found.append(f"Frozen {frozen}: nothing is written until `{until}`.")
    return found


def _writes(
    runtime: Runtime, live: Mapping[Work, Plan], plans: Mapping[Work, Plan]
) -> Iterator[report.PlannedWrite]:
    for work in sorted(plans, key=lambda work: (work[1], work[0])):
        key, plan = work[1], plans[work]
        targets = {write.id: write.target for write in plan.writes}
        holds, news = find_holds(runtime, key, plan.writes), caused(live.get(work, Plan()), plan)
        for write, hold, is_new in zip(plan.writes, holds, news, strict=True):
            yield report.PlannedWrite(
                key=str(key),
                system=write.system,
                id=write.id,
                target=write.target,
                action=write.action,
                reason=write.reason,
                traffic=write.traffic,
                held=hold.reason if hold and hold.kind is not HoldKind.DRY_RUN else "",
                paused=bool(hold and hold.kind is HoldKind.PAUSED),
                from_manifests=is_new,
                changes=changes(write, _stored(runtime, write), targets),
                body=resolve(payload(write), str),
                harm=write.harm.what if write.harm else "",
            )


def _stored(runtime: Runtime, write: Write) -> dict[str, Any] | None:
    if not isinstance(write.call, KubeCall):
        return None
    found = (store.get(write.call.key) for store in runtime.stores_for(write.call.resource, write.call.key))
    return next((msgspec.to_builtins(obj) for obj in found if obj), None)


def _failures(runtime: Runtime, preview: Preview, overlay: Overlay) -> list[report.Failure]:
    undecodable = (item for store in runtime.stores for item in store.unknown.items())
    causes = {key: f"it cannot be decoded: {cause}" for key, cause in undecodable}
    causes |= {key: cause for (_, key), cause in preview.failures.items()}
    causes |= {key: f"the webhook would refuse it: {cause}" for key, cause in overlay.refusals.items()}
    blind = [report.Failure(f"AWS {operation}", cause) for operation, cause in preview.unanswered.items()]
    return blind + [report.Failure(str(key), cause) for key, cause in sorted(causes.items())]
