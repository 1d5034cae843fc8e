"""One service's surroundings: its mirror, its leadership, and whether it may write just now."""

import asyncio
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from netsteady.base.settings import ServiceSettings
from netsteady.feed.follower import Follower
from netsteady.feed.interest import Scope
from netsteady.feed.store import Store
from netsteady.kube.client import Kube
from netsteady.kube.lease import Elector, Term
from netsteady.model.errors import Unavailable
from netsteady.model.keys import Key
from netsteady.model.objects import Object
from netsteady.model.resources import Resource
from netsteady.writes.journal import Journal

if TYPE_CHECKING:
    from netsteady.aws.session import Aws

T = TypeVar("T", bound=Object)


class Runtime:
    def __init__(self, name: str, settings: ServiceSettings, kube: Kube) -> None:
        self.name, self.settings, self.kube = name, settings, kube
        self.aws: Aws | None = None  # set by a service whose plans have AWS calls
        self.stores: list[Store[Any]] = []
        self.journal = Journal()
        self.feed = Follower(name, self.stores, self.notify)
        electing = settings.leader_elect and not settings.dry_run
        self.elector = Elector(kube, settings, self.term_changed) if electing else None
        self.hold = ""  # why writes are held, if they are
        self.stopping = False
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
    ) -> Store[T]:
        """Declare an interest. A missing CRD is always tolerated; `optional` tolerates failure too."""
        scope = Scope(resource, namespace if resource.namespaced else "", name, tuple((labels or {}).items()))
        store = Store(scope, model, self.kube, optional=optional)
        self.stores.append(store)
        return store

    @property
    def term(self) -> Term | None:
        """The present spell of leadership. Without election, and in a dry run, there is one for ever."""
        return self.elector.term if self.elector else Term(number=1, clean=True)

    @property
    def writing(self) -> bool:
        """Whether plans are applied, or only shown and counted."""
        return not self.settings.dry_run and not self.hold

    def hold_writes(self, reason: str) -> None:
        """Behave as in a dry run, saying why, until this is called with no reason."""
        self.hold = reason
        self.notify()

    def refresh(self) -> None:
        """Start no pass or write until every store is as new as a list begun after this moment."""
        self.feed.refresh()

    def problem(self) -> str:
        """Why the mirror cannot be trusted, or nothing if it can."""
        if not self.feed.following:
            return "no gateway is feeding this service"
        waiting = (store for store in self.stores if not store.settled)
        return "; ".join(f"{s.scope} is {s.state}{s.detail and f' ({s.detail})'}" for s in waiting)

    def require_synced(self) -> None:
        """For the start of a gRPC method."""
        if problem := self.problem():
            raise Unavailable(problem)

    def is_paused(self, key: Key) -> bool:
        return any(key in store.paused for store in self.stores)

    def stores_for(self, resource: Resource, key: Key) -> list[Store[Any]]:
        return [
            s for s in self.stores if s.resource == resource and s.scope.may_hold(key.namespace, key.name)
        ]

    def term_changed(self) -> None:
        if self.term:
            if not self.settings.dry_run:
                self.refresh()  # the last leader's writes may not have reached our mirror
            self.on_term()
        self.notify()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def changed(self) -> None:
        """Wait until the feed, a store's state, the term or the hold may have changed."""
        await self._changed.wait()
