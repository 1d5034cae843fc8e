"""Which bindings each change in the cache concerns, and how urgently."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from msgspec import structs

from netsteady.feed.store import Change, Store
from netsteady.model.keys import Key
from netsteady.model.objects import Object
from netsteady.model.priority import Priority
from netsteady_readiness.cache import Cache, endpoints_of, service_of
from netsteady_readiness.model import ENDPOINTS, Binding, Node, Pod
from netsteady_readiness.plan.selection import is_eligible, is_marked

T = TypeVar("T", bound=Object)


class Inputs:
    """No handler's cost grows with the number of pods, nodes or Services."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._listeners: list[Callable[[Key, Priority], None]] = []
        cache.bindings.on_change(self._binding_changed)
        cache.services.on_change(lambda change: self._notify_service(change.key))
        _follow(cache.backends, self._backend_changed)
        _follow(cache.pods, self._pod_changed)
        _follow(cache.nodes, self._node_changed)

    def on_change(self, listener: Callable[[Key, Priority], None]) -> None:
        """`listener` is given each binding whose inputs changed. Its own status is not an input."""
        self._listeners.append(listener)

    def _notify(self, keys: Iterable[Key], priority: Priority = Priority.CHANGE) -> None:
        for key in keys:
            for listener in self._listeners:
                listener(key, priority)

    def _notify_service(self, service: Key) -> None:
        self._notify(self._cache.by_service.keys(service))

    def _notify_unready(self, pod: Key) -> None:
        for backend in self._cache.unready.objects(pod):
            self._notify_service(service_of(backend))

    def _notify_keepers(self, backend: Key) -> None:
        self._notify(self._cache.departures.keepers(backend), Priority.URGENT)

    def _binding_changed(self, change: Change[Binding]) -> None:
        if is_status_change(change):
            return
        self._notify([change.key], Priority.URGENT if change.new and change.new.deleting else Priority.CHANGE)
        bound = {(version.spec.arn, version.spec.shared, version.abandoned) for version in change.versions}
        if len(bound) > 1 or not change.new:  # a rival may now have the group, or lose it
            for version in change.versions:
                self._notify(self._cache.by_group.keys(version.spec.arn))
        if change.new is None:
            self._cache.missing_pods.get(change.key.namespace, set()).discard(change.key)
            if not self._cache.by_namespace.keys(change.key.namespace):
                self._cache.missing_pods.pop(change.key.namespace, None)

    def _backend_changed(self, change: Change[Any]) -> None:
        if not change.versions:
            self._notify(self._cache.by_namespace.keys(change.key.namespace))
        for service in set(map(service_of, change.versions)):
            if keys := self._cache.by_service.keys(service):
                self._notify(keys, Priority.URGENT if _loses_a_backend(change) else Priority.CHANGE)

    def _pod_changed(self, change: Change[Pod]) -> None:
        old, new = change.old, change.new
        if old and new and _as_backend(old) == _as_backend(new):
            return
        self._notify_unready(change.key)
        self._notify_keepers(change.key)
        if new and new.metadata.deletion_timestamp and self._cache.backends.resource == ENDPOINTS:
            # Unlike a slice, an Endpoints object need not change when a pod begins to terminate.
            self._notify(self._cache.by_namespace.keys(change.key.namespace), Priority.URGENT)
        self._notify(self._cache.missing_pods.pop(change.key.namespace, ()))
        if old and new and old.metadata.annotations != new.metadata.annotations:
            # Rare, and no index leads from a ready pod to its Services.
            self._notify(self._cache.by_namespace.keys(change.key.namespace) if new.has("Ready") else ())

    def _node_changed(self, change: Change[Node]) -> None:
        old, new = change.old, change.new
        self._notify_keepers(change.key)
        if (old and old.ready) != (new and new.ready):
            for pod in self._cache.pods_by_node.keys(change.key.name):
                self._notify_unready(pod)
        for selector in self._cache.by_node_selector:
            keys = self._cache.by_node_selector.keys(selector)
            before, after = (_as_target(node, self._cache.bindings[next(iter(keys))]) for node in (old, new))
            if before != after or old == new:  # equal versions mean that it stopped or resumed decoding
                self._notify(keys, Priority.URGENT if before else Priority.CHANGE)


def visible_priority(cache: Cache, binding: Binding) -> Priority:
    """The binding's priority, judged from the cache alone."""
    conditions = [endpoint.conditions for endpoint in cache.endpoints(binding.service_key)]
    if binding.deleting or any(condition.terminating for condition in conditions):
        return Priority.URGENT
    observed = binding.status.observed_generation == binding.metadata.generation
    if not observed or not binding.finalized or cache.waiting.keys(binding.key):
        return Priority.CHANGE
    return Priority.POLL if any(condition.ready is False for condition in conditions) else Priority.BACKGROUND


def _follow(store: Store[T], listener: Callable[[Change[T]], None]) -> None:
    """Call `listener` on changes, but not during the first sync: every binding is planned after that."""
    store.on_change(lambda change: listener(change) if store.ever_settled else None)


def is_status_change(change: Change[Binding]) -> bool:
    if (old := change.old) is None or (new := change.new) is None:
        return False
    before, after = (structs.replace(binding.metadata, resource_version="") for binding in (old, new))
    return before == after and old.status != new.status


def _as_backend(pod: Pod) -> object:
    meta = pod.metadata
    return (
        meta.uid,
        meta.annotations,
        pod.running,
        pod.addresses,
        pod.spec.node_name,
        pod.has("ContainersReady"),
    )


def _as_target(node: Node | None, binding: Binding) -> object:
    return (node.instance, node.ready, is_marked(node)) if node and is_eligible(node, binding) else None


def _loses_a_backend(change: Change[Any]) -> bool:
    old, new = (
        {endpoint.addresses for endpoint in endpoints_of(version) if not endpoint.conditions.terminating}
        for version in (change.old, change.new)
    )
    return not old <= new
