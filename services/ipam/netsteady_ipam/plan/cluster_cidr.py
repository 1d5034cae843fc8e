"""The plan for one ClusterCIDR: its finalizer, and what there is to say about it."""

from heapq import nsmallest

from netsteady.model.objects import LifecycleMeta
from netsteady.plan import Event, Plan
from netsteady.plan.patches import add_finalizer, remove_finalizer
from netsteady_ipam.model import CLUSTER_CIDRS, FINALIZER
from netsteady_ipam.plan.fence import Fence
from netsteady_ipam.plan.ledger import Ledger
from netsteady_ipam.plan.pools import Pool

_NODES_NAMED = 5


def plan_pool(ledger: Ledger, fence: Fence, meta: LifecycleMeta) -> Plan:
    pool = ledger.pools[meta.name]
    if pool.deleting:
        return _deleting(ledger, fence, pool, meta)
    if pool.problem:
        message = f"ClusterCIDR {pool.name} is invalid and supplies no node: {pool.problem}"
        return Plan(
            explanation=(f"{message}.",),
            remedies=("Its fields are immutable, so delete it and create a corrected one.",),
            events=(Event(CLUSTER_CIDRS, meta, "Warning", "InvalidClusterCIDR", message),),
        )
    free = {within: ledger.free_blocks(pool, within) for within in pool.ranges}
    room = " and ".join(f"{count} of {pool.blocks_in(r)} blocks free in {r}" for r, count in free.items())
    explanation = [f"ClusterCIDR {pool.name} has {room}.", *(f"Note: {each}." for each in pool.warnings())]
    remedies = () if all(free.values()) else ("It is full. For more nodes, create another ClusterCIDR.",)
    if pool.finalized:
        return Plan(explanation=tuple(explanation), remedies=remedies)
    write = add_finalizer(CLUSTER_CIDRS, meta, FINALIZER, "it must outlive the nodes that it supplies")
    return Plan((write,), (*explanation, "It supplies nodes once it has the finalizer."), remedies)


def _deleting(ledger: Ledger, fence: Fence, pool: Pool, meta: LifecycleMeta) -> Plan:
    going = f"ClusterCIDR {pool.name} is being deleted, and supplies no more nodes."
    if not pool.finalized:
        return Plan(explanation=(going, "Only other controllers' finalizers keep it."))
    if users := ledger.reserved_from(pool) | ledger.ownership.holders(pool.name):
        more = f" and {len(users) - _NODES_NAMED} more" if len(users) > _NODES_NAMED else ""
        names = ", ".join(nsmallest(_NODES_NAMED, users)) + more
        return Plan(
            explanation=(going, f"It stays while these nodes have its addresses: {names}."),
            remedies=("To finish the deletion, drain and delete those nodes.",),
        )
    if not fence.complete:
        return Plan(explanation=(going, "It stays until no patch from the last leader can land."))
    write = remove_finalizer(CLUSTER_CIDRS, meta, FINALIZER, "it is being deleted, and no node depends on it")
    return Plan((write,), (going, "No node has its addresses, so it can go."))
