"""What readiness reads about target groups and VPCs. All of its writes are in plans."""

import asyncio
import ipaddress
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from netsteady.aws.budget import Limit, effective_limits
from netsteady.aws.instance import this_instance
from netsteady.aws.session import SHADOW_SHARE, Aws
from netsteady.model.errors import AwsError, StartupError
from netsteady_readiness.model import BindingSpec
from netsteady_readiness.plan.admission import GroupFacts
from netsteady_readiness.plan.binding.snapshot import Subnets
from netsteady_readiness.plan.group import Health, Listed, Target
from netsteady_readiness.settings import Settings

_ELB = "Elastic Load Balancing v2"
_DEFAULT_LIMITS = (
    Limit(_ELB, "^(Register|Deregister)Targets", 4, 20),
    # AWS allows reads this much, and all calls together no more. With a bucket for reads alone, the sweep
    # after a restart would spend the account's allowance and get deregistrations throttled.
    Limit(_ELB, ".", 10, 40),
    # EC2's allowance is also what the network plugin lives on.
    Limit("EC2", "^Describe", 5, 50),
    Limit("EC2", "^(Authorize|Revoke)", 2.5, 25),
)
_UNLIMITED_READS = 50  # a second; what polling is paced for when --aws-api-throttle sets no limit on reads
_SUBNETS_AGE, _FOREIGN_VPC_AGE = 600, 300
_WEBHOOK_ATTEMPTS = 3  # the API server waits 10 s by default


def filters(values: Mapping[str, Iterable[str]]) -> dict[str, Any]:
    return {"Filters": [{"Name": name, "Values": list(each)} for name, each in values.items()]}


def limits(settings: Settings) -> list[Limit]:
    return effective_limits(_DEFAULT_LIMITS, settings.throttle, SHADOW_SHARE if settings.dry_run else 1)


def health_reads_per_second(settings: Settings) -> float:
    of_elb = (each for each in limits(settings) if each.service_id == _ELB)
    rates = (each.rate for each in of_elb if re.search(each.operations, "DescribeTargetHealth"))
    return min(rates, default=_UNLIMITED_READS)


@dataclass(frozen=True, slots=True)
class _Lookup:
    began: float
    subnets: asyncio.Task[Subnets | AwsError]

    @property
    def age(self) -> float:
        return time.monotonic() - self.began


