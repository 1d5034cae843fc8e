"""A binding's status, and the Events that go with a change in it."""

from collections.abc import Sequence
from dataclasses import dataclass

from netsteady.model.errors import RemoteError
from netsteady.plan import Event, Write
from netsteady.plan.patches import condition, guarded_patch, merge_conditions
from netsteady_readiness.model import BINDINGS, TAKING_OVER, Binding
from netsteady_readiness.plan.binding.snapshot import RuleProgress

UPDATE_STATUS = "UpdateStatus"
_SUCCESS = "Successfully reconciled"
_LONGEST_PROBLEM = 900  # an Event's message may have 1,024 bytes
_EVENT_PREFIXES = {
    "BackendNotFound": "backend not found: ",
    "FailedReconcile": "Failed reconcile due to ",
    "FailedCleanup": "Failed cleanup due to ",
    "FailedAddFinalizer": "Failed add finalizer due to ",
    "FailedRemoveFinalizer": "Failed remove finalizer due to ",
    "FailedUpdateStatus": "Failed update status due to ",
}


@dataclass(frozen=True, slots=True)
class NotReady:
    reason: str  # of its Event, and of the Ready condition
    text: str
    remedy: str = ""
    stalls: bool = False  # this generation's target changes cannot be applied
    error: RemoteError | None = None

    @property
    def brief(self) -> str:
        return self.text[:_LONGEST_PROBLEM]

    def event(self, binding: Binding, after: tuple[str, ...] = ()) -> Event:
        message = _EVENT_PREFIXES.get(self.reason, "") + self.brief
        return Event(BINDINGS, binding.metadata, "Warning", self.reason, message, after)


def shows_progress(binding: Binding, progress: RuleProgress) -> bool:
    """Whether the status shows this progress already. Saves a reconcile per binding after a restart."""
    ready = binding.status.ready
    current = ready.get("observedGeneration") == binding.metadata.generation
    return current and ready.get("status") == "True" and not progress.problems and not binding.deleting


def report(
    binding: Binding,
    problems: Sequence[NotReady],
    notices: Sequence[str],
    now: str,
    *,
    after: tuple[str, ...],
    waits_for: str,
    taking_over: bool | None,
) -> tuple[list[Write], list[Event]]:
    """The status patch and its Events. Events follow only a change, so a restart repeats none.

    `taking_over` is None if that is not known.
    """
    meta, stored = binding.metadata, binding.status
    skipped = [NotReady("SkippedBackend", notice) for notice in notices]
    message = "; ".join(
        [*([] if problems else [_SUCCESS]), *(failure.brief for failure in (*problems, *skipped))]
    )
    reason = problems[0].reason if problems else "SuccessfullyReconciled"
    ready = condition("Ready", not problems, reason, message, meta.generation)
    kept = "Targets that were in the group keep serving until the binding's own can take over"
    marks = [condition(TAKING_OVER, True, "HandoverWaiting", kept, meta.generation)] if taking_over else []
    lasting = [c for c in stored.conditions or () if c.get("type") != TAKING_OVER or taking_over is not False]
    conditions = merge_conditions(lasting, [ready, *marks], now)

    status: dict[str, object] = {} if conditions == stored.conditions else {"conditions": conditions}
    applied = not binding.deleting and not any(problem.stalls for problem in problems)
    if applied and stored.observed_generation != meta.generation:
        status["observedGeneration"] = meta.generation
    if not status:
        return [], []
    write = Write(
        call=guarded_patch(BINDINGS, meta, {"status": status}, "status"),
        action=UPDATE_STATUS,
        reason=f"generation {meta.generation} is {'not ' if problems else ''}Ready: {message}",
        id=UPDATE_STATUS,
        after=after,
        waits_for=waits_for,
    )
    told = str(stored.ready.get("message", ""))
    events = [
        failure.event(binding, (write.id,)) for failure in (*problems, *skipped) if failure.brief not in told
    ]
    if not problems and (stored.ready.get("status") != "True" or "observedGeneration" in status):
        events.append(Event(BINDINGS, meta, "Normal", reason, _SUCCESS, (write.id,)))
    return [write], events
