"""Whether a Lease that belongs to somebody else is being renewed."""

from dataclasses import dataclass
from datetime import datetime

from netsteady.model.objects import Model

_USUAL_DURATION = 15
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
    # A stopped controller leaves its Lease held. Without this, every later start of ours would sit it out.
    age = epoch - lease.spec.renew_time.timestamp() - _CLOCK_SKEW if lease.spec.renew_time else 0
    return Sighting(lease.spec, clock - max(0, age))


def is_alive(sighting: Sighting, clock: float) -> bool:
    # Twice the duration, since its own standby takes a little over one to step in.
    patience = 2 * (sighting.spec.lease_duration_seconds or _USUAL_DURATION)
    return bool(sighting.spec.holder_identity) and clock - sighting.renewed < patience
