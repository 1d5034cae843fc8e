"""The IAM permissions that readiness needs. A test checks them against the calls in the source."""

from typing import TYPE_CHECKING

from netsteady.model.iam import Statement, actions

if TYPE_CHECKING:
    from netsteady_readiness.settings import Settings

_ELB = "elasticloadbalancing"

STATEMENTS = (
    Statement(
        "Read",
        "Reading target groups, and the VPC's ranges",
        (*actions(_ELB, "DescribeTargetGroups DescribeTargetHealth"), "ec2:DescribeVpcs"),
    ),
    Statement(
        "ReadSubnets",
        "Finding a target's zone. Without it, readiness goes by the VPC's ranges alone",
        ("ec2:DescribeSubnets",),
        optional=True,
    ),
    Statement(
        "ReadTags",
        "Refusing a new binding for a target group that is tagged for another cluster",
        actions(_ELB, "DescribeTags"),
        optional=True,
    ),
    Statement(
        "WriteTargets",
        "Keeping targets",
        actions(_ELB, "RegisterTargets DeregisterTargets"),
        ("arn:{partition}:elasticloadbalancing:{region}:*:targetgroup/*/*",),
        writes=True,
    ),
    Statement(
        "ReadRules",
        "Bindings with `networking`. If none has it, this and WriteRules can be left out",
        actions("ec2", "DescribeInstances DescribeNetworkInterfaces DescribeSecurityGroups"),
        optional=True,
    ),
    Statement(
        "WriteRules",
        "The security-group rules of bindings with `networking`",
        actions("ec2", "AuthorizeSecurityGroupIngress RevokeSecurityGroupIngress"),
        ("arn:{partition}:ec2:{region}:*:security-group/*",),
        writes=True,
        optional=True,
    ),
    Statement(
        "AssumeRoles",
        "Bindings with `iamRoleArnToAssume`. EKS Pod Identity passes session tags on, so it needs TagSession",
        actions("sts", "AssumeRole TagSession"),
        option="--assume-role",
    ),
)

# For aws-load-balancer-controller's role. That controller reads a group's health before it touches any
# target, gate or rule. AssumeRole is denied too, or a binding's own role would bypass the rest.
DENY_UPSTREAM = Statement(
    "LeaveTargetsToNetsteady",
    "Keeps aws-load-balancer-controller from the targets of bindings",
    (*actions(_ELB, "DescribeTargetHealth RegisterTargets DeregisterTargets"), "sts:AssumeRole"),
    effect="Deny",
)


def unneeded(settings: "Settings") -> set[str]:
    return {"ec2:RevokeSecurityGroupIngress"} if settings.namespace else set()
