"""What readiness reads about network interfaces and security groups."""

import ipaddress
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from netsteady_readiness.aws.account import Account, filters
from netsteady_readiness.plan.group import canonical
from netsteady_readiness.plan.security_groups.needs import BY_INSTANCE, Interface, Place, Rule
from netsteady_readiness.plan.security_groups.planner import SecurityGroup

Json = Mapping[str, Any]

_VALUES_PER_CALL = 199  # EC2 takes 200 filter values, and one goes to the VPC
_INTERFACE_AGE = 600
_PAGE = {"MaxResults": 1000}
_PEERS = {"UserIdGroupPairs": "GroupId", "IpRanges": "CidrIp", "Ipv6Ranges": "CidrIpv6"}


class Ec2:
    """Everything is asked for by filter: a list of ids fails whole if one of them has gone."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._interfaces: dict[tuple[str, str], tuple[float, list[Interface]]] = {}  # by filter and value

    async def interfaces(self, places: Collection[Place]) -> dict[Place, Interface]:
        """Leaves out those that cannot be found. An address that the cache lacks is asked about afresh."""
        oldest = time.monotonic() - _INTERFACE_AGE
        self._interfaces = {source: each for source, each in self._interfaces.items() if each[0] > oldest}
        asked = defaultdict(set)
        for name, value in (source for place in places if not self._known(place) for source in place.sources):
            asked[name].add(value)
        for name, values in asked.items():
            for batch in _batches(values):
                found = await (
                    self._of_instances(batch) if name == BY_INSTANCE else self._in_vpc(name, batch)
                )
                self._interfaces |= {(name, value): (time.monotonic(), found[value]) for value in batch}
        return {place: interface for place in places if (interface := self._known(place))}

    async def security_groups(self, ids: Collection[str]) -> dict[str, SecurityGroup]:
        found: dict[str, SecurityGroup] = {}
        for batch in _batches(ids):
            found |= await self._security_groups({"group-id": batch})
        return found

    async def cluster_security_groups(self, cluster: str) -> dict[str, SecurityGroup]:
        tag = f"tag:kubernetes.io/cluster/{cluster}"
        return await self._security_groups({"vpc-id": [self._account.vpc], tag: ["owned", "shared"]})

    def _known(self, place: Place) -> Interface | None:
        cached = (self._interfaces[source][1] for source in place.sources if source in self._interfaces)
        return place.pick(each for interfaces in cached for each in interfaces)

    async def _list(self, operation: str, conditions: Mapping[str, Iterable[str]]) -> list[dict[str, Any]]:
        return await self._account.aws.list_all("ec2", operation, filters(conditions) | _PAGE)

    async def _of_instances(self, ids: list[str]) -> dict[str, list[Interface]]:
        found = defaultdict(list)
        for reservation in await self._list("DescribeInstances", {BY_INSTANCE: ids}):
            for instance in reservation["Instances"]:
                found[instance["InstanceId"]] = list(map(_interface, instance.get("NetworkInterfaces", ())))
        return found

    async def _in_vpc(self, name: str, values: list[str]) -> dict[str, list[Interface]]:
        found = defaultdict(list)
        listed = await self._list("DescribeNetworkInterfaces", {"vpc-id": [self._account.vpc], name: values})
        for interface in map(_interface, listed):
            for value in (interface.id, *interface.addresses):
                found[value].append(interface)
        return found

    async def _security_groups(self, conditions: Mapping[str, Iterable[str]]) -> dict[str, SecurityGroup]:
        return {
            group["GroupId"]: SecurityGroup(
                tags={tag["Key"]: tag["Value"] for tag in group.get("Tags", ())},
                rules=dict(_rules(group.get("IpPermissions", ()))),
            )
            for group in await self._list("DescribeSecurityGroups", conditions)
        }


def _batches(values: Collection[str]) -> list[list[str]]:
    ordered = sorted(values)
    return [ordered[start : start + _VALUES_PER_CALL] for start in range(0, len(ordered), _VALUES_PER_CALL)]


def _interface(described: Json) -> Interface:
    def members(listing: str, name: str) -> list[str]:
        return [each[name] for each in described.get(listing, ())]

    addresses = members("PrivateIpAddresses", "PrivateIpAddress") + members("Ipv6Addresses", "Ipv6Address")
    prefixes = members("Ipv4Prefixes", "Ipv4Prefix") + members("Ipv6Prefixes", "Ipv6Prefix")
    attachment = described.get("Attachment", {})
    return Interface(
        id=described["NetworkInterfaceId"],
        groups=tuple(members("Groups", "GroupId")),
        addresses=frozenset(map(canonical, addresses)),
        prefixes=tuple(map(ipaddress.ip_network, prefixes)),
        # Each further network card counts its devices from 0 again.
        primary=attachment.get("DeviceIndex") == 0 and not attachment.get("NetworkCardIndex"),
    )


def _rules(permissions: Iterable[Json]) -> Iterator[tuple[Rule, str]]:
    for permission in permissions:
        traffic = permission["IpProtocol"], permission.get("FromPort", -1), permission.get("ToPort", -1)
        for listing, member in _PEERS.items():
            for peer in permission.get(listing, ()):
                if member in peer:
                    yield Rule(*traffic, peer[member]), peer.get("Description", "")
