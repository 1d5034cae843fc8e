"""What one reconcile of a binding leaves for the next. Losing it costs calls, and changes no outcome."""

import copy
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from netsteady.aws.expectations import Expectations
from netsteady.model.errors import RemoteError
from netsteady_readiness.model import Version
from netsteady_readiness.plan.binding.failures import Failures
from netsteady_readiness.plan.group import DRAINING, REGISTERING, Listed, Observed, Target
from netsteady_readiness.plan.pacing import SAMPLES, Window

READ_LAG = 20  # seconds after which we trust a read that does not show our write


@dataclass(slots=True)
class Memory:
    """Times are on the monotonic clock."""

    version: Version
    observed: Observed | RemoteError | None = None
    read_at: float = 0  # when the latest read began
    failures: Failures = field(default_factory=Failures)
    settled_on: int | None = None  # the desired targets' hash, if the last reconcile had nothing to do
    failing_since: float | None = None  # when reads began to fail with transient errors
    due_at: float = 0  # when the group is read next
    whole_at: float = 0  # when all of it was last read
    wrote_at: float | None = None  # the first write since the latest read
    unsure_until: float = 0  # a write whose reply was lost may show until then
    active_at: float = -math.inf  # when it last had a target to change or to wait for
    expected: Expectations[str, Listed] = field(
        default_factory=lambda: Expectations(READ_LAG, clock=time.monotonic)
    )
    registered: dict[str, float] = field(default_factory=dict)  # when, for each that is not healthy yet
    took: tuple[Window, ...] = ()  # how long the latest registrations took to turn healthy
    counts_from: Mapping[str, float] = field(default_factory=dict)  # see `Group.counts_from`
    ledger: frozenset[str] = frozenset()  # as last seen or written

    @property
    def age(self) -> float:
        return time.monotonic() - self.read_at

    @property
    def read_time(self) -> datetime:
        return datetime.fromtimestamp(time.time() - self.age, UTC)

    def copy(self) -> "Memory":
        return replace(self, expected=copy.deepcopy(self.expected), registered=dict(self.registered))

    def edited(self, version: Version) -> "Memory":
        """The memory for an edited binding: refusals are forgotten, but unconfirmed writes are kept."""
        failures = Failures(unseen=self.failures.unseen, zonal_until=self.failures.zonal_until)
        return replace(self, version=version, observed=None, failures=failures, settled_on=None)

    def wrote(self, described: Sequence[Mapping[str, Any]], *, adding: bool) -> None:
        """Overlay a write that AWS accepted on this read and later ones, until a read shows it."""
        before = self.observed if isinstance(self.observed, Observed) else Observed({})
        after, now = before.after(described, REGISTERING if adding else DRAINING), time.monotonic()
        for name in (Target.from_description(description).name for description in described):
            earlier = before.listed.get(name)
            self.expected.expect(name, after.listed[name], _is_in if adding else _is_out, before=earlier)
            self.registered.pop(name, None)
            if adding and earlier is None:  # a re-registered target is polled soon, to spot stale reads
                self.registered[name] = now
        self.observed = after if before is self.observed else None
        self.wrote_at = self.wrote_at or now

    def read(
        self,
        found: Mapping[str, Listed],
        asked: Iterable[str] | None,
        began: float,
        covers: frozenset[tuple[str, str]],
    ) -> Observed:
        """Record a read of the `asked` targets, or of the whole group if that is None."""
        if asked is None:
            listed, self.whole_at = self.expected.overlay(found, began), began
        else:
            listed = dict(self.observed.listed) if isinstance(self.observed, Observed) else {}
            for name in asked:
                listed.pop(name, None)
                if entry := self.expected.overlay_one(name, found.get(name), began):
                    listed[name] = entry
        observed = Observed(listed, covers, amended=bool(self.expected.pending) or began < self.unsure_until)
        self._time_health(observed, began)
        self.observed, self.read_at, self.wrote_at = observed, began, None
        return observed

    def _time_health(self, observed: Observed, began: float) -> None:
        if turned := [at for name, at in self.registered.items() if name in observed.healthy]:
            at = max(turned)
            self.took = (*self.took, Window(max(0, self.read_at - at), began - at))[-SAMPLES:]
        self.registered = {name: at for name, at in self.registered.items() if name in observed.troubled}


def _is_in(found: Listed | None) -> bool:
    return found is not None and found.present


def _is_out(found: Listed | None) -> bool:
    return not _is_in(found)
