"""Which ClusterCIDR each node's addresses count against. Only finalizers and reports depend on it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set

from netsteady_ipam.plan.addresses import Cidr
from netsteady_ipam.plan.forecast import RangeId
from netsteady_ipam.plan.node_info import NodeInfo
from netsteady_ipam.plan.pools import Pool
from netsteady_ipam.plan.space import Claims


class Ownership:
    """Computed lazily, so that a first sync in any order visits each node and counts each CIDR once."""

    def __init__(self, nodes: Mapping[str, NodeInfo], pools: Mapping[str, Pool]) -> None:
        self._nodes, self._pools = nodes, pools
        self._ranges: Claims[str] = Claims()
        self._stale: set[str] = set()
        self._owned: dict[str, tuple[NodeInfo, Pool]] = {}
        self._holders: dict[str, set[str]] = {}
        self._gained: Counter[RangeId] = Counter()
        self._lost: Counter[RangeId] = Counter()

    def node_changing(self, name: str) -> None:
        # Otherwise a node that came and went between two queries would never be counted.
        if name in self._stale:
            self._resolve(name)

    def node_changed(self, name: str) -> None:
        node = self._nodes.get(name)
        if node and node.cidrs:
            self._stale.add(name)
        elif name in self._owned:
            self._resolve(name)

    def pool_changed(self, old: Pool | None, new: Pool | None, nodes_affected: Iterable[str]) -> None:
        self._stale.update(nodes_affected)
        if old:
            for within in old.ranges:
                self._ranges.remove(within, old.name)
                if not (new and new.uid == old.uid and within in new.ranges):
                    del self._gained[old.uid, within], self._lost[old.uid, within]
        if new:
            for within in new.ranges:
                self._ranges.add(within, new.name)

    def owner(self, name: str) -> Pool | None:
        if name in self._stale:
            self._resolve(name)
        return self._owned[name][1] if name in self._owned else None

    def containing(self, *cidrs: Cidr) -> list[Pool]:
        """The valid ClusterCIDRs that overlap any of these CIDRs."""
        return [self._pools[name] for name in self._ranges.overlapping(*cidrs)]

    def holders(self, pool: str) -> Set[str]:
        self._resolve_all()
        return self._holders.get(pool, frozenset())

    def totals(self, key: RangeId) -> tuple[int, int]:
        """Running totals of the CIDRs that this range has gained and lost."""
        self._resolve_all()
        return self._gained[key], self._lost[key]

    def _resolve_all(self) -> None:
        for name in list(self._stale):
            self._resolve(name)

    def _resolve(self, name: str) -> None:
        self._stale.discard(name)
        old, node = self._owned.pop(name, None), self._nodes.get(name)
        if old:
            self._holders[old[1].name].remove(name)
            if not self._holders[old[1].name]:
                del self._holders[old[1].name]
        if node and (pool := self._choose(node)):
            self._owned[name] = node, pool
            self._holders.setdefault(pool.name, set()).add(name)
        before, after = self._shares(old), self._shares(self._owned.get(name))
        self._gained.update(key for key, *_ in after - before)
        self._lost.update(key for key, *_ in before - after if self._gained[key] > self._lost[key])

    def _choose(self, node: NodeInfo) -> Pool | None:
        def preference(pool: Pool) -> tuple[object, ...]:
            inside = [cidr for cidr in node.cidrs if any(map(cidr.overlaps, pool.ranges))]
            other_size = any(cidr.host_bits != pool.host_bits for cidr in inside)
            score = pool.score(node)
            return -len(inside), other_size, score is None, pool.rank(score or 0)

        pools = self.containing(*node.cidrs)
        return pools[0] if len(pools) == 1 else min(pools, key=preference, default=None)

    @staticmethod
    def _shares(owned: tuple[NodeInfo, Pool] | None) -> set[tuple[RangeId, str, int]]:
        if owned is None:
            return set()
        node, pool = owned
        pairs = ((within, cidr) for within in pool.ranges for cidr in node.cidrs if cidr.overlaps(within))
        return {((pool.uid, within), node.uid, cidr.start) for within, cidr in pairs}
