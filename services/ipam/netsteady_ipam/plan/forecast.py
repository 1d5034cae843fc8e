"""What each waiting node would get if all were served in turn. It commits to nothing.

Reconciles, dry runs and explanations all read the same forecast, so they cannot disagree, and the
order in which workers happen to pick nodes up does not decide who gets which block.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from netsteady_ipam.plan.addresses import Cidr
from netsteady_ipam.plan.node_info import NodeInfo
from netsteady_ipam.plan.pool_index import PoolIndex
from netsteady_ipam.plan.pools import Pool
from netsteady_ipam.plan.space import Spans, first_free

RangeId = tuple[str, Cidr]  # a ClusterCIDR's UID, and one of its ranges


class Turn(NamedTuple):
    """A node's position in the queue. Paused nodes and nodes whose patches fail go last."""

    paused: bool
    failures: int
    created: str
    name: str


@dataclass(frozen=True, slots=True)
class Offer:
    passed_over: int  # candidates that were full
    pool: Pool | None = None
    blocks: tuple[Cidr, ...] = ()  # one for each of its ranges


class Forecast:
    """The offers for waiting nodes, computed lazily in queue order.

    Valid until anything changes, other than a node joining behind `reached` or an offer being accepted.
    """

    def __init__(self, catalogue: PoolIndex, taken: Spans, cursors: Mapping[RangeId, int]) -> None:
        self.offers: dict[str, Offer] = {}
        self.reached: Turn | None = None
        self._pool_index, self._taken, self._committed_cursors = catalogue, taken, cursors
        self._offered = Spans()
        self._cursors: dict[RangeId, int] = {}
        self._unaccepted: dict[RangeId, OrderedDict[Cidr, None]] = defaultdict(OrderedDict)
        self._full: set[str] = set()

    def extend(self, turn: Turn, node: NodeInfo) -> None:
        self.reached = turn
        candidates = [] if node.deleting else self._pool_index.candidates(node)
        for passed_over, pool in enumerate(candidates):
            if pool.name not in self._full and (blocks := self._take(pool)):
                self.offers[node.name] = Offer(passed_over, pool, blocks)
                return
        self.offers[node.name] = Offer(len(candidates))

    def accept(self, name: str) -> dict[RangeId, int]:
        """Accept a node's offer, and return the new cursors.

        They do not pass a block that an earlier node has yet to accept, or the next forecast would skip it.
        """
        offer, cursors = self.offers.pop(name), {}
        assert offer.pool
        for within, block in zip(offer.pool.ranges, offer.blocks, strict=True):
            key = offer.pool.uid, within
            del self._unaccepted[key][block]
            cursors[key] = next((block.start for block in self._unaccepted[key]), self._cursors[key])
        return cursors

    def _take(self, pool: Pool) -> tuple[Cidr, ...]:
        """One block from every range, or none from any."""
        found: dict[RangeId, Cidr] = {}
        for within in pool.ranges:
            key = pool.uid, within
            cursor = self._cursors.get(key) or self._committed_cursors.get(key, within.start)
            block = first_free(within, pool.host_bits, cursor, self._taken, self._offered)
            if block is None:
                self._full.add(pool.name)
                return ()
            found[key] = block
        for key, block in found.items():
            self._offered.add(block)
            self._unaccepted[key][block] = None
            self._cursors[key] = block.end
        return tuple(found.values())
