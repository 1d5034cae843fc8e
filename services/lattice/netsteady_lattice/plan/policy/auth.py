"""IAMAuthPolicy.

Auth is removed from a service or network only when its policy is deleted, or moves to another one that
exists. So a mistyped or deleted target never turns auth off.
"""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import msgspec

from netsteady.model.keys import Key
from netsteady.plan import Problem
from netsteady_lattice.model import ADOPT
from netsteady_lattice.model.policies import AuthPolicy
from netsteady_lattice.plan.builder import Edit, PlanBuilder
from netsteady_lattice.plan.policy.precedence import PolicySnapshot, judge
from netsteady_lattice.plan.policy.report import (
    annotate,
    await_successor,
    conclude,
    remove_finalizer,
)
from netsteady_lattice.plan.policy.targets import ResolvedTarget

RESOURCE_ID, RESOURCE_TYPE, RESOURCE_NAME = (f"iam-auth-policy-resource-{n}" for n in ("id", "type", "name"))
# A route that is deleted together with its policy may get its deletionTimestamp a moment later.
_DELETED_TOGETHER = timedelta(seconds=5)
# For a create to be sent, retried and listed. Without a limit, a refused one would block the deletion.
_LONGEST_CREATION = timedelta(minutes=5)


@dataclass(frozen=True, slots=True)
class Auth:
    """The current auth settings of one service or network."""

    target: ResolvedTarget
    type: str = "NONE"
    document: str = ""
    successor: AuthPolicy | None = None  # the winning policy there, other than the one being planned
    absent: tuple[Key, ...] = ()  # the targets of policies that would win there if those existed
    closing: tuple[Key, ...] = ()  # routes that are being deleted, and whose services it still guards
    recorded: bool = False  # some policy's annotations say that it turned auth on here


def plan_auth(
    builder: PlanBuilder, snapshot: PolicySnapshot[AuthPolicy], current: Auth | None, recorded: Auth | None
) -> None:
    """`current` is the auth of the policy's target, and `recorded` of the one in its annotations."""
    policy = snapshot.policy
    former = recorded if recorded and snapshot.target and recorded.target.id != snapshot.target.id else None
    if policy.deleting:
        # A crash may have come between the write to AWS and the annotation.
        unrecorded = current if current and current != recorded and _is_work_of(policy, current) else None
        early = _since_deletion(snapshot) <= _DELETED_TOGETHER
        moment = "a few seconds, in case its target is being deleted too" if early else ""
        with builder.behind(waits_for=moment):
            waits = [_release(builder, auth, ()) for auth in (recorded, unrecorded) if auth]
        waits_for = next(filter(None, waits), "") or _creation_under_way(builder, snapshot)
        remove_finalizer(builder, policy, waits_for)
        return

    problem = judge(snapshot)
    if not problem and current and _is_anothers(policy, current):
        builder.explanation.append(
            f"Somebody else set the auth of the {current.target}, so it stays as it is."
        )
        if not same_document(policy.spec.policy, current.document):
            remedy = f'Annotate the policy {ADOPT}: "true" to replace it. Deleting the policy then opens it.'
            problem = Problem("Conflicted", f"The {current.target} has other auth already.", remedy)
            builder.waiting = True
    elif not problem and snapshot.target:
        builder.add_finalizer(policy)
        if cause := _flaw(policy.spec.policy):
            problem = Problem("Invalid", cause, "Correct spec.policy. Until then, auth stays as it is.")
        else:
            target = snapshot.target
            enforced = _enforce(builder, policy, current or _newborn(target))
            waits_for = _release(builder, former, enforced) if former else ""
            notes = {RESOURCE_ID: target.identifier, RESOURCE_TYPE: target.type, RESOURCE_NAME: target.name}
            annotate(builder, policy, notes, after=builder.aws_ids(), waits_for=waits_for)
    elif problem and problem.reason == "Conflicted" and former:
        waits_for = _release(builder, former, ())
        cleared = dict.fromkeys((RESOURCE_ID, RESOURCE_TYPE, RESOURCE_NAME))
        annotate(builder, policy, cleared, after=builder.aws_ids(), waits_for=waits_for)
    elif recorded and not recorded.successor:
        builder.explanation.append(f"The {recorded.target} keeps its auth until this policy is deleted.")
    conclude(builder, snapshot, problem)


def same_document(one: str, other: str) -> bool:
    try:
        return _meaning(msgspec.json.decode(one)) == _meaning(msgspec.json.decode(other))
    except (msgspec.DecodeError, RecursionError):
        return False


