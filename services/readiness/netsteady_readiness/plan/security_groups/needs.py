"""The inbound rules that one binding needs, and on which security groups."""

import ipaddress
import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from netsteady.model.endpoints import canonical, parse_address
from netsteady_readiness.model import CLUSTER_TAG, Binding, Ingress, Node, Peer, Pod
from netsteady_readiness.plan.desired import Member
from netsteady_readiness.plan.group import Listed
from netsteady_readiness.plan.selection import COMPUTE_TYPE

BY_INSTANCE = "instance-id"
_HIGHEST_PORT = 65535
_INTERFACE_ID = re.compile(r"eni-[0-9a-f]{1,32}")


class Rule(NamedTuple):
    """What makes two rules the same, which leaves out their descriptions."""

    protocol: str
    low: int
    high: int
    peer: str  # a CIDR, or the id of a security group

    def __str__(self) -> str:
        ports = str(self.low) if self.low == self.high else f"{self.low}-{self.high}"
        return f"{self.protocol} {ports} from {self.peer}"

    @property
    def from_group(self) -> bool:
        return "/" not in self.peer

    def overlaps(self, other: "Rule") -> bool:
        """Whether the protocols match and the port ranges overlap. Peers are ignored."""
        return self.protocol == other.protocol and self.low <= other.high and other.low <= self.high

    def covers(self, other: "Rule") -> bool:
        alike = (self.protocol, self.peer) == (other.protocol, other.peer)
        return alike and self.low <= other.low and other.high <= self.high


@dataclass(frozen=True, slots=True)
class Interface:
    id: str
    groups: tuple[str, ...]
    addresses: frozenset[str] = frozenset()
    prefixes: tuple[ipaddress.IPv4Network | ipaddress.IPv6Network, ...] = ()
    primary: bool = False

    def holds(self, address: str) -> bool:
        return address in self.addresses or any(ipaddress.ip_address(address) in p for p in self.prefixes)


class Place(NamedTuple):
    """Where a backend's network interface is to be found."""

    address: str  # empty for a node, which is reached through its primary interface
    sources: tuple[tuple[str, str], ...]  # the EC2 filters and values that may list it, best first

    def pick(self, candidates: Iterable[Interface]) -> Interface | None:
        return next((e for e in candidates if (e.holds(self.address) if self.address else e.primary)), None)


@dataclass(slots=True)
class Needs:
    rules: set[tuple[str, Rule]] = field(default_factory=set)  # each with its security group
    problems: set[str] = field(default_factory=set)
    complete: bool = True  # if False, the binding may need any rule with one of its peers


class _BranchInterface(msgspec.Struct, rename="camel"):
    eni_id: str = ""
    private_ip: str = ""
    ipv6_addr: str = ""


def place_of(member: Member, node: Node) -> Place | None:
    """None for a backend outside EC2, which gets no rules."""
    if member.pod is None:
        return Place("", ((BY_INSTANCE, member.target.id),))
    labels, address = node.metadata.labels, member.target.id
    if labels.get(COMPUTE_TYPE) == "hybrid":
        return None
    if parse_address(address) is None:
        return Place(address, ())  # no interface has it, and it must not fail a batched lookup
    if interface := _branch_interface(member.pod, address):
        return Place(address, (("network-interface-id", interface),))
    if labels.get("sagemaker.amazonaws.com/compute-type") == "hyperpod":
        # No filter finds an address inside a delegated prefix, but the node's own leads to its interface.
        own = [address.address for address in node.status.addresses if address.type == "InternalIP"]
        return Place(address, tuple(map(_by_address, (address, *own))))
    if labels.get(COMPUTE_TYPE) == "fargate" or not node.instance:
        return Place(address, (_by_address(address),))
    return Place(address, ((BY_INSTANCE, node.instance),))


def choose_group(
    interface: Interface, tags: Mapping[str, Mapping[str, str]], cluster: str, required: Mapping[str, str]
) -> str:
    """The security group that takes the rules, going by tags. Raises ValueError if that is unclear."""
    if len(interface.groups) == 1:
        return interface.groups[0]
    key = CLUSTER_TAG + cluster
    fitting = [g for g in interface.groups if key in tags.get(g, {}) and required.items() <= tags[g].items()]
    if len(fitting) != 1:
        desired = " and ".join([key, *(f"{name}={value}" for name, value in required.items())])
        raise ValueError(
            f"expected exactly one securityGroup tagged with {desired} for eni {interface.id}, "
            f"got: [{' '.join(sorted(fitting))}]"
        )
    return fitting[0]


