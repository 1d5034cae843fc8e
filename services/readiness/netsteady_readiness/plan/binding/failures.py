"""How a binding's plan works around the writes that were refused.

One bad target fails its whole call. So a refused batch is split until each bad target is alone, and those
targets are retried periodically.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from netsteady.model.errors import RemoteError
from netsteady.plan.refusals import Refusal

REGISTER, DEREGISTER = "RegisterTargets", "DeregisterTargets"
BATCH = 200
# These two keep a group that refuses everything from spending the whole account's write budget.
_SPLIT_CALLS_PER_RECONCILE = 8
_RETRIES_PER_INTERVAL = 5
_ABOUT_TARGETS = ("InvalidTarget", "TooManyRegistrationsForTargetId", "ValidationError")
_ZONE_DEMAND = "you must specify an Availability Zone"


class Item(NamedTuple):
    """What a refusal is remembered under."""

    action: str
    target: str = ""  # empty if the whole call failed


ROOM = Item(REGISTER, "room")  # no API reports a group's remaining quota, so we find it by halving the batch
ZONES = Item("", "zones")  # until this is due, send a real zone instead of `all`


@dataclass(frozen=True, slots=True)
class Failures:
    refusals: Mapping[Item, Refusal] = field(default_factory=dict)  # least recently tried first

    @property
    def room(self) -> int | None:
        """How many new targets to try at once, if the group is near its quota."""
        return self.refusals[ROOM].batch if ROOM in self.refusals else None

    @property
    def full(self) -> Refusal | None:
        return self.refusals[ROOM] if self.room == 0 else None

    @property
    def zonal(self) -> bool:
        return ZONES in self.refusals and not self.refusals[ZONES].due

    def of_call(self, action: str) -> Refusal | None:
        return self.refusals.get(Item(action))

    def alone(self, action: str) -> dict[str, Refusal]:
        """The refusals that no smaller batch would avoid, by target."""
        of_action = ((item.target, found) for item, found in self.refusals.items() if item.action == action)
        return {name: refusal for name, refusal in of_action if name and not refusal.batch}

    def due(self, action: str, names: Collection[str]) -> list[str]:
        refused = self.alone(action)
        rested = all(refusal.due for refusal in refused.values())
        return [name for name in refused if name in names][:_RETRIES_PER_INTERVAL] if rested else []

    def batches(self, action: str, names: Sequence[str]) -> list[list[str]]:
        """The batches for this reconcile. Split batches beyond the limit wait for the next."""
        by_size = defaultdict(list)
        for name in names:
            refusal = self.refusals.get(Item(action, name))
            by_size[refusal.batch if refusal else BATCH].append(name)
        clean = _chunks(by_size.pop(BATCH, []), BATCH)
        suspect = [batch for size in sorted(by_size, reverse=True) for batch in _chunks(by_size[size], size)]
        return clean + suspect[:_SPLIT_CALLS_PER_RECONCILE]

    def blame(self, action: str, names: Sequence[str], error: RemoteError, *, role: bool) -> dict[Item, int]:
        """What a refused call teaches, each item with its next batch size. Empty if no target is to blame."""
        if action == REGISTER and _ZONE_DEMAND in error.message and not (role or self.zonal):
            return {ZONES: 0}
        if action == REGISTER and error.code == "TooManyTargets":
            return {ROOM: min(len(names) // 2, BATCH if self.room is None else self.room)}
        if error.code not in _ABOUT_TARGETS:
            return {}
        if len(names) == 1:
            return {Item(action, names[0]): 0}
        quoted = set(re.findall(r"[\w.:-]*\w", error.message))
        blamed = [name for name in names if name.rsplit(":", 2 if ":0x" in name else 1)[0] in quoted]
        return {Item(action, name): 1 if blamed else (len(names) + 1) // 2 for name in blamed or names}


def _chunks(names: list[str], size: int) -> list[list[str]]:
    return [names[start : start + size] for start in range(0, len(names), size)]
