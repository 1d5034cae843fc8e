"""How soon a group is read again. AWS sends no events, and its allowance of reads is small."""

from dataclasses import dataclass, field

from netsteady.model.keys import Key

_FASTEST_POLL = 1.0
# A gate is polled at this fraction of the time it has waited. A healthy target is then noticed within
# about 1% of the time that it took, and a pod that is stuck for good stops costing much.
_PATIENCE = 0.01
_POLL_SHARE, _DRIFT_SHARE = 0.6, 0.25


@dataclass(slots=True)
class Pacing:
    reads_per_second: float
    retry_interval: float
    drift_period: float
    _demands: dict[Key, float] = field(default_factory=dict)  # polls a second, by binding
    _demand: float = 0  # their sum

    def poll(self, waited: float) -> float:
        """Seconds between reads for a group whose newest closed gate has waited this long."""
        stretch = max(1, self._demand / (self.reads_per_second * _POLL_SHARE))
        return min(self.retry_interval, self._unhindered(waited) * stretch)

    def drift(self, groups: int) -> float:
        return max(self.drift_period, groups / (self.reads_per_second * _DRIFT_SHARE))

    @property
    def freshness(self) -> float:
        """How long a reading serves in place of a new one, so that a burst of changes costs one read."""
        return 0.9 * min(self.poll(0), self.drift_period)

    def polling(self, key: Key, waited: float | None) -> None:
        """Count a binding among those that share the polls, or with None, no longer."""
        self._demand -= self._demands.pop(key, 0)
        if waited is not None:
            self._demands[key] = 1 / self._unhindered(waited)
            self._demand += self._demands[key]

    def _unhindered(self, waited: float) -> float:
        return min(self.retry_interval, max(_FASTEST_POLL, waited * _PATIENCE))
