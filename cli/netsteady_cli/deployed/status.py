"""`netsteady status`: asks every replica how it is doing."""

import argparse
import asyncio
from typing import Any

import grpc
import msgspec

from netsteady.base.paging import MAX_PAGE_SIZE
from netsteady.v1 import controller_pb2, feed_pb2, gateway_pb2, ipam_pb2
from netsteady.v1.controller_pb2_grpc import ControllerServiceStub
from netsteady.v1.gateway_pb2_grpc import GatewayServiceStub
from netsteady.v1.ipam_pb2_grpc import IpamServiceStub
from netsteady_cli import options, terminal
from netsteady_cli.deployed.replicas import (
    COMPONENTS,
    TIMEOUT,
    Finder,
    Replica,
    add_reach_flags,
    add_tls_flags,
    best,
)
from netsteady_cli.deployed.status_report import PendingKey, PoolRange, ReplicaStatus, StatusReport, render

_DESCRIPTION = """Show each component's leader, feed, queue and pending writes, and how full the pools are.
Exits 0 if all is well, 2 if it shows a problem, and 1 if no replica answered."""


def main(argv: list[str]) -> int:
    parser = options.new_parser("status", _DESCRIPTION, "short for --system-namespace")
    options.add_cluster_flags(parser)
    add_reach_flags(parser)
    add_tls_flags(parser)
    return options.run(_status(parser.parse_args(argv)))


async def _status(args: argparse.Namespace) -> int:
    with terminal.progress():
        async with (
            Finder(args, args.system_namespace or args.namespace) as finder,
            finder.replicas(COMPONENTS) as replicas,
        ):
            pools = await _pools(best(replicas, "ipam"))
            report = StatusReport(await asyncio.gather(*map(_replica, replicas)), pools)
    if args.output == "json":
        terminal.show_json(msgspec.to_builtins(report) | {"problems": report.troubles})
    else:
        terminal.show(render(report))
    if all(each.role == "unreachable" for each in report.replicas):
        return options.FAILED
    return options.FOUND if report.troubles else options.CLEAN


async def _replica(replica: Replica) -> ReplicaStatus:
    error = replica.error
    if not error:
        try:
            return await (_service(replica, replica.status) if replica.status else _gateway(replica))
        except grpc.aio.AioRpcError as failure:
            error = replica.describe(failure)
    return ReplicaStatus(replica.component, replica.name, "unreachable", problems=[error])


async def _service(replica: Replica, status: controller_pb2.GetStatusResponse) -> ReplicaStatus:
    request = controller_pb2.ListPendingRequest(page_size=MAX_PAGE_SIZE)
    pending = (await ControllerServiceStub(replica.channel).ListPending(request, timeout=TIMEOUT)).keys
    problems = [status.problem] if status.problem else []
    problems += [f"{m.undecodable} of {m.scope} cannot be decoded" for m in status.mirrors if m.undecodable]
    if failing := sum(bool(each.error) for each in pending):
        problems.append(f"the last reconcile failed for {terminal.count(failing, 'key')}")
    return ReplicaStatus(
        replica.component,
        replica.name,
        role="shadow" if status.dry_run else "leader" if status.leading else "standby",
        version=status.version,
        feed=f"{'not synced' if status.problem else 'synced'}, {status.gateway}"
        if status.gateway
        else "none",
        queued=sum(queue.depth + queue.running for queue in status.queues),
        pending_writes=status.pending_writes,
        problems=problems,
        hold=status.hold,
        paused=list(status.paused),
        pending=[PendingKey(p.key, p.writes, p.error) for p in sorted(pending, key=lambda p: not p.error)],
        assumptions=dict(sorted(status.assumptions.items())),
    )


async def _gateway(replica: Replica) -> ReplicaStatus:
    stub = GatewayServiceStub(replica.channel)
    feeds = await _all(stub.ListFeeds, gateway_pb2.ListFeedsRequest, "feeds")
    watches = await _all(stub.ListWatches, gateway_pb2.ListWatchesRequest, "watches")
    problems = [f"cannot reach {f.service} at {f.address}: {f.error}" for f in feeds if not f.connected]
    problems += [
        f"the watch of {w.scope} fails: {w.detail}" for w in watches if w.state == feed_pb2.STATE_STALE
    ]
    feed = f"feeds {sum(each.followed for each in feeds)} of {len(feeds)}"
    return ReplicaStatus("gateway", replica.name, "gateway", feed=feed, problems=problems)


async def _pools(ipam: Replica | None) -> list[PoolRange]:
    if ipam is None or ipam.status is None or ipam.status.problem:
        return []
    method = IpamServiceStub(ipam.channel).ListClusterCidrs
    try:
        pools = await _all(method, ipam_pb2.ListClusterCidrsRequest, "cluster_cidrs")
    except grpc.aio.AioRpcError as error:
        ipam.error = ipam.describe(error)
        return []
    found = []
    for pool in pools:
        if pool.problem:
            found.append(PoolRange(pool.name, pool.state, problem=pool.problem))
        for each in pool.ranges:
            blocks = int(each.blocks)
            found.append(PoolRange(pool.name, pool.state, each.cidr, blocks, blocks - int(each.free_blocks)))
    return found


async def _all(method: Any, request: Any, field: str) -> list[Any]:
    items: list[Any] = []
    token = ""
    while True:
        page = await method(request(page_size=MAX_PAGE_SIZE, page_token=token), timeout=TIMEOUT)
        items += getattr(page, field)
        if not (token := page.next_page_token):
            return items
