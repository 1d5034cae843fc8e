"""The planner's snapshot, kept up to date one change at a time.

An address is taken if it is in a Node's podCIDRs or is a Node's own, if a patch that we sent could
still put it on a Node, or if it belongs to Services.
Forecasts offer only what is not taken, so no two nodes can share an address
as long as a reservation begins before its patch leaves and outlasts every chance of it landing.
"""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from netsteady.plan import Result
from netsteady_ipam.plan.addresses import IPV4_MAPPED, Cidr
from netsteady_ipam.plan.forecast import Forecast, Offer, RangeId, Turn
from netsteady_ipam.plan.node_info import NodeInfo
from netsteady_ipam.plan.ownership import Ownership
from netsteady_ipam.plan.pool_index import PoolIndex
from netsteady_ipam.plan.pools import Pool
from netsteady_ipam.plan.second_allocator import SecondAllocator
from netsteady_ipam.plan.space import Claims

FAILURES_REPORTED = 3
_SERVICE_FLAG = "--service-cluster-ip-range"


class Use(Enum):
    HELD = auto()
    RESERVED = auto()
    HOST = auto()
    EXCLUDED = auto()
    SERVICES = auto()


@dataclass(slots=True)
class Reservation:
    node: NodeInfo  # as it was when the blocks were chosen
    pool: Pool
    offer: Offer
    sending: bool = False
    # The resourceVersions named by patches that were not refused. Such a patch has landed, or can
    # still land for as long as the node stays at that version.
    unsettled: set[str] = field(default_factory=set)

    @property
    def may_land(self) -> bool:
        return self.sending or bool(self.unsettled)


