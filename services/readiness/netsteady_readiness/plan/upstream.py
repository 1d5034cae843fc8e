"""Whether aws-load-balancer-controller's Lease is being renewed."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime

from netsteady.model.objects import Model

_USUAL_DURATION = 15
_MISSED_RENEWALS = 5  # seconds; the holder renews every two
_POD_IDENTITY = re.compile(r"(.+-)[a-z0-9]{6,10}-[a-z0-9]{5}_[0-9a-f-]{36}")  # a Deployment's pod, and a UUID
_CLOCK_SKEW = 60  # the most that the holder's clock is taken to be behind ours


class LeaseSpec(Model, frozen=True):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    renew_time: datetime | None = None


class Lease(Model, frozen=True):
    spec: LeaseSpec = LeaseSpec()


@dataclass(frozen=True, slots=True)
class Sighting:
    spec: LeaseSpec
    renewed: float  # the latest moment, on our own clock, at which it may have been renewed


def sighted(previous: Sighting | None, lease: Lease, clock: float, epoch: float) -> Sighting:
    """`clock` is monotonic, and `epoch` is the same moment in seconds since 1970."""
    if previous:
        return previous if previous.spec == lease.spec else Sighting(lease.spec, clock)
    # A stopped controller does not release its Lease. Use renewTime, or each start of ours would wait for
    # that Lease to expire.
    age = epoch - lease.spec.renew_time.timestamp() - _CLOCK_SKEW if lease.spec.renew_time else 0
    return Sighting(lease.spec, clock - max(0, age))


def is_alive(sighting: Sighting, clock: float, pods: Callable[[], Iterable[str] | None]) -> bool:
    """`pods` returns the names of the pods in the Lease's namespace, if known."""
    holder, silence = sighting.spec.holder_identity, clock - sighting.renewed
    # Twice the duration, since the holder's standby takes a little over one to step in.
    if not holder or silence >= 2 * (sighting.spec.lease_duration_seconds or _USUAL_DURATION):
        return False
    # The holder does not release its Lease. But once its Deployment has no pod, no standby can take over.
    deployment = _POD_IDENTITY.fullmatch(holder)
    if not deployment or silence < _MISSED_RENEWALS or (names := pods()) is None:
        return True
    return any(name.startswith(deployment[1]) for name in names)
