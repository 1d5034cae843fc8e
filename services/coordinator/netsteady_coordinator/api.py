"""netsteady.v1.CoordinatorService: what each source holds, and which one won."""

from typing import Any

from netsteady.base.paging import page
from netsteady.controller.runtime import Runtime
from netsteady.model.errors import NotFound
from netsteady.v1 import coordinator_pb2 as pb
from netsteady.v1 import coordinator_pb2_grpc as rpc
from netsteady_coordinator.model import Status
from netsteady_coordinator.plan.coordinator import Hold, StatusResult
from netsteady_coordinator.plan.decide import Decision
from netsteady_coordinator.plan.sources import POD_RANGE_SOURCES, SERVICE_RANGE_SOURCES, Reading, Source
from netsteady_coordinator.reconcilers.coordinator import StatusReconciler


class Api(rpc.CoordinatorServiceServicer):
    def __init__(self, runtime: Runtime, status: StatusReconciler) -> None:
        self._runtime, self._status = runtime, status

    async def GetRanges(self, request: pb.GetRangesRequest, context: Any) -> pb.GetRangesResponse:
        self._runtime.require_synced()
        plan = await self._status.plan(self._status.key)
        result: StatusResult | None = plan.note
        if result is None:
            raise NotFound(plan.explanation[0])
        decision, coordinator = result.decision, result.snapshot.coordinator
        return pb.GetRangesResponse(
            name=coordinator.metadata.name,
            pod_cidr_type=decision.declared_type,
            effective_type=decision.effective_type,
            type_source=decision.detected_from or "",
            pod_source=decision.pods.source or "",
            service_source=decision.services.source or "",
            stored=_status(coordinator.status),
            wanted=_status(result.desired) if result.hold in (None, Hold.GRACE) else None,
            held=result.hold or "",
            explanation=plan.sentences,
            remedies=plan.remedies,
        )

    async def ListSources(self, request: pb.ListSourcesRequest, context: Any) -> pb.ListSourcesResponse:
        self._runtime.require_synced()
        result: StatusResult | None = (await self._status.plan(self._status.key)).note
        cache = self._status.cache
        readings = result.snapshot.readings if result else await cache.on_disk() | cache.in_memory()
        decision = result.decision if result else Decision("")
        sources, token = page(readings, str, request.page_size, request.page_token)
        return pb.ListSourcesResponse(
            sources=[_source(source, readings[source], decision) for source in sources], next_page_token=token
        )


def _status(status: Status) -> pb.CoordinatorStatus:
    return pb.CoordinatorStatus(
        phase=status.phase or "",
        reason=status.reason or "",
        overlay_pod_cidrs=status.pods,
        service_cidrs=status.services,
    )


def _source(source: Source, reading: Reading, decision: Decision) -> pb.RangeSource:
    if reading.failure:
        state = pb.RANGE_SOURCE_STATE_UNREADABLE
    elif not reading.served:
        state = pb.RANGE_SOURCE_STATE_NOT_SERVED
    else:
        state = pb.RANGE_SOURCE_STATE_PRESENT if reading.objects else pb.RANGE_SOURCE_STATE_ABSENT
    return pb.RangeSource(
        name=source,
        place=reading.place,
        state=state,
        error=reading.failure.cause if reading.failure else "",
        objects=reading.objects,
        pod_cidrs=reading.pods,
        service_cidrs=reading.services,
        mode=reading.mode,
        problems=reading.problems,
        consulted=source in decision.consulted,
        decided_type=source is decision.detected_from,
        won_pods=source is decision.pods.source,
        won_services=source is decision.services.source,
        pod_rank=_rank(source, POD_RANGE_SOURCES),
        service_rank=_rank(source, SERVICE_RANGE_SOURCES),
    )


def _rank(source: Source, order: tuple[Source, ...]) -> int:
    return order.index(source) + 1 if source in order else 0
