"""The Kubernetes objects that readiness follows, with their indexes."""

from collections import deque
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any

import msgspec

from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Change, Index, Store
from netsteady.model.endpoints import Endpoint, EndpointSlice
from netsteady.model.keys import Key
from netsteady.model.resources import ENDPOINT_SLICES, NODES, PODS, SERVICES
from netsteady.plan.removals import Departure, Reason
from netsteady.targets.departures import Departures
from netsteady_readiness.cache.parts import Parts
from netsteady_readiness.cache.progress import DesiredConditions, RuleProgresses
from netsteady_readiness.model import BINDINGS, ENDPOINTS, Binding, Endpoints, Node, Pod, Service, ServicePort
from netsteady_readiness.plan.departures import node_reason, pod_reason
from netsteady_readiness.plan.desired import Desired
from netsteady_readiness.plan.group import Target
from netsteady_readiness.plan.pod_gate import awaited_gates
from netsteady_readiness.plan.selection import Cluster, ServerIds, desired_targets, of_nodes, of_slices
from netsteady_readiness.settings import Settings

_NODE_SHARDS, _INSTANCES_KEPT = 32, 1000


class Cache:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._settings = settings
        namespace = settings.namespace
        self.bindings = runtime.watch(BINDINGS, Binding, namespace=namespace, required=True)
        self.services = runtime.watch(SERVICES, Service, namespace=namespace)
        self.pods = runtime.watch(PODS, Pod, namespace=namespace)
        self.nodes = runtime.watch(NODES, Node)
        self.backends: Store[Any] = (
            runtime.watch(ENDPOINT_SLICES, EndpointSlice, namespace=namespace)
            if settings.use_slices
            else runtime.watch(ENDPOINTS, Endpoints, namespace=namespace)
        )
        self.stores = self.bindings, self.services, self.backends, self.pods, self.nodes
        self.conditions, self.rules = DesiredConditions(), RuleProgresses()

        self.by_namespace = self.bindings.index(lambda binding: [binding.metadata.namespace])
        self.by_group = self.bindings.index(lambda binding: filter(None, [binding.spec.arn]))
        self.by_service = self.bindings.index(lambda binding: [binding.service_key])
        self.by_node_selector = self.bindings.index(_node_selector)
        self.gated = self.pods.index(lambda pod: map(pod.binding_of, pod.gates))
        self.waiting = self.pods.index(lambda pod: map(pod.binding_of, awaited_gates(pod)))
        self.pods_by_node = self.pods.index(lambda pod: [pod.spec.node_name])
        self._backends_by_service = self.backends.index(lambda backend: [service_of(backend)])
        # An endpoint's pod and node matter only if it is not ready, and such endpoints are few.
        self.unready: Index[Any, Key] = self.backends.index(_unready_pods)
        self.missing_pods: dict[str, set[Key]] = {}  # by namespace: bindings that list a pod we lack
        self.nodes_by_instance = self.nodes.index(lambda node: filter(None, [node.instance]))
        self._shards = self.nodes.index(lambda node: [_shard(node.metadata.name)])
        self.parts, self.departures = Parts(), Departures(self.pods, self.endpoints)
        self._deleted_instances: deque[str] = deque(maxlen=_INSTANCES_KEPT)
        self.backends.on_change(self._backend_changed)
        self.pods.on_change(lambda change: self.parts.drop_listing([change.key]))
        self.nodes.on_change(self._node_changed)
        if settings.beside_upstream:  # which erases our annotations from the bindings that it owns
            runtime.paused_with = lambda key: self.bindings[key].service_key if key in self.bindings else None

    def desired(self, binding: Binding, server_ids: Mapping[str, ServerIds], protocol: str = "") -> Desired:
        cluster = Cluster(
            service=self.services.get(binding.service_key),
            listed=self._settings.use_slices or bool(self._backends_by_service.keys(binding.service_key)),
            pod=lambda key: None if key in self.pods.unknown else self.pods.get(key),
            node=cache(self.node),
            parts=self._parts,
            endpoints=lambda: self.endpoints(binding.service_key),
            server_ids=server_ids,
            fail_open=self._settings.fail_open,
            protocol=protocol,
        )
        desired = desired_targets(binding, cluster)
        if unreadable := next(self._unreadable_inputs(binding, desired), None):
            desired.removals_blocked, desired.missing_backend = f"{unreadable} cannot be decoded", ""
        if desired.unknown_pods:
            self.missing_pods.setdefault(binding.metadata.namespace, set()).add(binding.key)
        return desired

    def _parts(self, binding: Binding, port: ServicePort, cluster: Cluster) -> list[Desired]:
        if binding.spec.target_type == "instance":
            shards = self._shards
            return self.parts.get(binding, port, shards, lambda n: of_nodes(binding, port, shards.objects(n)))
        keys = sorted(self._backends_by_service.keys(binding.service_key))
        return self.parts.get(
            binding, port, keys, lambda key: of_slices(binding, port, _slices_of(self.backends[key]), cluster)
        )

    def node(self, name: str) -> Node | None:
        return self.nodes.get(NODES.key(name))

    def slices(self, service: Key) -> Iterator[EndpointSlice]:
        return _slices_of(*self._backends_by_service.objects(service))

    def endpoints(self, service: Key) -> list[Endpoint]:
        return endpoints_of(*self._backends_by_service.objects(service))

    def departures_of(
        self, binding: Binding, desired: Desired, targets: Collection[Target], *, search: bool
    ) -> dict[str, Departure]:
        """By target name."""
        if binding.spec.target_type == "instance":
            return {target.name: self._node_departure(target.id, desired) for target in targets}
        found = self.departures.of(
            binding.service_key,
            {target.id for target in targets},
            lambda pod: pod_reason(pod, self.node(pod.spec.node_name), desired),
            search=search,
        )
        return {target.name: found[target.id] for target in targets}

    def _node_departure(self, instance: str, desired: Desired) -> Departure:
        for node in self.nodes_by_instance.objects(instance):
            return Departure(node_reason(node, desired), NODES.key(node.metadata.name))
        return Departure(Reason.GONE if instance in self._deleted_instances else Reason.UNKNOWN)

    def _backend_changed(self, change: Change[Any]) -> None:
        self.parts.drop_source(change.key, change.key.namespace)
        if self.backends.ever_settled and change.versions:
            service = service_of(change.versions[0])
            if self.by_service.keys(service):
                self.departures.endpoints_changed(service, endpoints_of(change.old), endpoints_of(change.new))

    def _node_changed(self, change: Change[Node]) -> None:
        old, new = change.old, change.new
        self.parts.drop_source(_shard(change.key.name))
        if (old and old.ready) != (new and new.ready):
            self.parts.drop_listing(self.pods_by_node.keys(change.key.name))
        if old and not new:
            self._deleted_instances.append(old.instance)

    def _unreadable_inputs(self, binding: Binding, desired: Desired) -> Iterator[Key]:
        namespace = binding.metadata.namespace
        yield from self.services.unknown.keys() & {binding.service_key}
        if binding.spec.target_type == "instance":
            yield from self.nodes.unknown
            return
        yield from self.nodes.unknown.keys() & set(map(NODES.key, desired.absent_nodes))
        ours = self._backends_by_service.keys(binding.service_key)
        for key in self.backends.unknown:
            # One that has never decoded could belong to any Service of its namespace.
            if key in ours or (key.namespace == namespace and key not in self.backends):
                yield key


def _shard(node: str) -> int:
    return hash(node) % _NODE_SHARDS


def _node_selector(binding: Binding) -> list[bytes]:
    """The index key of an instance binding's nodeSelector. Most share one, or have none."""
    spec = binding.spec
    return [msgspec.json.encode(spec.node_selector)] if spec.target_type == "instance" else []


def service_of(backend: EndpointSlice | Endpoints) -> Key:
    name = backend.metadata.name if isinstance(backend, Endpoints) else backend.metadata.labels.service_name
    return SERVICES.key(name, backend.metadata.namespace)


def _slices_of(*backends: EndpointSlice | Endpoints | None) -> Iterator[EndpointSlice]:
    for backend in filter(None, backends):
        yield from backend.as_slices() if isinstance(backend, Endpoints) else [backend]


def endpoints_of(*backends: EndpointSlice | Endpoints | None) -> list[Endpoint]:
    return [endpoint for listed in _slices_of(*backends) for endpoint in listed.endpoints or ()]


def _unready_pods(backend: EndpointSlice | Endpoints) -> Iterator[Key]:
    for endpoint in endpoints_of(backend):
        if endpoint.conditions.ready is False and (key := endpoint.pod(backend.metadata.namespace)):
            yield key