class Ledger:
    def __init__(self, service_ranges: Iterable[Cidr], services_unreadable: Callable[[], str]) -> None:
        self.nodes: dict[str, NodeInfo] = {}
        self.pools: dict[str, Pool] = {}
        self.reservations: dict[str, Reservation] = {}  # by node name, though each is for one UID
        self.failures: Counter[str] = Counter()  # consecutive failed patches, by node name
        self.services: dict[str, tuple[Cidr, ...]] = {}  # by the ServiceCIDR or flag that gives them
        self.services_unreadable = services_unreadable  # says why `services` may lack a ServiceCIDR, if so
        self.second_allocator = SecondAllocator()
        self.cursors: dict[RangeId, int] = {}
        self.taken: Claims[tuple[Use, str]] = Claims()
        self.ownership = Ownership(self.nodes, self.pools)
        self.revision = 0  # incremented whenever an offer may have changed
        # Exactly the waiting nodes that have no reservation.
        self._turns: dict[str, Turn] = {}
        self._line: list[Turn] = []
        self._ipv6_first: set[str] = set()  # dual-stack nodes, by the order of their podCIDRs
        self._ipv4_first: set[str] = set()
        self._pool_index: PoolIndex | None = None
        self._forecast: Forecast | None = None
        self.taken.add(IPV4_MAPPED, (Use.EXCLUDED, ""))
        self.put_services(_SERVICE_FLAG, service_ranges)

    @property
    def pool_index(self) -> PoolIndex:
        self._pool_index = self._pool_index or PoolIndex(self.pools.values())
        return self._pool_index

    def put_node(self, name: str, new: NodeInfo | None) -> None:
        old = self.nodes.get(name)
        if old == new:
            return
        self.ownership.node_changing(name)
        if new:
            self.nodes[name] = new
        else:
            del self.nodes[name]
        self.ownership.node_changed(name)
        if not (old and new and old.uid == new.uid and new.waiting):
            del self.failures[name]

        before, after = old.cidrs if old else (), new.cidrs if new else ()
        self._reclaim((Use.HELD, name), before, after)
        moved_ips = self._reclaim((Use.HOST, name), old.ips if old else (), new.ips if new else ())
        self._ipv4_first.discard(name)
        self._ipv6_first.discard(name)
        if len(after) > 1:
            (self._ipv6_first if after[0].is_ipv6 else self._ipv4_first).add(name)
        foreseen = before
        if new and not new.waiting and (reservation := self.reservation_of(new)):
            # A node's CIDRs are set only once, so no patch of ours can land on it any more.
            self._drop(reservation)
            foreseen += reservation.offer.blocks
        if set(after) != set(foreseen) or (moved_ips and self.ownership.containing(*moved_ips)):
            self._revise()
            for other in self.reserving(*after, *moved_ips):
                self._reconsider(other)
        self._reconsider(name)
        self._line_up(name)

    def _reclaim(
        self, claimant: tuple[Use, str], before: Collection[Cidr], after: Collection[Cidr]
    ) -> set[Cidr]:
        """Returns the CIDRs that were added or removed."""
        changed = set(before).symmetric_difference(after)
        for cidr in changed:
            (self.taken.add if cidr in after else self.taken.remove)(cidr, claimant)
        return changed

    def put_pool(self, name: str, new: Pool | None) -> None:
        old = self.pools.get(name)
        if old == new:
            return
        if new:
            self.pools[name] = new
        else:
            del self.pools[name]
        ranges = [within for pool in (old, new) if pool for within in pool.ranges]
        self.ownership.pool_changed(old, new, self.holders_of(*ranges))
        if old:
            for within in old.ranges:
                if not (new and new.uid == old.uid and within in new.ranges):
                    self.cursors.pop((old.uid, within), None)
        self._pool_index = None
        self._revise()
        for node in list(self.reservations):
            self._reconsider(node)

    def put_services(self, source: str, ranges: Iterable[Cidr]) -> None:
        ranges = tuple(ranges)
        self._reclaim((Use.SERVICES, source), self.services.pop(source, ()), ranges)
        if ranges:
            self.services[source] = ranges
        self._revise()
        for node in list(self.reservations):
            self._reconsider(node)

    def services_in(self, *cidrs: Cidr) -> list[str]:
        """The sources of the Service ranges that touch these."""
        return sorted(
            source
            for source, ranges in self.services.items()
            if any(block.overlaps(cidr) for block in ranges for cidr in cidrs)
        )

    def holders_of(self, *cidrs: Cidr) -> set[str]:
        return {name for use, name in self.taken.overlapping(*cidrs) if use is Use.HELD}

    def reserving(self, *cidrs: Cidr) -> set[str]:
        return {name for use, name in self.taken.overlapping(*cidrs) if use is Use.RESERVED}

    def hosts_in(self, *cidrs: Cidr) -> set[str]:
        """The nodes whose own address is in one of these CIDRs."""
        return {name for use, name in self.taken.overlapping(*cidrs) if use is Use.HOST}

    def in_family_order(self, blocks: tuple[Cidr, ...]) -> tuple[Cidr, ...]:
        """In the order of most dual-stack nodes, since kube-controller-manager's allocator cannot start on a
        mix. Without a majority, the cluster's primary family comes first: that of its first Service range."""
        if not (lead := len(self._ipv6_first) - len(self._ipv4_first)):
            primary = self.services.get("ServiceCIDR kubernetes") or self.services.get(_SERVICE_FLAG)
            lead = bool(primary and primary[0].is_ipv6)
        return blocks[::-1] if lead > 0 else blocks

    def rivals(self, node: NodeInfo) -> set[str]:
        """The other nodes that share an address with this one."""
        return self.holders_of(*node.cidrs) - {node.name}

    def overlapping(self) -> set[str]:
        """Every node that shares an address with another."""
        held = [(cidr, node.name) for node in self.nodes.values() for cidr in node.cidrs]
        found: set[str] = set()
        end, outermost = 0, ""
        for cidr, name in sorted(held, key=lambda claim: (claim[0].start, -claim[0].host_bits)):
            if cidr.start >= end:
                end, outermost = cidr.end, name
            elif name != outermost:
                found |= {name, outermost}
        return found

    def reserved_from(self, pool: Pool) -> set[str]:
        return {name for name, reservation in self.reservations.items() if reservation.pool.uid == pool.uid}

    def reservation_of(self, node: NodeInfo) -> Reservation | None:
        found = self.reservations.get(node.name)
        return found if found and found.node.uid == node.uid else None

    def contested(self, reservation: Reservation) -> bool:
        """Whether somebody else has since given these addresses to a node, a host or Services."""
        users = self.taken.overlapping(*reservation.offer.blocks)
        return any(use is not Use.RESERVED for use, _ in users)

    def waiting(self) -> list[str]:
        """Those being patched, then the rest in the order in which they are served."""
        being_patched = (name for name in self.reservations if name in self.nodes and name not in self._turns)
        return [*(n for n in being_patched if self.nodes[n].waiting), *(turn.name for turn in self._line)]

    def free_blocks(self, pool: Pool, within: Cidr) -> int:
        return pool.blocks_in(within) - self.taken.spans.blocks_touched(within, pool.host_bits)

    def offer(self, node: NodeInfo) -> Offer:
        """A waiting node's reserved blocks, or else its blocks in the forecast."""
        if reservation := self.reservation_of(node):
            return reservation.offer
        if self._forecast is None:
            self._forecast = Forecast(self.pool_index, self.taken.spans, self.cursors)
        forecast = self._forecast
        while node.name not in forecast.offers:
            turn = self._line[bisect_right(self._line, forecast.reached) if forecast.reached else 0]
            forecast.extend(turn, self.nodes[turn.name])
        return forecast.offers[node.name]

    def reserve(self, name: str) -> None:
        """Reserve the node's offer. Call it just before the patch is sent."""
        if name not in self.reservations:
            node = self.nodes[name]
            offer = self.offer(node)
            assert offer.pool and self._forecast
            self.cursors.update(self._forecast.accept(name))
            self.reservations[name] = Reservation(node, offer.pool, offer)
            for block in offer.blocks:
                self.taken.add(block, (Use.RESERVED, name))
            self._leave_line(name)
        self.reservations[name].sending = True

    def settle(self, name: str, version: str, result: Result) -> None:
        """Take the outcome of the patch that named this resourceVersion."""
        reservation = self.reservations.get(name)
        if reservation is None:
            return
        reservation.sending = False
        if result in (Result.APPLIED, Result.UNKNOWN):
            reservation.unsettled.add(version)
        node = self.nodes.get(name)
        if result in (Result.REFUSED, Result.UNKNOWN) and node and self.reservation_of(node):
            self.failures[name] += 1
        # A conflict is routine, and its retry keeps the blocks. An outright refusal may be permanent, so
        # release the blocks for other nodes.
        if result in (Result.REFUSED, Result.SKIPPED) and not reservation.may_land:
            self._release(reservation)
        else:
            self._reconsider(name)

    def needs_read(self, name: str) -> bool:
        """Whether only the API server can tell what became of this node's last patch."""
        reservation = self.reservations.get(name)
        return bool(self.failures[name] or (reservation and reservation.unsettled))

    def confirm(self, name: str, version: str) -> None:
        """What `nodes` shows for this name was just read from the API server, at this version."""
        reservation = self.reservations.get(name)
        if reservation is None:
            return
        node = self.nodes.get(name)
        # Every version that we sent predates the read. So if the read shows another, none of our patches can
        # land.
        if not (node and self.reservation_of(node)) or version not in reservation.unsettled:
            reservation.unsettled.clear()
        self._reconsider(name)

    def _reconsider(self, name: str) -> None:
        """Release a reservation that cannot land, if what it was chosen for has changed."""
        reservation = self.reservations.get(name)
        if reservation is None or reservation.may_land:
            return
        chosen_for = reservation.node, reservation.pool
        now = self.nodes.get(name), self.pools.get(reservation.pool.name)
        if now != chosen_for or self.failures[name] >= FAILURES_REPORTED or self.contested(reservation):
            self._release(reservation)

    def _release(self, reservation: Reservation) -> None:
        self._drop(reservation)
        for within, block in zip(reservation.pool.ranges, reservation.offer.blocks, strict=True):
            # The block was never used, so it can be offered again at once.
            if self.cursors.get(key := (reservation.pool.uid, within)) == block.end:
                self.cursors[key] = block.start
        self._revise()
        self._line_up(reservation.node.name)

    def _drop(self, reservation: Reservation) -> None:
        del self.reservations[reservation.node.name]
        for block in reservation.offer.blocks:
            self.taken.remove(block, (Use.RESERVED, reservation.node.name))

    def _line_up(self, name: str) -> None:
        node, turns = self.nodes.get(name), [self._leave_line(name)]
        if node and node.waiting and not self.reservation_of(node):
            # A node moves back in the queue each time its failures double, so two failing nodes that want the
            # same block swap places less and less often.
            failures = (self.failures[name] // FAILURES_REPORTED).bit_length()
            turn = self._turns[name] = Turn(node.paused, failures, node.created, name)
            insort(self._line, turn)
            turns.append(turn)
        reached = self._forecast and self._forecast.reached
        if reached and any(turn and turn <= reached for turn in turns):
            self._revise()

    def _leave_line(self, name: str) -> Turn | None:
        if turn := self._turns.pop(name, None):
            del self._line[bisect_left(self._line, turn)]
        return turn

    def _revise(self) -> None:
        self._forecast = None
        self.revision += 1
