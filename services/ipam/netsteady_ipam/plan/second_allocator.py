"""Detects another allocator of node CIDRs, and keeps out of its way.

A node's CIDRs are set once, so our writes are never undone. The evidence is a node that gains CIDRs without a
patch of ours. Two allocators cannot see each other's in-flight patches, and could give one block to two
nodes. So each node is first left to the other allocator, and we serve it only if that one does not.
"""

from dataclasses import dataclass

from netsteady.model.resources import NODES
from netsteady.plan import Problem
from netsteady_ipam.plan.addresses import spell
from netsteady_ipam.plan.node_info import NodeInfo

# In seconds. Each process draws its own pause from this range, or two installs would resume together.
PAUSES = 10.0, 30.0
LONGEST_WAIT = 120
REPORTED_FOR = 600


@dataclass(frozen=True, slots=True)
class Watch:
    """A node that was waiting while we were the only allocator that we knew could write."""

    uid: str
    since: float
    offered: bool  # one of our ClusterCIDRs had a block for it


class SecondAllocator:
    def __init__(self) -> None:
        self.pause = PAUSES[0]
        self.assignments = 0  # those that we have seen the other allocator make
        self.witness: NodeInfo | None = None  # the node that revealed it, while we defer to it
        self.watched: dict[str, Watch] = {}
        self._last_seen = 0.0

    def inherit(self, witness: NodeInfo, now: float) -> None:
        self.witness, self._last_seen = witness, now

    def forget(self) -> None:
        self.witness = None
        self.watched.clear()

    def watch(self, node: NodeInfo, now: float, *, offered: bool) -> None:
        before = self.watched.get(node.name)
        self.watched[node.name] = Watch(node.uid, before.since if before else now, offered)

    def seen(self, node: NodeInfo, now: float) -> None:
        if not self._is_recent(now):
            self.witness = node
        self.assignments += 1
        self._last_seen = now

    def missed_its_turn(self, now: float) -> None:
        """Record that we had to serve a node. Silence alone proves nothing: no node may have joined."""
        if not self._is_recent(now):
            self.witness = None

    def defer_until(self, node: NodeInfo, now: float) -> float | None:
        """When we may serve this node, if not now. Each of the other's assignments starts the pause again."""
        if self.witness is None:
            return None
        since = self.watched[node.name].since if node.name in self.watched else now
        until = min(max(since, self._last_seen) + self.pause, since + LONGEST_WAIT)
        return until if until > now else None

    def problem(self, now: float) -> Problem | None:
        if self.witness is None or not self._is_recent(now):
            return None
        return Problem(
            "SecondWriter",
            f"Another allocator gave Node {self.witness.name} {spell(self.witness.cidrs)}. Two allocators "
            "can give two nodes one CIDR, so ipam leaves each new node to the other at first",
            "Stop the other: kube-controller-manager with --allocate-node-cidrs, node-ipam-controller, or an "
            "ipam with another Lease. The node's managedFields name it.",
            about=NODES.key(self.witness.name),
        )

    def _is_recent(self, now: float) -> bool:
        return self.witness is not None and now < self._last_seen + REPORTED_FOR
