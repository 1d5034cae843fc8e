"""The Kubernetes objects that readiness follows, and which bindings each change concerns."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import msgspec

from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Change, Index, Store
from netsteady.model.endpoints import Endpoint, EndpointSlice
from netsteady.model.keys import Key
from netsteady.model.objects import Object
from netsteady.model.priority import Priority
from netsteady.model.resources import ENDPOINT_SLICES, NODES, PODS, SERVICES
from netsteady_readiness.model import BINDINGS, ENDPOINTS, Binding, Endpoints, Node, Pod, Service
from netsteady_readiness.plan.desired import (
    Cluster,
    Desired,
    ServerIds,
    pod_key,
    serves_load_balancers,
    wanted_targets,
)
from netsteady_readiness.settings import Settings

T = TypeVar("T", bound=Object)
ServiceName = tuple[str, str]  # namespace and name
_DEPARTURES_KEPT = 10_000


class Cache:
    """No listener here costs more as the cluster gains pods, nodes or Services."""

    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._kube, self._settings = runtime.kube, settings
        namespace = settings.namespace
        self.bindings = runtime.watch(BINDINGS, Binding, namespace=namespace)
        self.services = runtime.watch(SERVICES, Service, namespace=namespace)
        self.pods = runtime.watch(PODS, Pod, namespace=namespace)
        self.nodes = runtime.watch(NODES, Node)
        self._backends: Store[Any] = (
            runtime.watch(ENDPOINT_SLICES, EndpointSlice, namespace=namespace)
            if settings.use_slices
            else runtime.watch(ENDPOINTS, Endpoints, namespace=namespace)
        )
        self.stores: Sequence[Store[Any]] = (
            self.bindings,
            self.services,
            self._backends,
            self.pods,
            self.nodes,
        )
        self.on_input: list[Callable[[Key, Priority], None]] = []  # told of a binding whose inputs changed

        self.by_namespace = self.bindings.index(lambda binding: [binding.metadata.namespace])
        self.by_group = self.bindings.index(lambda binding: filter(None, [binding.spec.arn]))
        self._by_service = self.bindings.index(lambda binding: [binding.service])
        self._by_node_selector = self.bindings.index(_node_selector)
        self.gated = self.pods.index(lambda pod: map(pod.binding_of, pod.gates))
        self.waiting = self.pods.index(_bindings_awaited)
        self._pods_by_node = self.pods.index(lambda pod: [pod.spec.node_name])
        self._backends_by_service = self._backends.index(lambda backend: [_service_of(backend)])
        # Only for an endpoint that is not ready do its pod and node decide, and such endpoints are few.
        self._unready: Index[Any, Key] = self._backends.index(_unready_pods)
        self._missing_pods: dict[str, set[Key]] = {}  # by namespace: bindings that list a pod we lack
        self._departed: OrderedDict[str, None] = OrderedDict()  # instances whose nodes we saw deleted

        self.bindings.on_change(self._binding_changed)
        self.services.on_change(lambda change: self._tell_service((change.key.namespace, change.key.name)))
        _follow(self._backends, self._backend_changed)
        _follow(self.pods, self._pod_changed)
        _follow(self.nodes, self._node_changed)

    def wanted(self, binding: Binding, server_ids: Mapping[str, ServerIds]) -> Desired:
        cluster = Cluster(
            service=self.service(binding),
            slices=self.slices(binding.service),
            pod=lambda key: None if key in self.pods.unknown else self.pods.get(key),
            node=cache(self.node),
            nodes=self.nodes.values,
            server_ids=server_ids,
            fail_open=self._settings.fail_open,
        )
        wanted = wanted_targets(binding, cluster)
        if unreadable := next(self._unreadable_inputs(binding, wanted), None):
            wanted.doubt, wanted.missing_backend = f"{unreadable} cannot be decoded", ""
        if wanted.unknown_pods:
            self._missing_pods.setdefault(binding.metadata.namespace, set()).add(binding.key)
        return wanted

    def service(self, binding: Binding) -> Service | None:
        return self.services.get(SERVICES.key(binding.spec.service_ref.name, binding.metadata.namespace))

    def node(self, name: str) -> Node | None:
        return self.nodes.get(NODES.key(name))

    def slices(self, service: ServiceName) -> list[EndpointSlice] | None:
        backends = self._backends_by_service.objects(service)
        if not backends and not self._settings.use_slices:
            return None
        return [each for backend in backends for each in _slices_of(backend)]

    async def reread_backend(self, binding: Binding) -> None:
        """Watches of different kinds keep no order, so the mirror may simply not have the Service yet."""
        namespace, name = binding.service
        await self.services.read(SERVICES.key(name, namespace))
        if not self._settings.use_slices:
            await self._backends.read(ENDPOINTS.key(name, namespace))

    async def doubt_about(self, binding: Binding, wanted: Desired, leaving: Iterable[str]) -> str:
        """Ask the API server about each object whose absence would remove the ids in `leaving`."""
        if binding.spec.target_type == "instance":
            unexplained = {each for each in leaving if each not in self._departed}
            if unexplained:
                unexplained -= {each.instance for each in self.nodes.values()}
            listed = await self.nodes.read_all() if unexplained else None
            found = [each.metadata.name for each in listed or () if each.instance in unexplained]
            return f"Node {found[0]} has yet to reach the mirror" if found else ""
        for name in sorted(filter(None, wanted.absent_nodes)):
            if await self.nodes.read(NODES.key(name)):
                return f"Node {name} has only just reached the mirror"
        namespace, name = binding.service
        if self._settings.use_slices and not wanted.missing_backend and not self.slices(binding.service):
            selector = {"labelSelector": f"kubernetes.io/service-name={name}"}
            if await self._kube.read_all(ENDPOINT_SLICES, bytes, namespace, selector):
                return "the Service's EndpointSlices have yet to reach the mirror"
        return ""

    def visible_urgency(self, binding: Binding) -> Priority:
        """What can be told without asking AWS."""
        conditions = [each.conditions for each in _endpoints(self.slices(binding.service) or ())]
        if binding.deleting or any(each.terminating for each in conditions):
            return Priority.URGENT
        observed = binding.status.observed_generation == binding.metadata.generation
        if not observed or not binding.finalized or self.waiting.keys(binding.key):
            return Priority.CHANGE
        return Priority.POLL if any(each.ready is False for each in conditions) else Priority.BACKGROUND

    def _unreadable_inputs(self, binding: Binding, wanted: Desired) -> Iterator[Key]:
        namespace, name = binding.service
        yield from self.services.unknown.keys() & {SERVICES.key(name, namespace)}
        if binding.spec.target_type == "instance":
            yield from self.nodes.unknown
            return
        yield from self.nodes.unknown.keys() & set(map(NODES.key, wanted.absent_nodes))
        ours = self._backends_by_service.keys(binding.service)
        for key in self._backends.unknown:
            # One that has never decoded could belong to any Service of its namespace.
            if key in ours or (key.namespace == namespace and key not in self._backends):
                yield key

    def tell(self, keys: Iterable[Key], priority: Priority = Priority.CHANGE) -> None:
        for key in keys:
            for listener in self.on_input:
                listener(key, priority)

    def _tell_service(self, service: ServiceName, priority: Priority = Priority.CHANGE) -> None:
        self.tell(self._by_service.keys(service), priority)

    def _tell_unready(self, pod: Key) -> None:
        for backend in self._unready.objects(pod):
            self._tell_service(_service_of(backend))

    def _binding_changed(self, change: Change[Binding]) -> None:
        self.tell([change.key], Priority.URGENT if change.new and change.new.deleting else Priority.CHANGE)
        holds_on_group = {(each.spec.arn, each.spec.shared, each.abandoned) for each in change.versions}
        if len(holds_on_group) > 1 or not change.new:  # a rival may now have the group, or lose it
            for version in change.versions:
                self.tell(self.by_group.keys(version.spec.arn))
        if change.new is None:
            self._missing_pods.get(change.key.namespace, set()).discard(change.key)
            if not self.by_namespace.keys(change.key.namespace):
                self._missing_pods.pop(change.key.namespace, None)

    def _backend_changed(self, change: Change[Any]) -> None:
        services = [each for each in set(map(_service_of, change.versions)) if self._by_service.keys(each)]
        if not change.versions:
            self.tell(self.by_namespace.keys(change.key.namespace))
        for service in services:
            self._tell_service(service, Priority.URGENT if _loses_a_backend(change) else Priority.CHANGE)

    def _pod_changed(self, change: Change[Pod]) -> None:
        old, new = change.old, change.new
        if old and new and _as_backend(old) == _as_backend(new):
            return
        self._tell_unready(change.key)
        self.tell(self._missing_pods.pop(change.key.namespace, ()))
        if old and new and old.metadata.annotations != new.metadata.annotations:
            # Rare, and no index leads from a ready pod to its Services.
            self.tell(self.by_namespace.keys(change.key.namespace) if new.has("Ready") else ())

    def _node_changed(self, change: Change[Node]) -> None:
        old, new = change.old, change.new
        if old and not new:
            self._departed[old.instance] = None
            if len(self._departed) > _DEPARTURES_KEPT:
                self._departed.popitem(last=False)
        if (old and old.ready) != (new and new.ready):
            for pod in self._pods_by_node.keys(change.key.name):
                self._tell_unready(pod)
        for selector in self._by_node_selector:
            keys = self._by_node_selector.keys(selector)
            before, after = (_as_target(each, self.bindings[next(iter(keys))]) for each in (old, new))
            if before != after or old == new:  # equal versions mean that it stopped or resumed decoding
                self.tell(keys, Priority.URGENT if before else Priority.CHANGE)


def _follow(store: Store[T], listener: Callable[[Change[T]], None]) -> None:
    """Spares the listener the first sync, after which every binding is planned anyway."""
    store.on_change(lambda change: listener(change) if store.ever_settled else None)


def _node_selector(binding: Binding) -> list[bytes]:
    """Most instance bindings have the same one, or none."""
    spec = binding.spec
    return [msgspec.json.encode(spec.node_selector)] if spec.target_type == "instance" else []


def _bindings_awaited(pod: Pod) -> list[Key]:
    held = pod.gates if pod.has("ContainersReady") and pod.metadata.deletion_timestamp is None else ()
    return [pod.binding_of(gate) for gate in held if not pod.has(gate)]


def _as_backend(pod: Pod) -> object:
    return pod.metadata.uid, pod.metadata.annotations, pod.spec.node_name, pod.has("ContainersReady")


def _as_target(node: Node | None, binding: Binding) -> object:
    return (node.instance, node.ready) if node and serves_load_balancers(node, binding) else None


def _service_of(backend: EndpointSlice | Endpoints) -> ServiceName:
    if isinstance(backend, Endpoints):
        return backend.metadata.namespace, backend.metadata.name
    return backend.service


def _slices_of(backend: EndpointSlice | Endpoints | None) -> list[EndpointSlice]:
    if isinstance(backend, Endpoints):
        return backend.as_slices()
    return [backend] if backend else []


def _endpoints(slices: Iterable[EndpointSlice]) -> list[Endpoint]:
    return [endpoint for each in slices for endpoint in each.endpoints or ()]


def _unready_pods(backend: EndpointSlice | Endpoints) -> Iterator[Key]:
    for endpoint in _endpoints(_slices_of(backend)):
        if endpoint.conditions.ready is False and (key := pod_key(endpoint, backend.metadata.namespace)):
            yield key


def _loses_a_backend(change: Change[Any]) -> bool:
    old, new = (
        {each.addresses for each in _endpoints(_slices_of(version)) if not each.conditions.terminating}
        for version in (change.old, change.new)
    )
    return not old <= new
