"""Applies `plan.removals` to a binding's group."""

from collections.abc import Set

from netsteady.plan.removals import Departure, Group, Reason, Removals, State, Timing, removals
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.group import Observed


def holds(snapshot: Snapshot, observed: Observed, surplus: Set[str], blocked: Set[str]) -> Removals[str]:
    """`blocked` are the desired targets that AWS refuses."""
    binding, desired = snapshot.binding, snapshot.desired
    if not surplus or binding.deleting:
        return Removals()
    departures = {name: _departure(snapshot, name) for name in surplus}
    if not any(departure.lives or departure.presumed for departure in departures.values()):
        return Removals()  # the usual rollout; skip the pass over the whole group
    draining = any(not entry.present for entry in observed.troubled.values())
    capped = bool(snapshot.failures.full) or 0 < snapshot.max_targets <= len(observed.listed)
    refused = set() if capped else blocked
    states = {name: State.IDLE if name in refused else observed.state(name) for name in desired.names}
    # Slices can list new pods before the cache has them.
    states |= {f"{address}:{port}": State.ABSENT for address, port in desired.undecided if not states}
    group = Group(
        desired=states,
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
