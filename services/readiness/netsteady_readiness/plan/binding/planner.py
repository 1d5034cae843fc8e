"""The plan for one binding: its finalizer, ledger, targets and status, and a condition on each gate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from msgspec import structs

from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.plan import Event, Plan, Write
from netsteady.plan.formatting import counted, sentence, some_of
from netsteady.plan.patches import add_finalizer, remove_finalizer
from netsteady.plan.refusals import Refusal
from netsteady.plan.removals import Removals, State
from netsteady_readiness.model import BINDINGS, FINALIZER, OWN_FINALIZER, Binding
from netsteady_readiness.plan.advice import remedy
from netsteady_readiness.plan.binding.differences import differences
from netsteady_readiness.plan.binding.failures import REGISTER
from netsteady_readiness.plan.binding.ledger import ledger_writes
from netsteady_readiness.plan.binding.problems import causes, listed_problems, notices
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.binding.status import UPDATE_STATUS, NotReady, report
from netsteady_readiness.plan.binding.targets import Changes, additions, removals
from netsteady_readiness.plan.group import Observed, group_is_gone
from netsteady_readiness.plan.pod_gate import DesiredCondition, judge, release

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


@dataclass(frozen=True, slots=True)
class Decision:
    plan: Plan
    next: Next = Next.DRIFT
    conditions: Mapping[Key, DesiredCondition] = field(default_factory=dict)  # by pod
    problems: Sequence[NotReady] = ()
    absent: frozenset[str] = frozenset()
    surplus: frozenset[str] = frozenset()
    blocked: Mapping[str, Refusal] = field(default_factory=dict)  # absent or surplus, and refused by AWS
    holds: Removals[str] = field(default_factory=Removals)


@dataclass(slots=True)
class _GroupWork:
    writes: list[Write] = field(default_factory=list)
    expected: list[Write] = field(default_factory=list)  # the writes that the status waits for
    added: Changes = field(default_factory=Changes)
    removed: Changes = field(default_factory=Changes)
    unseen: bool = False  # a target that we registered and no longer want may still appear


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
        return Decision(Plan(explanation=("It is being deleted, and only other finalizers keep it.",)))
    observed = _usable_read(snapshot)
    work = _group_work(snapshot, observed) if observed else _GroupWork()
    conditions = _conditions(snapshot, observed, work)
    problems = list(
        causes(snapshot, observed, (write.action for write in work.expected), work.removed, work.added)
    )
    closing, events = _closing_writes(snapshot, work, conditions, problems)
    writes = [*work.writes, *closing]
    if first := _finalizers_first(snapshot):
        writes = [first, *(replace(write, after=(first.id, *write.after)) for write in writes)]
    if not binding.finalized:
        conditions = {
            key: replace(condition, waits_for="the binding's finalizer")
            for key, condition in conditions.items()
        }
    events += [
        NotReady(reason, str(failure)).event(binding)
        for action, reason in _BOOKKEEPING_FAILURES.items()
        if (failure := snapshot.failures.of_call(action)) and any(write.action == action for write in writes)
    ]
    reasons = {condition.state.reason for condition in conditions.values() if condition.state}
    plan = Plan(
        writes=tuple(writes),
        explanation=tuple(map(sentence, _explanation(snapshot, observed, work, conditions, problems))),
        advice=tuple(filter(None, map(remedy, sorted(reasons)))),
        events=tuple(events),
        problems=tuple(listed_problems(snapshot, observed, problems)),
        differences=tuple(differences(snapshot, conditions)),
    )
    return Decision(
        plan=plan,
        next=_next(snapshot, observed, work, conditions, writes),
        conditions=conditions,
        problems=problems,
        absent=frozenset(work.added.names),
        surplus=frozenset(work.removed.names),
        blocked=work.added.blocked | work.removed.blocked,
        holds=work.removed.holds,
    )


def _finalizers_first(snapshot: Snapshot) -> Write | None:
    binding, meta = snapshot.binding, snapshot.binding.metadata
    if binding.deleting:
        why = "aws-load-balancer-controller tries to clean up for as long as its finalizer is there"
        both = {FINALIZER, OWN_FINALIZER} <= set(meta.finalizers)
        return replace(remove_finalizer(BINDINGS, meta, FINALIZER, why), id=FINALIZER) if both else None
    wanted = (FINALIZER, OWN_FINALIZER) if snapshot.beside_upstream else (FINALIZER,)
    if not (missing := [name for name in wanted if name not in meta.finalizers]):
        return None
    meta = structs.replace(meta, finalizers=(*meta.finalizers, *missing[:-1]))
    return add_finalizer(BINDINGS, meta, missing[-1], "its targets must be removed when it goes")


def _usable_read(snapshot: Snapshot) -> Observed | None:
    if snapshot.cleaning_up and group_is_gone(snapshot.observed):
        return Observed({})
    return snapshot.observed if isinstance(snapshot.observed, Observed) else None


def _group_work(snapshot: Snapshot, observed: Observed) -> _GroupWork:
    added = additions(snapshot, observed)
    removed = removals(snapshot, observed, added)
    unseen = snapshot.listing.may_appear - observed.present
    if snapshot.binding.spec.shared:  # the rest are another binding's
        unseen &= snapshot.recorded
    enter, strike = ledger_writes(
        snapshot, observed.present | unseen if unseen else observed.present, removed
    )
    recorded = (enter.id,) if enter else ()
    registrations = [replace(write, after=recorded) for write in (*added.calls, *added.retries)]
    # Registrations go second but depend on no deregistration: one stuck target must not stop a rollout.
    writes = [*removed.calls, *removed.retries, enter, *registrations, *removed.held, strike]
    # The status does not wait for held writes: an Ingress controller gives up on a generation after a minute.
    expected = [*removed.calls, enter, *added.calls, strike]
    return _GroupWork(
        list(filter(None, writes)),
        list(filter(None, expected)),
        added,
        removed,
        bool(unseen - snapshot.desired.names),
    )


def _conditions(
    snapshot: Snapshot, observed: Observed | None, work: _GroupWork
) -> dict[Key, DesiredCondition]:
    binding = snapshot.binding
    if snapshot.cleaning_up:
        why = f"{binding.key} is being deleted" if binding.deleting else snapshot.desired.missing_backend
        released = release(snapshot.gated, binding.gate, why, deleting=binding.deleting)
        return {key: replace(write, rests_on=snapshot.desired.absences) for key, write in released.items()}
    blocked = work.added.blocked
    if failure := snapshot.failures.of_call(REGISTER):
        blocked = dict.fromkeys(work.added.names, failure) | blocked
    if observed is None:
        return {}
    moving = {pod for name in work.removed.holds.kept if (pod := snapshot.departure(name).pod)}
    return judge(
        binding,
        snapshot.desired,
        observed,
        blocked,
        every=snapshot.every_gate,
        standby=snapshot.standby,
        moving=moving,
    )


def _only_lacks_ready(snapshot: Snapshot, problems: Sequence[NotReady]) -> bool:
    """aws-load-balancer-controller writes no Ready condition. A dry run should not count adding it."""
    binding = snapshot.binding
    observed = binding.status.observed_generation == binding.metadata.generation
    return snapshot.dry_run and observed and not (problems or binding.status.ready or binding.deleting)


def _keeps_what_it_found(snapshot: Snapshot, work: _GroupWork) -> bool:
    """Whether the binding keeps targets that it did not register. TakingOver tells later plans so."""
    kept = work.removed.holds.kept
    return any(snapshot.desired.missing_backend or not snapshot.departure(name).key for name in kept)


def _closing_writes(
    snapshot: Snapshot, work: _GroupWork, conditions: Mapping[Key, DesiredCondition], problems: list[NotReady]
) -> tuple[list[Write], list[Event]]:
    """The final write: the status patch or the finalizer's removal, ordered after the others."""
    binding, stalled = snapshot.binding, any(problem.stalls for problem in problems)
    after = () if stalled else tuple(write.id for write in work.expected)
    waits_for = ""
    if work.added.postponed or work.removed.postponed:
        waits_for = "the remaining target changes"
    elif snapshot.rules.pending:
        waits_for = "the security-group rules"
    if _only_lacks_ready(snapshot, problems):
        return [], []
    if problems or not binding.deleting:
        writes, events = report(
            binding,
            problems,
            notices(snapshot),
            snapshot.now,
            after=after,
            waits_for="" if stalled else waits_for,
            taking_over=binding.taking_over and (None if stalled else _keeps_what_it_found(snapshot, work)),
        )
        absences = snapshot.desired.absences if snapshot.desired.missing_backend else ()
        return [replace(write, rests_on=absences) for write in writes], events
    if not all(condition.settled for condition in conditions.values()):
        waits_for = "the release of the pods' gates"
    elif work.unseen:
        waits_for = "a recent registration to show, so that it can be undone"
    elif snapshot.listing.inherited_until:
        waits_for = "a read that shows the previous leader's last writes"
    others = tuple(name for name in binding.metadata.finalizers if name != OWN_FINALIZER)
    meta = structs.replace(binding.metadata, finalizers=others)
    last = remove_finalizer(BINDINGS, meta, FINALIZER, "nothing of the binding is left", after)
    return [replace(last, waits_for=waits_for)], []


