"""A binding's status, and the Events that go with a change in it."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from netsteady.model.errors import RemoteError
from netsteady.plan import Event, Write
from netsteady.plan.patches import condition, guarded_patch, merge_conditions
from netsteady_readiness.model import BINDINGS, TAKING_OVER, Binding
from netsteady_readiness.plan.binding.snapshot import RuleProgress, Snapshot

UPDATE_STATUS = "UpdateStatus"
_SUCCESS = "Successfully reconciled"
_KEPT = "Targets that were in the group keep serving until the binding's own can take over"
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
    ready = binding.status.condition("Ready")
    current = ready.get("observedGeneration") == binding.metadata.generation
    return current and ready.get("status") == "True" and not progress.problems and not binding.deleting


def report(
    snapshot: Snapshot, problems: Sequence[NotReady], kept: Set[str], after: tuple[str, ...], waits_for: str
) -> tuple[list[Write], list[Event]]:
    """The status patch and its Events. Events follow only a change, so a restart repeats none.

    `kept` are the surplus targets that stay for now.
    """
    binding, desired = snapshot.binding, snapshot.desired
    meta, stored, stalled = binding.metadata, binding.status, any(problem.stalls for problem in problems)
    failures = [*problems, *(NotReady("SkippedBackend", notice) for notice in snapshot.notices)]
    message = "; ".join([*([] if problems else [_SUCCESS]), *(failure.brief for failure in failures)])
    reason = problems[0].reason if problems else "SuccessfullyReconciled"
    ready = condition("Ready", not problems, reason, message, meta.generation)
    # TakingOver tells later plans that the binding keeps targets that it did not register. A stalled plan
    # cannot know that, and leaves the condition as it is.
    found = any(desired.missing_backend or not snapshot.departure(name).key for name in kept)
    mark = condition(TAKING_OVER, True, "HandoverWaiting", _KEPT, meta.generation)
    marks = [mark] if binding.taking_over and found and not stalled else []
    lasting = [c for c in stored.conditions or () if c.get("type") != TAKING_OVER or found or stalled]
    conditions = merge_conditions(lasting, [ready, *marks], snapshot.now)

    status: dict[str, object] = {} if conditions == stored.conditions else {"conditions": conditions}
    if not (binding.deleting or stalled) and stored.observed_generation != meta.generation:
        status["observedGeneration"] = meta.generation
    if not status:
        return [], []
    write = Write(
        call=guarded_patch(BINDINGS, meta, {"status": status}, "status"),
        action=UPDATE_STATUS,
        reason=f"generation {meta.generation} is {'not ' if problems else ''}Ready: {message}",
        id=UPDATE_STATUS,
        after=() if stalled else after,
        waits_for="" if stalled else waits_for,
        rests_on=desired.absences if desired.missing_backend else (),
    )
    was = stored.condition("Ready")
    told = str(was.get("message", ""))
    events = [failure.event(binding, (write.id,)) for failure in failures if failure.brief not in told]
    if not problems and (was.get("status") != "True" or "observedGeneration" in status):
        events.append(Event(BINDINGS, meta, "Normal", reason, _SUCCESS, (write.id,)))
    return [write], events
