"""Remembers which of a binding's writes AWS refused, so that the next plan works around them.

One bad target fails its whole call. So a refused batch is split until each bad target is alone, and those
targets are retried periodically.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from netsteady.model.errors import RemoteError

BATCH = 200
# These two keep a group that refuses everything from spending the whole account's write budget.
_SPLIT_CALLS_PER_RECONCILE = 8
_RETRIES_PER_INTERVAL = 5
_ABOUT_TARGETS = ("InvalidTarget", "TooManyRegistrationsForTargetId", "ValidationError")
_ZONE_DEMAND = "you must specify an Availability Zone"
_ZONE_MEMORY = 3600
_UNSEEN_TIMEOUT = 20


@dataclass(slots=True)
class Refusals:
    """Refused registrations, or refused deregistrations, by target name."""

    refused: dict[str, RemoteError] = field(default_factory=dict)  # least recently tried first
    batch_size: dict[str, int] = field(default_factory=dict)
    retry_at: float = 0

    def batches(self, names: Sequence[str]) -> list[list[str]]:
        """The batches for this reconcile. Split batches beyond the limit wait for the next."""
        by_size = defaultdict(list)
        for name in names:
            by_size[self.batch_size.get(name, BATCH)].append(name)
        clean = _chunks(by_size.pop(BATCH, []), BATCH)
        suspect = [batch for size in sorted(by_size, reverse=True) for batch in _chunks(by_size[size], size)]
        return clean + suspect[:_SPLIT_CALLS_PER_RECONCILE]

    def due(self, names: Collection[str], now: float) -> list[str]:
        waiting = [name for name in self.refused if name in names]
        return waiting[:_RETRIES_PER_INTERVAL] if now >= self.retry_at else []

    def refuse(self, names: Sequence[str], error: RemoteError, retry_at: float) -> bool:
        """Record a refusal, and return True, if the error is one that individual targets can cause."""
        if error.code not in _ABOUT_TARGETS:
            return False
        if len(names) == 1:
            self.refused.pop(names[0], None)
            self.refused[names[0]], self.retry_at = error, retry_at
            return True
        quoted = set(re.findall(r"[\w.:-]*\w", error.message))
        blamed = [name for name in names if name.rsplit(":", 2 if ":0x" in name else 1)[0] in quoted]
        self.batch_size |= dict.fromkeys(blamed, 1) or dict.fromkeys(names, (len(names) + 1) // 2)
        return True

    def accept(self, names: Sequence[str]) -> None:
        for name in names:
            self.batch_size.pop(name, None)
            if self.refused.pop(name, None):
                self.retry_at = 0  # the others may now succeed too

    def keep_only(self, names: Collection[str]) -> None:
        self.refused = {name: error for name, error in self.refused.items() if name in names}
        self.batch_size = {name: size for name, size in self.batch_size.items() if name in names}


@dataclass(slots=True)
class Failures:
    """Times are in seconds on the clock of the snapshot."""

    additions: Refusals = field(default_factory=Refusals)
    removals: Refusals = field(default_factory=Refusals)
    # No API reports a group's remaining quota, so we find it by halving the batch.
    room: int | None = None
    full: RemoteError | None = None
    full_until: float = 0
    zonal_until: float = 0  # until then, send a real zone instead of `all`
    # Registrations that no read has shown yet, each with its deadline.
    unseen: dict[str, float] = field(default_factory=dict)
    failures: dict[str, RemoteError] = field(default_factory=dict)  # any other failed write, by action

    def registered(self, names: Sequence[str], now: float) -> None:
        self.additions.accept(names)
        self.may_have_registered(names, now)
        if self.full:
            self.room = self.full = None

    def may_have_registered(self, names: Sequence[str], now: float) -> None:
        self.unseen |= dict.fromkeys(names, now + _UNSEEN_TIMEOUT)

    def deregistered(self, names: Sequence[str]) -> None:
        self.removals.accept(names)
        for name in names:
            self.unseen.pop(name, None)

    def registration_refused(
        self, names: Sequence[str], error: RemoteError, now: float, interval: float, *, may_use_zones: bool
    ) -> bool:
        """Returns whether the next plan can work around the refusal."""
        if may_use_zones and _ZONE_DEMAND in error.message and now >= self.zonal_until:
            self.zonal_until = now + _ZONE_MEMORY
            return True
        if error.code != "TooManyTargets":
            return self.additions.refuse(names, error, now + interval)
        if len(names) > 1:
            self.room = min(len(names) // 2, self.room or BATCH)
        else:
            self.full = error
            self.full_until = self.additions.retry_at = now + interval
        return True

    def keep_only(
        self, absent: Collection[str], surplus: Collection[str], shown: Collection[str], now: float
    ) -> None:
        """Forget refusals of targets that need no change, and registrations that AWS now lists."""
        self.unseen = {
            name: until for name, until in self.unseen.items() if until > now and name not in shown
        }
        self.additions.keep_only(absent)
        self.removals.keep_only(surplus)
        if not absent:
            self.room = self.full = None


def _chunks(names: list[str], size: int) -> list[list[str]]:
    return [names[start : start + size] for start in range(0, len(names), size)]
