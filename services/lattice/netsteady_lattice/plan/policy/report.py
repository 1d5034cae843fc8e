"""What is written back to a policy or a ServiceNetwork: conditions, annotations, events, the finalizer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from netsteady.model.objects import Json
from netsteady.plan import Problem
from netsteady.plan.patches import condition, merge_conditions
from netsteady_lattice.model import PREFIX
from netsteady_lattice.model.policies import Reported
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.policy.precedence import P, PolicySnapshot
from netsteady_lattice.plan.tags import UserTags

_MAX_MESSAGE = 1024  # an Event's limit; AWS may quote a whole document in a refusal
_STATUS = "status"  # the id of the status write


def conclude(builder: PlanBuilder, snapshot: PolicySnapshot[P], problem: Problem | None) -> None:
    """End a policy's plan. Accepted turns true only once AWS has taken the writes."""
    policy = snapshot.policy
    if problem is None and (failures := builder.failures()):
        acceptance = Problem("Invalid", " ".join(failures))
    else:
        acceptance = problem or Problem("Accepted", f"The policy applies to {policy.target}.")
        builder.explanation.insert(0, acceptance.message)
        if acceptance.remedy:
            builder.problem(
                "PolicyNotAccepted", f"{acceptance.reason}: {acceptance.message}", acceptance.remedy
            )
    if policy.names_another_namespace and acceptance.reason != "Invalid":
        warn(builder, policy, "targetRef.namespace is ignored: a policy applies only in its own namespace.")
    generation = policy.metadata.generation
    accepted = condition(
        "Accepted", acceptance.reason == "Accepted", acceptance.reason, acceptance.message, generation
    )
    set_status(builder, policy, [accepted], snapshot.now)
    builder.announce(policy.resource, policy.metadata, "VPC Lattice was updated for this policy.")


def set_status(
    builder: PlanBuilder,
    obj: Reported,
    desired: Sequence[Json],
    now: str,
    fields: Mapping[str, Any] | None = None,
) -> None:
    """`fields` are the other members of the status that differ."""
    stored = obj.status.conditions
    conditions = merge_conditions(stored, [_worded(condition, stored) for condition in desired], now)
    if conditions == list(stored) and not fields:
        return
    failures = [one["message"][:_MAX_MESSAGE] for one in desired if one["status"] == "False"]
    reason = ", ".join(f"{one['type']} is {one['status']} ({one['reason']})" for one in desired)
    after = () if failures else builder.aws_ids()
    status = {"conditions": conditions, **(fields or {})}
    builder.set_status(obj.resource, obj.metadata, status, reason, id=_STATUS, after=after)
    for message in failures:
        builder.warn(obj.resource, obj.metadata, "FailedReconcile", message, _STATUS)


def annotate(
    builder: PlanBuilder,
    obj: Reported,
    notes: Mapping[str, Any],
    after: Iterable[str] = (),
    waits_for: str = "",
) -> None:
    """Set our annotations, named without their prefix. None removes one."""
    if changed := {PREFIX + name: value for name, value in notes.items() if obj.metadata.note(name) != value}:
        reason = "to record what must be undone when the policy is deleted or retargeted"
        builder.annotate(obj.resource, obj.metadata, changed, reason, after=(*after,), waits_for=waits_for)


def add_finalizer(builder: PlanBuilder, obj: Reported) -> None:
    builder.add_finalizer(obj.resource, obj.metadata, obj.finalizer)


def remove_finalizer(builder: PlanBuilder, obj: Reported, waits_for: str = "") -> None:
    """Remove the finalizer, after every AWS write so far."""
    reason = "nothing in VPC Lattice depends on it any more"
    builder.remove_finalizer(
        obj.resource, obj.metadata, obj.finalizer, reason, after=builder.aws_ids(), waits_for=waits_for
    )
    builder.explanation.insert(0, f"{obj.key} is being deleted.")
    for failure in builder.failures():
        builder.warn(obj.resource, obj.metadata, "FailedReconcile", failure[:_MAX_MESSAGE])


def user_tags(builder: PlanBuilder, obj: Reported) -> UserTags:
    tags = UserTags.of(obj.metadata)
    for sentence in tags.skipped:
        warn(builder, obj, sentence)
    return tags


def warn(builder: PlanBuilder, obj: Reported, sentence: str) -> None:
    """For a problem that no condition shows."""
    builder.explanation.append(sentence)
    builder.warn(obj.resource, obj.metadata, "FailedReconcile", sentence)


def _worded(desired: Json, stored: Sequence[Json]) -> Json:
    """Keep another controller's wording of a successful condition, to avoid a needless write."""
    meaning = {name: value for name, value in desired.items() if name != "message"}
    same = (
        condition
        for condition in stored
        if desired["status"] == "True" and meaning.items() <= condition.items()
    )
    return next(same, desired | {"message": desired["message"][:_MAX_MESSAGE]})
