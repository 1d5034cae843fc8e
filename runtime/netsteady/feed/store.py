"""The cache of one interest, as snapshots read it. Objects are kept as bytes and decoded on read."""

import asyncio
from collections.abc import Callable, Hashable, Iterable, Iterator, Set
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from netsteady.base.logs import log
from netsteady.feed.interest import Scope, State
from netsteady.feed.overlay import Call, Overlay, Value
from netsteady.feed.projection import Projection, paths_of, same_fields
from netsteady.kube.client import Kube
from netsteady.model.errors import KubeError, Unavailable
from netsteady.model.keys import Key
from netsteady.model.objects import PAUSED, Object

T = TypeVar("T", bound=Object)
V = TypeVar("V", bound=Hashable)

_PAUSED = f'"{PAUSED}"'.encode()
_READ_ATTEMPTS = 3


@dataclass(frozen=True, slots=True)
class Change(Generic[T]):
    """A change to one object. Handlers must enqueue for `old` as well as `new`.

    If the object has stopped decoding, both are its last good value, or None.
    """

    key: Key
    old: T | None
    new: T | None

    @property
    def versions(self) -> list[T]:
        return [version for version in (self.old, self.new) if version is not None]


class Index(Generic[T, V]):
    """The keys of a store's objects, by values derived from them."""

    def __init__(self, store: "Store[T]", values: Callable[[T], Iterable[V]]) -> None:
        self._store, self._values = store, values
        self._keys: dict[V, set[Key]] = {}

    def __iter__(self) -> Iterator[V]:
        return iter(self._keys)

    def keys(self, value: V) -> Set[Key]:
        """A live view: copy it before any `await`."""
        return self._keys.get(value, frozenset())

    def objects(self, value: V) -> list[T]:
        """In key order."""
        return [self._store[key] for key in sorted(self.keys(value))]

    def update(self, change: Change[T]) -> None:
        added = () if change.new is None else self._values(change.new)
        if change.old is not None:  # never in a first sync, where this runs for every object
            old, new = set(self._values(change.old)), set(added)
            added = new - old
            for value in old - new:
                self._keys[value].discard(change.key)
                if not self._keys[value]:
                    del self._keys[value]
        for value in added:
            self._keys.setdefault(value, set()).add(change.key)


class _Metadata(msgspec.Struct):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    version: str = msgspec.field(default="", name="resourceVersion")


class _Header(msgspec.Struct):
    metadata: _Metadata


