"""IAMAuthPolicy.

Auth comes off a place only when its policy is deleted, or points at another place that exists. So a
mistyped or deleted target never opens anything.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import msgspec

from netsteady.model.keys import Key
from netsteady_lattice.model.policies import AuthPolicy
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.policy.precedence import PolicyCondition, PolicySnapshot, ResolvedTarget, judge
from netsteady_lattice.plan.policy.report import annotate, conclude, hold, let_go

RESOURCE_ID, RESOURCE_TYPE, RESOURCE_NAME = (f"iam-auth-policy-resource-{n}" for n in ("id", "type", "name"))
# A route that is deleted together with its policy may get its deletionTimestamp a moment later.
_DELETED_TOGETHER = timedelta(seconds=5)
# For a create to be sent, retried and listed. Without a limit, a refused one would block the deletion.
_LONGEST_CREATION = timedelta(minutes=5)


@dataclass(frozen=True, slots=True)
class Auth:
    """How one place authenticates now."""

    place: ResolvedTarget
    type: str = "NONE"
    document: str = ""
    heir: AuthPolicy | None = None  # the winner there, leaving out the policy that is being planned
    absent: tuple[Key, ...] = ()  # the targets of policies that would win there if those existed
    closing: tuple[Key, ...] = ()  # routes that are being deleted, and whose services it still guards


def plan_auth(
    script: PlanBuilder, case: PolicySnapshot[AuthPolicy], current: Auth | None, recorded: Auth | None
) -> None:
    """`current` is of the target's place, and `recorded` of the one that the annotations name."""
    policy = case.policy
    former = recorded if recorded and case.place and recorded.place.id != case.place.id else None
    if policy.deleting:
        # A crash may have come between the write to AWS and the annotation.
        unrecorded = current if current and current != recorded and _is_work_of(policy, current) else None
        early = _since_deletion(case) <= _DELETED_TOGETHER
        with script.behind(
            waits_for="a few seconds, in case its target is being deleted too" if early else ""
        ):
            waits = [_release(script, each, ()) for each in (recorded, unrecorded) if each]
        let_go(script, policy, next(filter(None, waits), "") or _creation_under_way(script, case))
        return

    verdict = judge(case)
    if verdict.accepted and case.place:
        hold(script, policy)
        if problem := _problem(policy.spec.policy):
            verdict = PolicyCondition(
                "Invalid", problem, "Correct spec.policy. Until then, auth stays as it is."
            )
        else:
            place = case.place
            enforced = _enforce(script, policy, current or _newborn(place))
            waits_for = _release(script, former, enforced) if former else ""
            notes = {RESOURCE_ID: place.identifier, RESOURCE_TYPE: place.type, RESOURCE_NAME: place.name}
            annotate(script, policy, notes, [write.id for write in script.aws_writes()], waits_for)
    elif verdict.reason == "Conflicted" and former:
        waits_for = _release(script, former, ())
        cleared = dict.fromkeys((RESOURCE_ID, RESOURCE_TYPE, RESOURCE_NAME))
        annotate(script, policy, cleared, [write.id for write in script.aws_writes()], waits_for)
    elif recorded and not recorded.heir:
        script.explanation.append(f"The {recorded.place} keeps its auth until this policy is deleted.")
    conclude(script, case, verdict)


def same_document(one: str, other: str) -> bool:
    try:
        return _meaning(msgspec.json.decode(one)) == _meaning(msgspec.json.decode(other))
    except (msgspec.DecodeError, RecursionError):
        return False


def _meaning(value: Any) -> Hashable:
    """To IAM, order never matters, and a list of one is the same as its member."""
    if isinstance(value, dict):
        return "object", frozenset((name, _meaning(inner)) for name, inner in value.items())
    if isinstance(value, list):
        members = frozenset(map(_meaning, value))
        return next(iter(members)) if len(members) == 1 else members
    return msgspec.json.encode(value)


