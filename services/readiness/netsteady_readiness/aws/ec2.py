"""What readiness reads about subnets, network interfaces and security groups."""

import ipaddress
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache, partial

from netsteady.aws.cache import NO_ANSWER_YET, CachedRead, CachedReads
from netsteady.aws.filters import filters
from netsteady.aws.session import Aws
from netsteady.base.logs import log
from netsteady.model.endpoints import canonical
from netsteady.model.errors import AwsError
from netsteady.model.objects import Json
from netsteady_readiness.model import CLUSTER_TAG, BindingSpec
from netsteady_readiness.plan.binding.snapshot import Subnets
from netsteady_readiness.plan.security_groups.needs import BY_INSTANCE, Interface, Place, Rule
from netsteady_readiness.plan.security_groups.planner import SecurityGroup

_VALUES_PER_CALL = 199  # EC2 takes 200 filter values, and one goes to the VPC
AGE = 600  # seconds for which subnets, interfaces and tags are kept; no event tells of a change
_FOREIGN_VPC_AGE = 300
_PAGE = {"MaxResults": 1000}
# These calls omit EKS Auto Mode's instances and interfaces unless asked to include them.
_HIDING, _MANAGED = ("DescribeInstances", "DescribeNetworkInterfaces"), {"IncludeManagedResources": True}
_PEERS = {"UserIdGroupPairs": "GroupId", "IpRanges": "CidrIp", "Ipv6Ranges": "CidrIpv6"}


