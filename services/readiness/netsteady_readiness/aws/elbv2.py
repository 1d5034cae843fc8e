"""What readiness reads about target groups."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from netsteady.aws.cache import CachedRead
from netsteady.aws.session import Aws
from netsteady.model.errors import AwsError
from netsteady_readiness.aws.unlisted import Unlisted
from netsteady_readiness.model import BindingSpec
from netsteady_readiness.plan.admission import GroupFacts
from netsteady_readiness.plan.group import Health, Listed, Target

_WEBHOOK_ATTEMPTS = 3  # the API server waits 10 s by default
_FACTS_AGE, _REFUSAL_AGE = 3600, 300


class Elbv2:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._facts: dict[str, CachedRead[GroupFacts | None]] = {}  # by ARN
        self.unlisted = Unlisted()

    async def targets(
        self, spec: BindingSpec, only: Sequence[Target] = (), sent: Callable[[], None] | None = None
    ) -> dict[str, Listed]:
        """The targets in `only`, or the whole group (not paginated). Calls `sent` at each attempt."""
        params: dict[str, Any] = {"TargetGroupArn": spec.arn}
        if only:
            params["Targets"] = [{"Id": target.id, "Port": target.port} for target in only]
        reply = await self._aws.call("elbv2", "DescribeTargetHealth", params, role=spec.role, check=sent)
        listed = (entry for entry in map(_listed, reply.get("TargetHealthDescriptions", ())) if entry.known)
        # An address that is draining in one zone may be live in another, and then it counts as present.
        found = {entry.target.name: entry for entry in sorted(listed, key=lambda entry: entry.present)}
        self.unlisted.saw(spec.arn, found)
        return found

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
            return await self.group(spec, may_be_denied=True)
        except AwsError as error:
            if error.transient:
                raise
            return self.known_facts(spec)

    async def group(self, spec: BindingSpec, *, may_be_denied: bool = False) -> GroupFacts:
        params = {"TargetGroupArns": [spec.arn]} if spec.arn else {"Names": [spec.target_group_name]}
        reply = await self._aws.call(
            "elbv2",
            "DescribeTargetGroups",
            params,
            role=spec.role,
            max_attempts=_WEBHOOK_ATTEMPTS,
            may_be_denied=may_be_denied,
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
            checks_take=_checks_take(found),
        )

    async def tags(self, spec: BindingSpec) -> dict[str, str]:
        """The group's tags, or none if IAM denies DescribeTags, as a minimal role may."""
        try:
            reply = await self._aws.call(
                "elbv2",
                "DescribeTags",
                {"ResourceArns": [spec.arn]},
                role=spec.role,
                max_attempts=_WEBHOOK_ATTEMPTS,
                may_be_denied=True,
            )
        except AwsError as error:
            if not error.denied:
                raise
            return {}
        return {
            tag["Key"]: tag.get("Value", "") for of in reply["TagDescriptions"] for tag in of.get("Tags", ())
        }


def _checks_take(group: Mapping[str, Any]) -> float | None:
    """Seconds until a new target can be healthy. An ALB needs only one passed check."""
    checks = 1 if group.get("Protocol") in ("HTTP", "HTTPS") else group.get("HealthyThresholdCount", 1)
    return group.get("HealthCheckIntervalSeconds", 0) * checks or None


def _listed(described: Mapping[str, Any]) -> Listed:
    target, health = described["Target"], described.get("TargetHealth", {})
    state = Health(health.get("State", ""), health.get("Reason", ""), health.get("Description", ""))
    shifted = described.get("AdministrativeOverride", {}).get("State", "").startswith("zonal_shift")
    return Listed(Target.from_description(target), state, target.get("AvailabilityZone", ""), shifted)
