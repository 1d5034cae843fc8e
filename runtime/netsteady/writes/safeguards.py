"""The holds that depend on earlier reconciles: handovers, the brake, and backing off a second writer."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from netsteady.base.logs import log
from netsteady.model.durations import spell_duration
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp_at
from netsteady.plan import Harm, Problem, Wait, Write
from netsteady.writes.brake import Brake
from netsteady.writes.repeats import Repeats, Run
from netsteady.writes.waits import Starts, Waits

INHERITED = -math.inf  # in place of the time of a warning that an earlier leader sent
_STORED_WAITS = 400  # keeps the Lease small; further waits restart under a new leader
_INHERITANCE = 900  # seconds until inherited waits that no plan has claimed are dropped
_HANDOVER_GRACE = 30  # seconds before a handover is listed as a problem; new targets usually take that long


class HoldKind(StrEnum):
    DRY_RUN = "dry_run"
    SERVICE = "service"  # a freeze, or the old controller's Lease
    PAUSED = "paused"
    WAITING = "waiting"
    HANDOVER = "handover"
    BRAKE = "brake"
    SECOND_WRITER = "second_writer"
    INVALID = "invalid"  # a planner's mistake


@dataclass(frozen=True, slots=True)
class Hold:
    kind: HoldKind
    reason: str
    until: float | None = None  # on the wall clock


class Approval(NamedTuple):
    token: str = ""  # each new token releases the writes held at that moment
    only: str = ""  # the key of the one object approved, or "" for all


class _Stored(msgspec.Struct, omit_defaults=True):
    waits: Starts = {}
    at: float = 0
    approval: str | None = None  # the last token that was applied
    notes: dict[str, str] = {}
    warned: list[Key] = []
    brakes: dict[str, Any] = {}  # by cause; only in format 2, which stores no wait for a braked key


class Safeguards:
    def __init__(self, brake_hold: float, approve: str) -> None:
        """`approve` is the command that releases a hold, with {} for the object."""
        self.waits, self.brake, self.repeats = Waits(), Brake(), Repeats()
        self.approval = Approval()
        self.notes: dict[str, str] = {}  # a service's own holds, which are stored and approved like the rest
        # Objects whose latest ServingChanged is a Warning, and when it was sent, on the monotonic clock.
        self.warned: dict[Key, float] = {}
        self._brake_hold, self._approve, self._restored_at = brake_hold, approve, time.time()
        self._obeyed: str | None = None
        self._inherited_causes: set[str] = set()

    def observe(self, controller: str, key: Key, writes: Sequence[Write], *, live: bool) -> None:
        """Record a key's latest plan. Unless `live`, nothing is sent, so its timeouts are paused."""
        now, waits = time.time(), self.waits
        waits.inherit(controller, key)
        waits.resume(key, now)
        self.obey_approval()
        if not (key in waits or self.brake.causes or any(write.harm or write.wait for write in writes)):
            return  # as for nearly every plan
        harms = {write.harm for write in writes if write.harm and self._brakes(write.harm)}
        # Released removals are not counted, so they do not affect the brake for other keys.
        counted = {h.cause for h in harms if not h.at_once and waits.left(key, self._brake_wait(h), now) != 0}
        self.brake.observe(controller, key, counted, now)
        braked = (self._brake_wait(harm) for harm in harms if self._engaged(key, harm))
        owner = next((write.owners[0] for write in writes if write.owners), key)
        waits.observe(controller, key, owner, [*braked, *(write.wait for write in writes if write.wait)], now)
        if not live:
            waits.stop(key, now)

    def obey_approval(self) -> None:
        """Call it only once the control ConfigMap has been read, or an old approval would seem new."""
        token, only = self.approval
        if token and self._obeyed not in (None, token):
            self.waits.approve(only)
            self.notes = {name: text for name, text in self.notes.items() if only not in ("", name)}
        self._obeyed = token

    def applied(self, key: Key, writes: Sequence[Write], *, took_effect: bool) -> None:
        now = time.time()
        for harm in filter(None, (write.harm for write in writes)):
            self.brake.taken_out(key, harm.cause, now)
        if took_effect:
            self.repeats.applied(key, writes, now)

    def hold(self, key: Key, write: Write) -> Hold | None:
        if hold := self._braked(key, write.harm) or self._waiting(key, write.wait):
            return hold
        if not write.departed and (until := self.repeats.resume_at(write, time.time())):
            reason = f"something keeps undoing it, so it is next sent at {timestamp_at(until)}"
            return Hold(HoldKind.SECOND_WRITER, reason, until)
        return None

    def problems(self, key: Key, writes: Sequence[Write]) -> list[Problem]:
        """A problem for each braked cause and each waiting handover."""
        found = []
        for write in (write for write in writes if write.harm or write.wait):
            about = write.owners[0] if write.owners else key
            approve = f"If it is meant, run `{self._approve.format(about)}`."
            if write.harm and self._engaged(key, write.harm) and (hold := self._braked(key, write.harm)):
                message = f"It stays in service for now: {hold.reason}"
                found.append(Problem("BrakeEngaged", message, f"Undo that change. {approve}", about=about))
            if write.wait and (hold := self._waiting(key, write.wait)):
                message = f"The old backends keep serving while the change {hold.reason}"
                remedy = f"Find out why the new backends are not healthy, or undo the change. {approve}"
                grace = min(_HANDOVER_GRACE, write.wait.limit / 2)
                found.append(Problem("HandoverWaiting", message, remedy, about=about, grace=grace))
        return list(dict.fromkeys(found))

    def second_writers(self, key: Key | None = None) -> list[Problem]:
        """A problem for each second writer that undoes this key's writes, or any key's."""
        runs = self.repeats.contested(time.time()).items()
        return [_second_writer(target, run) for target, run in runs if key in (None, run.key)]

    def dump(self) -> str:
        """The state for the next leader, as JSON, or "" if there is none."""
        if (now := time.time()) - self._restored_at > _INHERITANCE:
            self.waits.drop_inherited()
            self._inherited_causes = set()
        oldest = sorted(self.waits.dump(now).items(), key=lambda item: min(item[1].values(), default=0))
        warned = sorted(self.warned)[:_STORED_WAITS]
        stored = _Stored(dict(oldest[:_STORED_WAITS]), now, self._obeyed, self.notes, warned)
        return msgspec.json.encode(stored).decode() if stored.waits or stored.notes or warned else ""

    def restore(self, text: str) -> None:
        try:
            stored = msgspec.json.decode(text or "{}", type=_Stored)
        except msgspec.DecodeError as error:
            log.warning("the previous leader's holds cannot be read, so they begin again", cause=str(error))
            stored = _Stored()
        now = self._restored_at = time.time()
        self.brake, self.repeats, self.notes = Brake(), Repeats(), dict(stored.notes)
        self._obeyed, self._inherited_causes = stored.approval, set(stored.brakes)
        self.warned = dict.fromkeys(stored.warned, INHERITED)
        self.waits.restore(stored.waits, max(0, now - (stored.at or now)), now)

    def _brakes(self, harm: Harm) -> bool:
        return bool(harm.cause and self._brake_hold)

    def _brake_wait(self, harm: Harm) -> Wait:
        return Wait(f"brake: {harm.cause}", harm.cause, min(harm.limit, self._brake_hold))

    def _engaged(self, key: Key, harm: Harm) -> bool:
        """Once engaged for a key, the brake stays engaged for that key, whatever happens to the others."""
        begun = self.waits.left(key, self._brake_wait(harm), time.time()) is not None
        return begun or harm.at_once or self.brake.engaged(harm.cause) or harm.cause in self._inherited_causes

    def _braked(self, key: Key, harm: Harm | None) -> Hold | None:
        if harm is None or not self._brakes(harm):
            return None
        if self._engaged(key, harm):
            return self._hold(key, self._brake_wait(harm), HoldKind.BRAKE, "the brake holds it, because ")
        if (cause := self.brake.causes.get(harm.cause)) and cause.counting_since is not None:
            reason = f"the brake is counting the objects that are hit because {harm.cause}"
            return Hold(HoldKind.BRAKE, reason, cause.count_until)
        return None

    def _waiting(self, key: Key, wait: Wait | None) -> Hold | None:
        return self._hold(key, wait, HoldKind.HANDOVER, "waits for ") if wait else None

    def _hold(self, key: Key, wait: Wait, kind: HoldKind, opening: str) -> Hold | None:
        if (left := self.waits.left(key, wait, now := time.time())) == 0:
            return None
        if wait.limit == math.inf:
            return Hold(kind, opening + wait.what)
        reason = f"{opening}{wait.what}, for up to {spell_duration(wait.limit)}"
        return Hold(kind, reason, left and now + left)


def _second_writer(target: str, run: Run) -> Problem:
    actions = " and ".join(dict.fromkeys(write.action for write in run.writes))
    return Problem(
        "SecondWriter",
        f"{actions} on {target} keeps being undone, so it is sent less and less often",
        "Stop the other writer. Its name is in managedFields, the audit log or CloudTrail.",
        about=run.key,
    )
