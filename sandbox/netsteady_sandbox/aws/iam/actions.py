"""The permissions that a call needs."""

from collections.abc import Callable, Iterator, Mapping

from ..account import REGION
from ..calls import Call
from .policy import Access

# Takes an id or an ARN, and gives the resource's ARN and tags.
Describe = Callable[[str], tuple[str, Mapping[str, str]]]

_ACTIONS = {"vpc-lattice:BatchUpdateRule": "vpc-lattice:UpdateRule"}
# The parameters that name a resource, the closest first.
_RESOURCES = (
    "TargetGroupArn",
    "RoleArn",
    "PolicySourceArn",
    "GroupId",
    "resourceArn",
    "resourceIdentifier",
    "accessLogSubscriptionIdentifier",
    "serviceNetworkServiceAssociationIdentifier",
    "serviceNetworkVpcAssociationIdentifier",
    "ruleIdentifier",
    "listenerIdentifier",
    "targetGroupIdentifier",
    "serviceIdentifier",
    "serviceNetworkIdentifier",
)


def needed(call: Call, describe: Describe) -> Iterator[Access]:
    if call.operation == "GetCallerIdentity":
        return  # No policy can deny it.
    action = f"{'tag' if call.service == 'tagging' else call.service}:{call.operation}"
    named = next((call.params[name] for name in _RESOURCES if name in call.params), "*")
    if call.service == "elasticloadbalancing" and not call.mutates:
        named = "*"  # ELB's Describe actions cannot be granted or denied for one resource.
    yield _access(_ACTIONS.get(action, action), call, *describe(named))
    if call.service == "vpc-lattice" and call.operation.startswith("Create") and call.params.get("tags"):
        yield _access("vpc-lattice:TagResource", call, "*", {})
    if call.operation == "AssumeRole" and call.params.get("Tags"):
        yield _access("sts:TagSession", call, named, {})
    if call.service == "tagging" and call.mutates:
        # The tagging API acts through the resource's own service.
        for arn in call.params.get("ResourceARNList", ()):
            yield _access(f"vpc-lattice:{call.operation.removesuffix('s')}", call, *describe(arn))


def _access(action: str, call: Call, arn: str, tags: Mapping[str, str]) -> Access:
    context = {"aws:RequestedRegion": REGION}
    context |= {f"aws:RequestTag/{key}": value for key, value in call.params.get("tags", {}).items()}
    for prefix in ("aws", "ec2"):
        context |= {f"{prefix}:ResourceTag/{key}": value for key, value in tags.items()}
    return Access(action, arn, context)
