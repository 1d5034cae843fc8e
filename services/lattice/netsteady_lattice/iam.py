"""The IAM permissions that lattice needs. A test checks Read and Write against the source's calls."""

from typing import TYPE_CHECKING

from netsteady.model.iam import Statement, actions

if TYPE_CHECKING:
    from netsteady_lattice.settings import Settings

_READS = """
    ListServiceNetworks GetServiceNetwork ListServices GetService ListListeners GetListener ListRules GetRule
    ListTargetGroups GetTargetGroup ListTargets ListServiceNetworkServiceAssociations
    ListServiceNetworkVpcAssociations GetServiceNetworkVpcAssociation
    ListAccessLogSubscriptions GetAccessLogSubscription GetAuthPolicy ListTagsForResource
"""
_WRITES = """
    CreateServiceNetwork UpdateServiceNetwork DeleteServiceNetwork CreateService UpdateService DeleteService
    CreateListener UpdateListener DeleteListener CreateRule UpdateRule DeleteRule
    CreateTargetGroup UpdateTargetGroup DeleteTargetGroup RegisterTargets DeregisterTargets
    CreateServiceNetworkServiceAssociation DeleteServiceNetworkServiceAssociation
    CreateServiceNetworkVpcAssociation UpdateServiceNetworkVpcAssociation DeleteServiceNetworkVpcAssociation
    CreateAccessLogSubscription UpdateAccessLogSubscription DeleteAccessLogSubscription
    PutAuthPolicy DeleteAuthPolicy TagResource UntagResource
"""
_LOG_DELIVERY = """
    CreateLogDelivery UpdateLogDelivery DeleteLogDelivery DescribeLogGroups PutResourcePolicy
    DescribeResourcePolicies
"""


def _linked_role(sid: str, purpose: str, service: str, option: str = "") -> Statement:
    role = f"arn:{{partition}}:iam::{{account}}:role/aws-service-role/{service}/*"
    create = ("iam:CreateServiceLinkedRole",)
    return Statement(
        sid, purpose, create, (role,), writes=True, optional=True, option=option, linked_service=service
    )


STATEMENTS = (
    Statement(
        "Read",
        "Reading what exists. `ec2:DescribeTags` is left out with `--cluster-name`, and `tag:GetResources` "
        "with `--disable-tagging-service-api`",
        (*actions("vpc-lattice", _READS), "tag:GetResources", "ec2:DescribeTags"),
    ),
    Statement(
        "FindCertificates",
        "Routes with a hostname on an HTTPS listener that names no certificate",
        ("acm:ListCertificates",),
        optional=True,
    ),
    Statement(
        "Write", "Keeping services, rules, targets and policies", actions("vpc-lattice", _WRITES), writes=True
    ),
    Statement(
        "CheckedByLattice",
        "Not called, but AWS asks them of whoever creates a target group or a VPC association",
        actions("ec2", "DescribeVpcs DescribeSubnets DescribeSecurityGroups"),
        writes=True,
    ),
    Statement(
        "CheckCertificates",
        "Not called, but AWS may ask it of whoever gives a service a certificate",
        ("acm:DescribeCertificate",),
        writes=True,
        optional=True,
    ),
    _linked_role("FirstUse", "An account that has never used VPC Lattice", "vpc-lattice.amazonaws.com"),
    Statement(
        "ReadLogDelivery",
        "Not called, but AWS may ask them of whoever reads an AccessLogPolicy's subscription",
        actions("logs", "GetLogDelivery ListLogDeliveries"),
        optional=True,
        option="--access-logs",
    ),
    Statement(
        "DeliverLogs",
        "Not called, but AWS sets up an AccessLogPolicy's delivery with the caller's rights. Keep `s3` and "
        "`firehose` only for such destinations",
        (
            *actions("logs", _LOG_DELIVERY),
            *actions("s3", "GetBucketPolicy PutBucketPolicy"),
            "firehose:TagDeliveryStream",
        ),
        writes=True,
        optional=True,
        option="--access-logs",
    ),
    _linked_role(
        "FirstFirehose",
        "An account's first delivery to Firehose",
        "delivery.logs.amazonaws.com",
        "--access-logs",
    ),
)


def unneeded(settings: "Settings") -> set[str]:
    unused = {
        "ec2:DescribeTags": bool(settings.cluster_name),
        "tag:GetResources": settings.disable_tagging_api,
    }
    return {action for action, is_unused in unused.items() if is_unused}
