"""A watch's objects cut down to one set of fields, and who is waiting to hear of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from netsteady.feed.projection import Name, Path, Projected, Projection, same_fields
from netsteady.kube.client import ListMeta, RawEvent, RawPage

# With one batch of other objects beside it, this still fits in a gRPC message.
MAX_OBJECT = 3 << 20

Objects = dict[Name, bytes | str]


@dataclass(eq=False, slots=True)
class Subscription:
    view: "View"
    wake: Callable[[], None]
    # Keys, not events: however slow the subscriber, there is one entry per object.
    changed: dict[Name, None] = field(default_factory=dict)
    refresh_asked: int = 0
    refresh_answered: int = 0

    def take(self) -> list[tuple[Name, bytes | str | None]]:
        """Everything that has changed, as of this one instant."""
        changed, self.changed = self.changed, {}
        return [(name, self.view.objects.get(name)) for name in changed]


class View:
    def __init__(self, paths: Iterable[Path]) -> None:
        self.objects: Objects = {}
        self.listed = False  # until then it has no objects, and events are of no use to it
        self.subscriptions: set[Subscription] = set()
        self._projection = Projection(paths)
        item: Any = self._projection.type
        page = msgspec.defstruct("Page", [("metadata", ListMeta), ("items", list[item] | None, None)])
        self._pages: Any = msgspec.json.Decoder(page)
        self._events: Any = msgspec.json.Decoder(
            msgspec.defstruct("Event", [("type", str), ("object", item)])
        )

    def read_page(self, body: bytes, into: Objects) -> ListMeta:
        try:
            page = self._pages.decode(body)
            found = [self._projection.pack(item) for item in page.items or ()]
        except msgspec.ValidationError:  # one mistyped object must not lose the page
            page = msgspec.json.decode(body, type=RawPage)
            found = [self._projection.project(item) for item in page.items or ()]
        for name, _, value in found:
            # Sharing the bytes of what has not changed keeps a relist from doubling our memory.
            old = self.objects.get(name)
            into[name] = old if old is not None and old == value else _limited(value)
        meta: ListMeta = page.metadata
        return meta

    def read_event(self, line: bytes) -> tuple[str, Projected]:
        try:
            event = self._events.decode(line)
            return event.type, self._projection.pack(event.object)
        except msgspec.ValidationError:
            raw = msgspec.json.decode(line, type=RawEvent)
            if raw.type == "ERROR":  # its object is a Status
                return raw.type, Projected(("", ""), "", "")
            return raw.type, self._projection.project(raw.object)

    def replace(self, objects: Objects) -> None:
        old, self.objects, self.listed = self.objects, objects, True
        changed = [name for name, value in objects.items() if not same_fields(old.get(name), value)]
        self._announce([*changed, *(name for name in old if name not in objects)])

    def put(self, name: Name, value: bytes | str) -> None:
        old, self.objects[name] = self.objects.get(name), (value := _limited(value))
        if not same_fields(old, value):
            self._announce([name])

    def remove(self, name: Name) -> None:
        if self.objects.pop(name, None) is not None:
            self._announce([name])

    def _announce(self, names: list[Name]) -> None:
        for subscription in self.subscriptions:
            subscription.changed.update(dict.fromkeys(names))
            subscription.wake()


def _limited(value: bytes | str) -> bytes | str:
    return value if len(value) <= MAX_OBJECT else f"the fields that are read exceed {MAX_OBJECT >> 20} MiB"
