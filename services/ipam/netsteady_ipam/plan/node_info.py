"""A Node as the planner keeps it."""

from collections.abc import Mapping
from dataclasses import dataclass

from netsteady_ipam.model import Node
from netsteady_ipam.plan.addresses import Cidr, parse_cidrs


@dataclass(frozen=True, slots=True)
class NodeInfo:
    """Has no resourceVersion: the feed does not report changes to fields that we do not read."""

    name: str
    uid: str
    created: str
    labels: Mapping[str, str]
    cidrs: tuple[Cidr, ...]
    unreadable: tuple[str, ...]  # entries of podCIDRs that are no CIDR
    paused: bool
    deleting: bool
    ips: tuple[Cidr, ...]  # the host's own addresses

    @property
    def waiting(self) -> bool:
        return not (self.cidrs or self.unreadable)


def read_node(node: Node, paused: bool) -> NodeInfo:
    meta, (cidrs, unreadable) = node.metadata, parse_cidrs(node.cidrs)
    deleting = meta.deletion_timestamp is not None
    ips, _ = parse_cidrs(f"{ip}/{128 if ':' in ip else 32}" for ip in node.ips)
    return NodeInfo(
        meta.name, meta.uid, meta.creation_timestamp, meta.labels, cidrs, unreadable, paused, deleting, ips
    )
