"""A route's status, and the Events that go with a change of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from netsteady.model.objects import Json, timestamp_at
from netsteady.plan import Problem
from netsteady.plan.patches import condition, merge_conditions
from netsteady_lattice.model import CONTROLLER_NAME
from netsteady_lattice.model.routes import ParentRef, Route
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.parents import Attachment

_ID = "status"
_PASSING = ("PartiallyInvalid", "Programmed")  # present only while something is wrong
_LONGEST_MESSAGE = 32768
_ROUTING = ("Rule", "Listener", "ServiceNetworkServiceAssociation")  # suffixes of routing actions


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    judged: bool = True  # if not, the route's last conditions stand and only `failures` is new
    rejection: Problem | None = None
    invalid_backend: Problem | None = None
    dropped: Sequence[str] = ()
    warnings: Sequence[str] = ()
    record: Sequence[str] = ()  # the warnings that later plans read back; a rejection keeps them
    failures: Sequence[str] = ()  # of AWS


def condition_for(kind: str, problem: Problem | None, generation: int, message: str = "") -> Json:
    """A condition whose reason, when all is well, is its type."""
    reason, message = (problem.reason, problem.message) if problem else (kind, message)
    return condition(kind, problem is None, reason, message[:_LONGEST_MESSAGE], generation)


def report(
    builder: PlanBuilder, route: Route, parents: Sequence[Attachment], findings: Findings, now: float
) -> None:
    """Call this once the AWS writes are in the plan."""
    stored = {_ref(status): status for status in route.our_statuses}
    entries: dict[ParentRef | None, Json] = {}
    news: list[Json] = []
    changes: list[str] = []
    for parent in parents:
        before = stored.get(parent.ref, {}).get("conditions") or []
        desired = _conditions(builder, route, parent, findings, before)
        lasting = [c for c in before if c.get("type") not in _PASSING or _find(desired, c["type"])]
        ref = {name: value for name, value in msgspec.to_builtins(parent.ref).items() if value is not None}
        entries[parent.ref] = {"parentRef": ref, **stored.get(parent.ref, {})} | {
            "controllerName": CONTROLLER_NAME,
            "conditions": merge_conditions(lasting, desired, timestamp_at(now)),
        }
        news += [
            c
            for c in desired
            if c["message"] not in ("", _find(before, c["type"]).get("message")) and c["reason"] != "Pending"
        ]
        changes += _changes(before, desired)
    # Entries keep their places, or two controllers would reorder each other's for ever.
    kept = (
        entries.pop(_ref(status), None) if status.get("controllerName") == CONTROLLER_NAME else status
        for status in route.parent_statuses
    )
    updated = [*filter(None, kept), *entries.values()]
    if updated == list(route.parent_statuses):
        return
    reason = ", ".join(dict.fromkeys(changes)) or "its generation or its parents have changed"
    builder.set_status(route, {"parents": updated}, reason, id=_ID, rests_on=builder.removal.absent)
    for kind, message in dict.fromkeys((c["type"], f"{c['reason']}: {c['message']}") for c in news):
        event = "FailedDeployModel" if kind == "Programmed" else "FailedBuildModel"
        builder.warn(route, event, message.removeprefix("Accepted: "), _ID)


def _conditions(
    builder: PlanBuilder, route: Route, parent: Attachment, findings: Findings, before: Sequence[Json]
) -> list[Json]:
    generation, problem = route.metadata.generation, parent.problem or findings.rejection
    if problem and findings.record:
        problem = replace(problem, message=" ".join((f"{problem.message}.", *findings.record)))
    found = [
        condition_for("Accepted", problem, generation, " ".join(findings.warnings)),
        condition_for("ResolvedRefs", findings.invalid_backend, generation),
    ]
    if findings.dropped and not problem:
        message = " ".join(findings.dropped)[:_LONGEST_MESSAGE]
        found.append(condition("PartiallyInvalid", True, "UnsupportedValue", message, generation))
    if not findings.judged:
        found = [condition for condition in before if condition.get("type") != "Programmed"]
    # A new process has not seen the refusal yet, so keep the reported one until the writes succeed.
    last, unfinished = _find(before, "Programmed"), builder.unhindered() or builder.creating
    reported = last.get("message", "") if unfinished and last.get("reason") == "AwsRefused" else ""
    if message := " ".join(findings.failures) or reported:
        found.append(condition_for("Programmed", Problem("AwsRefused", message), generation))
    elif not problem and (awaited := _awaited(builder)):
        found.append(condition_for("Programmed", Problem("Pending", f"It waits for {awaited}."), generation))
    return found


def _awaited(builder: PlanBuilder) -> str:
    """What keeps requests from going where the route says. Writes that are sent at once don't count."""
    for write in builder.aws_writes():
        if write.traffic and write.action.endswith(_ROUTING):
            braked = "the brake to let it pass" if write.harm and write.harm.cause else ""
            if awaited := write.waits_for or (write.wait.what if write.wait else braked):
                return awaited
    return "VPC Lattice to finish creating it" if builder.creating else ""


def _changes(before: Sequence[Json], desired: Sequence[Json]) -> Iterator[str]:
    for new in desired:
        old = _find(before, new["type"])
        if any(old.get(name) != new[name] for name in ("status", "reason", "message")):
            cause = f" ({new['reason']}: {new['message'][:80]})" if new["message"] else ""
            yield f"{new['type']} is {new['status']}{cause}"
    yield from (
        f"{kind} no longer applies" for kind in _PASSING if _find(before, kind) and not _find(desired, kind)
    )


def _find(conditions: Sequence[Json], kind: str) -> Json:
    return next((condition for condition in conditions if condition.get("type") == kind), {})


def _ref(entry: Json) -> ParentRef | None:
    try:
        return msgspec.convert(entry.get("parentRef"), ParentRef)
    except msgspec.ValidationError:
        return None
