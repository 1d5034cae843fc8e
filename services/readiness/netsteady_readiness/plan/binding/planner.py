"""The plan for one binding: its finalizer, ledger, targets and status, and a condition on each gate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from msgspec import structs

from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.plan import Event, Plan, Write
from netsteady.plan.formatting import counted, sentence, some_of
from netsteady.plan.patches import add_finalizer, remove_finalizer
from netsteady.plan.removals import State
from netsteady_readiness.model import BINDINGS, FINALIZER, OWN_FINALIZER, Binding
from netsteady_readiness.plan.advice import remedy
from netsteady_readiness.plan.binding.differences import differences
from netsteady_readiness.plan.binding.failures import REGISTER
from netsteady_readiness.plan.binding.ledger import ledger_writes
from netsteady_readiness.plan.binding.problems import causes, listed_problems
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.binding.status import UPDATE_STATUS, NotReady, report
from netsteady_readiness.plan.binding.targets import Changes, additions, removals
from netsteady_readiness.plan.group import Observed
from netsteady_readiness.plan.pod_gate import Conditions, judge, release

_BOOKKEEPING_FAILURES = {
    "AddFinalizer": "FailedAddFinalizer",
    "RemoveFinalizer": "FailedRemoveFinalizer",
    UPDATE_STATUS: "FailedUpdateStatus",
}


class Next(Enum):
    """Why the group is to be read again."""

    HEALTH = auto()  # a gate waits, or AWS does not show our last write yet
    RETRY = auto()  # something is refused, unknown or unfinished
    DRIFT = auto()  # all is settled


@dataclass(slots=True)
class Decision:
    """`decide` fills in the fields in this order, and each step goes by those before it."""

    added: Changes = field(default_factory=Changes)
    removed: Changes = field(default_factory=Changes)
    unseen: bool = False  # a target that we registered and no longer want may still appear
    group_writes: Sequence[Write] = ()  # to the targets and the ledger
    expected: Sequence[Write] = ()  # those that the status waits for
    conditions: Conditions = field(default_factory=dict)
    problems: Sequence[NotReady] = ()
    plan: Plan = field(default_factory=Plan)
    next: Next = Next.DRIFT


def rival_of(binding: Binding, same_group: Sequence[Binding]) -> str:
    """The older binding that owns the same group, if any. Unless both share it, they would fight."""

    def age(candidate: Binding) -> tuple[str, Key]:
        return candidate.metadata.creation_timestamp, candidate.key

    rivals = [
        other
        for other in same_group
        if age(other) < age(binding)
        and not other.abandoned
        and not (other.spec.shared and binding.spec.shared)
    ]
    return str(min(rivals, key=age).key) if rivals else ""


def decide(snapshot: Snapshot) -> Decision:
    binding = snapshot.binding
    if binding.abandoned:
        return Decision(plan=Plan(explanation=("It is being deleted, and only other finalizers keep it.",)))
    decision = _group_changes(snapshot, observed) if (observed := snapshot.group) else Decision()
    decision.conditions = _conditions(snapshot, decision)
    decision.problems = list(causes(snapshot, decision.expected, decision.removed, decision.added))
    closing, events = _closing_writes(snapshot, decision)
    writes = [*decision.group_writes, *closing]
    if first := _finalizers_first(snapshot):
        writes = [first, *(replace(write, after=(first.id, *write.after)) for write in writes)]
    events += [
        NotReady(reason, str(failure)).event(binding)
        for action, reason in _BOOKKEEPING_FAILURES.items()
        if (failure := snapshot.failures.of_call(action)) and any(write.action == action for write in writes)
    ]
    reasons = {condition.state.reason for condition in decision.conditions.values() if condition.state}
    decision.plan = Plan(
        writes=tuple(writes),
        explanation=tuple(map(sentence, _explanation(snapshot, decision))),
        advice=tuple(filter(None, map(remedy, sorted(reasons)))),
        events=tuple(events),
        problems=tuple(listed_problems(snapshot, decision.problems)),
        differences=tuple(differences(snapshot, decision.conditions)),
    )
    decision.next = _next(snapshot, decision)
    return decision


def _finalizers_first(snapshot: Snapshot) -> Write | None:
    binding, meta = snapshot.binding, snapshot.binding.metadata
    if binding.deleting:
        why = "aws-load-balancer-controller tries to clean up for as long as its finalizer is there"
        both = {FINALIZER, OWN_FINALIZER} <= set(meta.finalizers)
        return replace(remove_finalizer(BINDINGS, meta, FINALIZER, why), id=FINALIZER) if both else None
    ours = (FINALIZER, OWN_FINALIZER) if snapshot.beside_upstream else (FINALIZER,)
    if not (missing := [name for name in ours if name not in meta.finalizers]):
        return None
    meta = structs.replace(meta, finalizers=(*meta.finalizers, *missing[:-1]))
    return add_finalizer(BINDINGS, meta, missing[-1], "its targets must be removed when it goes")


def _group_changes(snapshot: Snapshot, observed: Observed) -> Decision:
    added = additions(snapshot, observed)
    removed = removals(snapshot, observed, added)
    unseen = snapshot.listing.may_appear - observed.present
    if snapshot.binding.spec.shared:  # the rest are another binding's
        unseen &= snapshot.recorded
    lingering = observed.present | unseen if unseen else observed.present
    enter, strike = ledger_writes(snapshot, lingering, removed)
    recorded = (enter.id,) if enter else ()
    registrations = [replace(write, after=recorded) for write in (*added.calls, *added.retries)]
    # Registrations go second but depend on no deregistration: one stuck target must not stop a rollout.
    writes = [*removed.calls, *removed.retries, enter, *registrations, *removed.held, strike]
    # The status does not wait for held writes: an Ingress controller gives up on a generation after a minute.
    expected = [*removed.calls, enter, *added.calls, strike]
    unwanted = bool(unseen - snapshot.desired.names)
    return Decision(added, removed, unwanted, list(filter(None, writes)), list(filter(None, expected)))


def _conditions(snapshot: Snapshot, decision: Decision) -> Conditions:
    blocked, kept = decision.added.blocked, decision.removed.holds.kept
    if failure := snapshot.failures.of_call(REGISTER):
        blocked = dict.fromkeys(decision.added.names, failure) | blocked
    conditions = release(snapshot) if snapshot.cleaning_up else judge(snapshot, blocked, kept)
    if snapshot.binding.finalized:
        return conditions
    return {key: replace(one, waits_for="the binding's finalizer") for key, one in conditions.items()}


def _only_lacks_ready(snapshot: Snapshot, problems: Sequence[NotReady]) -> bool:
    """aws-load-balancer-controller writes no Ready condition. A dry run should not count adding it."""
    binding, status = snapshot.binding, snapshot.binding.status
    lacks = status.observed_generation == binding.metadata.generation and not status.condition("Ready")
    return snapshot.dry_run and lacks and not (problems or binding.deleting)


def _closing_writes(snapshot: Snapshot, decision: Decision) -> tuple[list[Write], list[Event]]:
    """The final write: the status patch or the finalizer's removal, ordered after the others."""
    binding, problems = snapshot.binding, decision.problems
    after, waits_for = tuple(write.id for write in decision.expected), ""
    if decision.added.postponed or decision.removed.postponed:
        waits_for = "the remaining target changes"
    elif snapshot.rules.pending:
        waits_for = "the security-group rules"
    if _only_lacks_ready(snapshot, problems):
        return [], []
    if problems or not binding.deleting:
        return report(snapshot, problems, decision.removed.holds.kept, after, waits_for)
    if not all(condition.settled for condition in decision.conditions.values()):
        waits_for = "the release of the pods' gates"
    elif decision.unseen:
        waits_for = "a recent registration to show, so that it can be undone"
    elif snapshot.listing.inherited_until:
        waits_for = "a read that shows the previous leader's last writes"
    others = tuple(name for name in binding.metadata.finalizers if name != OWN_FINALIZER)
    meta = structs.replace(binding.metadata, finalizers=others)
    last = remove_finalizer(BINDINGS, meta, FINALIZER, "nothing of the binding is left", after)
    return [replace(last, waits_for=waits_for)], []