class Account:
    """The region and VPC are known once `connect` has returned."""

    aws: Aws

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.region, self.vpc, self.id = settings.region, settings.vpc_id, ""
        self._lookups: dict[str, _Lookup] = {}  # by VPC

    async def connect(self) -> None:
        settings = self._settings
        given = {"--aws-region": self.region, "--aws-vpc-id": self.vpc or settings.vpc_tags}
        if missing := [name for name, value in given.items() if not value]:
            instance = await this_instance(" and ".join(missing))
            self.region = self.region or instance.region
            self.vpc = self.vpc or ("" if settings.vpc_tags else instance.vpc)
        self.aws = Aws(
            self.region,
            limits=limits(settings),
            endpoints=dict(settings.endpoints),
            max_attempts=settings.max_attempts,
            session_name=f"AWS-LBC-{re.sub(r'[^A-Za-z0-9=,.@_-]', '', settings.cluster_name)}"[:64],
        )
        self.vpc = self.vpc or await self._tagged_vpc()

    async def identify(self) -> None:
        self.id = (await self.aws.call("sts", "GetCallerIdentity"))["Account"]

    async def targets(self, spec: BindingSpec) -> dict[str, Listed]:
        """The whole group: the call has no pages."""
        reply = await self.aws.call(
            "elbv2", "DescribeTargetHealth", {"TargetGroupArn": spec.arn}, role=spec.role
        )
        listed = map(_listed, reply.get("TargetHealthDescriptions", ()))
        # An address that is draining in one zone may be live in another, and then it counts as present.
        return {each.target.name: each for each in sorted(listed, key=lambda each: each.present)}

    async def group(self, spec: BindingSpec) -> GroupFacts:
        params = {"TargetGroupArns": [spec.arn]} if spec.arn else {"Names": [spec.target_group_name]}
        reply = await self.aws.call(
            "elbv2", "DescribeTargetGroups", params, role=spec.role, max_attempts=_WEBHOOK_ATTEMPTS
        )
        if not reply.get("TargetGroups"):
            raise AwsError(400, "TargetGroupNotFound", "AWS lists no such target group")
        found = reply["TargetGroups"][0]
        return GroupFacts(
            arn=found["TargetGroupArn"],
            target_type=found.get("TargetType", "instance"),
            ip_address_type=found.get("IpAddressType") or "ipv4",
            vpc_id=found.get("VpcId", ""),
            protocol=found.get("Protocol", ""),
        )

    async def subnets(self, spec: BindingSpec, patience: float | None = None) -> Subnets | AwsError | None:
        """Those of the group's VPC, or None if the answer takes longer than `patience`."""
        vpc = spec.vpc_id or self.vpc
        lookup = self._lookups.get(vpc)
        if lookup is None or _is_outdated(lookup, foreign=spec.role is not None):
            lookup = self._lookups[vpc] = _Lookup(time.monotonic(), asyncio.create_task(self._subnets(vpc)))
        if not lookup.subnets.done() and not (await asyncio.wait([lookup.subnets], timeout=patience))[0]:
            return None
        found = lookup.subnets.result()
        # Another account's VPC is out of our sight, and none of our addresses is in it.
        return () if spec.role and _is_unknown_vpc(found) else found

    def doubt_subnets(self, spec: BindingSpec) -> None:
        """After a refusal that a new subnet would explain."""
        vpc = spec.vpc_id or self.vpc
        lookup = self._lookups.get(vpc)
        if lookup and lookup.subnets.done() and lookup.age > self._settings.retry_interval:
            del self._lookups[vpc]

    async def _subnets(self, vpc: str) -> Subnets | AwsError:
        try:
            found = await self.aws.list_all("ec2", "DescribeSubnets", filters({"vpc-id": [vpc]}))
            if not found:  # a filter cannot tell an empty VPC from a wrong id
                await self.aws.call("ec2", "DescribeVpcs", {"VpcIds": [vpc]})
        except AwsError as error:
            return error
        blocks = [each["CidrBlock"] for each in found if each.get("CidrBlock")] + [
            block["Ipv6CidrBlock"]
            for each in found
            for block in each.get("Ipv6CidrBlockAssociationSet", ())
            if block["Ipv6CidrBlockState"]["State"] == "associated"
        ]
        return tuple(map(ipaddress.ip_network, blocks))

    async def _tagged_vpc(self) -> str:
        tags = filters({f"tag:{name}": [value] for name, value in self._settings.vpc_tags})
        try:
            found = await self.aws.list_all("ec2", "DescribeVpcs", tags)
        except AwsError as error:
            raise StartupError(f"--aws-vpc-tags cannot be looked up ({error}); set --aws-vpc-id") from None
        if len(found) != 1:
            raise StartupError(f"--aws-vpc-tags match {len(found)} VPCs, not one; set --aws-vpc-id")
        return str(found[0]["VpcId"])


def _is_unknown_vpc(found: Subnets | AwsError) -> bool:
    return isinstance(found, AwsError) and found.code == "InvalidVpcID.NotFound"


def _is_outdated(lookup: _Lookup, *, foreign: bool) -> bool:
    if not lookup.subnets.done():
        return False
    found = lookup.subnets.result()
    if foreign and _is_unknown_vpc(found):
        return lookup.age > _FOREIGN_VPC_AGE
    return lookup.age > (1 if isinstance(found, AwsError) else _SUBNETS_AGE)


def _listed(described: Mapping[str, Any]) -> Listed:
    target, health = described["Target"], described.get("TargetHealth", {})
    state = Health(health.get("State", ""), health.get("Reason", ""), health.get("Description", ""))
    return Listed(Target.from_description(target), state, target.get("AvailabilityZone", ""))
