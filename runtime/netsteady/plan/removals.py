"""The one rule for taking targets out of a group: none that serves goes until others serve in its place,
unless its pod has gone or a person approves.

| Why the target is not desired                  | It goes                                                   |
| ---------------------------------------------- | --------------------------------------------------------- |
| Its pod has gone, is terminating or has moved  | At once                                                   |
| It does not serve                              | At once                                                   |
| Its pod is not ready                           | Once any desired target is healthy, or if none is desired |
| Its node is marked for removal                 | Once any desired target is healthy                        |
| Its node has lost the API server               | Once AWS calls it unhealthy                               |
| A selector, port or backend no longer picks it | As fast as desired targets turn healthy, zone by zone     |
| The same, and no target is desired             | When the brake lets it                                    |
"""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

from netsteady.model.keys import Key
from netsteady.model.resources import PODS
from netsteady.plan import Wait

T = TypeVar("T", bound=Hashable)

NO_PODS_SELECTED = "its Service no longer selects the pods that serve, and selects no others"
_PODS_CONFIRMED = 10  # a few reads show whether the watch lags; more would delay the deregistration
_SHARE_FREED = 10  # a full group drops one old target in this many, to make room


class Reason(Enum):
    GONE = auto()  # the pod is gone, terminating or has a new address; the old one may be reused
    UNKNOWN = auto()  # someone else registered the target, or its pod went while no replica ran
    UNREADY = auto()
    MARKED = auto()  # its node is about to be removed
    UNREACHABLE = auto()  # the node controller marked the pod not ready because its kubelet is silent
    DESELECTED = auto()  # no longer selected, but still able to serve


class Departure(NamedTuple):
    """Why a target is no longer desired."""

    reason: Reason = Reason.UNKNOWN
    key: Key | None = None  # of its pod or node
    presumed: bool = False  # GONE only because the cache lacks the pod

    @property
    def lives(self) -> bool:
        return self.reason not in (Reason.GONE, Reason.UNKNOWN)

    @property
    def pod(self) -> Key | None:
        return self.key if self.key and self.key.kind == PODS.kind else None


class State(Enum):
    ABSENT = auto()  # desired, and not registered yet
    CHECKING = auto()
    HEALTHY = auto()
    UNCHECKED = auto()  # the group has no health checks, so it gets requests at once
    UNHEALTHY = auto()  # it gets requests only while no target is healthy
    IDLE = auto()  # it gets none, and that will not change by itself
    UNKNOWN = auto()  # AWS does not know


SERVING = (State.HEALTHY, State.UNCHECKED)
_NO_VERDICT = (State.ABSENT, State.CHECKING, State.UNKNOWN)


@dataclass(frozen=True, slots=True, kw_only=True)
class Group(Generic[T]):
    desired: Mapping[T, State]
    surplus: Mapping[T, State]  # registered, ours to remove, and not desired
    departures: Mapping[T, Departure]  # of the surplus
    zones: Mapping[T, str] = field(default_factory=dict)
    unready: bool = False  # the Service also selects pods that are not ready
    full: bool = False  # desired targets wait for room, and no draining one is about to make any
    # From the previous plan: when each replacement target starts to count as serving.
    counts_from: Mapping[T, float] = field(default_factory=dict)


class Timing(NamedTuple):
    now: float
    timeout: float  # 0 turns handovers off
    overlap: float  # AWS calls a target healthy a little before every node of the load balancer sends to it
    unchecked: float = 0  # the overlap for a target without health checks


@dataclass(frozen=True, slots=True)
class Removals(Generic[T]):
    """Surplus targets that are in none of these sets are deregistered now."""

    stay: Set[T] = frozenset()  # no write is planned for them
    waiting: Set[T] = frozenset()  # held until `wait` ends
    braked: Set[T] = frozenset()  # held by the brake: no target would replace them
    unconfirmed: Set[T] = frozenset()  # they go once a direct read agrees that `pods` have gone
    pods: tuple[Key, ...] = ()
    wait: Wait | None = None
    counts_from: Mapping[T, float] = field(default_factory=dict)  # for the next plan

    @property
    def kept(self) -> set[T]:
        return {*self.stay, *self.waiting, *self.braked}

    def next_change(self, now: float) -> float:
        return min((at for at in self.counts_from.values() if at > now), default=math.inf)


