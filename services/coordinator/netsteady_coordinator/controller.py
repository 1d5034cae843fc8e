"""The coordinator service: its reconciler, its API and its metrics."""

from collections.abc import Iterable, Mapping

import grpc
from prometheus_client import Metric

from netsteady.base.metrics import gauge
from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Service
from netsteady_coordinator import api
from netsteady_coordinator.model import NOT_READY, SYNCED, Coordinator
from netsteady_coordinator.plan.coordinator import Hold
from netsteady_coordinator.plan.sources import Source
from netsteady_coordinator.reconcilers.coordinator import StatusReconciler
from netsteady_coordinator.settings import Settings


class CoordinatorService(Service):
    name = "coordinator"
    settings_type = Settings
    event_source = "netsteady-coordinator"

    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        super().__init__(runtime, settings)
        self._status = StatusReconciler(runtime, settings)
        self.reconcilers = [self._status]

    def term_began(self) -> None:
        # A range may have come back and gone again under another leader, so its grace starts anew.
        self._status.latest = None

    def add_api(self, server: grpc.aio.Server) -> str:
        return api.register(server, self.runtime, self._status)

    def assumptions(self) -> Mapping[str, str]:
        return {"SpiderCoordinator": self._status.key.name}

    def collect(self) -> Iterable[Metric]:
        status = self._status
        if not status.coordinators.ever_settled:  # an empty mirror would pass for a missing object
            return
        phase = _phase(status.coordinators.get(status.key))
        phases = {each: each == phase for each in (SYNCED, NOT_READY, "Unset", "Missing")}
        yield _gauge("phase", "1 for the phase that is stored", "phase", phases)
        others = [((), len(status.others()))]
        yield gauge("netsteady_coordinator_other_objects", "SpiderCoordinators with other names", (), others)

        latest = status.latest if self.runtime.term else None
        holds = {each.value: latest is not None and latest.hold is each for each in Hold}
        yield _gauge("status_held", "1 while the stored status is kept for this cause", "cause", holds)

        readings = status.mirror.in_memory()
        if latest and (directory := latest.snapshot.readings.get(Source.CNI_DIRECTORY)):
            readings[Source.CNI_DIRECTORY] = directory
        unreadable = {source.value: each.failure is not None for source, each in readings.items()}
        yield _gauge("source_unreadable", "1 while a source cannot be read", "source", unreadable)
        problems = {source.value: len(each.problems) for source, each in readings.items()}
        yield _gauge("source_problems", "Invalid values passed over in a source", "source", problems)


def _phase(coordinator: Coordinator | None) -> str:
    if coordinator is None:
        return "Missing"
    return coordinator.status.phase if coordinator.status.phase in (SYNCED, NOT_READY) else "Unset"


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
    rows = (([key], int(value)) for key, value in values.items())
    return gauge(f"netsteady_coordinator_{name}", meaning, [label], rows)


SERVICE = CoordinatorService
