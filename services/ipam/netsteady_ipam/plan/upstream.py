"""Where node-ipam-controller (commit aa9996c) would treat the same objects differently.

That controller counts a node's CIDRs only through a ClusterCIDR that selects the node now, by its own reading
of the selector. It treats the rest as free, which is the danger in a rollback.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from netsteady.plan import Difference
from netsteady_ipam.plan.addresses import spell
from netsteady_ipam.plan.node_info import NodeInfo
from netsteady_ipam.plan.pools import BAD_MATCH_FIELDS, Pool, requirements

_UPSTREAM = "node-ipam-controller"
_MOST_IPV6_BLOCKS = 1 << 16
_REPLACE = "Replace it with a ClusterCIDR that"


def node_difference(node: NodeInfo, pools: Iterable[Pool]) -> Difference | None:
    """`pools` must include every one that overlaps the node's CIDRs."""
    suppliers = [pool for pool in pools if _supplies(pool) and any(_covered(node, pool))]
    if not suppliers:
        return None
    if node.deleting:
        why, remedy = "it frees a node's CIDRs as soon as the node is being deleted", "Wait until it is gone."
    elif any(_selects(pool, node) and all(_covered(node, pool)) for pool in suppliers):
        return None
    else:
        why = "as it reads selectors, no ClusterCIDR both selects the node and has all its CIDRs"
        remedy = (
            "Before a rollback, drain and delete the node, or give it every label that the selector names."
        )
    source = min(pool.name for pool in suppliers)
    what = f"{_UPSTREAM} could give {spell(node.cidrs)} out again from ClusterCIDR {source}: {why}."
    return Difference(what, remedy, "rollback")


def pool_differences(pool: Pool, pools: Collection[Pool], services: Sequence[str]) -> Iterator[Difference]:
    """`services` names the sources of the Service ranges that overlap it."""
    if pool.deleting:
        if pool.terms is None and _supplies(pool):
            what = f"{_UPSTREAM} goes on supplying nodes from it while it is being deleted; ipam does not."
            yield Difference(what, "See that another ClusterCIDR selects new nodes.")
        return
    yield from _selector_differences(pool)
    if pool.problem:
        return
    if _too_large(pool):
        what = f"{_UPSTREAM} ignores it, since its IPv6 range has over 65,536 blocks; ipam serves from it."
        yield Difference(what, f"{_REPLACE} has a smaller range.")
    elif not _supplies(pool):
        what = f"{_UPSTREAM} ignores it after a restart, since its spec was edited; ipam serves from it."
        yield Difference(what, f"{_REPLACE} has never been edited.")
    if services:
        what = f"{_UPSTREAM} gives nodes the blocks that are in the Service range of {services[0]}."
        yield Difference(what, f"{_REPLACE} has no Service addresses.", "rollback")
    if others := sorted(other.name for other in pools if other.offering and _ordered_otherwise(pool, other)):
        what = f"For a node that both select, {_UPSTREAM} may choose otherwise between it and {others[0]}."
        yield Difference(what, "If that matters, give one a more specific selector.")


def _selector_differences(pool: Pool) -> Iterator[Difference]:
    terms = pool.terms or ()
    if terms and not pool.selector_text:
        what = f"Its empty selector term matches every node for {_UPSTREAM}, and no node for ipam."
        yield Difference(what, f"{_REPLACE} has no nodeSelector.")
    if sum(bool(requirements((term,))) for term in terms) > 1:
        what = f"{_UPSTREAM} requires all its selector terms, and ipam any one, so it selects more nodes."
        yield Difference(what, f"{_REPLACE} has one term.")
    if pool.problem == BAD_MATCH_FIELDS or any(term.match_fields for term in terms):
        what = f"{_UPSTREAM} looks its matchFields up among a node's labels, and ipam among its fields."
        yield Difference(what, f"{_REPLACE} uses matchExpressions.")


def _ordered_otherwise(pool: Pool, other: Pool) -> bool:
    if pool.name == other.name:
        return False
    if pool.terms is None or other.terms is None:  # it tries those without a selector in the order first seen
        return pool.terms is other.terms
    # At equal capacity it prefers the longer prefix of the first range, where we prefer fewer host bits.
    return pool.capacity == other.capacity and pool.ranges[0].is_ipv6 != other.ranges[0].is_ipv6


def _supplies(pool: Pool) -> bool:
    """Whether node-ipam-controller would allocate from the pool after a restart, as in a rollback."""
    retired = pool.terms is not None and (pool.deleting or pool.edited)
    return not (pool.problem or retired or _too_large(pool))


def _too_large(pool: Pool) -> bool:
    return any(block.is_ipv6 and pool.blocks_in(block) > _MOST_IPV6_BLOCKS for block in pool.ranges)


def _selects(pool: Pool, node: NodeInfo) -> bool:
    return all(requirement.matches(node.labels) for requirement in requirements(pool.terms))


def _covered(node: NodeInfo, pool: Pool) -> Iterator[bool]:
    return (any(map(cidr.overlaps, pool.ranges)) for cidr in node.cidrs)
