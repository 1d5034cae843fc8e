"""Applies `plan.removals` to a binding's group, and describes the harm of emptying it."""

from collections.abc import Set

from netsteady.plan import Harm
from netsteady.plan.removals import (
    NO_PODS_SELECTED,
    Departure,
    Group,
    Reason,
    Removals,
    State,
    Timing,
    removals,
)
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.group import Observed


def holds(snapshot: Snapshot, observed: Observed, surplus: Set[str], blocked: Set[str]) -> Removals[str]:
    """`blocked` are the wanted targets that AWS refuses."""
    binding, desired = snapshot.binding, snapshot.desired
    if not surplus or binding.deleting:
        return Removals()
    departures = {name: _departure(snapshot, name) for name in surplus}
    if not any(departure.lives or departure.presumed for departure in departures.values()):
        return Removals()  # the usual rollout; skip the pass over the whole group
    draining = any(not entry.present for entry in observed.troubled.values())
    capped = bool(snapshot.failures.full) or 0 < snapshot.max_targets <= len(observed.listed)
    refused = set() if capped else blocked
    wanted = {name: State.IDLE if name in refused else observed.state(name) for name in desired.names}
    # Slices can list new pods before the cache has them.
    wanted |= {f"{address}:{port}": State.ABSENT for address, port in desired.undecided if not wanted}
    group = Group(
        wanted=wanted,
        surplus={name: observed.state(name) for name in surplus},
        departures=departures,
        zones={name: entry.zone for name, entry in observed.listed.items()},
        unready=desired.starting,
        full=capped and bool(blocked) and not draining,
        counts_from=snapshot.counts_from,
    )
    return removals(group, Timing(snapshot.clock, snapshot.handover_timeout, snapshot.handover_overlap))


def _departure(snapshot: Snapshot, name: str) -> Departure:
    departure = snapshot.departure(name)
    # In a takeover, keep unknown targets until ours are healthy. At other times they are leftovers or
    # mistakes.
    found = departure.reason is Reason.UNKNOWN and not departure.key and snapshot.binding.taking_over
    return departure._replace(reason=Reason.DESELECTED) if found else departure


def harm(snapshot: Snapshot, observed: Observed, leaving: Set[str], *, braked: bool) -> Harm | None:
    """The harm of deregistering the `leaving` targets, if that empties the group."""
    binding, desired = snapshot.binding, snapshot.desired
    emptied = observed.present <= leaving
    if desired.names or desired.undecided or not (emptied or braked):
        return None
    left = "no target, so its requests fail" if emptied else "no target of this binding"
    what = f"Target group {binding.spec.group_name} is left with {left}."
    if not braked:
        return Harm(what)
    if desired.missing_backend and binding.taking_over:
        return Harm(what, "it names a Service or port that does not exist", at_once=True)
    if binding.service_key in desired.absences:
        return Harm(what)
    if desired.missing_backend:
        return Harm(what, "their Services no longer have the ports that they name")
    if binding.spec.target_type == "instance":
        return Harm(what, "no Ready node has the labels that they need any more", at_once=binding.taking_over)
    return Harm(what, NO_PODS_SELECTED, at_once=True)
