"""What a planner is told of a target group. `targets.TargetCache` makes these."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


@dataclass(frozen=True, slots=True)
class Listing(Generic[K, V]):
    """A group's targets as last read, with our unconfirmed writes applied. Times are monotonic."""

    targets: Mapping[K, V] = field(default_factory=dict)
    read_at: float = 0  # when the latest read began
    whole_at: float = 0  # the same, for the latest read of the whole group
    wrote_at: float | None = None  # the first accepted write since `read_at`
    pending: Set[K] = frozenset()  # accepted writes that no read has shown
    may_appear: Set[K] = frozenset()  # registrations that are being sent, or whose reply was lost
    unsettled: bool = False  # the latest read lacked a write of ours, or may have
    inherited_until: float = 0  # if set, a read that begins earlier may lack the previous leader's writes