def _meaning(value: Any, member: str = "") -> Hashable:
    """Normalise as IAM does: order is ignored, [x] equals x, and an account equals its root ARN."""
    if isinstance(value, dict):
        return "object", frozenset((name, _meaning(inner, name)) for name, inner in value.items())
    if isinstance(value, list):
        members = frozenset(_meaning(inner, member) for inner in value)
        return next(iter(members)) if len(members) == 1 else members
    if member == "AWS" and isinstance(value, str):
        value = re.sub(r"^arn:[a-z-]+:iam::(\d{12}):root$", r"\1", value)
    return msgspec.json.encode(value)


def _flaw(document: str) -> str:
    try:
        _meaning(msgspec.json.decode(document, type=dict))
    except (msgspec.DecodeError, RecursionError) as error:
        return f"spec.policy is not a JSON object: {error}"
    return ""


def _newborn(target: ResolvedTarget) -> Auth:
    """The auth of a service not yet created. A route with a policy creates it with auth on."""
    return Auth(target, "AWS_IAM" if target.type == "Service" else "NONE")


def _creation_under_way(builder: PlanBuilder, snapshot: PolicySnapshot[AuthPolicy]) -> str:
    """Wait for a service that may be being created with auth on: no other policy would turn it off."""
    target, waited = snapshot.target, _since_deletion(snapshot)
    if target is None or target.type != "Service" or target.id or waited >= _LONGEST_CREATION:
        return ""
    builder.wait(f"The {target} may be being created with AWS_IAM, and must then be opened.")
    return target.awaited


def _since_deletion(snapshot: PolicySnapshot[AuthPolicy]) -> timedelta:
    deleted = snapshot.policy.metadata.deletion_timestamp or snapshot.now
    return datetime.fromisoformat(snapshot.now) - datetime.fromisoformat(deleted)


def _is_anothers(policy: AuthPolicy, observed: Auth) -> bool:
    """Any namespace can have a Gateway with a network's name, and a policy on that."""
    recorded = observed.recorded or policy.metadata.note(RESOURCE_ID) == observed.target.id
    if observed.type == "NONE" or recorded or policy.metadata.adopts:
        return False
    if observed.target.type == "Service" and not observed.document:
        return False
    # A crash may have come between the write to AWS and the annotation. The finalizer precedes both.
    return not (policy.finalized and same_document(policy.spec.policy, observed.document))


def _is_work_of(policy: AuthPolicy, observed: Auth) -> bool:
    born_closed = (observed.target.type, observed.type, observed.document) == ("Service", "AWS_IAM", "")
    return born_closed or (not observed.successor and same_document(policy.spec.policy, observed.document))


def _enforce(builder: PlanBuilder, policy: AuthPolicy, observed: Auth) -> list[str]:
    """The document goes first: AWS_IAM without one denies every request."""
    target, ids, awaited = observed.target, [], observed.target.awaited
    if not same_document(policy.spec.policy, observed.document):
        # The API forbids newlines. Formatting, unlike decoding, leaves a repeated key for AWS to refuse.
        edit = Edit("policy", observed.document, msgspec.json.format(policy.spec.policy, indent=-1))
        reason = f"the {target} does not have the document of {policy.key}"
        put = builder.update("PutAuthPolicy", target.identifier, edit, target.name, reason, waits_for=awaited)
        ids.append(put)
    if observed.type != "AWS_IAM":
        ids.append(_set_type(builder, observed, "AWS_IAM", f"so that {policy.key} is enforced", ids))
    if not ids:
        builder.explanation.append(f"The {target} requires AWS_IAM and has this document.")
    return ids


def _release(builder: PlanBuilder, observed: Auth, after: Sequence[str]) -> str:
    """Give up a service or network. Returns what the policy must wait for first, if anything."""
    target, successor = observed.target, observed.successor
    if successor:
        # If both policies were deleted before the successor's first write, nobody would undo ours.
        if successor.finalized and same_document(successor.spec.policy, observed.document):
            return ""
        return await_successor(builder, f"The {target} keeps its auth", successor)
    if observed.closing and observed.type != "NONE":
        builder.wait(
            f"The {target} keeps its auth until {observed.closing[0]}, which is being deleted, has gone."
        )
        return f"{observed.closing[0]} to go"
    reason = f"no IAMAuthPolicy applies to the {target} any more"
    if observed.type != "NONE":
        after = [_set_type(builder, observed, "NONE", reason, after)]
    if observed.document:
        builder.delete(
            "DeleteAuthPolicy", target.id, target.name, reason, after=after, rests_on=observed.absent
        )
    return ""


def _set_type(builder: PlanBuilder, observed: Auth, auth_type: str, reason: str, after: Sequence[str]) -> str:
    target, edit = observed.target, Edit("authType", observed.type, auth_type)
    absent = observed.absent if auth_type == "NONE" else ()
    holds = {"after": after, "waits_for": target.awaited, "rests_on": absent}
    return builder.update(f"Update{target.type}", target.identifier, edit, target.name, reason, **holds)
