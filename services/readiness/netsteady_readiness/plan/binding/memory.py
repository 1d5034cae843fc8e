"""What one reconcile of a binding leaves for the next. Losing it costs calls, and changes no outcome."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from netsteady_readiness.model import Version
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.group import Listed, Observed
from netsteady_readiness.plan.pacing import HealthTimes


@dataclass(slots=True)
class Memory:
    """Only `BindingReconciler` writes it. Times are on the monotonic clock."""

    version: Version
    due_at: float = 0  # when the group is read next
    active_at: float = -math.inf  # when it last had a target to change or to wait for
    settled_on: int | None = None  # the desired targets' hash, if the last reconcile had nothing to do
    health: HealthTimes = field(default_factory=HealthTimes)
    troubled: Mapping[str, Listed] = field(default_factory=dict)  # as last seen, to log what changes
    counts_from: Mapping[str, float] = field(default_factory=dict)  # see `Group.counts_from`
    ledger: frozenset[str] = frozenset()  # as last seen or written

    def after(self, snapshot: Snapshot) -> "Memory":
        """A copy that has taken in what the snapshot shows."""
        memory, observed = replace(self, version=snapshot.binding.version), snapshot.observed
        if snapshot.ledger:
            memory.ledger = snapshot.ledger.names
        if isinstance(observed, Observed):
            memory.health = self.health.after_read(observed, snapshot.listing.read_at)
            memory.troubled = observed.troubled
        return memory
