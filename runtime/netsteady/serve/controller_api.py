"""The two gRPC services that every service has: the feed, and the controller API."""

import dataclasses
import json
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

from netsteady.base.logs import log
from netsteady.base.paging import page
from netsteady.controller.holds import find_holds
from netsteady.controller.manager import Manager
from netsteady.controller.runtime import FREEZE, Runtime
from netsteady.feed.wire import GATEWAY_IDENTITY, state_to_wire
from netsteady.kube.connect import version
from netsteady.model.keys import Key
from netsteady.plan import Plan, Problem, Write, payload, prerequisites, resolve
from netsteady.v1 import controller_pb2 as pb
from netsteady.v1 import controller_pb2_grpc, feed_pb2_grpc
from netsteady.writes.safeguards import Hold, HoldKind

_MAX_DETAIL, _MAX_PAUSED = 16 << 10, 1000


def describe_write(write: Write, hold: Hold | None = None) -> pb.Write:
    return pb.Write(
        target=write.target,
        action=write.action,
        reason=write.reason,
        detail=json.dumps(resolve(payload(write), str), default=str)[:_MAX_DETAIL],
        traffic=write.traffic,
        system=write.system,
        id=write.id,
        after=sorted(prerequisites(write)),
        held=hold.reason if hold else "",
        harm=write.harm.what if write.harm else "",
        pods=map(str, write.pods),
    )


def describe_problem(key: Key, problem: Problem, since: float | None = None) -> pb.Problem:
    return pb.Problem(
        key=str(problem.about or key),
        reason=problem.reason,
        message=str(problem),
        remedy=problem.remedy,
        since=datetime.fromtimestamp(since, UTC) if since else None,  # type: ignore[arg-type]
    )


def describe_plan(runtime: Runtime, key: Key, plan: Plan) -> pb.PlanResponse:
    safeguards = runtime.safeguards
    problems = (*plan.problems, *safeguards.problems(key, plan.writes), *safeguards.second_writers(key))
    plan = dataclasses.replace(plan, problems=problems)
    explanation, remedies = list(plan.sentences), list(plan.remedies)
    if runtime.is_paused(key):
        explanation.append(f"{key} is paused, so it is planned but not written.")
        remedies.append("Remove its annotation netsteady.io/paused to let writes through.")
    if runtime.hold:
        explanation.append(f"All writes are held: {runtime.hold}")
    for entries in runtime.journal.pending.values():
        if key in entries and entries[key].error:
            explanation.append(f"Its latest reconcile failed and will be retried: {entries[key].error}")
    writes = map(describe_write, plan.writes, find_holds(runtime, key, plan.writes))
    return pb.PlanResponse(
        writes=writes,
        explanation=explanation,
        remedies=remedies,
        problems=[describe_problem(key, problem) for problem in problems],
        differences=[pb.Difference(**dataclasses.asdict(difference)) for difference in plan.differences],
    )


class FeedApi(feed_pb2_grpc.FeedServiceServicer):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def Feed(self, request_iterator: Any, context: Any) -> None:  # type: ignore[override]
        # The feed decides what we write, so a certificate that is good for debugging is not enough.
        if not self._runtime.settings.plaintext:
            names = [name.decode() for name in context.peer_identities() or ()]
            if GATEWAY_IDENTITY not in names:
                log.warning("feed refused", peer=context.peer(), names=names)
                raise PermissionError(f"only a certificate named {GATEWAY_IDENTITY} may open a feed")
        await self._runtime.feed.serve(aiter(request_iterator), context.write)


class ControllerApi(controller_pb2_grpc.ControllerServiceServicer):
    def __init__(self, manager: Manager) -> None:
        self._manager, self._runtime = manager, manager.runtime

    async def Plan(self, request: pb.PlanRequest, context: Any) -> pb.PlanResponse:
        key = Key.parse(request.key)
        return describe_plan(self._runtime, key, await self._manager.explain(key))

    async def GetStatus(self, request: pb.GetStatusRequest, context: Any) -> pb.GetStatusResponse:
        runtime, elector = self._runtime, self._runtime.elector
        mirrors = [
            pb.MirrorStatus(
                scope=str(store.scope),
                state=state_to_wire(store.state),
                detail=store.detail,
                objects=len(store),
                undecodable=len(store.unknown),
            )
            for store in runtime.stores
        ]
        queues = [
            pb.QueueStatus(
                controller=reconciler.name,
                depth=len(reconciler.queue),
                running=len(reconciler.queue.running_for()),
            )
            for reconciler in self._manager.service.reconcilers
        ]
        paused = sorted({key for store in runtime.stores for key in store.paused})
        return pb.GetStatusResponse(
            service=runtime.name,
            version=version(),
            leading=runtime.term is not None,
            identity=elector.identity if elector else "",
            leader=elector.holder if elector else "",
            dry_run=runtime.settings.dry_run,
            hold=runtime.hold,
            gateway=runtime.feed.gateway,
            problem=runtime.problem(),
            mirrors=mirrors,
            queues=queues,
            pending_writes=runtime.journal.pending_writes(),
            paused=map(str, paused[:_MAX_PAUSED]),
            assumptions=self._manager.service.assumptions(),
            frozen=runtime.holds.get(FREEZE, ""),
            problems=len(self._manager.problems()),
        )

    async def ListProblems(self, request: pb.ListProblemsRequest, context: Any) -> pb.ListProblemsResponse:
        found, token = page(
            self._manager.problems(),
            lambda listed: f"{listed.key} {listed.problem.reason} {listed.problem}",
            request.page_size,
            request.page_token,
        )
        problems = [describe_problem(listed.key, listed.problem, listed.since) for listed in found]
        return pb.ListProblemsResponse(problems=problems, next_page_token=token)

    async def ListPending(self, request: pb.ListPendingRequest, context: Any) -> pb.ListPendingResponse:
        everything = (
            pb.PendingKey(
                key=str(key),
                controller=controller,
                writes=len(entry.writes),
                error=entry.error,
                holds=dict.fromkeys(hold.reason for hold in entry.held if hold.kind is not HoldKind.DRY_RUN),
            )
            for controller, entries in self._runtime.journal.pending.items()
            for key, entry in entries.items()
        )
        keys, token = page(
            everything, lambda k: f"{k.key} {k.controller}", request.page_size, request.page_token
        )
        return pb.ListPendingResponse(keys=keys, next_page_token=token)

    async def WatchWrites(
        self, request: pb.WatchWritesRequest, context: Any
    ) -> AsyncIterator[pb.WatchWritesResponse]:
        async for attempt in self._runtime.journal.attempts(request.after, request.follow):
            yield pb.WatchWritesResponse(
                sequence=attempt.sequence,
                time=attempt.time,  # type: ignore[arg-type]
                key=str(attempt.key),
                write=describe_write(attempt.write),
                result=attempt.result,
                error=attempt.error,
            )
