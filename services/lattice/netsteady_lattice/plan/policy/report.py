"""What is written back to a policy or a ServiceNetwork: conditions, annotations, events, the finalizer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from netsteady.model.objects import Json
from netsteady.plan import Write
from netsteady.plan.patches import condition, guarded_patch, merge_conditions, remove_finalizer
from netsteady_lattice.model import PREFIX
from netsteady_lattice.model.policies import Reported
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.policy.precedence import P, PolicyCondition, PolicySnapshot
from netsteady_lattice.plan.tags import UserTags

_MAX_MESSAGE = 1024  # an Event's limit; AWS may quote a whole document in a refusal
_STATUS = "status"  # the id of the status write


def conclude(script: PlanBuilder, case: PolicySnapshot[P], verdict: PolicyCondition) -> None:
    """End a policy's plan. Accepted turns true only once AWS has taken the writes."""
    policy = case.policy
    if verdict.accepted and (complaints := script.complaints()):
        verdict = PolicyCondition("Invalid", " ".join(complaints))
    else:
        script.explanation.insert(0, verdict.message)
        script.remedies += filter(None, [verdict.remedy])
        if not verdict.accepted and verdict.remedy:
            script.problem("PolicyNotAccepted", f"{verdict.reason}: {verdict.message}", verdict.remedy)
    if policy.names_another_namespace and verdict.reason != "Invalid":
        warn(script, policy, "targetRef.namespace is ignored: a policy applies only in its own namespace.")
    generation = policy.metadata.generation
    accepted = condition("Accepted", verdict.accepted, verdict.reason, verdict.message, generation)
    set_status(script, policy, [accepted], case.now)
    script.announce(policy.resource, policy.metadata, "VPC Lattice was updated for this policy.")


def set_status(
    script: PlanBuilder,
    obj: Reported,
    wanted: Sequence[Json],
    now: str,
    fields: Mapping[str, Any] | None = None,
) -> None:
    """`fields` are the other members of the status that differ."""
    stored = obj.status.conditions
    conditions = merge_conditions(stored, [_worded(each, stored) for each in wanted], now)
    if conditions == list(stored) and not fields:
        return
    failures = [each["message"][:_MAX_MESSAGE] for each in wanted if each["status"] == "False"]
    body = {"status": {"conditions": conditions, **(fields or {})}}
    script.add(
        Write(
            call=guarded_patch(obj.resource, obj.metadata, body, "status"),
            action="UpdateStatus",
            reason=", ".join(f"{each['type']} is {each['status']} ({each['reason']})" for each in wanted),
            id=_STATUS,
            after=() if failures else tuple(write.id for write in script.aws_writes()),
        )
    )
    for message in failures:
        script.warn(obj.resource, obj.metadata, "FailedReconcile", message, _STATUS)


def annotate(
    script: PlanBuilder,
    obj: Reported,
    notes: Mapping[str, Any],
    after: Iterable[str] = (),
    waits_for: str = "",
) -> None:
    """Set our annotations, named without their prefix. None removes one."""
    if changed := {PREFIX + name: value for name, value in notes.items() if obj.metadata.note(name) != value}:
        call = guarded_patch(obj.resource, obj.metadata, {"metadata": {"annotations": changed}})
        reason = "to record what must be undone when the policy is deleted or retargeted"
        script.add(Write(call=call, action="Annotate", reason=reason, after=(*after,), waits_for=waits_for))


def hold(script: PlanBuilder, obj: Reported) -> None:
    script.hold(obj.resource, obj.metadata, obj.finalizer)


def let_go(script: PlanBuilder, obj: Reported, waits_for: str = "") -> None:
    """Remove the finalizer, after every AWS write so far."""
    after = tuple(write.id for write in script.aws_writes())
    reason = "nothing in VPC Lattice depends on it any more"
    script.add(
        remove_finalizer(obj.resource, obj.metadata, obj.finalizer, reason, after), waits_for=waits_for
    )
    script.explanation.insert(0, f"{obj.key} is being deleted.")
    for complaint in script.complaints():
        script.warn(obj.resource, obj.metadata, "FailedReconcile", complaint[:_MAX_MESSAGE])


def user_tags(script: PlanBuilder, obj: Reported) -> UserTags:
    tags = UserTags.of(obj.metadata)
    for sentence in tags.skipped:
        warn(script, obj, sentence)
    return tags


def warn(script: PlanBuilder, obj: Reported, sentence: str) -> None:
    """For a problem that no condition shows."""
    script.explanation.append(sentence)
    script.warn(obj.resource, obj.metadata, "FailedReconcile", sentence)


def _worded(wanted: Json, stored: Sequence[Json]) -> Json:
    """Another controller's wording of a success is no reason to write."""
    meaning = {name: value for name, value in wanted.items() if name != "message"}
    same = (each for each in stored if wanted["status"] == "True" and meaning.items() <= each.items())
    return next(same, wanted | {"message": wanted["message"][:_MAX_MESSAGE]})
