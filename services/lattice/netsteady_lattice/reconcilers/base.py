"""What every reconciler that writes to AWS shares: a memory of refusals, and when to look again."""

import time
from dataclasses import dataclass, field
from typing import Any

from netsteady.controller.service import Reconciler
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Outcome, Plan, Result, Write
from netsteady_lattice.aws.inventory import SHORT_AGE, USUAL_AGE, Inventory
from netsteady_lattice.plan.builder import PlanBuilder, Refusal, Refusals

_USUAL_POLL, _SLOWEST_POLL = 10.0, 60.0
_SLOWING = 12  # the pause grows past the usual once the wait has lasted this many of them
# These mean that we planned from the past, or met something in progress, unless they keep coming.
_PASSING = ("ConflictException", "ResourceNotFoundException")
_PASSING_TRIES = 3


@dataclass(slots=True)
class _Refused:
    code: str
    message: str
    count: int
    retry_at: float


@dataclass(slots=True)
class _Memory:
    """Only ever makes a plan more patient. After a restart, the first try brings it all back."""

    refused: dict[tuple[str, str], _Refused] = field(default_factory=dict)
    waiting: bool = False
    waiting_since: float = field(default_factory=time.monotonic)


class AwsReconciler(Reconciler):
    def __init__(self, name: str, inventory: Inventory, **options: Any) -> None:
        # Writes go one at a time, so that no two change one service at once.
        super().__init__(name, **{"parallel_writes": 1, "max_backoff": _SLOWEST_POLL, **options})
        self.inventory = inventory
        self._memories: dict[Key, _Memory] = {}

    def wake(self, key: Key, priority: Priority = Priority.CHANGE) -> None:
        """An input has changed, so what AWS refused is worth trying again at once."""
        if memory := self._memories.get(key):
            memory.waiting_since = time.monotonic()
            for refused in memory.refused.values():
                refused.retry_at = 0
        self.enqueue(key, priority)

    def hurry_if_waiting(self, key: Key) -> None:
        if key in self._memories:
            self.enqueue(key, Priority.POLL)

    def forget(self, key: Key) -> None:
        self._memories.pop(key, None)

    def forget_all(self) -> None:
        self._memories.clear()

    def script(self, key: Key) -> PlanBuilder:
        return PlanBuilder(key, self.refusals(key))

    def refusals(self, key: Key) -> Refusals:
        now, memory = time.monotonic(), self._memories.get(key)
        return {
            write: Refusal(
                each.code,
                each.message,
                standing=each.code not in _PASSING or each.count >= _PASSING_TRIES,
                due=each.retry_at <= now,
            )
            for write, each in (memory.refused.items() if memory else ())
        }

    def poll(self, key: Key) -> float:
        """Most waits are short, so the first looks come soon: after 1, 2, 4 and 8 seconds."""
        waited = time.monotonic() - self._memories[key].waiting_since if key in self._memories else 0
        return min(max(waited, 1), max(_USUAL_POLL, waited / _SLOWING), _SLOWEST_POLL)

    def list_age(self, key: Key) -> float:
        """How old the account's lists may be for this pass."""
        memory = self._memories.get(key)
        return max(SHORT_AGE, self.poll(key)) if memory and (memory.waiting or memory.refused) else USUAL_AGE

    def written(self, key: Key, plan: Plan, write: Write, outcome: Outcome) -> bool:
        self.inventory.learn(write, outcome)
        memory, name = self._memories.setdefault(key, _Memory()), (write.action, write.target)
        if refusal := _refusal_in(outcome):
            code, message = refusal
            count = memory.refused[name].count + 1 if name in memory.refused else 1
            brief = code in _PASSING or outcome.result is Result.APPLIED
            pause = min(2.0 ** min(count - 2, 6) if brief else _USUAL_POLL * count, _SLOWEST_POLL)
            memory.refused[name] = _Refused(code, message, count, time.monotonic() + pause)
            return isinstance(outcome.error, AwsError) and code in _PASSING
        if outcome.result is Result.APPLIED:
            memory.refused.pop(name, None)
            memory.waiting_since = time.monotonic()
            for refused in memory.refused.values() if write.action.startswith("Delete") else ():
                refused.retry_at = 0  # that may have made room under a quota
        return False

    def finished(self, key: Key, plan: Plan) -> None:
        if not plan.writes and plan.recheck_after is None:
            self.forget(key)
            return
        memory = self._memories.setdefault(key, _Memory())
        memory.waiting = plan.recheck_after is not None
        planned = {(write.action, write.target) for write in plan.writes}
        memory.refused = {name: each for name, each in memory.refused.items() if name in planned}


def _refusal_in(outcome: Outcome) -> tuple[str, str] | None:
    """A code and a message. A call for targets can succeed and still refuse some of them."""
    if failures := outcome.reply.get("unsuccessful"):
        first = failures[0]
        which = f"{first.get('id')}:{first.get('port')}, {len(failures)} in all"
        return first.get("failureCode", "Unsuccessful"), f"{first.get('failureMessage')} ({which})"
    error = outcome.error
    if error is None or outcome.result is Result.OUTDATED or error.transient:
        return None
    return error.code, error.message