def _problem(document: str) -> str:
    try:
        _meaning(msgspec.json.decode(document, type=dict))
    except (msgspec.DecodeError, RecursionError) as error:
        return f"spec.policy is not a JSON object: {error}"
    return ""


def _newborn(place: ResolvedTarget) -> Auth:
    """A route with a policy creates its service closed."""
    return Auth(place, "AWS_IAM" if place.type == "Service" else "NONE")


def _creation_under_way(script: PlanBuilder, case: PolicySnapshot[AuthPolicy]) -> str:
    """A service may be on its way, closed for this policy's sake. Nobody else would open it."""
    place, waited = case.place, _since_deletion(case)
    if place is None or place.type != "Service" or place.id or waited >= _LONGEST_CREATION:
        return ""
    script.wait(f"The {place} may be being created with AWS_IAM, and must then be opened.")
    return place.awaited


def _since_deletion(case: PolicySnapshot[AuthPolicy]) -> timedelta:
    deleted = case.policy.metadata.deletion_timestamp or case.now
    return datetime.fromisoformat(case.now) - datetime.fromisoformat(deleted)


def _is_work_of(policy: AuthPolicy, live: Auth) -> bool:
    born_closed = (live.place.type, live.type, live.document) == ("Service", "AWS_IAM", "")
    return born_closed or (not live.heir and same_document(policy.spec.policy, live.document))


def _enforce(script: PlanBuilder, policy: AuthPolicy, live: Auth) -> list[str]:
    """The document goes first: AWS_IAM without one denies every request."""
    place, ids = live.place, []
    if not same_document(policy.spec.policy, live.document):
        # The API forbids newlines. Formatting, unlike decoding, leaves a repeated key for AWS to refuse.
        compact = msgspec.json.format(policy.spec.policy, indent=-1)
        params = {"resourceIdentifier": place.identifier, "policy": compact}
        reason = f"the {place} does not have the document of {policy.key}"
        put = script.aws(
            "PutAuthPolicy",
            params,
            place.name,
            reason,
            traffic=True,
            waits_for=place.awaited,
            before={"policy": live.document},
        )
        ids.append(put)
    if live.type != "AWS_IAM":
        ids.append(_set_type(script, live, "AWS_IAM", f"so that {policy.key} is enforced", ids))
    if not ids:
        script.explanation.append(f"The {place} requires AWS_IAM and has this document.")
    return ids


def _release(script: PlanBuilder, live: Auth, after: Sequence[str]) -> str:
    """Give a place up. Returns what must happen before the policy may forget it, if anything."""
    place, heir = live.place, live.heir
    if heir:
        # Were both gone before the heir's first write, nobody would be left to undo ours.
        if heir.finalized and same_document(heir.spec.policy, live.document):
            return ""
        script.wait(
            f"The {place} keeps its auth until {heir.key} has taken it over.",
            f"If this lasts, correct or delete {heir.key}.",
        )
        return f"{heir.key} to take over"
    if live.closing and live.type != "NONE":
        script.wait(f"The {place} keeps its auth until {live.closing[0]}, which is being deleted, has gone.")
        return f"{live.closing[0]} to go"
    reason = f"no IAMAuthPolicy applies to the {place} any more"
    if live.type != "NONE":
        after = [_set_type(script, live, "NONE", reason, after)]
    if live.document:
        script.aws(
            "DeleteAuthPolicy",
            {"resourceIdentifier": place.id},
            place.name,
            reason,
            after=after,
            rests_on=live.absent,
        )
    return ""


def _set_type(script: PlanBuilder, live: Auth, auth_type: str, reason: str, after: Sequence[str]) -> str:
    place = live.place
    return script.aws(
        f"Update{place.type}",
        {place.member: place.identifier, "authType": auth_type},
        place.name,
        reason,
        traffic=True,
        after=after,
        waits_for=place.awaited,
        before={"authType": live.type},
        rests_on=live.absent if auth_type == "NONE" else (),
    )
