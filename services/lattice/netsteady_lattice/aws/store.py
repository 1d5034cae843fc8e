"""An indexed store of one kind of AWS resource, with our own writes and direct reads laid over lists."""

import time
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

from netsteady_lattice.plan.observed import (
    Network,
    ObservedGroup,
    ObservedService,
)

T = TypeVar("T", ObservedService, ObservedGroup, Network)


_LONGEST_LAG = 300.0  # for which we believe in something new that no list has shown


_STAYS_GONE = 30.0  # for which we disbelieve lists that show something we saw go


class IndexedStore(Generic[T]):
    """The resources of one kind, found by any of the labels that `labels` gives them."""

    def __init__(self, labels: Callable[[T], Iterable[Hashable]]) -> None:
        self._labels: Callable[[T], Iterable[Hashable]] = labels
        self._items: dict[str, T] = {}
        self._by_label: dict[Hashable, set[str]] = {}
        self._learnt: dict[str, float] = {}  # when something better than a list last told us of an id
        self._unlisted: set[str] = set()  # known to exist, but in no list so far
        self._listeners: list[Callable[[T | None, T | None], None]] = []
        self._surprised: list[Callable[[T], None]] = []

    def get(self, id_: str) -> T | None:
        return self._items.get(id_)

    def all(self) -> list[T]:
        return list(self._items.values())

    def find(self, label: Hashable) -> list[T]:
        return [self._items[id_] for id_ in sorted(self._by_label.get(label, ()))]

    def on_change(self, listener: Callable[[T | None, T | None], None]) -> None:
        """Called with the old and the new value, whether a list, a read or our own write told us."""
        self._listeners.append(listener)

    def on_surprise(self, listener: Callable[[T], None]) -> None:
        """Called for each item that a list shows to have come, changed or gone since the one before."""
        self._surprised.append(listener)

    def learn(self, id_: str, item: T | None) -> None:
        self._learnt[id_] = time.monotonic()
        if item is not None and id_ not in self._items:
            self._unlisted.add(id_)
        self._show(id_, item)

    def take_list(self, listed: Iterable[T], began: float, *, first: bool = False) -> None:
        found: dict[str, T] = {item.id: item for item in listed}
        self._learnt = {id_: at for id_, at in self._learnt.items() if at > began - _LONGEST_LAG}
        self._unlisted = (self._unlisted - found.keys()) & self._learnt.keys()
        for id_ in {*found, *self._items} - self._unlisted:
            learnt = self._learnt.get(id_)
            if learnt is None or learnt < began - (0 if id_ in self._items else _STAYS_GONE):
                old, new = self._items.get(id_), found.get(id_)
                self._show(id_, new)
                for listener in self._surprised if old != new and not first else ():
                    listener(old or found[id_])

    def _show(self, id_: str, item: T | None) -> None:
        old = self._items.pop(id_, None)
        for label in set(self._labels(old)) if old else ():
            self._by_label[label].discard(id_)
            if not self._by_label[label]:
                del self._by_label[label]
        if item:
            self._items[id_] = item
            for label in self._labels(item):
                self._by_label.setdefault(label, set()).add(id_)
        for listener in self._listeners if old != item else ():
            listener(old, item)
