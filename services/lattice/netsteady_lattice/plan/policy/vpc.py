"""VpcAssociationPolicy: whether our VPC is a client of a network, and behind which security groups."""

from collections.abc import Sequence
from dataclasses import dataclass

from netsteady.model.keys import Key
from netsteady.plan import Problem, Ref
from netsteady_lattice.model import ADOPT
from netsteady_lattice.model.policies import VpcPolicy
from netsteady_lattice.plan.builder import Edit, PlanBuilder, RemovalCause
from netsteady_lattice.plan.observed import Tags
from netsteady_lattice.plan.policy import report
from netsteady_lattice.plan.policy.precedence import PolicySnapshot, judge
from netsteady_lattice.plan.policy.targets import ResolvedTarget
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
    successor: VpcPolicy | None = None  # the winning policy on that network, other than the one being planned
    absent: tuple[Key, ...] = ()  # the targets of policies that would win there if those existed

    @property
    def awaited(self) -> str:
        """What every write to it must wait for, if anything."""
        return f"the association to leave {self.status}" if self.status.endswith("IN_PROGRESS") else ""


def plan_vpc(
    builder: PlanBuilder, snapshot: PolicySnapshot[VpcPolicy], links: Sequence[VpcLink], identity: Identity
) -> None:
    policy, target = snapshot.policy, snapshot.target
    current = next((link for link in links if target and link.network.id == target.id), None)
    recorded = next((link for link in links if link.arn == policy.metadata.note(RESOURCE_ARN)), None)
    if policy.deleting:
        # A crash may have come between the write to AWS and the annotation.
        held = recorded or (current if current and not current.successor else None)
        report.remove_finalizer(builder, policy, _release(builder, held, identity) if held else "")
        return

    problem = judge(snapshot)
    former = recorded if target and recorded is not current else None
    if not problem and target:
        builder.add_finalizer(policy)
        groups = set(policy.spec.security_group_ids)
        if (len(groups) > _MAX_GROUPS or "" in groups) and policy.spec.associate_with_vpc:
            message = f"An association takes at most {_MAX_GROUPS} security groups, each by its id."
            report.conclude(builder, snapshot, Problem("Invalid", message, "Correct spec.securityGroupIds."))
            return
        # A VPC has at most one association, so the old one must go before the new one is created.
        with builder.behind(waits_for=target.awaited):
            leaving = _release(builder, former, identity) if former else ""
        if not policy.spec.associate_with_vpc:
            _dissociate(builder, policy, target, current, identity)
        elif current:
            problem = _maintain(builder, policy, current, identity)
        elif other := next((link for link in links if _stays(link, former, identity)), None):
            message = f"{identity.vpc} is associated with the {other.network}, and can have only one."
            problem = Problem("Conflicted", message, "Remove that association, or the policy behind it.")
            builder.waiting = True
        else:
            gone = leaving or ("the VPC's present association to go" if links else "")
            _create(builder, policy, target, identity, target.awaited or gone)
    elif problem and problem.reason == "Conflicted" and former:
        _release(builder, former, identity)
    report.conclude(builder, snapshot, problem)


def _stays(link: VpcLink, former: VpcLink | None, identity: Identity) -> bool:
    released = link is former and identity.manages(link.tags) and not link.successor
    return not released and link.status != "DELETE_IN_PROGRESS"


def _create(
    builder: PlanBuilder, policy: VpcPolicy, target: ResolvedTarget, identity: Identity, waits_for: str
) -> None:
    params = {
        "serviceNetworkIdentifier": target.identifier,
        "vpcIdentifier": identity.vpc,
        "tags": report.user_tags(builder, policy).plus(identity.tags),
    } | ({"securityGroupIds": groups} if (groups := sorted(set(policy.spec.security_group_ids))) else {})
    reason = f"{policy.key} associates {identity.vpc} with the {target}"
    made = builder.aws(
        "CreateServiceNetworkVpcAssociation", params, target.name, reason, traffic=True, waits_for=waits_for
    )
    report.annotate(builder, policy, {RESOURCE_ARN: Ref(made, ("arn",))})


