"""Which removals wait: for a replacement to turn healthy, or for the brake."""

import math
from collections.abc import Set
from dataclasses import dataclass

from netsteady.plan import BoundedWait, Harm
from netsteady.plan.handover import handover
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.group import Observed
from netsteady_readiness.plan.leavers import Fate


@dataclass(frozen=True, slots=True)
class Holds:
    names: Set[str] = frozenset()  # the targets that `wait` and `cause` apply to
    wait: BoundedWait | None = None
    cause: str = ""  # for the brake
    empties: str = ""  # what stops being served once all the surplus has gone, if anything
    overlap_until: float = 0  # for the next snapshot

    def harm(self, *, held: bool) -> Harm | None:
        return Harm(self.empties, self.cause if held else "") if self.empties else None


def holds(snapshot: Snapshot, observed: Observed, surplus: Set[str]) -> Holds:
    if not surplus:
        return Holds()
    binding, desired = snapshot.binding, snapshot.desired
    served = not observed.healthy <= surplus
    empties = ""
    if not desired.names and not desired.undecided and observed.present <= surplus:
        empties = f"Target group {binding.spec.group_name} is left with no target, so its requests fail."
    # With no replacement at hand, a pod that fails its probes goes, as it does from its Service.
    fates = (Fate.UNREADY, Fate.DESELECTED) if desired.names else (Fate.DESELECTED,)
    serving = {name for name in surplus & observed.healthy if snapshot.leaver(name).fate in fates}
    if not serving or binding.deleting:
        return Holds(empties=empties)
    # AWS calls a target healthy a little before every node of the load balancer sends to it.
    until = min(snapshot.overlap_until, snapshot.clock + snapshot.handover_overlap) if served else math.inf
    wait = handover(
        "targets",
        "requests to reach the new targets" if served else "a new target to turn healthy",
        snapshot.handover_timeout,
        serving=True,
        # Slices can list new pods before the cache has them.
        replacement_desired=bool(desired.names or desired.undecided) or desired.starting,
        replacement_healthy=snapshot.clock >= until,
    )
    if wait:
        return Holds(serving, wait, empties=empties, overlap_until=until)
    cause = _cause(snapshot) if empties else ""
    return Holds(serving if cause else frozenset(), cause=cause, empties=empties)


def _cause(snapshot: Snapshot) -> str:
    """In the same words for every binding, since one bad chart or label can hit many Services at once."""
    binding, desired = snapshot.binding, snapshot.desired
    edited = binding.status.observed_generation != binding.metadata.generation
    if edited or binding.service_key in desired.absences:
        return ""
    if desired.missing_backend:
        return "their Services no longer have the ports that they name"
    if binding.spec.target_type == "instance":
        return "no Ready node has the labels that they need any more"
    return "their Services no longer list any of the pods that were serving"
