"""A service and a gateway inside the command's own process, in dry run."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from netsteady.base.flags import declared
from netsteady.base.settings import ServiceSettings
from netsteady.controller.manager import Manager
from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Service
from netsteady.feed.interest import State
from netsteady.kube.client import Kube
from netsteady.model.errors import AwsError, KubeError, StartupError
from netsteady_cli.deployed.pods import NoPods, find_pods, pod_settings
from netsteady_cli.terminal import Progress
from netsteady_gateway.local import feed_locally

_FAILING_WATCH_TIMEOUT = 10
_IDENTITY = ("cluster_name", "region", "vpc", "vpc_id", "account")  # as the services name these settings
_TICK = 0.02


async def dry_settings(service: type[Service], given: ServiceSettings, kube: Kube) -> ServiceSettings:
    """Checked, and with the dry run on whatever the flags say.

    What `given` leaves open of the cluster's identity is taken from the service's pods, if those agree on it.
    """
    values = {name: getattr(given, name) for name in declared(service.settings_type)}
    values["dry_run"] = True
    if missing := [name for name in _IDENTITY if values.get(name) == ""]:
        with contextlib.suppress(NoPods, KubeError):  # a plan needs no right to read them
            deployed = list(map(pod_settings, await find_pods(kube, given, [service.name], None)))
            for name in missing:
                if len(agreed := {getattr(settings, name) for settings in deployed}) == 1:
                    values[name] = agreed.pop()
    return service.settings_type(**values)


@contextlib.asynccontextmanager
async def synced_manager(
    service: type[Service], given: ServiceSettings, kube: Kube, progress: Progress
) -> AsyncIterator[Manager]:
    """A manager whose cache is synced, and which reconciles nothing by itself. `given` may be unchecked."""
    progress(f"Starting {service.name}")
    settings = await service.complete_settings(await dry_settings(service, given, kube))
    manager, stop = Manager(service, settings, kube), asyncio.Event()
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
