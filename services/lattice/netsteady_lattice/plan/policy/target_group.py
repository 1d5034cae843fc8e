"""TargetGroupPolicy. It writes nothing to AWS itself: routes and exports ask for the winner's settings."""

from netsteady_lattice.model.policies import TargetGroupPolicy
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.policy.precedence import PolicySnapshot, judge
from netsteady_lattice.plan.policy.report import conclude
from netsteady_lattice.plan.specs import GroupPolicy


def plan_group_policy(builder: PlanBuilder, snapshot: PolicySnapshot[TargetGroupPolicy]) -> None:
    if not snapshot.policy.deleting:
        conclude(builder, snapshot, judge(snapshot))


def settings_of(policy: TargetGroupPolicy) -> GroupPolicy:
    check = policy.spec.health_check
    health = {
        "enabled": check.enabled,
        "protocol": check.protocol,
        "protocolVersion": check.protocol_version,
        "port": check.port,
        "path": check.path,
        "matcher": {"httpCode": check.status_match} if check.status_match else None,
        "healthCheckIntervalSeconds": check.interval_seconds,
        "healthCheckTimeoutSeconds": check.timeout_seconds,
        "healthyThresholdCount": check.healthy_threshold_count,
        "unhealthyThresholdCount": check.unhealthy_threshold_count,
    }
    given = {name: value for name, value in health.items() if value is not None}
    return GroupPolicy(policy.spec.protocol, policy.spec.protocol_version, given)
