"""What readiness reads about target groups."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from netsteady.aws.cache import CachedRead, CachedReads
from netsteady.aws.session import Aws
from netsteady.model.errors import AwsError
from netsteady.model.objects import Json
from netsteady.plan import Role
from netsteady.plan.listing import Listing
from netsteady.targets import TargetCache
from netsteady_readiness.aws.batches import Batches
from netsteady_readiness.model import BindingSpec
from netsteady_readiness.plan.admission import GroupFacts
from netsteady_readiness.plan.group import Health, Listed, Target

_WEBHOOK_ATTEMPTS = 3  # the API server waits 10 s by default
_FACTS_AGE, _REFUSAL_AGE = 3600, 300
_ADMISSION_AGE = 10  # seconds for which the mutating webhook's read serves the steps that follow it
READ_LAG = 20  # seconds after which we trust a read that does not show our write

_Group = tuple[str, str, Role | None]  # its ARN or else its name, and who asks


class Elbv2:
    def __init__(self, aws: Aws) -> None:
        self._aws, self._batches = aws, Batches()
        self._facts: dict[str, CachedRead[GroupFacts | None]] = {}  # by ARN
        self._admitted = CachedReads(self._describe, max_age=_ADMISSION_AGE, batch=1)
        self.groups: TargetCache[str, Listed] = TargetCache(lambda entry: entry.present, READ_LAG)

    async def targets(
        self, spec: BindingSpec, max_age: float = 0, only: Mapping[str, Target] | None = None
    ) -> Listing[str, Listed]:
        """The group's targets by name. See `TargetCache.read`."""
        asked = only or {}

        async def describe(names: Collection[str], sent: Callable[[], None]) -> dict[str, Listed]:
            params: dict[str, Any] = {"TargetGroupArn": spec.arn}
            if names:
                params["Targets"] = [{"Id": asked[name].id, "Port": asked[name].port} for name in names]
            reply = await self._aws.call("elbv2", "DescribeTargetHealth", params, role=spec.role, check=sent)
            listed = filter(
                lambda entry: entry.known, map(_listed, reply.get("TargetHealthDescriptions", ()))
            )
            # An address that is draining in one zone may be live in another, and then it counts as present.
            return {entry.target.name: entry for entry in sorted(listed, key=lambda entry: entry.present)}

        return await self.groups.read(spec.arn, describe, max_age, asked)

    def known_facts(self, spec: BindingSpec) -> GroupFacts | None:
        return read.last if (read := self._facts.get(spec.arn)) else None

    async def facts(self, spec: BindingSpec, timeout: float | None = None) -> GroupFacts | None:
        """None if AWS refuses: a minimal IAM policy need not allow DescribeTargetGroups."""
        read = self._facts.setdefault(spec.arn, CachedRead(partial(self._read_facts, spec)))
        try:
            return await read.get(
                _FACTS_AGE if read.last else _REFUSAL_AGE, timeout=0 if read.last else timeout
            )
        except AwsError:
            if read.last is None and timeout is None:
                raise
            return read.last

    def forget(self, spec: BindingSpec) -> None:
        self._facts.pop(spec.arn, None)

    async def _read_facts(self, spec: BindingSpec) -> GroupFacts | None:
        try:
            return await self.group(spec, fresh=False, may_be_denied=True)
        except AwsError as error:
            if error.transient:
                raise
            return self.known_facts(spec)

    async def group(self, spec: BindingSpec, *, fresh: bool, may_be_denied: bool = False) -> GroupFacts:
        """Only a `fresh` read is kept, and only for as long as a new binding's first steps take."""
        key = spec.arn, spec.target_group_name, spec.role
        if fresh:
            return (await self._admitted.get([key], fresh=True))[key]
        return self._admitted.peek(key) or (await self._describe([key], may_be_denied))[key]

    async def _describe(self, keys: list[_Group], may_be_denied: bool = False) -> dict[_Group, GroupFacts]:
        arn, name, role = keys[0]
        if arn:
            reply = await self._ask("DescribeTargetGroups", "TargetGroupArns", arn, role, may_be_denied)
        else:
            reply = await self._call("DescribeTargetGroups", {"Names": [name]}, role, may_be_denied)
        found = next(
            (one for one in reply.get("TargetGroups", ()) if arn in ("", one["TargetGroupArn"])), None
        )
        if found is None:
            raise AwsError(400, "TargetGroupNotFound", "AWS lists no such target group")
        facts = GroupFacts(
            arn=found["TargetGroupArn"],
            target_type=found.get("TargetType", "instance"),
            ip_address_type=found.get("IpAddressType") or "ipv4",
            vpc_id=found.get("VpcId", ""),
            protocol=found.get("Protocol", ""),
            checks_take=_checks_take(found),
        )
        return {keys[0]: facts}

    async def tags(self, spec: BindingSpec) -> dict[str, str]:
        """The group's tags, or none if IAM denies DescribeTags, as a minimal role may."""
        try:
            reply = await self._ask("DescribeTags", "ResourceArns", spec.arn, spec.role, may_be_denied=True)
        except AwsError as error:
            if not error.denied:
                raise
            return {}
        own = (found for found in reply["TagDescriptions"] if found["ResourceArn"] == spec.arn)
        return {tag["Key"]: tag.get("Value", "") for found in own for tag in found.get("Tags", ())}

    async def _ask(
        self, operation: str, member: str, arn: str, role: Role | None, may_be_denied: bool
    ) -> Json:
        """Ask about one group, by the list parameter `member`. The reply may cover others too."""
        kind = operation, role, may_be_denied
        return await self._batches.read(
            kind, arn, lambda arns: self._call(operation, {member: arns}, role, may_be_denied)
        )

    async def _call(self, operation: str, params: Json, role: Role | None, may_be_denied: bool) -> Json:
        return await self._aws.call(
            "elbv2", operation, params, role=role, max_attempts=_WEBHOOK_ATTEMPTS, may_be_denied=may_be_denied
        )


def _checks_take(group: Mapping[str, Any]) -> float | None:
    """Seconds until a new target can be healthy. An ALB needs only one passed check."""
    checks = 1 if group.get("Protocol") in ("HTTP", "HTTPS") else group.get("HealthyThresholdCount", 1)
    return group.get("HealthCheckIntervalSeconds", 0) * checks or None


def _listed(described: Mapping[str, Any]) -> Listed:
    target, health = described["Target"], described.get("TargetHealth", {})
    state = Health(health.get("State", ""), health.get("Reason", ""), health.get("Description", ""))
    shifted = described.get("AdministrativeOverride", {}).get("State", "").startswith("zonal_shift")
    return Listed(Target.from_description(target), state, target.get("AvailabilityZone", ""), shifted)
