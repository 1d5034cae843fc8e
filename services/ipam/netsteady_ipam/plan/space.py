"""Which addresses are in use and by whom. Costs follow the number of claims, never the size of a range."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from netsteady_ipam.plan.addresses import Cidr

T = TypeVar("T", bound=Hashable)


class Spans:
    """A set of addresses, as maximal runs."""

    def __init__(self) -> None:
        # Strictly rising. Even positions start a run and odd ones end it, so an address is in the
        # set exactly when an odd number of edges lie at or before it.
        self._edges: list[int] = []

    def add(self, cidr: Cidr) -> None:
        self._paint(cidr, inside=1)

    def remove(self, cidr: Cidr) -> None:
        self._paint(cidr, inside=0)

    def obstacle_end(self, start: int, end: int) -> int:
        """Where the first run that touches these addresses ends, or 0 if none does."""
        position = bisect_right(self._edges, start)
        if position % 2:
            return self._edges[position]
        touches = position < len(self._edges) and self._edges[position] < end
        return self._edges[position + 1] if touches else 0

    def blocks_touched(self, within: Cidr, host_bits: int) -> int:
        count, address = 0, within.start
        while address < within.end and (end := self.obstacle_end(address, within.end)):
            start = max(address, self._edges[bisect_left(self._edges, end) - 1])
            address = min(_round_up(end, host_bits), within.end)
            count += (address >> host_bits) - (start >> host_bits)
        return count

    def _paint(self, cidr: Cidr, inside: int) -> None:
        start, end = cidr.start, cidr.end
        low, high = bisect_left(self._edges, start), bisect_right(self._edges, end)
        self._edges[low:high] = [start] * (low % 2 != inside) + [end] * (high % 2 != inside)


def first_free(within: Cidr, host_bits: int, cursor: int, *taken: Spans) -> Cidr | None:
    """The first block at or after the cursor that touches nothing taken, wrapping round once."""
    cursor = _round_up(cursor, host_bits)
    for start, limit in (cursor, within.end), (within.start, cursor):
        while start < limit:
            end = max([spans.obstacle_end(start, start + (1 << host_bits)) for spans in taken])
            if not end:
                return Cidr(start, host_bits)
            start = _round_up(end, host_bits)
    return None


class Claims(Generic[T]):
    """CIDRs with their claimants. Claims may nest or coincide, and `spans` is always their union."""

    def __init__(self) -> None:
        self.spans = Spans()
        self._claimants: dict[Cidr, set[T]] = {}
        self._sorted: list[Cidr] = []
        self._sizes: Counter[int] = Counter()

    def add(self, cidr: Cidr, claimant: T) -> None:
        if cidr not in self._claimants:
            self._claimants[cidr] = set()
            insort(self._sorted, cidr)
            self._sizes[cidr.host_bits] += 1
            self.spans.add(cidr)
        self._claimants[cidr].add(claimant)

    def remove(self, cidr: Cidr, claimant: T) -> None:
        self._claimants[cidr].remove(claimant)
        if self._claimants[cidr]:
            return
        del self._claimants[cidr], self._sorted[bisect_left(self._sorted, cidr)]
        self._sizes -= Counter([cidr.host_bits])
        self.spans.remove(cidr)
        for other in self._touching(cidr):
            self.spans.add(other)

    def overlapping(self, *cidrs: Cidr) -> set[T]:
        return {
            claimant
            for cidr in cidrs
            for other in self._touching(cidr)
            for claimant in self._claimants[other]
        }

    def _touching(self, cidr: Cidr) -> Iterator[Cidr]:
        for host_bits in self._sizes:
            if host_bits > cidr.host_bits and (wider := cidr.widened(host_bits)) in self._claimants:
                yield wider
        low, high = (bisect_left(self._sorted, (edge,)) for edge in (cidr.start, cidr.end))
        yield from (other for other in self._sorted[low:high] if other.host_bits <= cidr.host_bits)


def _round_up(address: int, host_bits: int) -> int:
    return -(-address >> host_bits) << host_bits
