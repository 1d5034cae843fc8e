"""VpcAssociationPolicy: whether our VPC is a client of a network, and behind which security groups."""

from collections.abc import Sequence
from dataclasses import dataclass

from netsteady.model.keys import Key
from netsteady.plan import Ref
from netsteady_lattice.model.policies import VpcPolicy
from netsteady_lattice.plan.builder import Grounds, PlanBuilder
from netsteady_lattice.plan.observed import Tags
from netsteady_lattice.plan.policy.precedence import PolicyCondition, PolicySnapshot, ResolvedTarget, judge
from netsteady_lattice.plan.policy.report import annotate, conclude, hold, let_go, user_tags, warn
from netsteady_lattice.plan.tags import MANAGED_BY, Identity

RESOURCE_ARN = "resourceArn"
_MAX_GROUPS = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class VpcLink:
    """An association of our VPC with a network."""

    arn: str
    network: ResolvedTarget
    status: str = "ACTIVE"
    groups: frozenset[str] = frozenset()
    tags: Tags | None = None  # None if we may not read them
    heir: VpcPolicy | None = None  # the winner on that network, leaving out the policy that is being planned
    absent: tuple[Key, ...] = ()  # the targets of policies that would win there if those existed

    @property
    def busy(self) -> bool:
        return self.status.endswith("IN_PROGRESS")


def plan_vpc(
    script: PlanBuilder, case: PolicySnapshot[VpcPolicy], links: Sequence[VpcLink], identity: Identity
) -> None:
    policy, place = case.policy, case.place
    current = next((link for link in links if place and link.network.id == place.id), None)
    recorded = next((link for link in links if link.arn == policy.metadata.note(RESOURCE_ARN)), None)
    if policy.deleting:
        # A crash may have come between the write to AWS and the annotation.
        held = recorded or (current if current and not current.heir else None)
        let_go(script, policy, _release(script, held, identity) if held else "")
        return

    verdict = judge(case)
    former = recorded if place and recorded is not current else None
    if verdict.accepted and place:
        hold(script, policy)
        if len(set(policy.spec.security_group_ids)) > _MAX_GROUPS and policy.spec.associate_with_vpc:
            message = f"An association takes at most {_MAX_GROUPS} security groups."
            conclude(script, case, PolicyCondition("Invalid", message, "Shorten spec.securityGroupIds."))
            return
        # A VPC has one association at most, so the former one cannot outlast the making of the new.
        with script.behind(waits_for=place.awaited):
            leaving = _release(script, former, identity) if former else ""
        if not policy.spec.associate_with_vpc:
            _dissociate(script, policy, place, current, identity)
        elif current:
            verdict = _maintain(script, policy, current, identity) or verdict
        elif other := next((each for each in links if _stays(each, former, identity)), None):
            message = f"{identity.vpc} is associated with the {other.network}, and can have only one."
            verdict = PolicyCondition(
                "Conflicted", message, "Remove that association, or the policy behind it."
            )
            script.waiting = True
        else:
            gone = leaving or ("the VPC's present association to go" if links else "")
            _create(script, policy, place, identity, place.awaited or gone)
    elif verdict.reason == "Conflicted" and former:
        _release(script, former, identity)
    conclude(script, case, verdict)


def _stays(link: VpcLink, former: VpcLink | None, identity: Identity) -> bool:
    released = link is former and identity.manages(link.tags) and not link.heir
    return not released and link.status != "DELETE_IN_PROGRESS"


def _create(
    script: PlanBuilder, policy: VpcPolicy, place: ResolvedTarget, identity: Identity, waits_for: str
) -> None:
    params = {
        "serviceNetworkIdentifier": place.identifier,
        "vpcIdentifier": identity.vpc,
        "tags": user_tags(script, policy).plus(identity.tags),
    } | ({"securityGroupIds": groups} if (groups := sorted(set(policy.spec.security_group_ids))) else {})
    reason = f"{policy.key} associates {identity.vpc} with the {place}"
    made = script.aws(
        "CreateServiceNetworkVpcAssociation", params, place.name, reason, traffic=True, waits_for=waits_for
    )
    annotate(script, policy, {RESOURCE_ARN: Ref(made, ("arn",))})