def _next(
    snapshot: Snapshot,
    observed: Observed | None,
    work: _GroupWork,
    conditions: Mapping[Key, DesiredCondition],
    writes: Sequence[Write],
) -> Next:
    desired = snapshot.desired
    if observed is None:
        return Next.DRIFT if snapshot.observed is None and not snapshot.cleaning_up else Next.RETRY
    # Reading sooner does nothing for a pod whose target AWS refuses.
    blocked = {backend.pod.key for backend in desired.named(work.added.blocked.keys()) if backend.pod}
    handing_over = work.removed.holds.wait and not desired.names <= work.added.blocked.keys()
    handing_over = handing_over or bool(work.removed.holds.stay and desired.emptying)
    if (
        observed.amended
        or work.unseen
        or handing_over
        or any(e.waiting for key, e in conditions.items() if key not in blocked)
    ):
        return Next.HEALTH
    unfinished = work.writes or work.added.names or any(write.waits_for for write in writes)
    unfinished = unfinished or not all(condition.settled for condition in conditions.values())
    unfinished = unfinished or bool(snapshot.ledger_error or work.removed.holds.stay or desired.failing_open)
    unfinished = unfinished or (bool(desired.names) and not snapshot.standby and not observed.healthy)
    unfinished = unfinished or any(observed.state(name) is State.CHECKING for name in observed.troubled)
    unknown = desired.unknown_pods or desired.undecided or desired.removals_blocked
    return Next.RETRY if unfinished or unknown or snapshot.binding.deleting else Next.DRIFT


