"""When a group is read, how much of it, and when failing reads reach the binding's status."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from itertools import islice

from netsteady.model.errors import RemoteError
from netsteady.model.priority import Priority
from netsteady.plan.removals import Departure
from netsteady_readiness.model import QUIC_PROTOCOLS, Binding
from netsteady_readiness.plan.binding.failures import DEREGISTER, REGISTER
from netsteady_readiness.plan.binding.planner import Decision, Next
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.desired import Desired
from netsteady_readiness.plan.group import Observed, Target
from netsteady_readiness.plan.pacing import Pacing, Window

_OUTAGE = 60  # seconds of failing reads before the status reports them
_RECENT = 0.9  # seconds
_TIMER_SLACK = 0.005  # timers may fire a little early
_FIRST_VERDICT = 6  # seconds: just over ELB's shortest interval between health checks
_WITNESSES = 3
_MOST_ASKED, _FEWEST_SPARED = 100, 20


@dataclass(frozen=True, slots=True, kw_only=True)
class Times:
    """On the snapshot's clock."""

    wrote_at: float | None  # the first write since the latest read
    registered: Mapping[str, float]
    expected: Window | None  # how long a new target takes to turn healthy
    waited: float  # how long the newest closed gate has waited
    drift: float  # seconds between reads of a settled group
    writing: bool
    gates_wait: bool


def next_read(snapshot: Snapshot, decision: Decision, times: Times, pacing: Pacing) -> tuple[float, Priority]:
    """When to read the group next. Based on past events, so a stream of changes cannot postpone it."""
    if snapshot.observed is None:
        pause = times.drift if decision.next is Next.DRIFT else pacing.retry_interval
        return snapshot.clock + pause, Priority.BACKGROUND
    due, priority = _due(snapshot, decision, times, pacing)
    return min(due, snapshot.listing.inherited_until or due), priority


def _due(snapshot: Snapshot, decision: Decision, times: Times, pacing: Pacing) -> tuple[float, Priority]:
    read_at, listing, deleting = snapshot.polled_at, snapshot.listing, snapshot.binding.deleting
    absent, holds = decision.added.names, decision.removed.holds
    if decision.next is Next.DRIFT:
        return max(listing.whole_at + times.drift, read_at + pacing.freshness), Priority.BACKGROUND
    since, names = times.wrote_at or read_at, awaited_targets(snapshot, decision)
    if absent and not snapshot.may_register and not names and not holds.wait:
        return read_at + times.drift, Priority.BACKGROUND  # no poll until it has registered
    if decision.next is not Next.HEALTH or not times.writing:
        awaited = deleting or absent or decision.removed.names or times.gates_wait
        return since + pacing.retry_interval, Priority.POLL if awaited else Priority.BACKGROUND
    if not names:
        pause = pacing.poll(0)
        if not (holds.kept or listing.may_appear or listing.unsettled or deleting):
            # Nothing waits for our write to show, so let the read that confirms it see a health check too.
            pause = max(pause, min(_FIRST_VERDICT, pacing.retry_interval, pacing.drift_period))
        return since + pause, Priority.POLL if holds.wait else Priority.BACKGROUND
    moments = {times.registered.get(name) for name in names}
    usual = read_at + pacing.poll(times.waited)
    due = min(
        usual if at is None else max(at, read_at) + pacing.pause(read_at - at, times.expected)
        for at in moments
    )
    # With many registration times, polling around each would cost more reads than a plain poll.
    return (max(due, usual) if len(moments) > 2 else due), Priority.POLL


def recheck_after(snapshot: Snapshot, decision: Decision, read_due: float, retry_interval: float) -> float:
    """Seconds until the next read, retry or end of an overlap. It also caps the back-off after a failure."""
    now, refused = snapshot.clock, map(snapshot.failures.alone, (REGISTER, DEREGISTER))
    moments = [max(refusal.retry_at for refusal in some.values()) for some in refused if some]
    moments += [decision.removed.holds.next_change(now)]
    moments += [] if decision.next is Next.DRIFT else [now + retry_interval]
    return max(0, min([read_due, *(moment for moment in moments if moment > now)]) - now) + _TIMER_SLACK


def awaited_targets(snapshot: Snapshot, decision: Decision) -> set[str]:
    """The registered targets on whose health a gate or a handover waits."""
    names = {gate.target for gate in decision.conditions.values() if gate.waiting and gate.target}
    if decision.removed.holds.wait and snapshot.group:
        names |= snapshot.desired.names - snapshot.group.healthy
    return names - decision.added.names


def waited(snapshot: Snapshot, decision: Decision, now: float) -> float:
    """How long the newest closed gate has waited. `now` is in seconds since the epoch."""
    if snapshot.group and snapshot.group.amended:
        return 0
    return min(
        (now - (gate.since or now) for gate in decision.conditions.values() if gate.waiting), default=0
    )


def is_too_old(age: float, departures: Iterable[Departure]) -> bool:
    """Whether the cached read is too old to deregister a target that could still serve.

    That is safe only while others are healthy. Registering, or removing a gone pod, is always safe.
    """
    return age >= _RECENT and any(departure.lives for departure in departures)


def in_question(
    binding: Binding, desired: Desired, observed: Observed, changing: Set[str], periods: float
) -> dict[str, Target] | None:
    """The targets to ask about, or None for the whole group, last read this many drift `periods` ago.

    Parsing a large group's answer is most of what a reconcile costs.
    """
    if periods > 0.85 or binding.spec.target_group_protocol in QUIC_PROTOCOLS:
        return None
    names = (desired.names - observed.healthy) | changing | {backend.target.name for backend in desired.gated}
    # Include a few healthy targets, to notice if the whole group has failed.
    names.update(islice((name for name in observed.healthy if name not in names), _WITNESSES))
    if not 0 < len(names) <= min(_MOST_ASKED, len(observed.listed) - _FEWEST_SPARED):
        return None
    entries = (desired.by_name.get(name) or observed.listed.get(name) for name in names)
    known = {entry.target.name: entry.target for entry in entries if entry}
    return known if len(known) == len(names) else None


def is_surprising(before: object, after: Observed | RemoteError | None, asked: Iterable[str]) -> bool:
    """Whether a partial read calls for a whole one: a healthy target failed, or AWS rejected a name."""
    if isinstance(before, Observed) and isinstance(after, Observed):
        return any(name in before.healthy and name not in after.healthy for name in asked)
    return isinstance(after, RemoteError) and not after.transient


def is_outage(failing_since: float | None, now: float) -> bool:
    """Whether reads of ELB or EC2 have failed for long enough to reach bindings' statuses."""
    return failing_since is not None and now - failing_since > _OUTAGE


def waits_out(snapshot: Snapshot, failing_since: float | None) -> bool:
    """Whether a transient read failure is just retried, instead of planned around and reported."""
    binding = snapshot.binding
    gates_to_release = snapshot.cleaning_up and any(not pod.has(binding.gate) for pod in snapshot.gated)
    return not (binding.deleting or gates_to_release or is_outage(failing_since, snapshot.clock))
