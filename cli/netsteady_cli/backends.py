"""The Services that bindings, routes and exports send requests to. Pure."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from netsteady.model.keys import Key
from netsteady.model.objects import Json
from netsteady.model.resources import SERVICES, Resource
from netsteady_cli.kinds import GATES
from netsteady_cli.objects import Item
from netsteady_lattice import model as lattice
from netsteady_readiness.model import BINDINGS

Lister = Callable[[Resource], Iterable[Item]]


class Backend(NamedTuple):
    user: Key
    service: Key
    port: int | str | None  # by number or name; None for all of them
    gate: str  # that its pods should have; none where kube-proxy, and not the load balancer, picks the pod


def backends(service: str, objects: Lister) -> list[Backend]:
    find = {"readiness": _bound, "lattice": _routed}.get(service)
    return list(dict.fromkeys(find(objects))) if find else []


def _bound(objects: Lister) -> Iterator[Backend]:
    for key, binding in _living(objects, BINDINGS):
        ref = binding.spec.get("serviceRef") or {}
        gate = GATES["readiness"].type + key.name if binding.spec.get("targetType") == "ip" else ""
        yield Backend(key, SERVICES.key(ref.get("name", ""), key.namespace), ref.get("port"), gate)


def _routed(objects: Lister) -> Iterator[Backend]:
    gate = GATES["lattice"].type
    classes = {
        gateway_class.metadata.name
        for gateway_class in objects(lattice.GATEWAY_CLASSES)
        if gateway_class.spec.get("controllerName") == lattice.CONTROLLER_NAME
    }
    gateways = {
        key
        for key, gateway in _living(objects, lattice.GATEWAYS)
        if gateway.spec.get("gatewayClassName") in classes
    }
    for key, route in (entry for resource in lattice.ROUTES.values() for entry in _living(objects, resource)):
        if any(_referent(ref, "Gateway", key) in gateways for ref in route.spec.get("parentRefs") or ()):
            yield from _forwarded(key, route, gate)
    for key, obj in _living(objects, lattice.SERVICE_EXPORTS):
        meta = lattice.AnnotatedMeta(key.name, key.namespace, annotations=obj.metadata.annotations)
        if (export := lattice.ServiceExport(meta)).federated:
            yield Backend(key, export.service_key, None, gate)


def _forwarded(key: Key, route: Item, gate: str) -> Iterator[Backend]:
    for rule in route.spec.get("rules") or ():
        for ref in rule.get("backendRefs") or ():
            named = _referent(ref, SERVICES.kind, key)
            if named.kind == SERVICES.kind and ref.get("weight") != 0:
                yield Backend(key, named, ref.get("port"), gate)


def _living(objects: Lister, resource: Resource) -> Iterator[tuple[Key, Item]]:
    for obj in objects(resource):
        if not obj.metadata.deletion_timestamp:
            yield resource.key(obj.metadata.name, obj.metadata.namespace), obj


def _referent(ref: Json, usual_kind: str, holder: Key) -> Key:
    return Key(ref.get("kind") or usual_kind, ref.get("namespace") or holder.namespace, ref.get("name", ""))