class Store(Generic[T]):
    """Shows our own writes and direct reads at once, without waiting for the feed to bring them."""

    def __init__(
        self, scope: Scope, model: type[T], kube: Kube, *, optional: bool, required: bool = False
    ) -> None:
        self.scope, self.resource, self.optional, self.required = scope, scope.resource, optional, required
        self.paths = paths_of(model)
        self.state, self.detail = State.SYNCING, ""
        self.version = ""  # the API version that is served
        self.fresh = False  # the gateway has answered our latest refresh
        self.ever_settled = False  # webhooks answer from such a store, whatever has happened since
        # Objects that exist but do not decode, with the cause. They keep their last good value, if
        # any. Never take one for absent.
        self.unknown: dict[Key, str] = {}
        self.paused: set[Key] = set()
        self.on_pause: list[Callable[[], None]] = []  # called when `paused` has changed
        self._kube = kube
        self._projection, self._decoder = Projection(self.paths), msgspec.json.Decoder(model)
        self._objects: dict[Key, bytes] = {}
        self._indexers: list[Callable[[Change[T]], None]] = []
        self._listeners: list[Callable[[Change[T]], object]] = []
        self._checks: asyncio.Queue[Key] = asyncio.Queue()
        self._overlay = Overlay(self._checks.put_nowait)
        self._assumed: set[Key] = set()

    @property
    def lost(self) -> bool:
        """Whether its kind has stopped being served while it had objects, which keep their last values."""
        return self.state is State.NOT_SERVED and len(self._objects) + len(self.unknown) > sum(
            key in self for key in self._assumed
        )

    @property
    def known(self) -> bool:
        """Whether the contents are current. Only `read` confirms that an object is absent."""
        return self.state is State.SYNCED or (self.state is State.NOT_SERVED and not self.lost)

    @property
    def settled(self) -> bool:
        """Whether reconciles may run. They do on a lost store, and on an optional one that is forbidden or
        stale, so a planner that needs current values must look at `known`."""
        return self.state in (State.SYNCED, State.NOT_SERVED) or (
            self.optional and self.state is not State.SYNCING
        )

    def __len__(self) -> int:
        return len(self._objects)

    def __contains__(self, key: Key) -> bool:
        return key in self._objects

    def __getitem__(self, key: Key) -> T:
        return self._decoder.decode(self._objects[key])

    def get(self, key: Key) -> T | None:
        value = self._objects.get(key)
        return None if value is None else self._decoder.decode(value)

    def keys(self) -> list[Key]:
        return list(self._objects)

    def values(self) -> list[T]:
        return [self._decoder.decode(value) for value in self._objects.values()]

    def index(self, values: Callable[[T], Iterable[V]]) -> Index[T, V]:
        """Declare before the feed starts."""
        index = Index(self, values)
        self._indexers.append(index.update)
        return index

    def on_change(self, listener: Callable[[Change[T]], object]) -> None:
        """Called on every replica, after the store and its indexes show the change. That includes the
        first sync and our own writes, but never a change of resourceVersion alone."""
        self._listeners.append(listener)

    async def read(self, key: Key) -> T | None:
        """Ask the API server, as before acting on an object's absence. The store shows the answer too.

        Raises Unavailable if the kind is not served.
        """
        for _ in range(0 if key in self._assumed else _READ_ATTEMPTS):
            with self._overlay.call(key) as call:
                whole = await self._kube.read(self.resource, key, self.version, confirm=True)
                # A reply that came in meanwhile may be newer or older than this one, so read again.
                if not call.overtaken:
                    self._learn(key, whole, call.fed_meanwhile)
                    break
        else:
            if key not in self._assumed:
                raise Unavailable(f"{key} keeps changing while it is read")
        if key in self.unknown:
            raise Unavailable(f"{key} cannot be decoded: {self.unknown[key]}")
        return self.get(key)

    async def read_all(self, namespace: str = "") -> list[T] | None:
        """List at the API server, leaving the store as it is. None means that the API is not served."""
        scope, decode = self.scope, self._decoder.decode
        if namespace and scope.namespace not in ("", namespace):
            return []
        namespace = namespace or scope.namespace
        try:
            listed = await self._kube.read_all(self.resource, decode, namespace, scope.selectors())
        except msgspec.ValidationError as error:
            raise Unavailable(f"one of {scope} cannot be decoded: {error}") from None
        if listed is None:
            return None
        by_key = {self.resource.key(obj.metadata.name, obj.metadata.namespace): obj for obj in listed}
        assumed = {key: self.get(key) for key in self._assumed if namespace in ("", key.namespace)}
        return [obj for obj in (by_key | assumed).values() if obj is not None]

    def assume(self, key: Key, whole: bytes | None) -> None:
        """Show this object, or none, in place of the real one, to plan an edit before it is made."""
        self._assumed.discard(key)
        self._show(key, self._project(whole))
        self._assumed.add(key)

    def feed(self, key: Key, value: Value) -> None:
        """Take what the gateway says."""
        if self._overlay.fed(key, value):
            self._show(key, value)

    def refresh_asked(self) -> None:
        self.fresh = False
        self._overlay.outdate()

    def refresh_answered(self) -> None:
        self.fresh = True
        if self.state is State.SYNCED:
            for key, value in self._overlay.drop_outdated():
                self._show(key, value)

    def fed_keys(self) -> set[Key]:
        return {*self._objects, *self.unknown, *self._overlay.keys()}

    def writing(self, key: Key) -> Call:
        """Enter it for the length of one write, so that the store can tell what happened meanwhile."""
        return self._overlay.call(key)

    def landed(self, write: Call, whole: bytes | None) -> None:
        self._learn(write.key, whole, write.fed_meanwhile or write.overtaken)

    async def check_overlays(self) -> None:
        """Read again whatever the feed has not yet confirmed: it may be ahead of us, or have skipped it."""
        while True:
            key = await self._checks.get()
            if key in self._overlay:
                try:
                    await self.read(key)
                except (KubeError, Unavailable):
                    self._overlay.check_later(key)

    def _project(self, whole: bytes | None) -> Value:
        if whole is None:
            return None
        if self.scope.labels and not self.scope.selects(_metadata(whole).labels):
            return None
        return self._projection.project(whole).value

    def _learn(self, key: Key, whole: bytes | None, fed_meanwhile: bool) -> None:
        value, shown = self._project(whole), self.unknown.get(key) or self._objects.get(key)
        if fed_meanwhile and 0 < _version(value) < _version(fed := self._overlay.last_fed(key, shown)):
            value = fed  # the reply was slow, and would take the object back in time
        self._overlay.learnt(key, value, shown, fed_meanwhile)
        self._show(key, value)

    def _show(self, key: Key, value: Value) -> None:
        if key in self._assumed:
            return
        before, was_unknown = self._objects.get(key), self.unknown.pop(key, None)
        if was_unknown is None and same_fields(before, value):
            if isinstance(value, bytes):
                self._objects[key] = value
            return
        old = new = self.get(key)
        try:
            if isinstance(value, str):
                raise msgspec.ValidationError(value)
            new = None if value is None else self._decoder.decode(value)
        except (msgspec.ValidationError, UnicodeDecodeError) as error:
            self.unknown[key] = str(error)
            if was_unknown == str(error):
                return
            log.warning("object cannot be decoded", key=str(key), cause=str(error))
        else:
            self._keep(key, value)
        self._announce(Change(key, old, new))

    def _keep(self, key: Key, value: bytes | None) -> None:
        if value is None:
            self._objects.pop(key, None)
        else:
            self._objects[key] = value
        if _is_paused(value) != (key in self.paused):
            self.paused ^= {key}
            for listener in self.on_pause:
                listener()

    def _announce(self, change: Change[T]) -> None:
        for listener in (*self._indexers, *self._listeners):
            try:
                listener(change)
            except Exception:
                # A handler that raises for one object must not stop the feed for all the others.
                log.exception("change could not be handled", key=str(change.key))


def _is_paused(obj: bytes | None) -> bool:
    if obj is None or _PAUSED not in obj:
        return False
    return _metadata(obj).annotations.get(PAUSED, "").strip().lower() == "true"


def _version(value: Value) -> int:
    """0 if it is unknown. kube-apiserver's versions of one kind rise with each change."""
    version = _metadata(value).version if isinstance(value, bytes) else ""
    return int(version) if version.isdecimal() else 0


def _metadata(obj: bytes) -> _Metadata:
    return msgspec.json.decode(obj, type=_Header).metadata