def _explanation(
    snapshot: Snapshot,
    observed: Observed | None,
    work: _GroupWork,
    conditions: Mapping[Key, DesiredCondition],
    problems: Sequence[NotReady],
) -> Iterator[str]:
    binding, desired = snapshot.binding, snapshot.desired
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
    if (kept := work.removed.holds).wait:
        yield f"targets that serve are kept while it waits for {kept.wait.what}: {some_of(kept.waiting)}"
    if kept.stay:
        yield f"targets on silent or tainted nodes still serve, and stay: {some_of(kept.stay)}"
    if _only_lacks_ready(snapshot, problems):
        yield "once readiness may write, it adds the Ready condition, which moves no traffic"
    if work.removed.names:
        yield f"the group holds targets that are not wanted: {some_of(work.removed.names)}"
    if observed and binding.spec.shared:
        yield "the group is shared, so only targets in this binding's ledger are removed"
    if isinstance(snapshot.subnets, AwsError) and snapshot.subnets.transient:
        yield f"registrations wait for the VPC's subnets: {snapshot.subnets}"
    if desired.removals_blocked:
        yield f"only targets whose pods have gone are removed, because {desired.removals_blocked}"
    if desired.undecided:
        yield f"{counted(len(desired.undecided), 'target')} must stay as found until more is known"
    yield from notices(snapshot)
    if waiting := [
        f"{key.name} ({condition.why})" for key, condition in conditions.items() if condition.waiting
    ]:
        yield f"pods wait at its gate: {some_of(waiting)}"
    elif observed and observed.healthy and not (problems or work.writes or binding.deleting):
        yield "the group holds what it should, and no target's gate is closed"
