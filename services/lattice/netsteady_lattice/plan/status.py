"""A route's status, and the Events that go with a change of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from netsteady.model.objects import Json, timestamp_at
from netsteady.plan import Problem, Write
from netsteady.plan.patches import condition, guarded_patch, merge_conditions
from netsteady_lattice.model import CONTROLLER_NAME, ParentRef, Route
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.parents import Attachment

_ID = "status"
_PASSING = ("PartiallyInvalid", "Programmed")  # present only while something is wrong
_LONGEST_MESSAGE = 4096


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    judged: bool = True  # if not, the route's last conditions stand and only `complaints` is news
    rejection: Problem | None = None
    invalid_backend: Problem | None = None
    dropped: Sequence[str] = ()
    warnings: Sequence[str] = ()
    complaints: Sequence[str] = ()  # of AWS


def verdict(kind: str, problem: Problem | None, generation: int, message: str = "") -> Json:
    """A condition whose reason, when all is well, is its type."""
    reason, message = (problem.reason, problem.message) if problem else (kind, message)
    return condition(kind, problem is None, reason, message[:_LONGEST_MESSAGE], generation)


def report(
    script: PlanBuilder, route: Route, parents: Sequence[Attachment], findings: Findings, now: float
) -> None:
    """Call this once the AWS writes are in the plan."""
    stored = {
        _ref(each): each for each in route.parent_statuses if each.get("controllerName") == CONTROLLER_NAME
    }
    entries: dict[ParentRef | None, Json] = {}
    news: list[Json] = []
    changes: list[str] = []
    for parent in parents:
        before = stored.get(parent.ref, {}).get("conditions") or []
        wanted = _conditions(script, route, parent, findings, before)
        lasting = [c for c in before if c.get("type") not in _PASSING or _find(wanted, c["type"])]
        ref = {name: value for name, value in msgspec.to_builtins(parent.ref).items() if value is not None}
        entries[parent.ref] = {"parentRef": ref, **stored.get(parent.ref, {})} | {
            "controllerName": CONTROLLER_NAME,
            "conditions": merge_conditions(lasting, wanted, timestamp_at(now)),
        }
        news += [
            c for c in wanted if c["message"] and c["message"] != _find(before, c["type"]).get("message")
        ]
        changes += _changes(before, wanted)
    # Entries keep their places, or two controllers would reorder each other's for ever.
    kept = (
        entries.pop(_ref(each), None) if each.get("controllerName") == CONTROLLER_NAME else each
        for each in route.parent_statuses
    )
    updated = [*filter(None, kept), *entries.values()]
    if updated == list(route.parent_statuses):
        return
    call = guarded_patch(route.resource, route.metadata, {"status": {"parents": updated}}, "status")
    reason = ", ".join(dict.fromkeys(changes)) or "its generation or its parents have changed"
    script.writes.append(
        Write(call=call, action="UpdateStatus", reason=reason, id=_ID, rests_on=script.grounds.absent)
    )
    for kind, message in dict.fromkeys(
        (each["type"], f"{each['reason']}: {each['message']}") for each in news
    ):
        event = "FailedDeployModel" if kind == "Programmed" else "FailedBuildModel"
        script.warn(route.resource, route.metadata, event, message.removeprefix("Accepted: "), _ID)


def _conditions(
    script: PlanBuilder, route: Route, parent: Attachment, findings: Findings, before: Sequence[Json]
) -> list[Json]:
    generation, problem = route.metadata.generation, parent.problem or findings.rejection
    found = [
        verdict("Accepted", problem, generation, " ".join(findings.warnings)),
        verdict("ResolvedRefs", findings.invalid_backend, generation),
    ]
    if findings.dropped and not problem:
        message = " ".join(findings.dropped)[:_LONGEST_MESSAGE]
        found.append(condition("PartiallyInvalid", True, "UnsupportedValue", message, generation))
    if not findings.judged:
        found = [each for each in before if each.get("type") != "Programmed"]
    # A new process has not met the refusal yet, so what the last one reported stands until the writes land.
    reported = (
        _find(before, "Programmed").get("message", "") if script.aws_writes() or script.creating else ""
    )
    if message := " ".join(findings.complaints) or reported:
        found.append(verdict("Programmed", Problem("AwsRefused", message), generation))
    return found


def _changes(before: Sequence[Json], wanted: Sequence[Json]) -> Iterator[str]:
    for new in wanted:
        old = _find(before, new["type"])
        if any(old.get(name) != new[name] for name in ("status", "reason", "message")):
            cause = f" ({new['reason']}: {new['message'][:80]})" if new["message"] else ""
            yield f"{new['type']} is {new['status']}{cause}"
    yield from (
        f"{kind} no longer applies" for kind in _PASSING if _find(before, kind) and not _find(wanted, kind)
    )


def _find(conditions: Sequence[Json], kind: str) -> Json:
    return next((each for each in conditions if each.get("type") == kind), {})


def _ref(entry: Json) -> ParentRef | None:
    try:
        return msgspec.convert(entry.get("parentRef"), ParentRef)
    except msgspec.ValidationError:
        return None