def _maintain(builder: PlanBuilder, policy: VpcPolicy, link: VpcLink, identity: Identity) -> Problem | None:
    """Returns a problem if the policy cannot be met."""
    desired, network = frozenset(policy.spec.security_group_ids), link.network
    ours = identity.manages(link.tags)
    if link.status == "DELETE_IN_PROGRESS" or (ours and link.status in ("CREATE_FAILED", "DELETE_FAILED")):
        gone = _delete(builder, link, f"it is {link.status}, and must be made again")
        _create(builder, policy, network, identity, gone)
        return None

    report.annotate(builder, policy, {RESOURCE_ARN: link.arn})
    builder.explanation.append(f"The association of {identity.vpc} with the {network} is {link.status}.")
    builder.waiting |= bool(link.awaited)
    if link.tags is None or network.account != identity.account or (link.tags.get(MANAGED_BY) and not ours):
        builder.explanation.append("It is left as it is, since it or its network has another owner.")
        if desired != link.groups:
            report.warn(
                builder, policy, f"securityGroupIds is not applied: {link.arn} is not ours to change."
            )
        return None

    if not ours and not policy.metadata.adopts:
        builder.explanation.append("It is left as it is, since somebody else made it.")
        remedy = f'Annotate the policy {ADOPT}: "true". Deleting the policy then deletes the association.'
        message = f"Somebody else made {link.arn}, with other security groups."
        return Problem("Conflicted", message, remedy) if desired and desired != link.groups else None

    tags = report.user_tags(builder, policy)
    adopted = builder.retag(link.arn, link.tags, tags, identity.tags, "it has no owner")
    if link.groups and not desired:
        return Problem(
            "Invalid",
            "AWS does not let an association go back to having no security groups.",
            "List one, or set associateWithVpc to false and then true, which cuts the VPC off meanwhile.",
        )
    if desired != link.groups:
        edit = Edit("securityGroupIds", sorted(link.groups), sorted(desired))
        reason = f"its security groups differ from those of {policy.key}"
        with builder.behind(adopted, link.awaited):
            builder.update("UpdateServiceNetworkVpcAssociation", link.arn, edit, network.name, reason)
    return None


def _dissociate(
    builder: PlanBuilder, policy: VpcPolicy, target: ResolvedTarget, link: VpcLink | None, identity: Identity
) -> None:
    if link is None:
        builder.explanation.append(f"{identity.vpc} is not associated with the {target}.")
    elif identity.manages(link.tags):
        _delete(builder, link, f"{policy.key} sets associateWithVpc to false")
        report.annotate(builder, policy, {RESOURCE_ARN: None}, after=builder.aws_ids())
    else:
        report.warn(builder, policy, f"{identity.vpc} stays associated: {link.arn} is not ours to delete.")


def _release(builder: PlanBuilder, link: VpcLink, identity: Identity) -> str:
    """Give up an association. Returns what the policy must wait for first, if anything."""
    if not identity.manages(link.tags):
        return ""
    if not link.successor:
        return _delete(builder, link, f"no VpcAssociationPolicy applies to the {link.network} any more")
    # If both policies were deleted before the successor's first write, nobody would delete the association.
    if link.successor.finalized and link.successor.metadata.note(RESOURCE_ARN) == link.arn:
        return ""
    return report.await_successor(builder, f"The association with the {link.network} stays", link.successor)


def _delete(builder: PlanBuilder, link: VpcLink, reason: str) -> str:
    builder.wait(f"The association with the {link.network} is {link.status}, and is to go.")
    if link.status != "DELETE_IN_PROGRESS":
        subject = builder.deleting("VPC association with", link.network.name, link.status)
        marks = RemovalCause(absent=link.absent).removal(f"Clients in this VPC would lose the {link.network}")
        marks["waits_for"] = link.awaited
        builder.delete("DeleteServiceNetworkVpcAssociation", link.arn, subject, reason, **marks)
    return f"the association with the {link.network} to go"
