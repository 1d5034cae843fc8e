"""AccessLogPolicy: one subscription for each policy, known by its tags."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from netsteady.plan import Problem, Ref
from netsteady_lattice.model import PREFIX
from netsteady_lattice.model.policies import LogPolicy
from netsteady_lattice.plan.builder import Edit, PlanBuilder
from netsteady_lattice.plan.observed import Tags
from netsteady_lattice.plan.policy.precedence import PolicySnapshot, destination_type, judge
from netsteady_lattice.plan.policy.report import annotate, conclude, remove_finalizer, user_tags
from netsteady_lattice.plan.policy.targets import ResolvedTarget
from netsteady_lattice.plan.tags import Identity

SUBSCRIPTION, RESOURCE_NAME = "accessLogSubscription", "accessLogSubscriptionResourceName"
POLICY_TAG = f"{PREFIX}AccessLogPolicy"


@dataclass(frozen=True, slots=True)
class Subscription:
    arn: str
    resource_id: str
    destination: str
    tags: Tags  # empty if we may not read them


def plan_logs(
    builder: PlanBuilder,
    snapshot: PolicySnapshot[LogPolicy],
    observed: Sequence[Subscription],
    identity: Identity,
) -> None:
    """The subscriptions considered are those of the target, and the one that the annotations name."""
    policy, target = snapshot.policy, snapshot.target
    marks = identity.tags | {POLICY_TAG: f"{policy.metadata.namespace}/{policy.metadata.name}"}
    own = [subscription for subscription in observed if marks.items() <= subscription.tags.items()]
    if policy.deleting:
        _delete(builder, own, f"{policy.key} is being deleted")
        remove_finalizer(builder, policy)
        return

    problem = judge(snapshot)
    if not problem and target:
        by_slot = {(one.resource_id, destination_type(one.destination)): one for one in reversed(observed)}
        occupant = by_slot.get((target.id, destination_type(policy.spec.destination_arn)))
        if occupant and occupant not in own:
            message = f"The {target} already logs to {occupant.destination}, by {occupant.arn}."
            problem = Problem("Conflicted", message, "Delete that subscription, or the policy behind it.")
            builder.waiting = True
        else:
            builder.add_finalizer(policy)
            arn, made = _subscribe(builder, policy, target, occupant, marks)
            replaced = [subscription for subscription in own if subscription != occupant]
            deleted = _delete(builder, replaced, f"{policy.key} has a new subscription", after=made)
            annotate(builder, policy, {SUBSCRIPTION: arn, RESOURCE_NAME: target.name}, after=deleted)
    elif problem and problem.reason == "Conflicted" and own:
        deleted = _delete(builder, own, f"another policy takes precedence over {policy.key}")
        annotate(builder, policy, dict.fromkeys((SUBSCRIPTION, RESOURCE_NAME)), after=deleted)
    conclude(builder, snapshot, problem)


def _subscribe(
    builder: PlanBuilder,
    policy: LogPolicy,
    target: ResolvedTarget,
    observed: Subscription | None,
    marks: Tags,
) -> tuple[str | Ref, list[str]]:
    """Returns the subscription's ARN, and the write that creates it, if one is needed."""
    destination, tags = policy.spec.destination_arn, user_tags(builder, policy)
    reason = f"{policy.key} sends the access logs of the {target} to {destination}"
    if observed is None:
        params = {"resourceIdentifier": target.identifier, "destinationArn": destination}
        tagged = params | {"tags": tags.plus(marks)}
        made = builder.aws(
            "CreateAccessLogSubscription", tagged, target.name, reason, waits_for=target.awaited
        )
        return Ref(made, ("arn",)), [made]
    builder.explanation.append(f"The {target} logs to {observed.destination}.")
    builder.retag(observed.arn, observed.tags, tags, marks)
    # A log group's ARN is written with or without a closing ":*".
    if observed.destination.removesuffix(":*") != destination.removesuffix(":*"):
        edit = Edit("destinationArn", observed.destination, destination)
        builder.update("UpdateAccessLogSubscription", observed.arn, edit, observed.arn, reason, traffic=False)
    return observed.arn, []


def _delete(builder: PlanBuilder, own: Sequence[Subscription], reason: str, **more: Any) -> tuple[str, ...]:
    return tuple(builder.delete("DeleteAccessLogSubscription", s.arn, s.arn, reason, **more) for s in own)
