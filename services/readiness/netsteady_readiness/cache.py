"""The Kubernetes objects that readiness follows, with their indexes."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec

from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Index, Store
from netsteady.model.endpoints import Endpoint, EndpointSlice
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.model.resources import ENDPOINT_SLICES, NODES, PODS, SERVICES
from netsteady_readiness.model import BINDINGS, ENDPOINTS, Binding, Endpoints, Node, Pod, Service
from netsteady_readiness.plan.desired import (
    Cluster,
    Desired,
    ServerIds,
    pod_key,
    wanted_targets,
)
from netsteady_readiness.settings import Settings

ServiceName = tuple[str, str]  # namespace and name


class Cache:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._settings = settings
        namespace = settings.namespace
        self.bindings = runtime.watch(BINDINGS, Binding, namespace=namespace)
        self.services = runtime.watch(SERVICES, Service, namespace=namespace)
        self.pods = runtime.watch(PODS, Pod, namespace=namespace)
        self.nodes = runtime.watch(NODES, Node)
        self.backends: Store[Any] = (
            runtime.watch(ENDPOINT_SLICES, EndpointSlice, namespace=namespace)
            if settings.use_slices
            else runtime.watch(ENDPOINTS, Endpoints, namespace=namespace)
        )
        self.stores: Sequence[Store[Any]] = (
            self.bindings,
            self.services,
            self.backends,
            self.pods,
            self.nodes,
        )
        self.on_input: list[Callable[[Key, Priority], None]] = []  # told of a binding whose inputs changed

        self.by_namespace = self.bindings.index(lambda binding: [binding.metadata.namespace])
        self.by_group = self.bindings.index(lambda binding: filter(None, [binding.spec.arn]))
        self.by_service = self.bindings.index(lambda binding: [binding.service])
        self.by_node_selector = self.bindings.index(_node_selector)
        self.gated = self.pods.index(lambda pod: map(pod.binding_of, pod.gates))
        self.waiting = self.pods.index(_bindings_awaited)
        self.pods_by_node = self.pods.index(lambda pod: [pod.spec.node_name])
        self._backends_by_service = self.backends.index(lambda backend: [service_of(backend)])
        # Only for an endpoint that is not ready do its pod and node decide, and such endpoints are few.
        self.unready: Index[Any, Key] = self.backends.index(_unready_pods)
        self.missing_pods: dict[str, set[Key]] = {}  # by namespace: bindings that list a pod we lack
        self.departed: OrderedDict[str, None] = OrderedDict()  # instances whose nodes we saw deleted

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
            self.missing_pods.setdefault(binding.metadata.namespace, set()).add(binding.key)
        return wanted

    def service(self, binding: Binding) -> Service | None:
        return self.services.get(binding.service_key)

    def node(self, name: str) -> Node | None:
        return self.nodes.get(NODES.key(name))

    def slices(self, service: ServiceName) -> list[EndpointSlice] | None:
        backends = self._backends_by_service.objects(service)
        if not backends and not self._settings.use_slices:
            return None
        return [each for backend in backends for each in slices_of(backend)]

    def _unreadable_inputs(self, binding: Binding, wanted: Desired) -> Iterator[Key]:
        namespace = binding.metadata.namespace
        yield from self.services.unknown.keys() & {binding.service_key}
        if binding.spec.target_type == "instance":
            yield from self.nodes.unknown
            return
        yield from self.nodes.unknown.keys() & set(map(NODES.key, wanted.absent_nodes))
        ours = self._backends_by_service.keys(binding.service)
        for key in self.backends.unknown:
            # One that has never decoded could belong to any Service of its namespace.
            if key in ours or (key.namespace == namespace and key not in self.backends):
                yield key

    def tell(self, keys: Iterable[Key], priority: Priority = Priority.CHANGE) -> None:
        for key in keys:
            for listener in self.on_input:
                listener(key, priority)


def _node_selector(binding: Binding) -> list[bytes]:
    """Most instance bindings have the same one, or none."""
    spec = binding.spec
    return [msgspec.json.encode(spec.node_selector)] if spec.target_type == "instance" else []


def _bindings_awaited(pod: Pod) -> list[Key]:
    held = pod.gates if pod.has("ContainersReady") and pod.metadata.deletion_timestamp is None else ()
    return [pod.binding_of(gate) for gate in held if not pod.has(gate)]


def service_of(backend: EndpointSlice | Endpoints) -> ServiceName:
    if isinstance(backend, Endpoints):
        return backend.metadata.namespace, backend.metadata.name
    return backend.service


def slices_of(backend: EndpointSlice | Endpoints | None) -> list[EndpointSlice]:
    if isinstance(backend, Endpoints):
        return backend.as_slices()
    return [backend] if backend else []


def endpoints_of(slices: Iterable[EndpointSlice]) -> list[Endpoint]:
    return [endpoint for each in slices for endpoint in each.endpoints or ()]


def _unready_pods(backend: EndpointSlice | Endpoints) -> Iterator[Key]:
    for endpoint in endpoints_of(slices_of(backend)):
        if endpoint.conditions.ready is False and (key := pod_key(endpoint, backend.metadata.namespace)):
            yield key
