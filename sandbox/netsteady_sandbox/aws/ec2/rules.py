"""Inbound security group rules, to and from EC2's IpPermissions."""

import ipaddress
from collections.abc import Iterable
from typing import NamedTuple

from ..account import ACCOUNT
from ..calls import Json, Refusal

_PEER_MEMBERS = {
    "IpRanges": "CidrIp",
    "Ipv6Ranges": "CidrIpv6",
    "UserIdGroupPairs": "GroupId",
    "PrefixListIds": "PrefixListId",
}
_PROTOCOL_NAMES = {"1": "icmp", "6": "tcp", "17": "udp", "58": "icmpv6"}


class Rule(NamedTuple):
    """What makes two rules the same, which leaves out the description."""

    protocol: str
    from_port: int | None
    to_port: int | None
    peer: str  # a CIDR, or the id of a security group or prefix list

    def opens(self, port: int) -> bool:
        """Whether it covers this TCP port."""
        within = (self.from_port or 0) <= port <= (self.to_port or 0)
        return self.protocol == "-1" or (self.protocol == "tcp" and within)

    @property
    def peer_list(self) -> str:
        if self.peer.startswith(("sg-", "pl-")):
            return "UserIdGroupPairs" if self.peer.startswith("sg-") else "PrefixListIds"
        return "Ipv6Ranges" if ":" in self.peer else "IpRanges"


def from_permissions(permissions: list[Json]) -> dict[Rule, str]:
    """The rules, each with its description."""
    rules: dict[Rule, str] = {}
    for permission in permissions:
        traffic = _traffic(permission)
        for peer_list, member in _PEER_MEMBERS.items():
            for entry in permission.get(peer_list, ()):
                rule = Rule(*traffic, _peer(entry.get(member, "")))
                if rule.peer_list != peer_list:
                    raise Refusal("InvalidParameterValue", f"{member} cannot be '{rule.peer}'")
                if rule in rules:
                    raise Refusal("InvalidParameterValue", "The same permission must not appear twice")
                rules[rule] = entry.get("Description", "")
    if not rules:
        raise Refusal("MissingParameter", "The request must have IpPermissions with at least one source")
    return rules


def to_permissions(rules: dict[Rule, str]) -> list[Json]:
    """As EC2 reports rules: one permission for each protocol and range of ports."""
    permissions: dict[object, Json] = {}
    for rule, description in rules.items():
        traffic = {"IpProtocol": rule.protocol, "FromPort": rule.from_port, "ToPort": rule.to_port}
        permission = permissions.setdefault(rule[:3], {**traffic, **{name: [] for name in _PEER_MEMBERS}})
        peer = {_PEER_MEMBERS[rule.peer_list]: rule.peer, "UserId": ACCOUNT}
        permission[rule.peer_list].append({**peer, "Description": description or None})
    return list(permissions.values())


def quota_used(rules: Iterable[Rule]) -> int:
    lists = [rule.peer_list for rule in rules]
    return len(lists) - min(lists.count("IpRanges"), lists.count("Ipv6Ranges"))


def _traffic(permission: Json) -> tuple[str, int | None, int | None]:
    protocol = permission.get("IpProtocol", "").lower()
    protocol = _PROTOCOL_NAMES.get(protocol, protocol)
    low, high = permission.get("FromPort"), permission.get("ToPort")
    if protocol in ("tcp", "udp"):
        if low is None or high is None or not 0 <= low <= high <= 65535:
            raise Refusal("InvalidParameterValue", f"Invalid {protocol} port range ({low}, {high})")
    elif protocol == "-1" or (protocol.isdecimal() and int(protocol) <= 255):
        return protocol, None, None
    elif protocol not in ("icmp", "icmpv6"):
        raise Refusal("InvalidParameterValue", f"Invalid value '{protocol}' for IP protocol")
    return protocol, low, high


def _peer(text: str) -> str:
    if text.startswith(("sg-", "pl-")):
        return text
    address, _, length = text.partition("/")
    try:
        return str(ipaddress.ip_network(f"{address}/{length}", strict=False))
    except ValueError:
        raise Refusal("InvalidParameterValue", f"'{text}' is neither a CIDR block nor an id") from None
