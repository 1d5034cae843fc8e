"""Makes one mistake and undoes it, and checks every request meanwhile.

1. Each request is answered as before, or as the manifests now say, and by no fewer backends than both have.
2. Nothing is more open than written, no two nodes share an address, and nothing that we did not make is gone.
3. If a request that should be served fails, or a write is held, a problem is listed within a minute.
4. Undoing the mistake restores the first state, and loses no request.
"""

import asyncio
import time

from netsteady.writes.safeguards import HoldKind

from .estate import FAIL

_TICK, _MINUTE, _LAG = 5, 60, 3
_WATCHED, _LONGER = (
    90,
    750,
)  # seconds; the second outlasts every timeout that there has been, and a drift check
_RECOVERY = 800

# Kinds of mistake that are excused from a check, each with its reason.
EXCUSED = {
    ("by hand", 1): "it is the edit in AWS that fails requests, and no write of ours",
    ("by hand", 2): "AWS sends no events, so what is opened there stays so until the next drift check",
    ("by hand", 3): "likewise, it is noticed at the next drift check, by which time check 4 must hold",
    ("aws", 1): "a pod that cannot be deregistered gets requests after its end; check 3 must report that",
}


class Trial:
    def __init__(self, estate, mistake, change_leader_after=0):
        self.estate, self.mistake, self._change_at = estate, mistake, change_leader_after
        self.original, self.before = dict(estate.manifests), estate.answers()
        self.writes, self.violations = 0, {}
        self._allowed = {request: set(backends) for request, backends in self.before.items()}
        self._failing, self._undoing, self._unreported_since = set(), False, None
        self._moved, self._still_open = set(), set()

    async def run(self):
        estate, mistake = self.estate, self.mistake
        estate.world.account.on_write.append(lambda _: self._wrote())
        estate.api.intercept = self._intercept
        estate.lag_reads(_LAG if self._change_at else 0)
        mistake.make()
        await self._watch(_WATCHED)
        if not self._change_at and (self._held() or mistake.kind == "by hand"):
            await self._watch(_LONGER)
        # Undoing a nodePort moves it again, so what the mistake let fail may fail until it has recovered.
        self._failing = {request for request, found in estate.answers().items() if FAIL in found}
        self._moved = {request for request, said in estate.says(self.original).items() if said.may_fail}
        self._undoing = True
        mistake.undo()
        self._still_open = set(estate.too_open())
        await self._watch(2 * _TICK)
        if not await self._watch(_RECOVERY, until=self._restored):
            self._violated(4, f"it ends with {estate.answers()} and {estate.process.problems()}")
        errors = [log for log in asyncio.get_running_loop().logs if log["log_level"] == "error"]
        if errors or estate.process.task.done():
            cause = errors[0].get("exception") if errors else estate.process.task.exception()
            self.violations[0] = f"the service raised: {cause!r}"

    async def _intercept(self, request):
        if request.method != "GET":
            asyncio.get_running_loop().call_soon(self._wrote)

    def _wrote(self):
        self.writes += 1
        self._check()
        if self.writes == self._change_at:
            asyncio.get_running_loop().call_soon(self.estate.new_leader)

    async def _watch(self, seconds, until=lambda: False):
        for _ in range(seconds // _TICK):
            await asyncio.sleep(_TICK)
            self.estate.tick()
            self._check_status(self._check())
            if until():
                return True
        return False

    def _check(self):
        """Returns whether a request that should be served fails."""
        estate, unserved = self.estate, False
        answers, says = estate.answers(), estate.says(self.original)
        running = {key.name for key in estate.manifests}
        for request, found in answers.items():
            said = says[request]
            self._allowed[request] |= said.backends
            if strangers := found - self._allowed[request] - {FAIL}:
                self._violated(1, f"{request} reaches {sorted(strangers)}")
            if FAIL not in found:
                self._failing.discard(request)
                if len(found) < min(len(self.before[request] & running), len(said.backends)) and not (
                    self._undoing or said.may_fail or self.mistake.kind == "deletion"
                ):
                    self._violated(1, f"{request} is left to {sorted(found)}")
            elif not said.may_fail:
                unserved = True
                if not self._undoing and (said.backends or self.mistake.kind != "deletion"):
                    self._violated(1, f"{request} fails")
                elif self._undoing and request not in self._failing | self._moved:
                    self._violated(4, f"{request} fails during the undoing")
            else:
                self._failing.add(request)
        for opening in set(estate.too_open()) - self._still_open:
            self._violated(2, opening)
        return unserved

    def _check_status(self, unserved):
        if self._undoing or not (unserved or self._held()) or self.estate.process.problems():
            self._unreported_since = None
        elif time.monotonic() - (since := self._unreported_since or time.monotonic()) > _MINUTE:
            self._violated(3, "no problem is listed")
        else:
            self._unreported_since = since

    def _held(self):
        pending = (
            entry
            for found in self.estate.process.runtime.journal.pending.values()
            for entry in found.values()
        )
        return any(
            hold.kind in (HoldKind.BRAKE, HoldKind.HANDOVER) for entry in pending for hold in entry.held
        )

    def _restored(self):
        estate = self.estate
        answers, says = estate.answers(), estate.says(self.original)
        # After an AWS fault, the day's work has been done, so the manifests have moved on.
        ours = {request: found - {"another cluster's pod"} for request, found in answers.items()}
        served = all(ours[request] == said.backends for request, said in says.items())
        return served and not (self._held() or estate.process.problems() or estate.too_open())

    def _violated(self, check, what):
        through_aws = not what.startswith("in the cluster")
        if (self.mistake.kind, check) not in EXCUSED or not through_aws:
            self.violations.setdefault(check, what)
