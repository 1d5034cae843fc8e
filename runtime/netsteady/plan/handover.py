"""Make before break: what serves stays until its replacement is healthy, within a bound."""

from collections.abc import Iterable

from netsteady.model.keys import Key
from netsteady.plan import BoundedWait

_PODS_CONFIRMED = 10


def handover(
    name: str, what: str, limit: float, *, serving: bool, replacement_desired: bool, replacement_healthy: bool
) -> BoundedWait | None:
    """The wait for a write that would take the last healthy backends away, or None if it may go now.

    Never ask this about a pod that has gone or is terminating: its address may be reused.
    With no replacement wanted there is nothing to wait for, and a `limit` of 0 turns the rule off.
    """
    waits = limit > 0 and serving and replacement_desired and not replacement_healthy
    return BoundedWait(name, what, limit) if waits else None


def pods_to_confirm(pods: Iterable[Key | None]) -> tuple[Key, ...]:
    """Of pods that left a Service without terminating and that the cache lacks, as when its watch is late.

    A few show whether it is, and reading them all would delay the deregistration of those that have gone.
    """
    return tuple(sorted(set(filter(None, pods)))[:_PODS_CONFIRMED])
