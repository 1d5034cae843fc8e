"""The protocol between a reconcile and the ledger, and which keys each change makes due.

To reconcile a node: `prepare`; a direct read and `confirm` if that asked for one; `plan_node`;
and for its write, if any, `begin` and `written`. Planning changes no reservation or cursor.
"""

from collections.abc import Callable, Iterable

from netsteady.model.keys import Key
from netsteady.model.objects import LifecycleMeta, Meta
from netsteady.model.resources import NODES
from netsteady.plan import Plan, Result, Write, payload
from netsteady_ipam.model import CLUSTER_CIDRS, ClusterCidr, Node, ServiceCidr
from netsteady_ipam.plan.addresses import Cidr, parse_cidrs
from netsteady_ipam.plan.cluster_cidr import plan_pool
from netsteady_ipam.plan.fence import Fence
from netsteady_ipam.plan.forecast import Offer
from netsteady_ipam.plan.ledger import Ledger, Reservation
from netsteady_ipam.plan.node import ASSIGN, plan_node
from netsteady_ipam.plan.node_info import NodeInfo, read_node
from netsteady_ipam.plan.pools import read_pool


class Allocator:
    def __init__(self, service_ranges: Iterable[Cidr], services_unreadable: Callable[[], str]) -> None:
        self.ledger = Ledger(service_ranges, services_unreadable)
        self.fence = Fence(self.ledger.nodes, needed=False)
        self._touched: dict[Key, None] = {}
        self._deleting: set[str] = set()
        # Waiting nodes whose last reconcile sent nothing, with what it saw. Nothing else enqueues them.
        self._parked: dict[str, Offer] = {}
        self._reviewed = self.ledger.revision, self.fence.complete
        self._second = self.ledger.second_allocator
        # Nodes that show exactly the blocks of our unanswered patch. Another ipam would choose the same ones,
        # so we cannot tell who assigned them.
        self._unattributed: dict[str, NodeInfo] = {}

    @property
    def settled(self) -> bool:
        """Whether no patch, ours or a predecessor's, can still land."""
        return self.fence.complete and not any(
            reservation.may_land for reservation in self.ledger.reservations.values()
        )

    def begin_term(self, *, clean: bool) -> None:
        self.fence = Fence(self.ledger.nodes, needed=not clean)
        self._parked.clear()
        self._second.forget()

    def put_node(self, name: str, node: Node | None, paused: bool, now: float) -> None:
        old, new = self.ledger.nodes.get(name), read_node(node, paused) if node else None
        before, after = old.cidrs if old else (), new.cidrs if new else ()
        reservation = self.ledger.reservation_of(new) if new else None
        self.ledger.put_node(name, new)
        self._parked.pop(name, None)
        self._attribute(name, new, reservation, now)
        affected = self.ledger.holders_of(*before, *after) if before != after else set()
        if moved_ips := set(old.ips if old else ()).symmetric_difference(new.ips if new else ()):
            affected |= self.ledger.holders_of(*moved_ips) | self.ledger.reserving(*moved_ips)
        # A reconcile that sees its own patch land needs no follow-up.
        landed = reservation and reservation.sending and set(reservation.offer.blocks) == set(after)
        if not landed or len(affected) > 1:
            self._touched |= dict.fromkeys(map(NODES.key, (name, *affected)))

    def put_pool(self, name: str, source: ClusterCidr | None, paused: bool = False) -> None:
        pool = read_pool(source, paused) if source else None
        self.ledger.put_pool(name, pool)
        self._touched[CLUSTER_CIDRS.key(name)] = None
        self._deleting.discard(name)
        if pool and pool.deleting and pool.finalized:
            self._deleting.add(name)

    def put_service_cidr(self, name: str, source: ServiceCidr | None) -> None:
        """A terminating one counts: it lasts for as long as a Service has an address in it."""
        ranges, _ = parse_cidrs(source.spec.cidrs or () if source else ())
        label = f"ServiceCIDR {name}"
        affected = self.ledger.holders_of(*self.ledger.services.get(label, ()), *ranges)
        self.ledger.put_services(label, ranges)
        self._touched |= dict.fromkeys(map(NODES.key, (*affected, *self.ledger.reservations, *self._parked)))
        self._touched |= dict.fromkeys(map(CLUSTER_CIDRS.key, self.ledger.pools))

    def keys(self) -> list[Key]:
        names = [*self.ledger.waiting(), *self.ledger.reservations, *self.fence.exposed, *self.ledger.nodes]
        return [*map(CLUSTER_CIDRS.key, self.ledger.pools), *map(NODES.key, dict.fromkeys(names))]

    def due(self) -> list[Key]:
        """The keys whose plans may have changed since this was last asked."""
        ledger, now = self.ledger, (self.ledger.revision, self.fence.complete)
        if now != self._reviewed:
            unfenced = now[1] != self._reviewed[1]
            for name, seen in list(self._parked.items()):
                if unfenced or ledger.offer(ledger.nodes[name]) != seen:
                    self._touched[NODES.key(name)] = None
                    del self._parked[name]
        elif not self._touched:
            return []
        keys, self._touched, self._reviewed = list(self._touched), {}, now
        return keys + [CLUSTER_CIDRS.key(name) for name in self._deleting]

    def prepare(self, name: str) -> bool:
        """Start a reconcile, on a fresh cache. True asks for a direct read of this node."""
        self._find_exposed()
        return self.ledger.needs_read(name) or self.fence.needs_read(name)

    def confirm(self, name: str, node: Node | None) -> None:
        """Record the result of that read. If the node had changed, `put_node` has seen it already."""
        self.ledger.confirm(name, node.metadata.resource_version if node else "")
        self.fence.confirm(name)

    def plan_node(self, meta: Meta, now: float, hold: str = "", dry_run: bool = False) -> Plan:
        """`hold` is why all writes are held, if they are."""
        node = self.ledger.nodes[meta.name]
        if node.waiting:
            offer = self._parked[node.name] = self.ledger.offer(node)
            # Otherwise it is no surprise if a person, or the controller that we follow, serves the node.
            if self.fence.complete and not (hold or dry_run or node.paused):
                self._second.watch(node, now, offered=offer.pool is not None)
            else:
                self._second.watched.pop(node.name, None)
        return plan_node(self.ledger, self.fence, meta, now, hold)

    def plan_pool(self, meta: LifecycleMeta) -> Plan:
        self._find_exposed()
        return plan_pool(self.ledger, self.fence, meta)

    def begin(self, name: str, write: Write) -> None:
        # From here the runtime's back-off paces this node.
        self._parked.pop(name, None)
        if write.action == ASSIGN:
            self.ledger.reserve(name)
        else:
            self.fence.sending(name)

    def written(self, name: str, write: Write, result: Result, now: float) -> None:
        if write.action == ASSIGN:
            self.ledger.settle(name, payload(write)["metadata"]["resourceVersion"], result)
            node = self._unattributed.pop(name, None)
            if result is Result.APPLIED:
                self._second.missed_its_turn(now)
            elif node and result is not Result.UNKNOWN:
                self._saw_second_allocator(node, now)
        else:
            self.fence.settle(name, applied=result is Result.APPLIED)

    def conclusive(self, name: str) -> bool:
        """Whether the node is served, and nothing is left to find out about it."""
        node = self.ledger.nodes.get(name)
        served = node is not None and not node.waiting
        return served and name not in self.ledger.reservations and self.fence.complete

    def _attribute(
        self, name: str, node: NodeInfo | None, reservation: Reservation | None, now: float
    ) -> None:
        """If a watched node has just gained CIDRs, decide whether we or another allocator set them."""
        watch = self._second.watched.get(name)
        if watch is None or (node and node.uid == watch.uid and node.waiting):
            return
        del self._second.watched[name]
        if node is None or node.uid != watch.uid:
            return
        if reservation and reservation.may_land and set(reservation.offer.blocks) == set(node.cidrs):
            if not reservation.unsettled:
                self._unattributed[name] = node
        # An allocator with other nodes and other ranges is no concern of ours.
        elif watch.offered or self.ledger.ownership.containing(*node.cidrs):
            self._saw_second_allocator(node, now)

    def _saw_second_allocator(self, node: NodeInfo, now: float) -> None:
        self._second.seen(node, now)
        self._touched[NODES.key(node.name)] = None

    def _find_exposed(self) -> None:
        if not self.fence.surveyed:
            self.fence.survey()
            self._touched |= dict.fromkeys(map(NODES.key, self.fence.exposed))
            self._touched |= dict.fromkeys(map(CLUSTER_CIDRS.key, self._deleting))
