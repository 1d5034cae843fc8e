"""When a group is read, how much of it, and when failing reads reach the binding's status."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from itertools import islice

from netsteady.model.priority import Priority
from netsteady.plan.removals import Departure
from netsteady_readiness.model import QUIC_PROTOCOLS, Binding
from netsteady_readiness.plan.binding.planner import Decision, Next
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.desired import Desired
from netsteady_readiness.plan.group import Observed, Target
from netsteady_readiness.plan.pacing import Expected, Pacing

OUTAGE = 60  # seconds of failing reads before the status reports them
_RECENT = 0.9  # seconds
_TIMER_SLACK = 0.005  # timers may fire a little early
_WITNESSES = 3
_MOST_ASKED, _FEWEST_SPARED = 100, 20


@dataclass(frozen=True, slots=True, kw_only=True)
class Times:
    """On the snapshot's clock."""

    read_at: float
    whole_at: float
    wrote_at: float | None  # the first write since the latest read
    registered: Mapping[str, float]
    expected: Expected | None  # how long a new target takes to turn healthy
    waited: float  # how long the newest closed gate has waited
    drift: float  # seconds between reads of a settled group
    inherited_until: float  # an earlier read may lack the previous leader's last writes


def next_read(
    snapshot: Snapshot, decision: Decision, times: Times, pacing: Pacing, *, writing: bool, gates_wait: bool
) -> tuple[float, Priority]:
    """When to read the group next. Based on past events, so a stream of changes cannot postpone it."""
    if snapshot.observed is None:
        pause = times.drift if decision.next is Next.DRIFT else pacing.retry_interval
        return snapshot.clock + pause, Priority.BACKGROUND
    due, priority = _due(snapshot, decision, times, pacing, writing=writing, gates_wait=gates_wait)
    return min(due, times.inherited_until if snapshot.inherited else due), priority


def _due(
    snapshot: Snapshot, decision: Decision, times: Times, pacing: Pacing, *, writing: bool, gates_wait: bool
) -> tuple[float, Priority]:
    if decision.next is Next.DRIFT:
        return max(times.whole_at + times.drift, times.read_at + pacing.freshness), Priority.BACKGROUND
    since, names = times.wrote_at or times.read_at, awaited_targets(snapshot, decision)
    if decision.absent and not snapshot.may_register and not names and not decision.holds.wait:
        return times.read_at + times.drift, Priority.BACKGROUND  # no poll until it has registered
    if decision.next is not Next.HEALTH or not writing:
        awaited = snapshot.binding.deleting or decision.absent or decision.surplus or gates_wait
        return since + pacing.retry_interval, Priority.POLL if awaited else Priority.BACKGROUND
    if not names:
        # Only a write of ours has yet to show, and nothing waits for that.
        return since + pacing.poll(0), Priority.POLL if decision.holds.wait else Priority.BACKGROUND
    moments = {times.registered.get(name) for name in names}
    usual = times.read_at + pacing.poll(times.waited)
    due = min(
        usual if at is None else max(at, times.read_at) + pacing.pause(times.read_at - at, times.expected)
        for at in moments
    )
    # With many registration times, polling around each would cost more reads than a plain poll.
    return (max(due, usual) if len(moments) > 2 else due), Priority.POLL


def recheck_after(snapshot: Snapshot, decision: Decision, read_due: float, retry_interval: float) -> float:
    """Seconds until the next read, retry or end of an overlap. It also caps the back-off after a failure."""
    failures, now = snapshot.failures, snapshot.clock
    moments = [failures.additions.retry_at, failures.removals.retry_at, decision.holds.next_change(now)]
    moments += [] if decision.next is Next.DRIFT else [now + retry_interval]
    return max(0, min([read_due, *(moment for moment in moments if moment > now)]) - now) + _TIMER_SLACK


def awaited_targets(snapshot: Snapshot, decision: Decision) -> set[str]:
    """The registered targets on whose health a gate or a handover waits."""
    names = {
        condition.target
        for condition in decision.conditions.values()
        if condition.waiting and condition.target
    }
    if decision.holds.wait and isinstance(snapshot.observed, Observed):
        names |= snapshot.desired.names - snapshot.observed.healthy
    return names - decision.absent


def is_too_old(age: float, departures: Iterable[Departure]) -> bool:
    """Whether the cached read is too old to deregister a target that could still serve.

    That is safe only while others are healthy. Registering, or removing a gone pod, is always safe.
    """
    return age >= _RECENT and any(departure.lives for departure in departures)


def in_question(
    binding: Binding,
    desired: Desired,
    observed: Observed,
    changing: Set[str],
    age: float,
    drift_period: float,
) -> dict[str, Target] | None:
    """The targets to ask about, or None for the whole group, which was last read `age` seconds ago.

    Parsing a large group's answer is most of what a reconcile costs.
    """
    if age > 0.85 * drift_period or binding.spec.target_group_protocol in QUIC_PROTOCOLS:
        return None
    names = (desired.names - observed.healthy) | changing | {backend.target.name for backend in desired.gated}
    # Include a few healthy targets, to notice if the whole group has failed.
    names.update(islice((name for name in observed.healthy if name not in names), _WITNESSES))
    known = {
        name: entry.target
        for name in names
        if (entry := desired.by_name.get(name) or observed.listed.get(name))
    }
    worthwhile = 0 < len(names) <= min(_MOST_ASKED, len(observed.listed) - _FEWEST_SPARED)
    return known if worthwhile and len(known) == len(names) else None


def is_surprising(before: Observed, after: Observed, asked: Iterable[str]) -> bool:
    """Whether a partial read shows that a healthy target failed, so the rest should be read too."""
    return any(name in before.healthy and name not in after.healthy for name in asked)


def waits_out(snapshot: Snapshot, failing_for: float) -> bool:
    """Whether a transient read failure is just retried, instead of planned around and reported."""
    binding = snapshot.binding
    gates_to_release = snapshot.cleaning_up and any(not pod.has(binding.gate) for pod in snapshot.gated)
    return not binding.deleting and not gates_to_release and failing_for <= OUTAGE
