"""The reads that only policies need. Nothing here is cached.

Lists lag, so the ARN that a policy has `recorded` in its annotation is asked for by itself too.
"""

from netsteady_lattice.aws.lattice import Json, Reader, network_of
from netsteady_lattice.plan.names import is_arn
from netsteady_lattice.plan.policy.auth import Auth
from netsteady_lattice.plan.policy.logs import Subscription
from netsteady_lattice.plan.policy.targets import ResolvedTarget, network_target
from netsteady_lattice.plan.policy.vpc import VpcLink


async def read_auth(reader: Reader, target: ResolvedTarget) -> Auth | None:
    found = await reader.get(f"Get{target.type}", target.id)
    if found is None or found.get("status", "").startswith("DELETE"):
        return None
    document = await reader.get("GetAuthPolicy", target.id) or {}
    text = reader.recent.document_as_sent(target.id, document.get("policy", ""))
    return Auth(target, found.get("authType", "NONE"), text)


async def read_links(reader: Reader, vpc: str, recorded: str) -> list[VpcLink]:
    listed = await reader.vpc_associations(vpc)
    arns, links = [item["arn"] for item in listed], []
    if recorded not in arns and is_arn(recorded, "servicenetworkvpcassociation/snva"):
        arns.append(recorded)
    for arn in arns:
        found = await reader.get("GetServiceNetworkVpcAssociation", arn)
        if found and found["vpcId"] == vpc:
            network, tags = network_target(network_of(found)), await reader.tags(arn)
            groups = frozenset(found.get("securityGroupIds", ()))
            links.append(VpcLink(arn=arn, network=network, status=found["status"], groups=groups, tags=tags))
    return links


async def read_subscriptions(
    reader: Reader, target: ResolvedTarget | None, recorded: str
) -> list[Subscription]:
    found: dict[str, Json | None] = {}
    if target and target.id:
        listed = await reader.items("ListAccessLogSubscriptions", resourceIdentifier=target.id)
        found = {item["arn"]: item for item in listed}
    if recorded not in found and is_arn(recorded, "accesslogsubscription/als"):
        found[recorded] = await reader.get("GetAccessLogSubscription", recorded)
    return [
        Subscription(arn, item["resourceId"], item["destinationArn"], await reader.tags(arn) or {})
        for arn, item in found.items()
        # Skip a network's resource-traffic logs, which are separate from its service logs.
        if item and item.get("serviceNetworkLogType") != "RESOURCE"
    ]
