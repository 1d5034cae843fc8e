"""Make before break: what serves stays until its replacement is healthy, within a bound."""

from netsteady.plan import BoundedWait


def handover(
    name: str, what: str, limit: float, *, serving: bool, replacement_wanted: bool, replacement_healthy: bool
) -> BoundedWait | None:
    """The wait for a write that would take the last healthy backends away, or None if it may go now.

    Never ask this about a pod that has gone or is terminating: its address may be reused.
    With no replacement wanted there is nothing to wait for, and a `limit` of 0 turns the rule off.
    """
    waits = limit > 0 and serving and replacement_wanted and not replacement_healthy
    return BoundedWait(name, what, limit) if waits else None
