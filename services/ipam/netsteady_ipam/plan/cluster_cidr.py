"""The plan for one ClusterCIDR: its finalizer, and what there is to say about it."""

from dataclasses import replace

from netsteady.model.objects import LifecycleMeta
from netsteady.plan import Event, Plan, Problem
from netsteady.plan.formatting import some_of
from netsteady.plan.patches import add_finalizer, remove_finalizer
from netsteady_ipam.model import CLUSTER_CIDRS, FINALIZER
from netsteady_ipam.plan.fence import Fence
from netsteady_ipam.plan.ledger import Ledger
from netsteady_ipam.plan.pools import Pool
from netsteady_ipam.plan.upstream import pool_differences

_NODES_NAMED = 5


def plan_pool(ledger: Ledger, fence: Fence, meta: LifecycleMeta) -> Plan:
    pool = ledger.pools[meta.name]
    if pool.deleting:
        plan = replace(_deleting(ledger, fence, pool, meta), problems=_unreplaced(ledger, pool))
    else:
        plan = _invalid(pool, meta) if pool.problem else _in_service(ledger, pool, meta)
    differences = pool_differences(pool, ledger.pools.values(), ledger.services_in(*pool.ranges))
    return replace(plan, differences=tuple(differences))


def _invalid(pool: Pool, meta: LifecycleMeta) -> Plan:
    problem = Problem(
        "InvalidClusterCIDR",
        f"ClusterCIDR {pool.name} is invalid and supplies no node: {pool.problem}",
        "Its fields are immutable, so delete it and create a corrected one.",
    )
    return Plan(
        events=(Event(CLUSTER_CIDRS, meta, "Warning", problem.reason, problem.message),),
        problems=(problem,),
    )


def _in_service(ledger: Ledger, pool: Pool, meta: LifecycleMeta) -> Plan:
    free = {within: ledger.free_blocks(pool, within) for within in pool.ranges}
    room = " and ".join(f"{count} of {pool.blocks_in(r)} blocks free in {r}" for r, count in free.items())
    explanation = [
        f"ClusterCIDR {pool.name} has {room}.",
        *(f"Note: {warning}." for warning in pool.warnings()),
    ]
    advice = () if all(free.values()) else ("It is full. For more nodes, create another ClusterCIDR.",)
    if pool.finalized:
        return Plan(explanation=tuple(explanation), advice=advice)
    write = add_finalizer(CLUSTER_CIDRS, meta, FINALIZER, "it must outlive the nodes that it supplies")
    return Plan((write,), (*explanation, "It supplies nodes once it has the finalizer."), advice)


def _deleting(ledger: Ledger, fence: Fence, pool: Pool, meta: LifecycleMeta) -> Plan:
    going = f"ClusterCIDR {pool.name} is being deleted, and supplies no more nodes."
    if not pool.finalized:
        return Plan(explanation=(going, "Only other controllers' finalizers keep it."))
    if users := ledger.reserved_from(pool) | ledger.ownership.holders(pool.name):
        named = some_of(users, shown=_NODES_NAMED)
        return Plan(
            explanation=(going, f"It stays while these nodes have its addresses: {named}."),
            advice=("To finish the deletion, drain and delete those nodes.",),
        )
    if not fence.complete:
        return Plan(explanation=(going, "It stays until no patch from the last leader can land."))
    write = remove_finalizer(CLUSTER_CIDRS, meta, FINALIZER, "it is being deleted, and no node depends on it")
    return Plan((write,), (going, "No node has its addresses, so it can go."))


def _unreplaced(ledger: Ledger, pool: Pool) -> tuple[Problem, ...]:
    """Warn of a deleted ClusterCIDR with no replacement, which would show only at the next scale-up."""
    nodes, selects = ledger.nodes, ledger.pool_index.selects
    if not (stranded := [name for name in ledger.ownership.holders(pool.name) if not selects(nodes[name])]):
        return ()
    named = some_of(stranded, shown=_NODES_NAMED)
    message = f"It is being deleted, and no other ClusterCIDR would serve a new node like {named}"
    remedy = "Create a ClusterCIDR that selects such nodes, or finish removing them."
    return (Problem("NoReplacementClusterCIDR", message, remedy),)
