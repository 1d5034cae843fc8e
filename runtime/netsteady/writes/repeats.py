"""Notices a second writer: we keep having to make the same change to the same thing.

A change that we reverse ourselves, as for a flapping pod, puts a different write in between, which resets the
count.
"""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from netsteady.base.backoff import doubling
from netsteady.model.keys import Key
from netsteady.plan import Write, payload

THRESHOLD = 4  # consecutive reconciles with the same writes
_WINDOW = 900  # seconds; a longer gap starts the count again
_LONGEST_PAUSE = 60
_LINGER = 30
_REMEMBERED_TARGETS = 4096
_VOLATILE = frozenset({"resourceVersion", "lastTransitionTime", "lastProbeTime", "clientToken"})


@dataclass(slots=True)
class Run:
    """One target's latest writes, and how many times in a row they were the same."""

    key: Key
    writes: list[Write]
    at: float
    count: int = 1
    gap: float = 0  # seconds since the previous repeat

    @property
    def resume_at(self) -> float:
        return self.at + doubling(1, _LONGEST_PAUSE, self.count - THRESHOLD)

    def is_current(self, now: float) -> bool:
        """False once the next repeat is overdue: the other writer has presumably stopped."""
        return now < self.resume_at + 2 * self.gap + _LINGER


class Repeats:
    def __init__(self) -> None:
        self._runs: OrderedDict[str, Run] = OrderedDict()
        self._contested: dict[str, Run] = {}

    def applied(self, key: Key, writes: Iterable[Write], now: float) -> None:
        """Note what one reconcile changed."""
        by_target: dict[str, list[Write]] = {}
        for write in writes:
            if write.action == "RemoveFinalizer":  # a new object with the same name starts a new count
                self._forget(key)
                return
            if not write.repeatable:
                by_target.setdefault(write.target, []).append(write)
        for target, made in by_target.items():
            last, run = self._runs.pop(target, None), Run(key, made, now)
            if last and now - last.at < _WINDOW and _same_changes(last.writes, made):
                run.count, run.gap = last.count + 1, now - last.at
            self._runs[target] = run
            self._contested.pop(target, None)
            if run.count >= THRESHOLD:
                self._contested[target] = run
        while len(self._runs) > _REMEMBERED_TARGETS:
            self._runs.popitem(last=False)

    def _forget(self, key: Key) -> None:
        for target, run in list(self._runs.items()):
            if key in (run.key, *run.writes[0].owners):
                del self._runs[target]
                self._contested.pop(target, None)

    def contested(self, now: float) -> Mapping[str, Run]:
        """The runs that show an active second writer, by target."""
        self._contested = {target: run for target, run in self._contested.items() if run.is_current(now)}
        return self._contested

    def resume_at(self, write: Write, now: float) -> float | None:
        """When this write may be sent again, if not now."""
        run = self._contested.get(write.target) if self._contested else None
        backing_off = run and run.resume_at > now and _change(write) in map(_change, run.writes)
        return run.resume_at if run and backing_off else None


def _same_changes(some: list[Write], others: list[Write]) -> bool:
    return sorted(map(_change, some)) == sorted(map(_change, others))


def _change(write: Write) -> str:
    return repr((write.action, _steady(payload(write))))


def _steady(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _steady(inner) for name, inner in value.items() if name not in _VOLATILE}
    return [_steady(inner) for inner in value] if isinstance(value, list | tuple) else value
