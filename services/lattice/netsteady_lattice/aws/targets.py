"""Each group's targets as last read, with our writes since then laid over them."""

import time
from dataclasses import dataclass, field

from netsteady.aws.expectations import Expectations
from netsteady.plan import AwsCall, Outcome, Result
from netsteady_lattice.plan.observed import Target, TargetStates

_BOUND = 30.0  # seconds after which we trust a read that does not show our write


@dataclass(slots=True)
class _Group:
    read: TargetStates = field(default_factory=dict)
    began: float = float("-inf")
    expected: Expectations[Target, str] = field(default_factory=lambda: Expectations(_BOUND))
    lagging: bool = False  # the last read did not show all our writes
    doubted_until: float = 0  # after a write that may or may not have landed


class KnownTargets:
    def __init__(self) -> None:
        self._groups: dict[str, _Group] = {}

    def recent(self, group: str, max_age: float) -> TargetStates | None:
        """The last read, or None if it is older than `max_age` or may be wrong."""
        known = self._groups.get(group)
        if known is None or known.began < time.monotonic() - max_age or self.unsettled(group):
            return None
        return known.expected.overlay(known.read, known.began)

    def unsettled(self, group: str) -> bool:
        """Whether a later read may show a write of ours that the last one did not."""
        known = self._groups.get(group)
        return known is not None and (known.lagging or time.monotonic() < known.doubted_until)

    def take_read(self, group: str, read: TargetStates, began: float) -> TargetStates:
        known = self._groups.setdefault(group, _Group())
        states = known.expected.overlay(read, began)
        if began > known.began:
            known.read, known.began, known.lagging = read, began, states != read
        return states

    def learn(self, call: AwsCall, outcome: Outcome) -> None:
        known = self._groups.setdefault(call.params["targetGroupIdentifier"], _Group())
        if outcome.result is Result.UNKNOWN:
            known.doubted_until = time.monotonic() + _BOUND
        if outcome.result is not Result.APPLIED:
            return
        refused = {
            (failure.get("id"), failure.get("port")) for failure in outcome.reply.get("unsuccessful", ())
        }
        before = known.expected.overlay(known.read, known.began)
        for target in {Target(target["id"], target["port"]) for target in call.params["targets"]} - refused:
            if call.operation == "RegisterTargets":
                known.expected.expect(target, "INITIAL", _is_registered, before=before.get(target))
            else:
                known.expected.expect(target, "DRAINING", _is_deregistered, before=before.get(target))

    def prune(self) -> None:
        now = time.monotonic()
        self._groups = {
            id_: known
            for id_, known in self._groups.items()
            if known.expected or now < max(known.began + 2 * _BOUND, known.doubted_until)
        }

    def clear(self) -> None:
        self._groups.clear()


def _is_deregistered(state: str | None) -> bool:
    return state in (None, "DRAINING")


def _is_registered(state: str | None) -> bool:
    return not _is_deregistered(state)