class Ec2:
    """Everything is asked for by filter: a list of ids fails whole if one of them has gone."""

    def __init__(self, aws: Aws, vpc: str) -> None:
        self._aws, self._vpc = aws, vpc
        self._subnets: dict[str, CachedRead[Subnets | AwsError]] = {}  # by VPC
        self._subnets_denied = False
        self._interfaces_by = cache(self._interface_reads)  # by filter
        self.tags = CachedReads(self._read_tags, max_age=AGE, batch=_VALUES_PER_CALL)  # by security group

    async def subnets(
        self, spec: BindingSpec, timeout: float | None = None, then: Callable[[], None] | None = None
    ) -> Subnets | AwsError | None:
        """The subnets of the group's VPC. After `timeout` seconds, returns None and calls `then` later."""
        vpc = spec.vpc_id or self._vpc
        read = self._subnets.setdefault(vpc, CachedRead(partial(self._read_subnets, vpc)))
        try:
            found = await read.get(_max_age(read.last, spec), timeout=timeout, then=then)
        except AwsError as error:
            # Subnets seldom change, so old ones serve while EC2 does not answer.
            if read.last is None:
                return None if error.code == NO_ANSWER_YET else error
            found = read.last
        # We cannot read another account's VPC, and none of our addresses is in it.
        return () if _is_foreign(found, spec) else found

    def expire_subnets(self, spec: BindingSpec, older_than: float) -> None:
        """Drop the cached subnets, after a refusal that a new subnet would explain."""
        read = self._subnets.get(spec.vpc_id or self._vpc)
        if read and older_than < read.age < math.inf:
            read.invalidate()

    async def interfaces(self, places: Collection[Place]) -> dict[Place, Interface]:
        """Each place's network interface, if found. Cache misses are always read from EC2."""
        asked = defaultdict(set)
        for name, value in (source for place in places if not self._known(place) for source in place.sources):
            asked[name].add(value)
        for name, values in asked.items():
            await self._interfaces_by(name).get(sorted(values), fresh=True)
        return {place: interface for place in places if (interface := self._known(place))}

    async def groups_on(self, instances: Collection[str]) -> set[str]:
        """The security groups of all these instances' interfaces."""
        found = await self._interfaces_by(BY_INSTANCE).get(sorted(instances))
        return {group for interfaces in found.values() for eni in interfaces for group in eni.groups}

    async def security_groups(self, ids: Collection[str]) -> dict[str, SecurityGroup]:
        ordered, found = sorted(ids), dict[str, SecurityGroup]()
        for start in range(0, len(ordered), _VALUES_PER_CALL):
            found |= await self._security_groups({"group-id": ordered[start : start + _VALUES_PER_CALL]})
        return found

    async def cluster_security_groups(self, cluster: str, may_be_denied: bool) -> dict[str, SecurityGroup]:
        tag = f"tag:{CLUSTER_TAG}{cluster}"
        return await self._security_groups({"vpc-id": [self._vpc], tag: ["owned", "shared"]}, may_be_denied)

    async def _read_subnets(self, vpc: str) -> Subnets | AwsError:
        try:
            # A filter cannot tell an empty VPC from a wrong id, but asking for the VPC can.
            found = await self._list_subnets(vpc)
            found = found or (await self._aws.call("ec2", "DescribeVpcs", {"VpcIds": [vpc]}))["Vpcs"]
        except AwsError as error:
            if error.transient:
                raise
            return error
        return tuple({ipaddress.ip_network(block) for vpc in found for block in _blocks(vpc)})

    async def _list_subnets(self, vpc: str) -> list[Json]:
        """Empty if IAM denies it. The VPC's own ranges then serve, as for aws-load-balancer-controller."""
        try:
            return await self._list("DescribeSubnets", {"vpc-id": [vpc]}, may_be_denied=True)
        except AwsError as error:
            if not error.denied:
                raise
            if not self._subnets_denied:
                log.info("subnets cannot be read, so the VPC's ranges are used", cause=str(error))
            self._subnets_denied = True
            return []

    async def _read_tags(self, ids: list[str]) -> dict[str, Mapping[str, str]]:
        return {name: group.tags for name, group in (await self.security_groups(ids)).items()}

    def _interface_reads(self, name: str) -> CachedReads[str, list[Interface]]:
        read = self._of_instances if name == BY_INSTANCE else partial(self._in_vpc, name)
        return CachedReads(read, max_age=AGE, batch=_VALUES_PER_CALL)

    def _known(self, place: Place) -> Interface | None:
        cached = (self._interfaces_by(name).peek(value) or () for name, value in place.sources)
        return place.pick(interface for interfaces in cached for interface in interfaces)

    async def _list(
        self, operation: str, conditions: Mapping[str, Iterable[str]], *, may_be_denied: bool = False
    ) -> list[Json]:
        params = filters(conditions) | _PAGE | (_MANAGED if operation in _HIDING else {})
        return await self._aws.list_all("ec2", operation, params, may_be_denied=may_be_denied)

    async def _of_instances(self, ids: list[str]) -> dict[str, list[Interface]]:
        found = defaultdict(list)
        for reservation in await self._list("DescribeInstances", {BY_INSTANCE: ids}):
            for instance in reservation["Instances"]:
                found[instance["InstanceId"]] = list(map(_interface, instance.get("NetworkInterfaces", ())))
        return found

    async def _in_vpc(self, name: str, values: list[str]) -> dict[str, list[Interface]]:
        found = defaultdict(list)
        listed = await self._list("DescribeNetworkInterfaces", {"vpc-id": [self._vpc], name: values})
        for interface in map(_interface, listed):
            for value in (interface.id, *interface.addresses):
                found[value].append(interface)
        return found

    async def _security_groups(
        self, conditions: Mapping[str, Iterable[str]], may_be_denied: bool = False
    ) -> dict[str, SecurityGroup]:
        return {
            group["GroupId"]: SecurityGroup(
                tags={tag["Key"]: tag["Value"] for tag in group.get("Tags", ())},
                rules=dict(_rules(group.get("IpPermissions", ()))),
            )
            for group in await self._list("DescribeSecurityGroups", conditions, may_be_denied=may_be_denied)
        }


def _is_foreign(found: Subnets | AwsError | None, spec: BindingSpec) -> bool:
    return spec.role is not None and isinstance(found, AwsError) and found.code == "InvalidVpcID.NotFound"


def _max_age(last: Subnets | AwsError | None, spec: BindingSpec) -> float:
    return _FOREIGN_VPC_AGE if _is_foreign(last, spec) else 1 if isinstance(last, AwsError) else AGE


def _blocks(described: Json) -> Iterator[str]:
    """The CIDR blocks of a subnet or a VPC."""
    yield from filter(None, [described.get("CidrBlock")])
    for kind in ("CidrBlock", "Ipv6CidrBlock"):
        for association in described.get(f"{kind}AssociationSet", ()):
            if association[f"{kind}State"]["State"] == "associated":
                yield association[kind]


def _interface(described: Json) -> Interface:
    def members(listing: str, name: str) -> list[str]:
        return [item[name] for item in described.get(listing, ())]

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
