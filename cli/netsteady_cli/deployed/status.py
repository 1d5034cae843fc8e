"""`netsteady status`: asks every replica how it is doing."""

import argparse
import asyncio
import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import grpc
import msgspec

from netsteady.base.paging import MAX_PAGE_SIZE
from netsteady.model.errors import KubeError
from netsteady.model.workloads import DEPLOYMENTS
from netsteady.v1 import controller_pb2, feed_pb2, gateway_pb2, ipam_pb2
from netsteady.v1.controller_pb2_grpc import ControllerServiceStub
from netsteady.v1.gateway_pb2_grpc import GatewayServiceStub
from netsteady.v1.ipam_pb2_grpc import IpamServiceStub
from netsteady_cli import objects, options, terminal, usage
from netsteady_cli.deployed.pods import COMPONENT_LABEL, OURS, NoPods
from netsteady_cli.deployed.replicas import TIMEOUT, Finder, NoAccess, Replica, best
from netsteady_cli.deployed.status_report import (
    ObjectProblem,
    PendingKey,
    PoolRange,
    ReplicaStatus,
    StatusReport,
    changes,
    render,
)
from netsteady_cli.flags import COMPONENTS

_WATCH_PERIOD = 2


async def main(argv: list[str]) -> int:
    args = usage.status().parse_args(argv)
    async with Finder(args, args.system_namespace or args.namespace) as finder:
        with terminal.progress():
            report = await ask_all(finder)
        if args.output == "json":
            _show_json(report, indent=None if args.watch else 2)
        else:
            terminal.show(render(report, wide=args.output == "wide"))
        if args.watch:
            await _watch(finder, args, report)
    if all(replica.role == "unreachable" for replica in report.replicas):
        return options.FAILED
    return options.FOUND if report.troubles else options.CLEAN


async def _watch(finder: Finder, args: argparse.Namespace, last: StatusReport) -> None:
    while True:
        await asyncio.sleep(_WATCH_PERIOD)
        try:
            report = await ask_all(finder)
        except (KubeError, NoAccess, NoPods) as error:
            # What cannot be asked has not been mended.
            report = msgspec.structs.replace(last, unknown=f"cannot ask the replicas: {error}")
        if lines := changes(last, report, datetime.now(UTC)):
            if args.output == "json":
                _show_json(report, indent=None)
            else:
                terminal.show(lines)
        last = report


def _show_json(report: StatusReport, indent: int | None) -> None:
    terminal.show_json(msgspec.to_builtins(report) | {"problems": report.troubles}, indent=indent)


async def ask_all(finder: Finder) -> StatusReport:
    async with finder.replicas(COMPONENTS) as replicas:
        pools = await pools_of(best(replicas, "ipam"))
        statuses = await asyncio.gather(*map(_replica, replicas))
    return StatusReport(statuses, pools, [] if finder.given else await _without_pods(finder, replicas))


async def _without_pods(finder: Finder, replicas: Sequence[Replica]) -> list[str]:
    """The components that have a Deployment and no pod, which nothing else would show."""
    running, found = {(replica.name.partition("/")[0], replica.component) for replica in replicas}, []
    for namespace in sorted({namespace for namespace, _ in running}):
        with contextlib.suppress(KubeError):  # the Role of an earlier release may not list them
            for obj in await objects.read_list(finder.kube, DEPLOYMENTS, objects.Item, namespace, OURS) or ():
                component = obj.metadata.labels.get(COMPONENT_LABEL)
                if component in COMPONENTS and (namespace, component) not in running:
                    found.append(str(obj.key(DEPLOYMENTS)))
    return found


async def problems_of(replica: Replica) -> list[ObjectProblem]:
    if not (replica.status and replica.status.problems):
        return []
    method = ControllerServiceStub(replica.channel).ListProblems
    listed = await _all(method, controller_pb2.ListProblemsRequest, "problems")
    return [ObjectProblem(p.key, p.reason, p.message, p.remedy, p.since.ToDatetime(UTC)) for p in listed]


async def _replica(replica: Replica) -> ReplicaStatus:
    error = replica.error
    if not error:
        try:
            return await (_service(replica, replica.status) if replica.status else _gateway(replica))
        except grpc.aio.AioRpcError as failure:
            error = replica.describe(failure, "its lists")
    return ReplicaStatus(replica.component, replica.name, "unreachable", problems=[error], node=replica.node)


async def _service(replica: Replica, status: controller_pb2.GetStatusResponse) -> ReplicaStatus:
    method = ControllerServiceStub(replica.channel).ListPending
    pending = await _all(method, controller_pb2.ListPendingRequest, "keys")
    pending.sort(key=lambda key: not key.error)
    problems = [status.problem] if status.problem else []
    listed = await problems_of(replica)
    if not listed:  # which would name them
        problems += [
            f"{m.undecodable} of {m.scope} cannot be decoded" for m in status.mirrors if m.undecodable
        ]
    if failing := sum(bool(key.error) for key in pending):
        problems.append(f"the last reconcile failed for {terminal.count(failing, 'key')}")
    state = "not synced" if status.problem else "synced"
    return ReplicaStatus(
        replica.component,
        replica.name,
        role="shadow" if status.dry_run else "leader" if status.leading else "standby",
        version=status.version,
        feed=f"{state}, {status.gateway}" if status.gateway else "none",
        queued=sum(queue.depth + queue.running for queue in status.queues),
        pending_writes=status.pending_writes,
        problems=problems,
        hold=status.hold,
        paused=list(status.paused),
        pending=[PendingKey(p.key, p.writes, p.error, list(p.holds)) for p in pending],
        assumptions=dict(sorted(status.assumptions.items())),
        listed=listed,
        node=replica.node,
    )


async def _gateway(replica: Replica) -> ReplicaStatus:
    stub = GatewayServiceStub(replica.channel)
    feeds = await _all(stub.ListFeeds, gateway_pb2.ListFeedsRequest, "feeds")
    watches = await _all(stub.ListWatches, gateway_pb2.ListWatchesRequest, "watches")
    problems = [f"cannot reach {f.service} at {f.address}: {f.error}" for f in feeds if not f.connected]
    problems += [
        f"the watch of {w.scope} fails: {w.detail}" for w in watches if w.state == feed_pb2.STATE_STALE
    ]
    feed = f"feeds {sum(feed.followed for feed in feeds)} of {len(feeds)}"
    return ReplicaStatus("gateway", replica.name, "gateway", feed=feed, problems=problems, node=replica.node)


async def pools_of(ipam: Replica | None) -> list[PoolRange]:
    if ipam is None or ipam.status is None or ipam.status.problem:
        return []
    method = IpamServiceStub(ipam.channel).ListClusterCidrs
    try:
        pools = await _all(method, ipam_pb2.ListClusterCidrsRequest, "cluster_cidrs")
    except grpc.aio.AioRpcError as error:
        ipam.error = ipam.describe(error, "ListClusterCidrs")
        return []
    found = []
    for pool in pools:
        if pool.problem:
            found.append(PoolRange(pool.name, pool.state, problem=pool.problem))
        for pool_range in pool.ranges:
            blocks, free = int(pool_range.blocks), int(pool_range.free_blocks)
            found.append(PoolRange(pool.name, pool.state, pool_range.cidr, blocks, blocks - free))
    return found


async def _all(method: Any, request: Any, field: str) -> list[Any]:
    items: list[Any] = []
    token = ""
    while True:
        page = await method(request(page_size=MAX_PAGE_SIZE, page_token=token), timeout=TIMEOUT)
        items += getattr(page, field)
        if not (token := page.next_page_token):
            return items
