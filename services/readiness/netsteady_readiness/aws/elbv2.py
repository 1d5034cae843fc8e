"""What readiness reads about target groups."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from netsteady.model.errors import AwsError
from netsteady_readiness.model import BindingSpec
from netsteady_readiness.plan.admission import GroupFacts
from netsteady_readiness.plan.group import Health, Listed, Target

if TYPE_CHECKING:
    from netsteady_readiness.aws.account import Account

_WEBHOOK_ATTEMPTS = 3  # the API server waits 10 s by default


class Elbv2:
    def __init__(self, account: "Account") -> None:
        self._account = account

    async def targets(self, spec: BindingSpec) -> dict[str, Listed]:
        """The whole group: the call has no pages."""
        reply = await self._account.aws.call(
            "elbv2", "DescribeTargetHealth", {"TargetGroupArn": spec.arn}, role=spec.role
        )
        listed = map(_listed, reply.get("TargetHealthDescriptions", ()))
        # An address that is draining in one zone may be live in another, and then it counts as present.
        return {each.target.name: each for each in sorted(listed, key=lambda each: each.present)}

    async def group(self, spec: BindingSpec) -> GroupFacts:
        params = {"TargetGroupArns": [spec.arn]} if spec.arn else {"Names": [spec.target_group_name]}
        reply = await self._account.aws.call(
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


def _listed(described: Mapping[str, Any]) -> Listed:
    target, health = described["Target"], described.get("TargetHealth", {})
    state = Health(health.get("State", ""), health.get("Reason", ""), health.get("Description", ""))
    return Listed(Target.from_description(target), state, target.get("AvailabilityZone", ""))