def tagged_clusters(tags: Iterable[str]) -> set[str]:
    return {key.removeprefix(CLUSTER_TAG) for key in tags if key.startswith(CLUSTER_TAG)}


def peers_of(binding: Binding) -> frozenset[str]:
    return frozenset(peer for entry in binding.spec.ingress for peer in _peers(entry, set()))


def needs_of(binding: Binding, group: str, pod: Pod | None) -> Needs:
    """What one desired target needs on its security group."""
    needs = Needs()
    for number, entry in enumerate(binding.spec.ingress):
        if not entry.ports:
            needs.problems.add(f"networking.ingress[{number}] lists no ports, so it opens none")
        peers = _peers(entry, needs.problems)
        for port in entry.ports or ():
            protocol = (port.protocol or "TCP").lower()
            if span := _range(binding, port.port, pod, needs.problems):
                needs.rules |= {(group, Rule(protocol, *span, peer)) for peer in peers}
    return needs


def rules_anywhere(binding: Binding) -> set[tuple[str, Rule]]:
    """Rules that the binding's earlier pods or ports may have needed, on any security group."""
    peers = peers_of(binding)
    return {("", Rule(protocol, 0, _HIGHEST_PORT, peer)) for protocol in ("tcp", "udp") for peer in peers}


def still_draining(listed: Mapping[str, Listed], desired: Set[str], ours: Set[str] | None) -> set[str]:
    """The targets that are leaving. In a shared group, only `ours` and those already draining."""
    leaving = listed.keys() - desired
    return {name for name in leaving if ours is None or name in ours or not listed[name].present}


def _by_address(address: str) -> tuple[str, str]:
    return "ipv6-addresses.ipv6-address" if ":" in address else "addresses.private-ip-address", address


def _branch_interface(pod: Pod, address: str) -> str:
    try:
        listed = msgspec.json.decode(pod.metadata.annotations.branch_interfaces, type=list[_BranchInterface])
    except (msgspec.DecodeError, RecursionError):
        return ""
    ids = (eni.eni_id for eni in listed if address in (eni.private_ip, canonical(eni.ipv6_addr)))
    # Validate the id: whoever creates the pod can write it, and it goes into a batched EC2 filter.
    return next(filter(_INTERFACE_ID.fullmatch, ids), "")


def _peers(entry: Ingress, problems: set[str]) -> list[str]:
    peers = []
    for peer in entry.peers or ():
        try:
            peers.append(_peer(peer))
        except ValueError as error:
            problems.add(f"a peer in networking.ingress is not valid: {error}")
    return peers


def _peer(peer: Peer) -> str:
    if peer.security_group:
        if not peer.security_group.group_id.startswith("sg-") or "/" in peer.security_group.group_id:
            raise ValueError(f"{peer.security_group.group_id!r} is not the id of a security group")
        return peer.security_group.group_id
    if peer.ip_block is None:
        raise ValueError("either ipBlock or securityGroup should be specified")
    if "/" not in peer.ip_block.cidr:
        raise ValueError(f"{peer.ip_block.cidr!r} is not a CIDR")
    # EC2 drops host bits, and a rule that never reads back as written would be added for ever.
    return str(ipaddress.ip_network(peer.ip_block.cidr, strict=False))


def _range(
    binding: Binding, port: int | str | None, pod: Pod | None, problems: set[str]
) -> tuple[int, int] | None:
    if port is None:
        return 0, _HIGHEST_PORT
    if isinstance(port, int):
        # Checked here, since a bad port would break a range shared with other bindings.
        if 0 <= port <= _HIGHEST_PORT:
            return port, port
        problems.add(f"{port} in networking.ingress is not a port number")
    elif binding.spec.target_type == "instance":
        problems.add(f"the named port {port!r} cannot be used with instance targets")
    elif pod:
        if (number := pod.named_port(port)) is not None:
            return number, number
        problems.add(f"not every pod has a container port named {port!r}")
    return None
