"""One service's shared state: its caches, its leadership, and whether it may write now."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from netsteady.base.settings import ServiceSettings
from netsteady.controller.problems import Problems
from netsteady.controller.workqueue import WorkQueue
from netsteady.feed.follower import Follower
from netsteady.feed.interest import Scope
from netsteady.feed.store import Store
from netsteady.kube.client import Kube
from netsteady.kube.lease import Elector, Term
from netsteady.model.errors import Unavailable
from netsteady.model.keys import Key
from netsteady.model.objects import Object
from netsteady.model.resources import Resource
from netsteady.plan import Event
from netsteady.writes.journal import Journal
from netsteady.writes.safeguards import Approval, Safeguards

if TYPE_CHECKING:
    from netsteady.aws.session import Aws

T = TypeVar("T", bound=Object)

FREEZE = "freeze"  # the control ConfigMap's `source` for `hold_writes`
_AWS_LAG = 10  # seconds
_EVENT_BACKLOG = 10_000
_ONLY_TERM = Term(number=1, clean=True)


class Runtime:
    def __init__(self, name: str, settings: ServiceSettings, kube: Kube) -> None:
        self.name, self.settings, self.kube = name, settings, kube
        self.aws: Aws | None = None  # set by a service whose plans have AWS calls
        self.stores: list[Store[Any]] = []
        self.journal, self.problems = Journal(), Problems()
        approve = f"netsteady approve {name} {{}} -n {settings.control_namespace or 'NAMESPACE'}"
        self.safeguards = Safeguards(settings.brake_hold, approve)
        self.feed = Follower(name, self.stores, self.notify)
        electing = settings.leader_elect and not settings.dry_run
        self.elector = Elector(kube, settings, self.term_changed, self.safeguards.dump) if electing else None
        self.holds: dict[str, str] = {}  # the reasons for holding all writes, by source
        self.hold = ""  # those reasons together
        self.freeze_allows_departures = False
        self.on_reconsider: list[Callable[[Callable[[Key], bool]], None]] = []
        self.queues: list[WorkQueue] = []  # of all its controllers
        self.stopping = False
        self.unsure_until = 0.0  # an AWS read that begins earlier may lack the previous leader's last writes
        self.paused_with: Callable[[Key], Key | None] = lambda _: None  # another object that pauses this one
        self.events: asyncio.Queue[tuple[Key, Event]] = asyncio.Queue(_EVENT_BACKLOG)
        self.on_term: Callable[[], None] = lambda: None
        self._changed = asyncio.Event()

    def watch(
        self,
        resource: Resource,
        model: type[T],
        *,
        namespace: str = "",
        name: str = "",
        labels: Mapping[str, str | None] | None = None,
        optional: bool = False,
        required: bool = False,
    ) -> Store[T]:
        """Watch a resource, and return its store.

        A missing CRD stops nothing, but is a problem if `required`. An `optional` watch may also fail.
        """
        scope = Scope(resource, namespace if resource.namespaced else "", name, tuple((labels or {}).items()))
        store = Store(scope, model, self.kube, optional=optional, required=required)
        self.stores.append(store)
        store.on_pause.append(self.reconsider)
        return store

    @property
    def term(self) -> Term | None:
        """The current leader term, or None on a standby. Always term 1 in a dry run or without election."""
        return self.elector.term if self.elector else _ONLY_TERM

    @property
    def writing(self) -> bool:
        """Whether plans are applied, or only shown and counted."""
        return not self.settings.dry_run and not self.hold

    @property
    def departures_only(self) -> bool:
        """Whether every write is held but the deregistration of pods that have gone or are terminating."""
        return self.freeze_allows_departures and list(self.holds) == [FREEZE] and not self.settings.dry_run

    def hold_writes(self, reason: str, source: str) -> bool:
        """Hold all writes until `source` passes an empty reason. Returns whether the reason changed."""
        if reason == self.holds.get(source, ""):
            return False
        self.holds = {name: text for name, text in (self.holds | {source: reason}).items() if text}
        self.hold = "; ".join(self.holds.values())
        self.notify()
        return True

    def approve(self, approval: Approval) -> None:
        self.safeguards.approval = approval
        self.reconsider()

    def emit(self, key: Key, event: Event) -> None:
        # Events are best effort, and must not hold up a reconcile.
        with contextlib.suppress(asyncio.QueueFull):
            self.events.put_nowait((key, event))

    def reconsider(self, which: Callable[[Key], bool] = lambda _: True) -> None:
        """Enqueue the keys with pending writes, since their holds may have ended."""
        for enqueue in self.on_reconsider:
            enqueue(which)

    def refresh(self) -> None:
        """Start no reconcile or write until every store is as new as a list begun after this moment."""
        self.feed.refresh()

    def problem(self) -> str:
        """Why the caches cannot be trusted, or "" if they can."""
        if not self.feed.following:
            return "no gateway is feeding this service"
        waiting = (store for store in self.stores if not store.settled)
        return "; ".join(f"{s.scope} is {s.state}{s.detail and f' ({s.detail})'}" for s in waiting)

    def require_synced(self) -> None:
        """Raise Unavailable unless the caches are synced. Call it first in a gRPC method."""
        if problem := self.problem():
            raise Unavailable(problem)

    def is_paused(self, key: Key) -> bool:
        if not (paused := [store.paused for store in self.stores if store.paused]):
            return False
        return any(key in keys or self.paused_with(key) in keys for keys in paused)

    def find(self, key: Key) -> tuple[Resource, Any] | None:
        """The kind and the metadata of an object in any cache."""
        return next(((store.resource, store[key].metadata) for store in self.stores if key in store), None)

    def stores_for(self, resource: Resource, key: Key) -> list[Store[Any]]:
        return [
            s for s in self.stores if s.resource == resource and s.scope.may_hold(key.namespace, key.name)
        ]

    def term_changed(self) -> None:
        self.problems.clear()
        if self.term:
            self.safeguards.restore(self.elector.stored_holds if self.elector else "")
            self.unsure_until = time.monotonic() + _AWS_LAG if self.aws and self.term.inherited else 0
            if not self.settings.dry_run:
                self.refresh()  # the last leader's writes may not have reached our caches
            self.on_term()
        self.notify()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def changed(self) -> None:
        """Wait until the feed, a store's state, the term or the hold may have changed."""
        await self._changed.wait()
