"""The holds that depend on earlier reconciles: bounded waits, the brake, and backing off a second writer."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

import msgspec

from netsteady.base.logs import log
from netsteady.model.durations import spell_duration
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp_at
from netsteady.model.priority import Priority
from netsteady.plan import BoundedWait, Problem, Write
from netsteady.writes.brake import Backlog, Brake, Engagement
from netsteady.writes.repeats import Repeats, Run
from netsteady.writes.waits import Starts, Waits

_STORED_WAITS = 400  # keeps the Lease small; a wait beyond these begins again under a new leader
_INHERITANCE = 900  # seconds; what no plan has asked for by then is no longer wanted
_HANDOVER_GRACE = 0.5  # the share of its limit after which a wait is a problem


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


class _Stored(msgspec.Struct, omit_defaults=True):
    waits: Starts = {}
    brakes: dict[str, Engagement] = {}


class Safeguards:
    def __init__(self, brake_hold: float, approve: str, clock: Callable[[], float] = time.time) -> None:
        """`approve` is the command that releases the brake, for messages."""
        self.waits, self.brake, self.repeats = Waits(), Brake(brake_hold), Repeats()
        self.now = clock
        self._approve, self._restored_at = approve, clock()

    def observe(
        self,
        controller: str,
        key: Key,
        writes: Sequence[Write],
        backlog: Callable[[], Backlog],
        *,
        live: bool,
    ) -> None:
        """Take in a key's latest plan. Unless it is `live`, nothing is sent, so no wait runs down: the
        replacement that it is for has not even been asked for."""
        now = self.now()
        self.waits.observe(controller, key, [write.wait for write in writes if write.wait and live], now)
        causes = {write.harm.cause for write in writes if write.harm and write.harm.cause}
        self.brake.observe(controller, key, causes, backlog, now)

    def applied(self, key: Key, writes: Sequence[Write], *, took_effect: bool) -> None:
        now = self.now()
        for harm in filter(None, (write.harm for write in writes)):
            self.brake.taken_out(key, harm.cause, now)
        if took_effect:
            self.repeats.applied(key, writes, now)

    def hold(self, key: Key, write: Write) -> Hold | None:
        now = self.now()
        if write.harm and (hold := self._braked(write.harm.cause, now)):
            return hold
        if write.wait and (hold := self._waiting(key, write.wait, now)):
            return hold
        # An urgent write takes out a pod that has gone, whose address may be reused.
        if write.priority is not Priority.URGENT and (until := self.repeats.resume_at(write, now)):
            reason = f"something keeps undoing it, so it is next sent at {timestamp_at(until)}"
            return Hold(HoldKind.SECOND_WRITER, reason, until)
        return None

    def problems(self, key: Key, writes: Sequence[Write]) -> Iterator[Problem]:
        """For each cause that the brake holds, and each wait that has begun."""
        if not any(write.harm or write.wait for write in writes):
            return
        now = self.now()
        for cause in dict.fromkeys(write.harm.cause for write in writes if write.harm):
            if self.brake.holds_until(cause, now) and (hold := self._braked(cause, now)):
                remedy = f"Undo that change. If it is meant, run `{self._approve}`."
                yield Problem("BrakeEngaged", f"It stays in service for now: {hold.reason}", remedy)
        for wait in dict.fromkeys(write.wait for write in writes if write.wait):
            if (deadline := self.waits.deadline(key, wait)) and deadline > now:
                until = timestamp_at(deadline)
                message = f"The old backends keep serving while it waits for {wait.what}, until {until}"
                remedy = "Find out why the new backends are not healthy, or undo the change."
                yield Problem("HandoverWaiting", message, remedy, grace=wait.limit * _HANDOVER_GRACE)

    def second_writers(self, key: Key | None = None) -> list[Problem]:
        """Against this key's writes, or any."""
        runs = self.repeats.contested(self.now()).items()
        return [_second_writer(target, run) for target, run in runs if key in (None, run.key)]

    def dump(self) -> str:
        """What the next leader needs, or nothing."""
        if self.now() - self._restored_at > _INHERITANCE:
            self.waits.drop_inherited()
            self.brake.drop_inherited()
        oldest = sorted(self.waits.dump().items(), key=lambda item: min(item[1].values(), default=0))
        stored = _Stored(dict(oldest[:_STORED_WAITS]), self.brake.dump())
        return msgspec.json.encode(stored).decode() if stored.waits or stored.brakes else ""

    def restore(self, text: str) -> None:
        try:
            stored = msgspec.json.decode(text or "{}", type=_Stored)
        except msgspec.DecodeError as error:
            log.warning("the previous leader's holds cannot be read, so they begin again", cause=str(error))
            stored = _Stored()
        self._restored_at, self.repeats = self.now(), Repeats()
        self.waits.restore(stored.waits)
        self.brake.restore(stored.brakes, self._restored_at)

    def _braked(self, name: str, now: float) -> Hold | None:
        cause = self.brake.causes.get(name)
        if until := self.brake.holds_until(name, now):
            return Hold(
                HoldKind.BRAKE, f"the brake holds it until {timestamp_at(until)}, because {name}", until
            )
        if cause and cause.backlog and not cause.engaged:
            reason = f"the brake is counting the objects that are hit because {name}"
            return Hold(HoldKind.BRAKE, reason, cause.count_until)
        return None

    def _waiting(self, key: Key, wait: BoundedWait, now: float) -> Hold | None:
        deadline = self.waits.deadline(key, wait)
        if deadline is not None and deadline <= now:
            return None
        bound = f"until {timestamp_at(deadline)}" if deadline else f"for up to {spell_duration(wait.limit)}"
        return Hold(HoldKind.HANDOVER, f"waits for {wait.what}, {bound}", deadline)


def _second_writer(target: str, run: Run) -> Problem:
    actions = " and ".join(dict.fromkeys(write.action for write in run.writes))
    return Problem(
        "SecondWriter",
        f"{actions} on {target} keeps being undone, so it is sent less and less often",
        "Stop the other writer. Its name is in managedFields, the audit log or CloudTrail.",
        about=run.key,
    )
