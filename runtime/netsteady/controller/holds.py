"""Why a write is not sent now. Reconciles, `plan` and `explain` all ask here, so they cannot disagree."""

from collections.abc import Sequence

from netsteady.controller.runtime import Runtime
from netsteady.model.keys import Key
from netsteady.plan import KubeCall, Write, prerequisites
from netsteady.writes.safeguards import Hold, HoldKind


def paused_by(runtime: Runtime, key: Key, write: Write) -> Key | None:
    target = (write.call.key,) if isinstance(write.call, KubeCall) else ()
    return next(filter(runtime.is_paused, (key, *target, *write.owners)), None)


def find_holds(runtime: Runtime, key: Key, writes: Sequence[Write]) -> list[Hold | None]:
    """Each write's hold, or None. A write that depends on a held write shares its hold."""
    everything = None
    if runtime.settings.dry_run:
        everything = Hold(HoldKind.DRY_RUN, "dry run")
    elif runtime.hold:
        everything = Hold(HoldKind.SERVICE, runtime.hold)
    earlier: dict[str, Hold | None] = {}
    found, unsent = [], set[str]()
    for write in writes:
        hold = _own_hold(runtime, key, write)
        # Finding `Ref`s walks the whole body. Skip that while there is no earlier write to refer to.
        for needed in sorted(prerequisites(write) if earlier else write.after):
            unplanned = Hold(HoldKind.INVALID, f"it comes after {needed!r}, which is no earlier write")
            hold = hold or earlier.get(needed, unplanned)
        if write.id:
            earlier[write.id] = earlier.get(write.id) or hold
        spared = write.departed and runtime.departures_only and unsent.isdisjoint(write.after)
        found.append(hold or (None if spared else everything))
        if found[-1]:
            unsent.add(write.id)
    return found


def _own_hold(runtime: Runtime, key: Key, write: Write) -> Hold | None:
    if paused := paused_by(runtime, key, write):
        return Hold(HoldKind.PAUSED, f"{paused} is paused")
    if write.waits_for:
        return Hold(HoldKind.WAITING, f"waits for {write.waits_for}")
    return runtime.safeguards.hold(key, write)
