"""IpamService: a read-only view of the ledger."""

from collections.abc import Callable

from netsteady.base.paging import page
from netsteady.controller.runtime import Runtime
from netsteady.model.errors import NotFound
from netsteady.v1 import ipam_pb2 as pb
from netsteady.v1.ipam_pb2_grpc import IpamServiceServicer
from netsteady_ipam.plan.fence import Fence
from netsteady_ipam.plan.ledger import Ledger
from netsteady_ipam.plan.matches import Match, chosen_pool, matches
from netsteady_ipam.plan.node import why_waiting
from netsteady_ipam.plan.pools import Pool


class IpamApi(IpamServiceServicer):
    def __init__(self, runtime: Runtime, ledger: Ledger, fence: Callable[[], Fence]) -> None:
        self._runtime, self._ledger, self._fence = runtime, ledger, fence

    async def ListClusterCidrs(
        self, request: pb.ListClusterCidrsRequest, context: object
    ) -> pb.ListClusterCidrsResponse:
        self._runtime.require_synced()
        names, token = page(self._ledger.pools, str, request.page_size, request.page_token)
        pools = [self._describe(self._ledger.pools[name]) for name in names]
        return pb.ListClusterCidrsResponse(cluster_cidrs=pools, next_page_token=token)

    async def ListCidrHolders(
        self, request: pb.ListCidrHoldersRequest, context: object
    ) -> pb.ListCidrHoldersResponse:
        self._runtime.require_synced()
        ledger = self._ledger
        pool = ledger.pools.get(request.cluster_cidr)
        if pool is None:
            raise NotFound(f"there is no ClusterCIDR named {request.cluster_cidr[:253]!r}")
        held = {name: ledger.nodes[name].cidrs for name in ledger.ownership.holders(pool.name)}
        cidrs = {name: ledger.reservations[name].offer.blocks for name in ledger.reserved_from(pool)} | held
        names, token = page(cidrs, str, request.page_size, request.page_token)
        holders = [pb.CidrHolder(node=n, cidrs=map(str, cidrs[n]), reserved=n not in held) for n in names]
        return pb.ListCidrHoldersResponse(holders=holders, next_page_token=token)

    async def ListWaitingNodes(
        self, request: pb.ListWaitingNodesRequest, context: object
    ) -> pb.ListWaitingNodesResponse:
        self._runtime.require_synced()
        ledger, fence = self._ledger, self._fence()
        names, token = page(ledger.waiting(), str, request.page_size, request.page_token)
        nodes = [
            pb.WaitingNode(node=node.name, reason=why_waiting(ledger, fence, node), since=node.created)
            for node in map(ledger.nodes.__getitem__, names)
        ]
        return pb.ListWaitingNodesResponse(nodes=nodes, next_page_token=token)

    async def ExplainNode(self, request: pb.ExplainNodeRequest, context: object) -> pb.ExplainNodeResponse:
        self._runtime.require_synced()
        ledger = self._ledger
        node = ledger.nodes.get(request.node)
        if node is None:
            raise NotFound(f"there is no Node named {request.node[:253]!r}")
        ranked = {f"{place:09}": match for place, match in enumerate(matches(ledger, node))}
        places, token = page(ranked, str, request.page_size, request.page_token)
        chosen = chosen_pool(ledger, node)
        return pb.ExplainNodeResponse(
            cidrs=map(str, ledger.in_family_order(ledger.offer(node).blocks) if node.waiting else node.cidrs),
            cluster_cidr=chosen.name if chosen else "",
            waiting_reason=why_waiting(ledger, self._fence(), node) if node.waiting else "",
            verdicts=[_match(ranked[place]) for place in places],
            next_page_token=token,
        )

    def _describe(self, pool: Pool) -> pb.ClusterCidr:
        described = pb.ClusterCidr(
            name=pool.name,
            state=pool.state,
            problem=pool.problem,
            per_node_host_bits=pool.host_bits,
            selector=pool.selector_text,
            holders=len(self._ledger.reserved_from(pool) | self._ledger.ownership.holders(pool.name)),
        )
        for within in pool.ranges:
            blocks, free = pool.blocks_in(within), self._ledger.free_blocks(pool, within)
            usage = (blocks - free) / blocks
            described.ranges.add(cidr=str(within), blocks=str(blocks), free_blocks=str(free), usage=usage)
        return described


def _match(match: Match) -> pb.ClusterCidrVerdict:
    return pb.ClusterCidrVerdict(
        cluster_cidr=match.pool.name,
        standing=match.standing,
        matches=match.score is not None,
        score=match.score or 0,
        tie_break=match.tie_break,
        explanation=match.sentence,
    )
