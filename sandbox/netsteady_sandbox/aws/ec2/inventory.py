"""EC2's resources, and the helpers with which a test adds them."""

import functools
import ipaddress
from collections.abc import Mapping, Sequence

from ..account import ACCOUNT, SUBNET, VPC, ZONE, new_id
from ..backend import Backend
from ..calls import Json
from .rules import Rule

Tags = Mapping[str, str] | None
Network = ipaddress.IPv4Network | ipaddress.IPv6Network


class Inventory(Backend):
    """Resources are dicts with AWS's member names, kept by id. Each `add_` method returns the new id."""

    def __init__(self) -> None:
        super().__init__()
        self.vpcs: dict[str, Json] = {}
        self.subnets: dict[str, Json] = {}
        self.security_groups: dict[str, Json] = {}
        self.instances: dict[str, Json] = {}
        self.interfaces: dict[str, Json] = {}
        self._rules: dict[str, dict[Rule, str]] = {}  # by security group
        self._zones: dict[str, dict[Network, str]] = {}  # by VPC
        self.add_vpc("10.0.0.0/16", "2001:db8::/56", id=VPC)
        self.add_subnet("10.0.0.0/16", "2001:db8::/64", id=SUBNET)

    def add_vpc(self, *cidrs: str, account: str = ACCOUNT, tags: Tags = None, id: str = "") -> str:
        """The first IPv4 block is the primary one."""
        id = id or new_id("vpc")
        with self.lock:
            self._zones[id] = {}
            self.vpcs[id] = {"VpcId": id, "OwnerId": account, "IsDefault": False, "Tags": _tag_list(tags)}
            self.vpcs[id] |= _blocks(cidrs)
        return id

    def add_subnet(
        self, *cidrs: str, vpc: str = VPC, zone: str = ZONE, tags: Tags = None, id: str = ""
    ) -> str:
        id = id or new_id("subnet")
        with self.lock:
            self._zones[vpc] |= {ipaddress.ip_network(cidr): zone for cidr in cidrs}
            self.subnets[id] = {"SubnetId": id, "AvailabilityZone": zone, "Tags": _tag_list(tags)}
            self.subnets[id] |= self._within(vpc) | _blocks(cidrs)
        return id

    def add_security_group(self, name: str = "", *, vpc: str = VPC, tags: Tags = None, id: str = "") -> str:
        id = id or new_id("sg")
        with self.lock:
            self._rules[id] = {}
            self.security_groups[id] = {"GroupId": id, "GroupName": name or id, "Tags": _tag_list(tags)}
            self.security_groups[id] |= self._within(vpc)
        return id

    def add_instance(
        self,
        *addresses: str,
        groups: Sequence[str] = (),
        subnet: str = SUBNET,
        tags: Tags = None,
        id: str = "",
        managed: bool = False,
    ) -> str:
        """A running instance. The addresses and groups are those of its interface at device index 0."""
        id = id or new_id("i")
        with self.lock:
            self.instances[id] = {
                "InstanceId": id,
                "State": {"Code": 16, "Name": "running"},
                "Placement": {"AvailabilityZone": self.subnets[subnet]["AvailabilityZone"]},
                "NetworkInterfaces": [],
                "Tags": _tag_list(tags),
                "Operator": _operator(managed),
            }
            primary = self.interfaces[
                self.add_interface(*addresses, groups=groups, subnet=subnet, instance=id, managed=managed)
            ]
            shared = {name: primary[name] for name in ("VpcId", "OwnerId", "SubnetId", "PrivateIpAddress")}
            self.instances[id] |= shared | {"SecurityGroups": primary["Groups"]}
        return id

    def add_interface(
        self,
        *addresses: str,
        groups: Sequence[str] = (),
        subnet: str = SUBNET,
        instance: str = "",
        tags: Tags = None,
        id: str = "",
        managed: bool = False,
    ) -> str:
        """An interface, attached at the next device index if `instance` is given.

        Addresses are of either family, and one with a slash is a delegated prefix. The first IPv4 address
        is the primary one.
        """
        id = id or new_id("eni")
        ipv4, ipv6 = _by_family([address for address in addresses if "/" not in address])
        ipv4_prefixes, ipv6_prefixes = _by_family([address for address in addresses if "/" in address])
        with self.lock:
            self.interfaces[id] = interface = self._within(self.subnets[subnet]["VpcId"]) | {
                "NetworkInterfaceId": id,
                "SubnetId": subnet,
                "AvailabilityZone": self.subnets[subnet]["AvailabilityZone"],
                "Status": "in-use",
                "Groups": [{"GroupId": g, "GroupName": self.security_groups[g]["GroupName"]} for g in groups],
                "PrivateIpAddress": ipv4[0] if ipv4 else None,
                "PrivateIpAddresses": [{"PrivateIpAddress": ip, "Primary": ip == ipv4[0]} for ip in ipv4],
                "Ipv6Addresses": [{"Ipv6Address": ip} for ip in ipv6],
                # EC2 leaves these two out when they are empty.
                "Ipv4Prefixes": [{"Ipv4Prefix": prefix} for prefix in ipv4_prefixes] or None,
                "Ipv6Prefixes": [{"Ipv6Prefix": prefix} for prefix in ipv6_prefixes] or None,
                "TagSet": _tag_list(tags),
                "Operator": _operator(managed),
            }
            if instance:
                attached = self.instances[instance]["NetworkInterfaces"]
                interface["Attachment"] = {"InstanceId": instance, "DeviceIndex": len(attached)}
                # EC2 promises no order, so a caller must not take the first for the primary.
                attached.insert(0, interface)
        return id

    def add_rule(self, group: str, rule: Rule, description: str = "") -> None:
        with self.lock:
            self._rules[group][rule] = description

    def rules(self, group: str) -> dict[Rule, str]:
        """A security group's inbound rules, each with its description."""
        with self.lock:
            return dict(self._rules[group])

    def admits(self, address: str, port: int, peer: str) -> bool:
        """Whether a rule on the interface that has `address` names `peer` and lets it reach a TCP port."""
        with self.lock:
            return any(
                rule.peer == peer and rule.opens(port)
                for interface in self.interfaces.values()
                if _holds(interface, address)
                for group in interface["Groups"]
                for rule in self._rules[group["GroupId"]]
            )

    def has_vpc(self, vpc: str, account: str) -> bool:
        return vpc in self.vpcs and self.vpcs[vpc]["OwnerId"] == account

    def zone_of(self, vpc: str, address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> str:
        """The zone of the VPC's newest subnet that holds the address, or "" if none does."""
        with self.lock:
            zones = reversed(self._zones.get(vpc, {}).items())
            return next((zone for network, zone in zones if address in network), "")

    def _within(self, vpc: str) -> Json:
        return {"VpcId": vpc, "OwnerId": self.vpcs[vpc]["OwnerId"]}


def _operator(managed: bool) -> Json:
    principal = "eks.amazonaws.com" if managed else None
    return {"Managed": managed, "HiddenByDefault": managed, "Principal": principal}


def _holds(interface: Json, address: str) -> bool:
    members = {
        "PrivateIpAddresses": "PrivateIpAddress",
        "Ipv6Addresses": "Ipv6Address",
        "Ipv4Prefixes": "Ipv4Prefix",
        "Ipv6Prefixes": "Ipv6Prefix",
    }
    blocks = (entry[member] for name, member in members.items() for entry in interface[name] or ())
    return any(_contains(block, address) for block in blocks)


@functools.lru_cache(4096)
def _contains(block: str, address: str) -> bool:
    return ipaddress.ip_address(address) in ipaddress.ip_network(block)


def _tag_list(tags: Tags) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in (tags or {}).items()]


def _by_family(texts: Sequence[str]) -> tuple[list[str], list[str]]:
    return [text for text in texts if ":" not in text], [text for text in texts if ":" in text]


def _blocks(cidrs: Sequence[str]) -> Json:
    ipv4, ipv6 = _by_family(cidrs)
    state = {"State": "associated"}
    return {
        "State": "available",
        "CidrBlock": ipv4[0] if ipv4 else None,
        "CidrBlockAssociationSet": [{"CidrBlock": cidr, "CidrBlockState": state} for cidr in ipv4],
        "Ipv6CidrBlockAssociationSet": [
            {"Ipv6CidrBlock": cidr, "Ipv6CidrBlockState": state} for cidr in ipv6
        ],
    }
