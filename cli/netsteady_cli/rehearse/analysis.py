"""Which step of a pod's replacement lost requests, and which setting would not have. Pure.

Times are seconds on one clock. Failures come in bursts, and a burst is blamed on what happened as it began.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import asdict

from netsteady.model.pods import DRAIN_DELAY
from netsteady_cli.options import Report

_SLACK = 1  # seconds by which a step may be seen late
_LEAST_MARGIN = 5


class WayOut(StrEnum):
    EVICTED = "evicted"
    DELETED = "deleted"  # by a restart
    DEREGISTERED = "deregistered"
    SLEEP_ENDED = "sleep ended"
    ENDED = "container ended"


class WayIn(StrEnum):
    CREATED = "created"
    STARTED = "started"
    REGISTERED = "registered"
    GATE_OPEN = "gate open"
    READY = "Ready"


class Request(NamedTuple):
    sent: float
    ended: float
    error: str  # empty if it was served


@dataclass(frozen=True, slots=True)
class PodFacts:
    name: str
    steps: Mapping[str, float]
    sleep: int | None = 0  # its shortest preStop sleep; None for a hook of unknown length
    own_hook: bool = False  # a container has a hook that the drain delay cannot lengthen
    grace: int = 30
    gated: bool = True

    @property
    def removed(self) -> float | None:
        return self.steps.get(WayOut.EVICTED, self.steps.get(WayOut.DELETED))


@dataclass(frozen=True, slots=True)
class Replacement:
    began: float
    old: PodFacts
    new: PodFacts | None
    requests: Sequence[Request]
    quiet: float  # a gap this long between failures ends a burst
    writes_known: bool  # whether netsteady's record of writes could be read


class _Blame(Report, frozen=True):
    cause: str
    message: str
    fix: str
    lag_seconds: float | None = None  # from the deregistration, or else the eviction, to the last failure
    drain_delay_seconds: int | None = None


class Loss(_Blame, frozen=True, kw_only=True):
    failed: int
    first: float  # this and `last` count from the start of the replacement
    last: float
    errors: dict[str, int]


def quiet_period(replicas: int, rate: int) -> float:
    """Long enough for each pod to be sent ten requests, so that a dead one is all but sure to be hit."""
    return max(3, 10 * replicas / rate)


def losses(replacement: Replacement) -> list[Loss]:
    return [
        Loss(
            failed=len(burst),
            first=round(burst[0].sent - replacement.began, 1),
            last=round(burst[-1].sent - replacement.began, 1),
            errors=dict(Counter(request.error for request in burst).most_common()),
            **asdict(_blame(replacement, burst)),
        )
        for burst in _bursts(replacement)
    ]


def _bursts(replacement: Replacement) -> list[list[Request]]:
    bursts: list[list[Request]] = []
    for request in sorted(request for request in replacement.requests if request.error):
        if not bursts or request.sent - bursts[-1][-1].sent > replacement.quiet:
            bursts.append([])
        bursts[-1].append(request)
    return bursts


def _blame(replacement: Replacement, burst: Sequence[Request]) -> _Blame:
    old, new, first = replacement.old, replacement.new, burst[0]
    removed = old.removed if old.removed is not None and first.ended >= old.removed - _SLACK else None
    if removed is not None:
        # A server stops listening at some point between its SIGTERM and its end.
        signalled = removed + min(old.sleep or 0, old.grace)
        ended = old.steps.get(WayOut.ENDED, math.inf)
        if first.ended >= signalled - _SLACK and first.sent <= ended + replacement.quiet:
            return _stopped_early(replacement, removed, burst[-1].sent)
        if new and not new.gated and WayOut.DELETED in old.steps:
            return _Blame(
                "no-gate",
                f"{old.name} was taken out as soon as {new.name} was Ready, and {new.name} has no readiness "
                "gate to make that wait for the load balancer.",
                "`netsteady doctor` says why the workload's pods get no gate.",
            )
    if new and first.ended >= new.steps.get(WayIn.REGISTERED, new.steps.get(WayIn.STARTED, math.inf)):
        return _Blame(
            "new-pod",
            f"The failures began as {new.name} came into service, and not when {old.name} stopped.",
            "Make the target group's health check and the readiness probe pass only once the pod can serve. "
            f"If the log of {new.name} shows no errors, the other pods were overloaded: add a replica.",
        )
    if removed is not None:
        return _Blame(
            "capacity",
            f"The failures began after {old.name} was taken out, before a new pod could get requests.",
            "Check that the other pods are healthy in every zone, and can carry the load without it.",
        )
    return _Blame(
        "unrelated",
        "The failures began before any pod had come or gone.",
        "Mend the URL's own failures first; `netsteady status` may name them.",
    )


def _stopped_early(replacement: Replacement, removed: float, last_failure: float) -> _Blame:
    old, new = replacement.old, replacement.new
    needed, deregistered = max(0, last_failure - removed), old.steps.get(WayOut.DEREGISTERED)
    # netsteady deregisters within a second. A much later call is what to mend, whatever the lag after it.
    if deregistered is not None and deregistered - removed > max(_LEAST_MARGIN, needed / 2):
        return _Blame(
            "deregistered-late",
            f"{old.name} was deregistered only {deregistered - removed:.0f} s after its deletion began, "
            f"and {_slept(old)}.",
            "`netsteady status` shows a freeze, a missing leader or AWS's errors, any of which delays that.",
        )
    lag = round(max(0, last_failure - (removed if deregistered is None else deregistered)), 1)
    since = "its deletion began" if deregistered is None else "its deregistration"
    message = f"Requests still reached {old.name} {lag:.0f} s after {since}, and {_slept(old)}."
    if deregistered is None and replacement.writes_known:
        message += " netsteady recorded no deregistration of it."
    delay = 5 * math.ceil((needed + max(_LEAST_MARGIN, needed / 5)) / 5)
    if new and min(new.sleep or 0, new.grace) >= delay:
        fix = f"{new.name} already sleeps {new.sleep} s. Replace the pods that are older, and rehearse again."
    elif old.sleep and old.grace < old.sleep and delay <= old.sleep:
        fix = f"Raise terminationGracePeriodSeconds above {old.sleep}."
    elif old.own_hook:
        fix = (
            f"Make the pod's own preStop hook last at least {delay} s, within its grace period: netsteady "
            "cannot lengthen that hook."
        )
    else:
        fix = (
            f"Set the annotation {DRAIN_DELAY} to at least {delay}s, on the pod template or the namespace. "
            "It applies to pods that are created from then on."
        )
    return _Blame("drain-delay", message, fix, lag, delay)


def _slept(pod: PodFacts) -> str:
    if pod.sleep is None:
        return "its preStop hook ended before that"
    if pod.grace < pod.sleep:
        return f"its grace period cut its sleep to {pod.grace} s"
    return f"it slept {pod.sleep} s" if pod.sleep else "it has no preStop sleep"