def _next(snapshot: Snapshot, decision: Decision) -> Next:
    desired, observed, conditions = snapshot.desired, snapshot.group, decision.conditions
    if observed is None:
        return Next.DRIFT if snapshot.observed is None and not snapshot.cleaning_up else Next.RETRY
    # Reading sooner does nothing for a pod whose target AWS refuses.
    refused, holds = decision.added.blocked.keys(), decision.removed.holds
    blocked = {backend.pod.key for backend in desired.named(refused) if backend.pod}
    gate_waits = any(condition.waiting for key, condition in conditions.items() if key not in blocked)
    handing_over = (holds.wait and not desired.names <= refused) or (holds.stay and desired.emptying)
    if observed.amended or decision.unseen or handing_over or gate_waits:
        return Next.HEALTH
    waiting = any(write.waits_for for write in decision.plan.writes)
    unfinished = decision.group_writes or decision.added.names or waiting
    unfinished = unfinished or not all(condition.settled for condition in conditions.values())
    unfinished = unfinished or bool(snapshot.ledger_error or holds.stay or desired.failing_open)
    unfinished = unfinished or (bool(desired.names) and not snapshot.standby and not observed.healthy)
    unfinished = unfinished or any(observed.state(name) is State.CHECKING for name in observed.troubled)
    unknown = desired.unknown_pods or desired.undecided or desired.removals_blocked
    return Next.RETRY if unfinished or unknown or snapshot.binding.deleting else Next.DRIFT