def removals(group: Group[T], timing: Timing, name: str = "targets") -> Removals[T]:
    """Decide which surplus targets stay. `name` tells apart the waits of one key's groups."""
    serving, failing_open = _serving(group)
    by_reason = {
        reason: {target for target in serving if group.departures[target].reason is reason}
        for reason in Reason
    }
    counts_from = _counts_from(group, timing)
    desired = {
        target: State.CHECKING if state in SERVING and counts_from.get(target, 0) > timing.now else state
        for target, state in group.desired.items()
    }
    needed = not any(state in SERVING for state in desired.values())
    stay = {target for target in by_reason[Reason.UNREACHABLE] if group.surplus[target] is State.HEALTHY}
    stay |= by_reason[Reason.MARKED] if needed and not failing_open else set()
    presumed = {target for target in by_reason[Reason.GONE] if group.departures[target].presumed and needed}
    pods = pods_to_confirm(group.departures[target] for target in presumed)
    old = by_reason[Reason.DESELECTED]
    if not desired and not group.unready:
        return Removals(stay, braked=old, unconfirmed=presumed, pods=pods)
    waiting = _to_keep(old, desired, group, failing_open)
    if desired and not takes_over(desired.values(), failing_open) and needed:
        waiting |= by_reason[Reason.UNREADY]
    if not waiting or not timing.timeout:
        marked = counts_from if stay & by_reason[Reason.MARKED] else {}
        return Removals(stay, unconfirmed=presumed, pods=pods, counts_from=marked)
    wait = Wait(name, "the new targets to turn healthy", timing.timeout)
    return Removals(stay, waiting, unconfirmed=presumed, pods=pods, wait=wait, counts_from=counts_from)


def pods_to_confirm(departures: Iterable[Departure]) -> tuple[Key, ...]:
    pods = {departure.pod for departure in departures if departure.presumed and departure.pod}
    return tuple(sorted(pods)[:_PODS_CONFIRMED])


def takes_over(states: Collection[State], failing_open: bool) -> bool:
    """Whether targets in these states may take all traffic. The bar is lower if the old ones fail open."""
    if not states or any(state in _NO_VERDICT for state in states):
        return False
    healthy = sum(state in SERVING for state in states)
    return 2 * healthy >= len(states) or (failing_open and (healthy > 0 or State.UNHEALTHY in states))


def _serving(group: Group[T]) -> tuple[list[T], bool]:
    """The surplus that gets requests, and whether that is only because no target at all is healthy."""
    failing_open = not any(state in SERVING for state in (*group.desired.values(), *group.surplus.values()))
    states = (*SERVING, State.UNKNOWN, *([State.UNHEALTHY] if failing_open else []))
    serving = [target for target, state in group.surplus.items() if state in states]
    return serving, failing_open and State.UNKNOWN not in group.surplus.values()


def _counts_from(group: Group[T], timing: Timing) -> dict[T, float]:
    delays = {State.HEALTHY: timing.overlap, State.UNCHECKED: max(timing.overlap, timing.unchecked)}
    return {
        target: min(group.counts_from[target], timing.now + delays[state]) if state in SERVING else math.inf
        for target, state in group.desired.items()
        if state not in SERVING or target in group.counts_from
    }


def _to_keep(old: set[T], desired: Mapping[T, State], group: Group[T], failing_open: bool) -> set[T]:
    if not old or takes_over(desired.values(), failing_open):
        return set()
    ordered, states = sorted(old, key=str), Counter(desired.values())
    healthy = {target for target, state in desired.items() if state in SERVING}
    if group.full and not states[State.CHECKING] and len(healthy) >= states[State.UNHEALTHY]:
        freed = max(1, len(ordered) // _SHARE_FREED) if healthy or ordered[1:] else 0
        return set(ordered[freed:])
    if not healthy:
        return old
    # By default a Network Load Balancer serves each zone from that zone's targets alone.
    starting = {group.zones.get(target) for target, state in desired.items() if state in _NO_VERDICT}
    bare = starting - {group.zones.get(target) for target in healthy} - {None, ""}
    kept = {target for target in old if group.zones.get(target) in bare}
    # After a change of port, a pod that is healthy on the new one has no need of the old.
    moved = set(map(_host, healthy))
    others = sorted(old - kept, key=lambda t: (_host(t) in moved, group.zones.get(t) not in starting, str(t)))
    return kept.union(others[: max(0, len(desired) - len(healthy) - len(kept))])


def _host(target: Hashable) -> str:
    return str(target).rpartition(":")[0] or str(target)
