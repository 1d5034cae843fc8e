"""The two places that an answer can come from: the deployed service, or one started for the purpose."""

from collections.abc import Sequence

import grpc

from netsteady.base.settings import ServiceSettings
from netsteady.controller.service import Service
from netsteady.kube.client import Kube
from netsteady.model.errors import InvalidRequest, NotFound, RemoteError, Unavailable, attributed
from netsteady.model.keys import Key
from netsteady.serve.controller_api import describe_plan
from netsteady.v1.controller_pb2 import PlanRequest
from netsteady.v1.controller_pb2_grpc import ControllerServiceStub
from netsteady_cli import local
from netsteady_cli.deployed.replicas import Replica
from netsteady_cli.explain.report import Answer, answer
from netsteady_cli.terminal import Progress

_PLAN_TIMEOUT = 120  # a plan may wait for its share of the AWS budget
_STANDBY = "No leader answered. A standby writes nothing, and does not know what its leader holds."


async def ask_deployed(replica: Replica, keys: Sequence[Key]) -> list[Answer]:
    status = replica.status
    assert status, "only a replica that has answered is chosen"
    role = "a shadow" if status.dry_run else "the leader" if status.leading else "a standby"
    service, source = replica.component, f"{replica.name}, {role} of {replica.component}"
    stub, answers = ControllerServiceStub(replica.channel), []
    for key in map(str, keys):
        try:
            plan = await stub.Plan(PlanRequest(key=key), timeout=_PLAN_TIMEOUT)
            if not (status.leading or status.dry_run):
                plan.explanation.append(_STANDBY)
            answers.append(answer(key, service, source, plan, dict(sorted(status.assumptions.items()))))
        except grpc.aio.AioRpcError as error:
            answers.append(Answer(key, service, source, [], error=replica.describe(error, "Plan")))
    return answers


async def ask_locally(
    service: type[Service], settings: ServiceSettings, kube: Kube, keys: Sequence[Key], progress: Progress
) -> list[Answer]:
    answers = []
    async with local.synced_manager(service, settings, kube, progress) as manager:
        assumptions = await local.assumptions(manager)
        for key in keys:
            progress(f"Planning {key}")
            try:
                plan = describe_plan(manager.runtime, key, await manager.explain(key))
                # Planning in this process is always a dry run, which says nothing about the object.
                for write in (write for write in plan.writes if write.held == "dry run"):
                    write.held = ""
                answers.append(answer(str(key), service.name, "local", plan, assumptions))
            except (NotFound, Unavailable, RemoteError, InvalidRequest) as error:
                answers.append(Answer(str(key), service.name, "local", [], error=attributed(error)))
    return answers
