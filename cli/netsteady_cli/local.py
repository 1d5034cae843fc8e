"""A service and a gateway inside the command's own process, in dry run."""

import argparse
import asyncio
import contextlib
import dataclasses
import os
import time
from collections.abc import AsyncIterator

from netsteady.base.flags import read_flags
from netsteady.base.settings import ServiceSettings
from netsteady.controller.manager import Manager
from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Service
from netsteady.feed.interest import State
from netsteady.kube.client import Kube
from netsteady.kube.connect import connect
from netsteady.model.errors import AwsError, KubeError, StartupError
from netsteady_cli.deployed.pods import NoPods, find_pods, pod_settings
from netsteady_cli.service_flags import unchecked_settings
from netsteady_cli.terminal import Progress
from netsteady_gateway.local import feed_locally

_FAILING_WATCH_TIMEOUT = 10
_IDENTITY = ("cluster_name", "region", "vpc", "vpc_id", "account")  # as the services name these settings
_TICK = 0.02


async def dry_settings(service: type[Service], args: argparse.Namespace) -> ServiceSettings:
    """From the service's own flags and variables. No flag can turn the dry run off.

    What they leave open of the cluster's identity is taken from the service's pods, if those agree on it.
    """
    given = unchecked_settings(service, args)
    missing = [name for name in _IDENTITY if getattr(given, name, None) == ""]
    if missing:
        with contextlib.suppress(NoPods, KubeError):  # a plan needs no right to read them
            async with connect("plan", given) as kube:
                deployed = list(map(pod_settings, await find_pods(kube, given, [service.name], None)))
            for name in missing:
                if len(values := {getattr(settings, name) for settings in deployed}) == 1 and all(values):
                    setattr(args, name, list(values))
    return dataclasses.replace(read_flags(args, service.settings_type, os.environ), dry_run=True)


@contextlib.asynccontextmanager
async def synced_manager(
    service: type[Service], settings: ServiceSettings, kube: Kube, progress: Progress
) -> AsyncIterator[Manager]:
    """A manager whose cache is synced, and which reconciles nothing by itself."""
    progress(f"Starting {service.name}")
    manager, stop = Manager(service, await service.complete_settings(settings), kube), asyncio.Event()
    async with asyncio.TaskGroup() as tasks:
        feeding = tasks.create_task(feed_locally(manager.runtime))
        tasks.create_task(manager.run(stop, reconcile=False))
        await _synced(manager.runtime, progress)
        yield manager
        stop.set()
        feeding.cancel()


async def assumptions(manager: Manager) -> dict[str, str]:
    """What the answer rests on, so that a person can see that it was the right cluster and account."""
    runtime = manager.runtime
    found = {"API server": runtime.kube.server}
    if runtime.aws:
        try:
            caller = await runtime.aws.call("sts", "GetCallerIdentity", max_attempts=2)
            found["AWS identity"] = caller["Arn"]
        except AwsError as error:
            if not error.transient:  # this call needs no permission, so no other would fare better
                raise StartupError(f"AWS does not accept these credentials: {error}") from None
            found["AWS identity"] = f"unknown ({error})"
    return found | dict(manager.service.assumptions())


def blind_spots(runtime: Runtime) -> list[str]:
    """Where the deployed service might see more than this command did."""
    absent = dict.fromkeys(str(s.resource) for s in runtime.stores if s.state is State.NOT_SERVED)
    notes = [f"Could not read {s.scope}, which is {s.state}." for s in runtime.stores if not s.known]
    return [*notes, f"Not installed: {', '.join(absent)}."] if absent else notes


async def _synced(runtime: Runtime, progress: Progress) -> None:
    healthy_at = time.monotonic()
    while runtime.problem() or not all(store.fresh for store in runtime.stores):
        waiting = [store for store in runtime.stores if not store.settled]
        refused = dict.fromkeys(str(store.scope) for store in waiting if store.state is State.FORBIDDEN)
        if refused and not any(store.state is State.SYNCING for store in waiting):
            raise StartupError(
                f"{runtime.name} must list and watch {', '.join(refused)}, and this kubeconfig may not"
            )
        if not any(store.state is State.STALE for store in waiting):
            healthy_at = time.monotonic()
        elif time.monotonic() - healthy_at > _FAILING_WATCH_TIMEOUT:
            raise StartupError(runtime.problem())
        progress(f"Reading {', '.join(dict.fromkeys(store.resource.plural for store in waiting))}")
        await asyncio.sleep(_TICK)
