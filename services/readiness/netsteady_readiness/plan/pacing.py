"""How soon a group is read again. AWS sends no events, and its allowance of reads is small."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from netsteady.model.keys import Key
from netsteady_readiness.plan.group import Observed

_FASTEST_POLL = 1.0
# A gate is polled at this fraction of the time it has waited. A healthy target is then noticed within
# about 1% of the time that it took, and a pod that is stuck for good stops costing much.
_TIMEOUT = 0.01
_POLL_SHARE, _DRIFT_SHARE = 0.6, 0.25
_SAMPLES = 5
_CLOSE = 0.3  # seconds between polls around the time when a target should turn healthy
_LONGEST_TRUST = 5  # seconds; the longest pause based on an estimate, which may be wrong
_AGREEMENT = 1


class Window(NamedTuple):
    """Seconds after its registration between which a target turned healthy, or is expected to."""

    earliest: float
    latest: float
    measured: bool = False  # expected from this group's own targets, and not only from its settings


@dataclass(frozen=True, slots=True)
class HealthTimes:
    """How long one binding's new targets take to turn healthy."""

    registered: Mapping[str, float] = field(default_factory=dict)  # when, for each that is not healthy yet
    took: tuple[Window, ...] = ()  # the latest that did
    read_at: float = 0

    def after_write(self, names: Container[str], new: Iterable[str], now: float) -> "HealthTimes":
        others = {name: at for name, at in self.registered.items() if name not in names}
        return replace(self, registered=others | dict.fromkeys(new, now))

    def after_read(self, observed: Observed, read_at: float) -> "HealthTimes":
        took = self.took
        if turned := [at for name, at in self.registered.items() if name in observed.healthy]:
            took = (*took, Window(max(0, self.read_at - max(turned)), read_at - max(turned)))[-_SAMPLES:]
        waiting = {name: at for name, at in self.registered.items() if name in observed.troubled}
        return HealthTimes(waiting, took, read_at)

    def expected(self, checks_take: float | None) -> Window | None:
        """When a new target should turn healthy. None if unknown, as when earlier ones varied widely."""
        if not self.took:
            return Window(checks_take, checks_take + _CLOSE) if checks_take else None
        earliest, latest = max(took.earliest for took in self.took), min(took.latest for took in self.took)
        if earliest > latest + _AGREEMENT:
            return None
        return Window(min(earliest, latest - 2 * _CLOSE), latest, measured=len(self.took) > 1)


@dataclass(slots=True)
class Pacing:
    reads_per_second: float
    retry_interval: float
    drift_period: float
    _demands: dict[Key, float] = field(default_factory=dict)  # polls a second, by binding
    _demand: float = 0  # their sum

    def poll(self, waited: float) -> float:
        """Seconds between reads for a group whose newest closed gate has waited this long."""
        return min(self.retry_interval, self._unhindered(waited) * self._stretch)

    def pause(self, missed: float, expected: Window | None) -> float:
        """Seconds to the next read, for a target last read `missed` seconds after its registration."""
        missed = max(0, missed)
        if expected is None or missed > expected.latest + _AGREEMENT:
            return self.poll(missed)
        earliest, latest, left = expected.earliest, expected.latest, expected.latest - missed
        if left < _CLOSE / 3:
            return min(self.retry_interval, _CLOSE * self._stretch)
        # Each poll inside the window narrows the estimate for the next target.
        step = min(_FASTEST_POLL, max(_CLOSE, (latest - earliest) / 2))
        look = max(missed, earliest) + step - missed
        trust = _LONGEST_TRUST if expected.measured else min(_LONGEST_TRUST, max(2 * _FASTEST_POLL, missed))
        return min(self.retry_interval, left, min(look, trust) * self._stretch)

    @property
    def crowded(self) -> bool:
        return self._stretch > 1

    def drift(self, groups: int) -> float:
        return max(self.drift_period, groups / (self.reads_per_second * _DRIFT_SHARE))

    @property
    def freshness(self) -> float:
        """Seconds for which a read is reused, so that a burst of changes costs one read."""
        return 0.9 * min(self.poll(0), self.drift_period)

    def polling(self, key: Key, waited: float | None) -> None:
        """Add a binding to those that share the polling budget, or remove it if `waited` is None."""
        self._demand -= self._demands.pop(key, 0)
        if waited is not None:
            self._demands[key] = 1 / self._unhindered(waited)
            self._demand += self._demands[key]

    @property
    def _stretch(self) -> float:
        return max(1, self._demand / (self.reads_per_second * _POLL_SHARE))

    def _unhindered(self, waited: float) -> float:
        return min(self.retry_interval, max(_FASTEST_POLL, waited * _TIMEOUT))
