"""node-ipam-controller's series and a few for alerts, read off the ledger at each scrape."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from netsteady.base.metrics import gauge
from netsteady_ipam.plan.fence import Fence
from netsteady_ipam.plan.forecast import Offer
from netsteady_ipam.plan.ledger import Ledger
from netsteady_ipam.plan.node import Wait, why_waiting
from netsteady_ipam.plan.pools import STATES

_UPSTREAM, _OURS = "node_ipam_controller_multicidrset_", "netsteady_ipam_"
_RANGE = ("clusterCIDR", "clusterCIDRName")
_TRIES_BUCKETS = (1, 5, 25, 125, 625)


class Metrics:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # By ClusterCIDR: how many assignments passed over how many candidates.
        self._tries: dict[str, Counter[int]] = {}

    def assigned(self, offer: Offer) -> None:
        if offer.pool and offer.pool.name in self._ledger.pools:
            self._tries.setdefault(offer.pool.name, Counter())[offer.passed_over] += 1

    def pool_changed(self, name: str) -> None:
        if name not in self._ledger.pools:
            self._tries.pop(name, None)

    def collect(self, fence: Fence, *, leading: bool) -> Iterator[Metric]:
        yield from self._ranges()
        ledger = self._ledger
        waiting = [ledger.nodes[name] for name in ledger.waiting()]
        reasons = (why_waiting(ledger, fence, node) for node in waiting)
        yield _census("waiting_nodes", "Nodes without a pod CIDR", "reason", Wait, reasons)
        states = (pool.state for pool in ledger.pools.values())
        yield _census("cluster_cidrs", "ClusterCIDRs", "state", STATES, states)
        due = (node.created for node in waiting if not (node.paused or node.deleting))
        oldest = min(filter(None, due), default="")
        yield GaugeMetricFamily(
            f"{_OURS}oldest_waiting_node_timestamp_seconds",
            "When the oldest waiting node was created, those paused or being deleted apart; else 0",
            datetime.fromisoformat(oldest).timestamp() if oldest else 0,
        )
        yield GaugeMetricFamily(
            f"{_OURS}overlapping_nodes", "Nodes that share an address with another", len(ledger.overlapping())
        )
        unsettled = sum(bool(reservation.unsettled) for reservation in ledger.reservations.values()) + len(
            fence.exposed
        )
        yield GaugeMetricFamily(
            f"{_OURS}unsettled_nodes",
            "Nodes on which a patch with an unknown outcome, ours or the last leader's, could still land",
            unsettled if leading else 0,
        )
        yield CounterMetricFamily(
            f"{_OURS}foreign_assignments",
            "Waiting nodes to which another allocator gave CIDRs while this replica led",
            ledger.second_allocator.assignments,
        )

    def _ranges(self) -> Iterable[Metric]:
        gained = CounterMetricFamily(f"{_UPSTREAM}cidrs_allocations", "CIDRs come to own", labels=_RANGE)
        lost = CounterMetricFamily(f"{_UPSTREAM}cidrs_releases", "CIDRs ceased to own", labels=_RANGE)
        size = GaugeMetricFamily(f"{_UPSTREAM}max_cidrs", "Blocks in the range", labels=_RANGE)
        usage = GaugeMetricFamily(f"{_UPSTREAM}usage_cidrs", "Share of blocks not free", labels=_RANGE)
        tries = HistogramMetricFamily(
            f"{_UPSTREAM}allocation_tries_per_request", "Full ClusterCIDRs passed over", labels=_RANGE
        )
        for pool in self._ledger.pools.values():
            seen = self._tries.get(pool.name, Counter())
            buckets = [(f"{top}.0", sum(n for k, n in seen.items() if k <= top)) for top in _TRIES_BUCKETS]
            buckets.append(("+Inf", seen.total()))
            for within in pool.ranges:
                labels, blocks = (str(within), pool.name), pool.blocks_in(within)
                began, ceased = self._ledger.ownership.totals((pool.uid, within))
                gained.add_metric(labels, began)
                lost.add_metric(labels, ceased)
                size.add_metric(labels, float(blocks))
                usage.add_metric(labels, (blocks - self._ledger.free_blocks(pool, within)) / blocks)
                tries.add_metric(labels, buckets, sum(k * n for k, n in seen.items()))
        return gained, lost, size, usage, tries


def _census(name: str, meaning: str, label: str, values: Iterable[str], found: Iterable[str]) -> Metric:
    """Every value has a series, at 0 if need be, so that an alert has something to compare."""
    counts = Counter(found)
    return gauge(_OURS + name, meaning, [label], (([str(value)], counts[value]) for value in values))