def _explanation(snapshot: Snapshot, decision: Decision) -> Iterator[str]:
    binding, desired, observed = snapshot.binding, snapshot.desired, snapshot.group
    if binding.deleting:
        yield "it is being deleted, so its targets and rules are removed and its gates released"
    if observed and not snapshot.cleaning_up:
        names = desired.names
        registered, healthy = len(names & observed.present), len(names & observed.healthy)
        yield (
            f"Service {binding.service_name} has {counted(len(names), 'target')} to offer: "
            f"{registered} registered, {healthy} healthy"
        )
    if desired.failing_open:
        yield "every backend's node has stopped reporting, so all of them are kept"
    if desired.keeps_tainted:
        yield "every Ready node is tainted for removal, so all of them are kept"
    if (kept := decision.removed.holds).wait:
        yield f"targets that serve are kept while it waits for {kept.wait.what}: {some_of(kept.waiting)}"
    if kept.stay:
        yield f"targets on silent or tainted nodes still serve, and stay: {some_of(kept.stay)}"
    if _only_lacks_ready(snapshot, decision.problems):
        yield "once readiness may write, it adds the Ready condition, which moves no traffic"
    if decision.removed.names:
        yield f"the group holds targets that are not wanted: {some_of(decision.removed.names)}"
    if observed and binding.spec.shared:
        yield "the group is shared, so only targets in this binding's ledger are removed"
    if isinstance(snapshot.subnets, AwsError) and snapshot.subnets.transient:
        yield f"registrations wait for the VPC's subnets: {snapshot.subnets}"
    if desired.removals_blocked:
        yield f"only targets whose pods have gone are removed, because {desired.removals_blocked}"
    if desired.undecided:
        yield f"{counted(len(desired.undecided), 'target')} must stay as found until more is known"
    yield from snapshot.notices
    gates, busy = decision.conditions.items(), decision.problems or decision.group_writes or binding.deleting
    if waiting := [f"{key.name} ({condition.why})" for key, condition in gates if condition.waiting]:
        yield f"pods wait at its gate: {some_of(waiting)}"
    elif observed and observed.healthy and not busy:
        yield "the group holds what it should, and no target's gate is closed"
