"""What is written back to a policy or a ServiceNetwork: conditions, annotations, events, the finalizer."""

from collections.abc import Mapping, Sequence
from typing import Any

from netsteady.model.objects import Json
from netsteady.plan import Problem
from netsteady.plan.patches import merge_conditions
from netsteady_lattice.model import PREFIX
from netsteady_lattice.model.policies import Reported
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.policy.precedence import P, PolicySnapshot
from netsteady_lattice.plan.status import condition_for
from netsteady_lattice.plan.tags import UserTags

_MAX_MESSAGE = 1024  # AWS may quote a whole document in a refusal
_STATUS = "status"  # the id of the status write


def conclude(builder: PlanBuilder, snapshot: PolicySnapshot[P], problem: Problem | None) -> None:
    """End a policy's plan. Accepted turns true only once AWS has taken the writes."""
    policy, generation = snapshot.policy, snapshot.policy.metadata.generation
    applies = f"The policy applies to {policy.target}."
    if problem is None and (failures := builder.failures()):
        problem = Problem("Invalid", " ".join(failures))
    else:
        builder.explanation.insert(0, problem.message if problem else applies)
    if problem and problem.remedy:
        builder.problem("PolicyNotAccepted", f"{problem.reason}: {problem.message}", problem.remedy)
    if policy.names_another_namespace and not (problem and problem.reason == "Invalid"):
        warn(builder, policy, "targetRef.namespace is ignored: a policy applies only in its own namespace.")
    set_status(builder, policy, [condition_for("Accepted", problem, generation, applies)], snapshot.now)
    builder.announce(policy, "VPC Lattice was updated for this policy.")


def set_status(builder: PlanBuilder, obj: Reported, desired: Sequence[Json], now: str, **fields: Any) -> None:
    """`fields` are the other members of the status that differ."""
    stored = obj.status.conditions
    conditions = merge_conditions(stored, [_worded(condition, stored) for condition in desired], now)
    if conditions == list(stored) and not fields:
        return
    failures = [one["message"] for one in desired if one["status"] == "False"]
    reason = ", ".join(f"{one['type']} is {one['status']} ({one['reason']})" for one in desired)
    after = () if failures else builder.aws_ids()
    builder.set_status(obj, {"conditions": conditions, **fields}, reason, id=_STATUS, after=after)
    for message in failures:
        builder.warn(obj, "FailedReconcile", message, _STATUS)


def annotate(builder: PlanBuilder, obj: Reported, notes: Mapping[str, Any], **more: Any) -> None:
    """Set our annotations, named without their prefix. `more` has further fields of the Write."""
    changed = {PREFIX + name: value for name, value in notes.items() if obj.metadata.note(name) != value}
    reason = "to record what must be undone when the policy is deleted or retargeted"
    builder.annotate(obj, changed, reason, **more)


def await_successor(builder: PlanBuilder, meanwhile: str, successor: Reported) -> str:
    """Returns what the policy waits for."""
    remedy = f"If this lasts, correct or delete {successor.key}."
    builder.wait(f"{meanwhile} until {successor.key} has taken it over.", remedy)
    return f"{successor.key} to take over"


def remove_finalizer(builder: PlanBuilder, obj: Reported, waits_for: str = "") -> None:
    """Remove the finalizer, after every AWS write so far."""
    reason = "nothing in VPC Lattice depends on it any more"
    builder.remove_finalizer(obj, reason, after=builder.aws_ids(), waits_for=waits_for)
    builder.explanation.insert(0, f"{obj.key} is being deleted.")
    for failure in builder.failures():
        builder.warn(obj, "FailedReconcile", failure)


def user_tags(builder: PlanBuilder, obj: Reported) -> UserTags:
    tags = UserTags.of(obj.metadata)
    for sentence in tags.skipped:
        warn(builder, obj, sentence)
    return tags


def warn(builder: PlanBuilder, obj: Reported, sentence: str) -> None:
    """For a problem that no condition shows."""
    builder.explanation.append(sentence)
    builder.warn(obj, "FailedReconcile", sentence)


def _worded(desired: Json, stored: Sequence[Json]) -> Json:
    """Keep another controller's wording of a successful condition, to avoid a needless write."""
    meaning = {name: value for name, value in desired.items() if name != "message"}
    same = (one for one in stored if desired["status"] == "True" and meaning.items() <= one.items())
    return next(same, desired | {"message": desired["message"][:_MAX_MESSAGE]})
