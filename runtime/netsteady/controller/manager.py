"""Runs one service without its servers. Used by the service's process and by one-off commands."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

from netsteady.base.settings import ServiceSettings
from netsteady.controller.absences import confirmed_plan
from netsteady.controller.control import ControlWatch
from netsteady.controller.controller import Controller
from netsteady.controller.events import Recorder
from netsteady.controller.preview import Preview, plan_due
from netsteady.controller.problems import Listed, access_problem, store_problems
from netsteady.controller.runtime import FREEZE, Runtime
from netsteady.controller.service import Service
from netsteady.kube.client import Kube
from netsteady.model.errors import InvalidRequest, NotFound, Unavailable
from netsteady.model.keys import Key
from netsteady.plan import Plan, Problem

# Both fit inside a pod's default grace period of 30 s, with time left to release the Lease.
_WRITES_GRACE, _EVENTS_GRACE = 20, 2
_CREDENTIALS_CHECK, _CREDENTIALS_RECHECK = 60, 10


class Manager:
    def __init__(self, service_type: type[Service], settings: ServiceSettings, kube: Kube) -> None:
        """`settings` have been through the service's `complete_settings`."""
        self.runtime = Runtime(service_type.name, settings, kube)
        self.service = service_type(self.runtime, settings)
        self._control = ControlWatch(self.runtime) if settings.control_namespace else None
        self.runtime.on_term = self.service.term_began
        needed_by_all = [self._control.store] if self._control else []
        self.controllers = [Controller(self.runtime, r, needed_by_all) for r in self.service.reconcilers]
        self.preview = Preview()  # what `plan_all` has found so far

    async def run(self, stop: asyncio.Event, *, reconcile: bool = True) -> None:
        """Work until `stop`, then let the writes in flight end and hand the Lease over.

        Without `reconcile` it reconciles nothing and only fills the caches, which is enough for `explain`.
        """
        runtime = self.runtime
        jobs = [runtime.feed.run(), self.service.run(), Recorder(runtime, self.service.event_source).run()]
        jobs += [store.check_overlays() for store in runtime.stores]
        jobs += [controller.run() for controller in self.controllers if reconcile]
        jobs += [self._check_credentials()] if reconcile else []
        if runtime.elector:
            jobs.append(runtime.elector.run())
        else:
            runtime.term_changed()
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
            await stop.wait()
            runtime.stopping = True
            writes_ended = await self._writes_ended()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(runtime.events.join(), _EVENTS_GRACE)
            for task in tasks:
                task.cancel()
        if runtime.elector and writes_ended and self.service.may_release_lease():
            await runtime.elector.release()

    async def plan_all(
        self, progress: Callable[[str], None], which: Callable[[Key], bool] = lambda _: True
    ) -> Preview:
        """Plan the chosen keys once, and send nothing. A later call plans only what changes enqueued."""
        unplanned = [controller for controller in self.controllers if not controller.queue.accepting]
        for controller in unplanned:
            controller.queue.accepting = True
        for controller in unplanned:
            for key in list(controller.reconciler.keys()):
                controller.queue.add(key)
        await plan_due(self.runtime, self.controllers, self.preview, progress, which)
        return self.preview

    async def explain(self, key: Key) -> Plan:
        """Plan one key. Raises NotFound, Unavailable, or InvalidRequest for another service's kind."""
        by_kind = {kind: reconciler for reconciler in self.service.reconcilers for kind in reconciler.kinds}
        if key.kind not in by_kind:
            kinds = ", ".join(sorted(by_kind))
            raise InvalidRequest(f"{self.runtime.name} plans {kinds}, and not {key.kind}")
        stores = [store for store in self.runtime.stores if store.resource.kind == key.kind]
        if stores and stores[0].resource.namespaced != bool(key.namespace):
            raise InvalidRequest(f"use {key.kind}/{'NAMESPACE/' if not key.namespace else ''}NAME")
        self.runtime.require_synced()
        if cause := next((store.unknown[key] for store in stores if key in store.unknown), ""):
            raise Unavailable(f"{key} cannot be decoded, so it is left as it is: {cause}")
        if stores and not any(key in store for store in stores):
            raise NotFound(f"{key} does not exist")
        return await confirmed_plan(self.runtime, key, by_kind[key.kind].explain)

    def problems(self) -> list[Listed]:
        """Current problems, oldest first. A standby has only those of the service as a whole."""
        own_key = Key("Controller", "", self.runtime.name)
        self.runtime.problems.report("service", own_key, self._service_problems())
        return self.runtime.problems.listed()

    def _service_problems(self) -> Iterator[Problem]:
        runtime = self.runtime
        yield from self._control.problems() if self._control else ()
        for source, reason in runtime.holds.items():
            if source != FREEZE and not runtime.settings.dry_run:
                yield Problem("WritesHeld", f"Nothing is written: {reason}")
        for store in runtime.stores:
            yield from store_problems(store)
        for failure in runtime.aws.access_failures() if runtime.aws else ():
            as_role = f" as {failure.role.arn}" if failure.role else ""
            yield access_problem(failure.error, f"{failure.service} {failure.operation}{as_role}")
        yield from runtime.safeguards.second_writers()
        yield from self.service.problems()

    async def _check_credentials(self) -> None:
        """On every replica, so that missing credentials show before there is any work to fail."""
        while aws := self.runtime.aws:
            await aws.check_credentials()
            failing = any(failure.error.unauthenticated for failure in aws.access_failures())
            await asyncio.sleep(_CREDENTIALS_RECHECK if failing else _CREDENTIALS_CHECK)

    async def _writes_ended(self) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WRITES_GRACE):
                while any(controller.steps.applying for controller in self.controllers):
                    await asyncio.sleep(0.01)
                return True
        return False
