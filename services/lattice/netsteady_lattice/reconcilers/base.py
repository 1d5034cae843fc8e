"""What every reconciler that writes to AWS shares: when to retry a refusal, and when to poll."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

from netsteady.base.backoff import doubling
from netsteady.controller.service import Reconciler
from netsteady.feed.store import Store
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.model.objects import Object
from netsteady.model.priority import Priority
from netsteady.plan import Outcome, Plan, Result, Write
from netsteady.plan.refusals import Refusal
from netsteady_lattice.aws.inventory import SHORT_AGE, USUAL_AGE, Inventory
from netsteady_lattice.cache import Cache
from netsteady_lattice.plan.builder import PlanBuilder

T = TypeVar("T", bound=Object)

_USUAL_POLL, _SLOWEST_POLL = 10.0, 60.0
_SLOWING = 12  # polls slow down once the wait has lasted this many poll intervals
# These usually mean a stale read or an operation in progress. They count as refusals only if they repeat.
_CLASHES = ("ConflictException", "ResourceNotFoundException")
_CLASHES_TOLERATED = 3


class AwsReconciler(Reconciler):
    def __init__(self, name: str, inventory: Inventory, **options: Any) -> None:
        # Writes go one at a time, so that no two change one service at once.
        super().__init__(name, **{"parallel_writes": 1, "max_backoff": _SLOWEST_POLL, **options})
        self.inventory = inventory
        self._progressed: dict[Key, float] = {}  # when each unfinished key last changed or had a write land
        self.polling: dict[Key, float] = {}  # the pause before each waiting key's next poll

    def enqueue_change(self, key: Key, priority: Priority = Priority.CHANGE) -> None:
        """Enqueue a key whose input has changed, so that what AWS refused is tried again at once."""
        if key in self._progressed:
            self._progressed[key] = time.monotonic()
        self.refusal_memory.retry_now(key)
        self.enqueue(key, priority)

    def enqueue_each(self, keys: Iterable[Key], after: float = 0) -> None:
        for key in keys:
            self.enqueue(key, after=after)

    def hurry_waiting(self) -> None:
        for key in self._progressed:
            self.enqueue(key, Priority.POLL)

    def forget(self, key: Key) -> None:
        self._progressed.pop(key, None)
        self.polling.pop(key, None)
        self.refusal_memory.forget(key)

    def forget_all(self) -> None:
        self._progressed.clear()
        self.polling.clear()

    def builder(self, key: Key) -> PlanBuilder:
        return PlanBuilder(key, self.refusal_memory.of(key))

    def poll(self, key: Key) -> float:
        """Most waits are short, so the first polls come soon: after 1, 2, 4 and 8 seconds."""
        waited = time.monotonic() - self._progressed[key] if key in self._progressed else 0
        return min(max(waited, 1), max(_USUAL_POLL, waited / _SLOWING), _SLOWEST_POLL)

    def list_age(self, key: Key) -> float:
        """How old the account's lists may be for this reconcile."""
        waiting = key in self.polling or key in self.refusal_memory
        return max(SHORT_AGE, self.poll(key)) if waiting else USUAL_AGE

    def written(self, key: Key, plan: Plan, write: Write, outcome: Outcome) -> bool:
        if outcome.result is not Result.SKIPPED:
            self.inventory.learn(write, outcome)
        memory, item = self.refusal_memory, (write.action, write.target)
        count = memory.count(key, item) + 1
        if refusal := _refusal_in(outcome):
            clash = refusal[0] in _CLASHES
            pause = _brief_pause if clash or outcome.result is Result.APPLIED else _long_pause
            standing = not clash or count >= _CLASHES_TOLERATED
            memory.refused(key, item, Refusal(*refusal, standing), pause(count))
            return clash and isinstance(outcome.error, AwsError)
        if outcome.result is Result.APPLIED and write.after_failure:
            memory.refused(key, item, Refusal("", "", standing=False, accepted=True), _failure_pause(count))
        elif outcome.result is Result.APPLIED:
            memory.accepted(key, item)
            self._progressed[key] = time.monotonic()
            if write.action.startswith("Delete"):  # that may have made room under a quota
                self.refusal_memory.retry_now(key)
        return False

    def finished(self, key: Key, plan: Plan) -> None:
        if not plan.writes and plan.recheck_after is None:
            self.forget(key)
            return
        self._progressed.setdefault(key, time.monotonic())
        if plan.recheck_after is None:
            self.polling.pop(key, None)
        else:
            self.polling[key] = plan.recheck_after
        self.refusal_memory.keep_only(key, {(write.action, write.target) for write in plan.writes})


class ObjectReconciler(AwsReconciler, Generic[T]):
    """Its keys are the objects of one kind."""

    def __init__(self, store: Store[T], cache: Cache, needs: Sequence[Store[Any]], workers: int = 1) -> None:
        self.kind, self.store, self.cache = store.resource.kind, store, cache
        options = {"needs": [store, *needs], "workers": workers, "resync": cache.settings.resync}
        super().__init__(self.kind.lower(), cache.inventory, kinds=[self.kind], **options)

    def keys(self) -> Iterable[Key]:
        return self.store.keys()


def _brief_pause(count: int) -> float:
    return doubling(0.5, _SLOWEST_POLL, count - 1)


def _failure_pause(count: int) -> float:
    return doubling(5, 300, count - 1)


def _long_pause(count: int) -> float:
    return min(_USUAL_POLL * count, _SLOWEST_POLL)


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
