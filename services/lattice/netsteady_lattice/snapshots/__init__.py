"""Gathers what a planner needs, from the cache and from AWS. Nothing here enqueues or writes."""

import time
from typing import NamedTuple


class Freshness(NamedTuple):
    """Which earlier reads of AWS a snapshot may reuse. Times are on the monotonic clock."""

    began: float  # when the reconcile did
    since: float  # direct reads that began earlier are made again
    listeners_since: float
    list_age: float  # seconds, for the account's lists
    health_age: float = 0  # seconds, for the targets of a group that is not healthy yet

    @classmethod
    def strict(cls, list_age: float) -> "Freshness":
        """Reuses no direct read that began before now."""
        return cls(began := time.monotonic(), began, began, list_age)

    @property
    def allows_cached(self) -> bool:
        return self.since < self.began
