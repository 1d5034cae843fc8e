"""Finding a node's ClusterCIDRs without trying every selector."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from netsteady_ipam.model import SelectorTerm
from netsteady_ipam.plan.node_info import NodeInfo
from netsteady_ipam.plan.pools import Pool

# Something that a node either has or lacks: a label with its value, a label, or a name.
_Trait = tuple[str, str | None]
_NAME = ""  # in place of a label's key, which cannot be empty
_ANY_NODE: _Trait = (_NAME, None)


class PoolIndex:
    """Indexes each selector term by a set of traits, one of which every matching node has."""

    def __init__(self, pools: Iterable[Pool]) -> None:
        self._pools = {pool.name: pool for pool in pools if pool.offering}
        self._for_all = sorted((p for p in self._pools.values() if p.terms is None), key=lambda p: p.rank(0))
        needs = [
            (pool.name, _needs(term))
            for pool in self._pools.values()
            if pool.terms is not None
            for term in pool.terms or [SelectorTerm()]
        ]
        # Index by the rarest requirement, so that a label shared by all selectors does not match them all.
        uses = Counter(trait for _, choices in needs for need in choices for trait in need)
        self._selected: dict[str, tuple[NodeInfo, bool]] = {}
        self._filed: dict[_Trait, set[str]] = defaultdict(set)
        for name, choices in needs:
            for trait in min(choices, key=lambda need: max(map(uses.__getitem__, need)), default=[_ANY_NODE]):
                self._filed[trait].add(name)

    def selects(self, node: NodeInfo) -> bool:
        """Whether any ClusterCIDR selects the node. Cached, since a deletion asks for all its nodes."""
        asked = self._selected.get(node.name)
        if asked is None or asked[0] is not node:
            asked = self._selected[node.name] = node, bool(self.candidates(node))
        return asked[1]

    def candidates(self, node: NodeInfo) -> list[Pool]:
        """Those that may supply this node, best first."""
        traits = [_ANY_NODE, (_NAME, node.name), *node.labels.items(), *((key, None) for key in node.labels)]
        plausible = {name for trait in self._filed.keys() & traits for name in self._filed[trait]}
        scored = ((pool, pool.score(node)) for pool in map(self._pools.__getitem__, plausible))
        ranks = sorted(pool.rank(score) for pool, score in scored if score is not None)
        return [self._pools[rank.name] for rank in ranks] + self._for_all


def _needs(term: SelectorTerm) -> list[list[_Trait]]:
    """For each requirement that needs a label or name to be present, the traits that satisfy it."""
    needs: list[list[_Trait]] = []
    for expression in term.match_expressions:
        if expression.operator == "In":
            needs.append([(expression.key, value) for value in expression.values or ()])
        elif expression.operator in ("Exists", "Gt", "Lt"):
            needs.append([(expression.key, None)])
    by_name = (field for field in term.match_fields if field.operator == "In")
    return needs + [[(_NAME, value) for value in requirement.values or ()] for requirement in by_name]
