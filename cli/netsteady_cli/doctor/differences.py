"""Plans the user's own objects, to find where the replaced controller would treat them differently."""

import asyncio
import dataclasses

from netsteady.base.settings import ServiceSettings
from netsteady.controller.service import Service
from netsteady.kube.client import Kube
from netsteady.model.errors import RemoteError, StartupError, Unavailable, first_of
from netsteady_cli import local
from netsteady_cli.doctor.checks.controllers import we_write
from netsteady_cli.doctor.report import Finding, Skipped
from netsteady_cli.doctor.snapshot import Snapshot
from netsteady_cli.plan import report
from netsteady_cli.terminal import Progress

_TIMEOUT = 60  # seconds; a plan takes a tenth of the AWS budget, which makes a large cluster's a long one


async def differences(
    kube: Kube, snapshot: Snapshot, service: type[Service], settings: ServiceSettings, progress: Progress
) -> list[Finding | Skipped]:
    name, preview, causes = service.name, None, []
    settings = dataclasses.replace(settings, control_namespace="")
    try:
        async with (
            asyncio.timeout(_TIMEOUT),
            local.synced_manager(service, settings, kube, progress) as manager,
        ):
            preview = manager.preview  # kept if time runs out
            await manager.plan_all(progress)
    except* TimeoutError:
        causes.append(f"not every object was planned within {_TIMEOUT} s")
    except* (StartupError, RemoteError, Unavailable) as errors:
        causes.append(str(first_of(errors)))
    found: list[Finding | Skipped] = []
    if preview:
        causes += [*preview.unanswered.values(), *preview.failures.values()]
        covered = (work for work in preview.plans if snapshot.covers(work[1].namespace or snapshot.namespace))
        differing = report.differences({work: preview.plans[work] for work in covered})
        if we_write(snapshot, name):  # the switch is past
            differing.pop("switch", None)
        for when, listed in differing.items():
            for difference in report.grouped(listed):
                fix = difference.remedy or "None is needed, if that is what you want."
                found.append(Finding(when, name, "warning", difference.key, difference.what, fix))
    if causes:
        found.append(Skipped("differences", name, f"{causes[0]}; see `netsteady plan {name}`"))
    return found
