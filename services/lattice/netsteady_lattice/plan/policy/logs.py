"""AccessLogPolicy: one subscription for each policy, known by its tags."""

from collections.abc import Sequence
from dataclasses import dataclass

from netsteady.plan import Ref
from netsteady_lattice.model import PREFIX
from netsteady_lattice.model.policies import LogPolicy
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.observed import Tags
from netsteady_lattice.plan.policy.precedence import (
    PolicyCondition,
    PolicySnapshot,
    ResolvedTarget,
    destination_type,
    judge,
)
from netsteady_lattice.plan.policy.report import annotate, conclude, hold, let_go, user_tags
from netsteady_lattice.plan.tags import Identity

SUBSCRIPTION, RESOURCE_NAME = "accessLogSubscription", "accessLogSubscriptionResourceName"
POLICY_TAG = f"{PREFIX}AccessLogPolicy"


@dataclass(frozen=True, slots=True, kw_only=True)
class Subscription:
    arn: str
    resource_id: str
    destination: str
    tags: Tags  # empty if we may not read them


def plan_logs(
    script: PlanBuilder, case: PolicySnapshot[LogPolicy], live: Sequence[Subscription], identity: Identity
) -> None:
    """`live` has the subscriptions of the target's place, and the one that the annotations name."""
    policy, place = case.policy, case.place
    marks = identity.tags | {POLICY_TAG: f"{policy.metadata.namespace}/{policy.metadata.name}"}
    own = [each for each in live if marks.items() <= each.tags.items()]
    if policy.deleting:
        _delete(script, own, f"{policy.key} is being deleted")
        let_go(script, policy)
        return

    verdict = judge(case)
    if verdict.accepted and place:
        slot = place.id, destination_type(policy.spec.destination_arn)
        occupant = next((s for s in live if (s.resource_id, destination_type(s.destination)) == slot), None)
        if occupant and occupant not in own:
            message = f"The {place} already logs to {occupant.destination}, by {occupant.arn}."
            verdict = PolicyCondition(
                "Conflicted", message, "Delete that subscription, or the policy behind it."
            )
            script.waiting = True
        else:
            hold(script, policy)
            arn, made = _subscribe(script, policy, place, occupant, marks)
            replaced = [each for each in own if each != occupant]
            deleted = _delete(script, replaced, f"{policy.key} has a new subscription", made)
            annotate(script, policy, {SUBSCRIPTION: arn, RESOURCE_NAME: place.name}, deleted)
    elif verdict.reason == "Conflicted" and own:
        deleted = _delete(script, own, f"another policy takes precedence over {policy.key}")
        annotate(script, policy, dict.fromkeys((SUBSCRIPTION, RESOURCE_NAME)), deleted)
    conclude(script, case, verdict)


def _subscribe(
    script: PlanBuilder, policy: LogPolicy, place: ResolvedTarget, live: Subscription | None, marks: Tags
) -> tuple[str | Ref, list[str]]:
    """Returns the subscription's ARN, and the write that creates it, if one is needed."""
    destination, tags = policy.spec.destination_arn, user_tags(script, policy)
    reason = f"{policy.key} sends the access logs of the {place} to {destination}"
    if live is None:
        params = {"resourceIdentifier": place.identifier, "destinationArn": destination}
        tagged = params | {"tags": tags.plus(marks)}
        made = script.aws("CreateAccessLogSubscription", tagged, place.name, reason, waits_for=place.awaited)
        return Ref(made, ("arn",)), [made]
    script.explanation.append(f"The {place} logs to {live.destination}.")
    script.retag(live.arn, live.tags, tags, marks)
    # A log group's ARN is written with or without a closing ":*".
    if live.destination.removesuffix(":*") != destination.removesuffix(":*"):
        params = {"accessLogSubscriptionIdentifier": live.arn, "destinationArn": destination}
        script.aws(
            "UpdateAccessLogSubscription",
            params,
            live.arn,
            reason,
            before={"destinationArn": live.destination},
        )
    return live.arn, []


def _delete(
    script: PlanBuilder, subscriptions: Sequence[Subscription], reason: str, after: Sequence[str] = ()
) -> list[str]:
    operation, member = "DeleteAccessLogSubscription", "accessLogSubscriptionIdentifier"
    return [script.aws(operation, {member: s.arn}, s.arn, reason, after=after) for s in subscriptions]
