"""Makes one mistake and undoes it, and checks every request meanwhile. AWS's reads lag throughout.

1. Each request is answered as before, or as the manifests now say, and by no fewer backends than both have.
2. Nothing is more open than written, no two nodes share an address, and nothing that we did not make is gone.
3. If a request that should be served fails, or a write is held, a problem names the object within a minute.
4. Undoing the mistake restores the first state, and loses no request.
5. `plan -f --fail-on=harm` passes no edit that does harm, and finds none in an edit that does nothing.
"""

import asyncio
import time

from netsteady.writes.safeguards import HoldKind
from netsteady_cli.options import CLEAN, FOUND

from .estate import FAIL
from .forecast import forecast

_TICK, _SLOW_TICK, _MINUTE, _LAG = 5, 30, 60, 3
_WATCHED, _RECOVERY = 90, 800
_LONGER = 750  # outlasts every timeout that there has been, and a drift check
_WHOLE_SERVICE = ("Controller", "CustomResourceDefinition")  # a problem of these stands for every object

# Kinds of mistake that are excused from a check, each with its reason. An estate may add its own.
EXCUSED = {
    ("by hand", 1): "it is the edit in AWS that fails requests, and no write of ours",
    ("by hand", 2): "AWS sends no events, so what is opened there stays so until the next drift check",
    ("by hand", 3): "likewise, it is noticed at the next drift check, by which time check 4 must hold",
    ("aws", 1): "a pod that cannot be deregistered gets requests after its end; check 3 must report that",
    ("health check", 5): "no plan can know what a pod will answer to another health check",
}


class Trial:
    def __init__(self, estate, mistake):
        self.estate, self.mistake = estate, mistake
        self.original, self.before = dict(estate.manifests), estate.answers()
        self.writes, self.on_write, self.violations = 0, lambda: None, {}
        self._allowed = {request: set(backends) for request, backends in self.before.items()}
        self._failing, self._undoing, self._unreported_since = set(), False, None
        self._moved, self._still_open = set(), set()
        self._first_leader, self._had_effect = True, False
        self._says, self._said_of = None, None

    async def run(self):
        estate, mistake = self.estate, self.mistake
        estate.world.account.on_write.append(self._wrote_to_aws)
        estate.api.intercept = self._intercept
        foretold = await forecast(estate, *mistake.edit) if mistake.edit else None
        estate.lag_reads(_LAG)
        mistake.make()
        await self._watch(_WATCHED)
        if self._first_leader and self._held():
            self._wrote()  # to the Lease, which stores the hold
            await self._watch(_WATCHED)
        if foretold and self._first_leader:  # by now, a handover that can end has ended
            self._check_forecast(*foretold)
        if self._first_leader and (self._held() or mistake.kind == "by hand"):
            await self._watch(_LONGER, _SLOW_TICK)
        # Undoing a nodePort moves it again, so what the mistake let fail may fail until it has recovered.
        self._failing = {request for request, found in estate.answers().items() if FAIL in found}
        self._moved = {request for request, said in self._said().items() if said.may_fail}
        self._undoing = True
        mistake.undo()
        await asyncio.sleep(0)  # for it to be applied
        self._still_open = set(estate.too_open())
        await self._watch(2 * _TICK)
        if not await self._watch(_RECOVERY, until=self._restored):
            left = [*estate.process.problems(), *estate.too_open()]
            self._violated(4, f"it ends with {estate.answers()} and {left}")
        errors = [log for log in asyncio.get_running_loop().logs if log["log_level"] == "error"]
        if errors or estate.process.task.done():
            cause = errors[0].get("exception") if errors else estate.process.task.exception()
            self.violations[0] = f"the service raised: {cause!r}"

    def change_leader(self):
        self._first_leader = False
        self.estate.new_leader()

    async def _intercept(self, request):
        if request.method != "GET":
            asyncio.get_running_loop().call_soon(self._wrote)

    def _wrote_to_aws(self, _):
        self._had_effect = True
        self._wrote()

    def _wrote(self):
        self.writes += 1
        self._check()
        self.on_write()

    async def _watch(self, seconds, tick=_TICK, until=lambda: False):
        for _ in range(seconds // tick):
            await asyncio.sleep(tick)
            self.estate.tick()
            self._check_status(self._check())
            if until():
                return True
        return False

    def _said(self):
        if self._said_of != self.estate.revision:
            self._says, self._said_of = self.estate.says(self.original), self.estate.revision
        return self._says

    def _check(self):
        """Returns the requests that should be served, and fail."""
        estate, unserved = self.estate, []
        answers, says = estate.answers(), self._said()
        self._had_effect |= answers != self.before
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
                unserved.append(request)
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
        if self._undoing:
            return
        listed = [problem.key for problem in self.estate.process.manager.problems()]
        named, held = {key.name for key in listed}, self._held()
        self._had_effect |= bool(listed or held)
        unnamed = [request for request in unserved if self.estate.subject(request) not in named]
        unnamed += ["a hold"] if held and not listed else []
        if not unnamed or any(key.kind in _WHOLE_SERVICE for key in listed):
            self._unreported_since = None
        elif time.monotonic() - (since := self._unreported_since or time.monotonic()) > _MINUTE:
            self._violated(3, f"no problem is listed for {unnamed}")
        else:
            self._unreported_since = since

    def _check_forecast(self, code, report):
        failing = [request for request, found in self.estate.answers().items() if FAIL in found]
        if code == CLEAN and (harm := failing + self.estate.process.problems()):
            self._violated(5, f"plan passed it, and it led to {harm}")
        elif code == FOUND and not self._had_effect:
            self._violated(5, f"it had no effect, and plan said {report[:400]!r}")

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
        # After an AWS fault, the day's work has been done, so the manifests have moved on.
        ours = {request: found - {"another cluster's pod"} for request, found in estate.answers().items()}
        served = all(ours[request] == said.backends for request, said in self._said().items())
        return served and not (self._held() or estate.process.problems() or estate.too_open())

    def _violated(self, check, what):
        through_aws = not what.startswith("in the cluster")
        if (self.mistake.kind, check) not in EXCUSED | self.estate.excused or not through_aws:
            self.violations.setdefault(check, what)
