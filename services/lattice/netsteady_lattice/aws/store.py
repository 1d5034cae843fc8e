"""An indexed store of one kind of AWS resource, with our own writes and direct reads laid over lists."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

from netsteady.aws.expectations import Expectations
from netsteady_lattice.plan.observed import Network, ObservedGroup, ObservedService

T = TypeVar("T", ObservedService, ObservedGroup, Network)


_LONGEST_LAG = 300.0  # seconds to keep a new resource that AWS does not list yet
_STAYS_GONE = 30.0  # seconds to ignore a deleted resource that AWS still lists


class IndexedStore(Generic[T]):
    """The resources of one kind, found by any of the labels that `labels` gives them."""

    def __init__(self, labels: Callable[[T], Iterable[Hashable]]) -> None:
        self._labels: Callable[[T], Iterable[Hashable]] = labels
        self._items: dict[str, T] = {}
        self._by_label: dict[Hashable, set[str]] = {}
        self._listed: set[str] = set()  # ids that some list has shown
        self._present: Expectations[str, T] = Expectations(_LONGEST_LAG, linger=0)
        self._gone: Expectations[str, T] = Expectations(_STAYS_GONE, linger=_STAYS_GONE)
        self._listeners: list[Callable[[T | None, T | None], None]] = []
        self._drift_listeners: list[Callable[[T], None]] = []

    def get(self, id_: str) -> T | None:
        return self._items.get(id_)

    def all(self) -> list[T]:
        return list(self._items.values())

    def find(self, label: Hashable) -> list[T]:
        return [self._items[id_] for id_ in sorted(self._by_label.get(label, ()))]

    def just_gone(self, id_: str) -> bool:
        """Whether a read has missed it since the last list that did."""
        return id_ in self._gone.pending

    def on_change(self, listener: Callable[[T | None, T | None], None]) -> None:
        """Called with the old and the new value, whether a list, a read or our own write told us."""
        self._listeners.append(listener)

    def on_drift(self, listener: Callable[[T], None]) -> None:
        """Called for each item that a list shows as added, changed or removed since the previous list."""
        self._drift_listeners.append(listener)

    def learn(self, id_: str, item: T | None) -> None:
        """Store the result of a write or direct read. It overrides any list that began earlier."""
        self._present.forget(id_)
        self._gone.forget(id_)
        if item is None:
            self._gone.expect(id_, None)
        else:
            self._present.expect(id_, item, lambda found: found is not None or id_ in self._listed)
        self._show(id_, item)

    def take_list(self, listed: Iterable[T], began: float, *, first: bool = False) -> None:
        found: dict[str, T] = {item.id: item for item in listed}
        self._listed = found.keys() | (self._listed & self._items.keys())
        found = self._gone.overlay(self._present.overlay(found, began), began)
        for id_ in {*found, *self._items}:
            old, new = self._items.get(id_), found.get(id_)
            self._show(id_, new)
            for listener in self._drift_listeners if old != new and not first else ():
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