def _maintain(
    script: PlanBuilder, policy: VpcPolicy, link: VpcLink, identity: Identity
) -> PolicyCondition | None:
    """Returns a condition if the policy cannot be met."""
    wanted, network = frozenset(policy.spec.security_group_ids), link.network
    ours = identity.manages(link.tags)
    if link.status == "DELETE_IN_PROGRESS" or (ours and link.status in ("CREATE_FAILED", "DELETE_FAILED")):
        gone = _delete(script, link, f"it is {link.status}, and must be made again")
        _create(script, policy, network, identity, gone)
        return None

    annotate(script, policy, {RESOURCE_ARN: link.arn})
    script.explanation.append(f"The association of {identity.vpc} with the {network} is {link.status}.")
    script.waiting |= link.busy
    if link.tags is None or network.account != identity.account or (link.tags.get(MANAGED_BY) and not ours):
        script.explanation.append("It is left as it is, since it or its network has another owner.")
        if wanted != link.groups:
            warn(script, policy, f"securityGroupIds is not applied: {link.arn} is not ours to change.")
        return None

    adopted = script.retag(link.arn, link.tags, user_tags(script, policy), identity.tags, "it has no owner")
    if link.groups and not wanted:
        return PolicyCondition(
            "Invalid",
            "AWS does not let an association go back to having no security groups.",
            "List one, or set associateWithVpc to false and then true, which cuts the VPC off meanwhile.",
        )
    if wanted != link.groups:
        script.aws(
            "UpdateServiceNetworkVpcAssociation",
            {"serviceNetworkVpcAssociationIdentifier": link.arn, "securityGroupIds": sorted(wanted)},
            network.name,
            f"its security groups differ from those of {policy.key}",
            traffic=True,
            before={"securityGroupIds": sorted(link.groups)},
            after=adopted,
            waits_for=f"the association to leave {link.status}" if link.busy else "",
        )
    return None


def _dissociate(
    script: PlanBuilder, policy: VpcPolicy, place: ResolvedTarget, link: VpcLink | None, identity: Identity
) -> None:
    if link is None:
        script.explanation.append(f"{identity.vpc} is not associated with the {place}.")
    elif identity.manages(link.tags):
        _delete(script, link, f"{policy.key} sets associateWithVpc to false")
        annotate(script, policy, {RESOURCE_ARN: None}, [write.id for write in script.aws_writes()])
    else:
        warn(script, policy, f"{identity.vpc} stays associated: {link.arn} is not ours to delete.")


def _release(script: PlanBuilder, link: VpcLink, identity: Identity) -> str:
    """Give an association up. Returns what must happen before the policy may forget it, if anything."""
    if not identity.manages(link.tags):
        return ""
    if not link.heir:
        return _delete(script, link, f"no VpcAssociationPolicy applies to the {link.network} any more")
    # Were both gone before the heir's first write, nobody would be left to delete the association.
    if link.heir.finalized and link.heir.metadata.note(RESOURCE_ARN) == link.arn:
        return ""
    script.wait(
        f"The association with the {link.network} stays until {link.heir.key} has taken it over.",
        f"If this lasts, correct or delete {link.heir.key}.",
    )
    return f"{link.heir.key} to take over"


def _delete(script: PlanBuilder, link: VpcLink, reason: str) -> str:
    script.wait(f"The association with the {link.network} is {link.status}, and is to go.")
    if link.status != "DELETE_IN_PROGRESS":
        script.aws(
            "DeleteServiceNetworkVpcAssociation",
            {"serviceNetworkVpcAssociationIdentifier": link.arn},
            script.deleting("VPC association with", link.network.name, link.status),
            reason,
            **Grounds(absent=link.absent).removal(f"Clients in this VPC would lose the {link.network}"),
            waits_for=f"the association to leave {link.status}" if link.busy else "",
        )
    return f"the association with the {link.network} to go"
