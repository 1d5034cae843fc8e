"""The coordinator service: its reconciler, its API and its metrics."""

from collections.abc import Iterable, Mapping

import grpc
from prometheus_client import Metric

from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Service
from netsteady.v1.coordinator_pb2_grpc import add_CoordinatorServiceServicer_to_server
from netsteady_coordinator.api import Api
from netsteady_coordinator.metrics import collect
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

    async def run(self) -> None:
        await self._status.follow_sources(self.runtime)

    def term_began(self) -> None:
        # A range may have come back and gone again under another leader, so restart its grace period.
        self._status.latest = None

    def add_api(self, server: grpc.aio.Server) -> str:
        add_CoordinatorServiceServicer_to_server(Api(self.runtime, self._status), server)
        return "netsteady.v1.CoordinatorService"

    def assumptions(self) -> Mapping[str, str]:
        return {"SpiderCoordinator": self._status.key.name}

    def collect(self) -> Iterable[Metric]:
        status, latest = self._status, self._status.latest if self.runtime.term else None
        if not status.coordinators.ever_settled:  # an empty cache would look like a missing object
            return ()
        return collect(status.coordinators.get(status.key), status.others(), status.cache.in_memory(), latest)


SERVICE = CoordinatorService
