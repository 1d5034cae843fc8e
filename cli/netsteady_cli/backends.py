"""The Services that bindings, routes and exports send requests to. Pure."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from netsteady.model.keys import Key
from netsteady.model.objects import Json
from netsteady.model.resources import SERVICES, Resource
from netsteady.plan.drain import LATTICE_DELAY, elb_delay
from netsteady_cli.kinds import GATES
from netsteady_cli.objects import Item
from netsteady_lattice import model as lattice
from netsteady_lattice.model.backends import ServiceExport
from netsteady_readiness.model import BINDINGS

Lister = Callable[[Resource], Iterable[Item]]

# By service, the kinds that send requests to Services.
USERS = {"readiness": (BINDINGS,), "lattice": (*lattice.ROUTES.values(), lattice.SERVICE_EXPORTS)}


class Backend(NamedTuple):
    user: Key
    service: Key
    port: int | str | None  # by number or name; None for all of them
    gate: str  # that its pods should have; none where kube-proxy, and not the load balancer, picks the pod
    delay: int = LATTICE_DELAY  # for which a deregistered target may still get requests

    @property
    def controller(self) -> str:
        return "readiness" if self.user.kind == BINDINGS.kind else "lattice"


def backends(service: str, objects: Lister) -> list[Backend]:
    return list(dict.fromkeys(found for user in users(service, objects) for found in backends_of(*user)))


def users(service: str, objects: Lister) -> Iterator[tuple[Key, Item]]:
    """The bindings, or the routes and exports, that are this service's to keep."""
    gateways = _our_gateways(objects) if service == "lattice" else set()
    for resource in USERS.get(service, ()):
        yield from (user for user in _living(objects, resource) if _is_ours(*user, gateways))


def parents(key: Key, route: Item) -> list[Key]:
    return [_referent(ref, "Gateway", key) for ref in route.spec.get("parentRefs") or ()]


def is_lattice(holder: Json) -> bool:
    """Of a GatewayClass's spec, or of a parent in a route's status."""
    return holder.get("controllerName") == lattice.CONTROLLER_NAME


def _our_gateways(objects: Lister) -> set[Key]:
    ours = (obj for obj in objects(lattice.GATEWAY_CLASSES) if is_lattice(obj.spec))
    classes = {gateway_class.metadata.name for gateway_class in ours}
    gateways = _living(objects, lattice.GATEWAYS)
    return {key for key, gateway in gateways if gateway.spec.get("gatewayClassName") in classes}


def _is_ours(key: Key, obj: Item, gateways: set[Key]) -> bool:
    if key.kind not in lattice.ROUTES:
        return key.kind == BINDINGS.kind or _export(key, obj).federated
    if gateways:
        return not gateways.isdisjoint(parents(key, obj))
    # A team may be unable to read the Gateway, but the route's status names its controller.
    return any(map(is_lattice, obj.status.get("parents") or ()))


def _export(key: Key, obj: Item) -> ServiceExport:
    meta = lattice.AnnotatedMeta(key.name, key.namespace, annotations=obj.metadata.annotations)
    return ServiceExport(meta)


def backends_of(key: Key, obj: Item) -> Iterator[Backend]:
    if key.kind == BINDINGS.kind:
        ref, delay = obj.spec.get("serviceRef") or {}, elb_delay(obj.spec.get("targetGroupProtocol") or "")
        gate = GATES["readiness"].type + key.name if obj.spec.get("targetType") == "ip" else ""
        yield Backend(key, SERVICES.key(ref.get("name", ""), key.namespace), ref.get("port"), gate, delay)
    elif key.kind not in lattice.ROUTES:
        yield Backend(key, _export(key, obj).service_key, None, GATES["lattice"].type)
    for rule in obj.spec.get("rules") or ():
        for ref in rule.get("backendRefs") or ():
            named = _referent(ref, SERVICES.kind, key)
            if named.kind == SERVICES.kind and ref.get("weight") != 0:
                yield Backend(key, named, ref.get("port"), GATES["lattice"].type)


def _living(objects: Lister, resource: Resource) -> Iterator[tuple[Key, Item]]:
    return ((obj.key(resource), obj) for obj in objects(resource) if not obj.metadata.deletion_timestamp)


def _referent(ref: Json, usual_kind: str, holder: Key) -> Key:
    return Key(ref.get("kind") or usual_kind, ref.get("namespace") or holder.namespace, ref.get("name", ""))
