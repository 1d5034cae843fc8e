"""The stores of Kubernetes objects, and look-ups in them. No AWS here."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Store
from netsteady.model.endpoints import EndpointSlice
from netsteady.model.errors import Unavailable
from netsteady.model.keys import Key
from netsteady.model.resources import ENDPOINT_SLICES, NAMESPACES, SERVICES
from netsteady.plan import Problem
from netsteady_lattice import model
from netsteady_lattice.model import Gateway, Route, RouteObject
from netsteady_lattice.plan.export import export_groups
from netsteady_lattice.plan.names import service_name
from netsteady_lattice.plan.observed import ObservedGroup, Target
from netsteady_lattice.plan.ownership import is_our_gateway, is_our_route
from netsteady_lattice.plan.route.backends import Surroundings
from netsteady_lattice.plan.route.desired import Desired, desired_for
from netsteady_lattice.plan.specs import GroupPolicy, GroupSpec, is_inherited
from netsteady_lattice.plan.tags import backend_of
from netsteady_lattice.plan.targets import desired_targets

if TYPE_CHECKING:
    from netsteady_lattice.cache.policies import Policies


def named(service: str) -> Key:
    """Labels the routes that want this name for their service."""
    return Key("ServiceName", "", service)


def hosting(hostname: str) -> Key:
    """Labels the routes whose first hostname this is."""
    return Key("Hostname", "", hostname)


def granted_by(namespace: str) -> Key:
    """Labels the routes from elsewhere that have a backend in this namespace."""
    return Key("ReferenceGrant", namespace, "")


def _labels(route: Route) -> Iterable[Key]:
    own, backends = route.metadata.namespace, route.backend_keys()
    yield from (*route.gateway_keys(), *backends, NAMESPACES.key(own), named(service_name(route)))
    yield from map(hosting, route.spec.hostnames[:1])
    yield from (granted_by(backend.namespace) for backend in backends if backend.namespace != own)


class Cache:
    policies: "Policies"  # set by the service, since the policies need the cache in turn

    def __init__(self, runtime: Runtime) -> None:
        first = len(runtime.stores)
        self.classes = runtime.watch(model.GATEWAY_CLASSES, model.GatewayClass)
        self.gateways = runtime.watch(model.GATEWAYS, Gateway)
        self.routes = {kind: runtime.watch(resource, RouteObject) for kind, resource in model.ROUTES.items()}
        self.grants = runtime.watch(model.REFERENCE_GRANTS, model.ReferenceGrant)
        self.namespaces = runtime.watch(NAMESPACES, model.Namespace)
        self.services = runtime.watch(SERVICES, model.Service)
        self.slices = runtime.watch(ENDPOINT_SLICES, EndpointSlice)
        self.exports = runtime.watch(model.SERVICE_EXPORTS, model.ServiceExport)
        self.imports = runtime.watch(model.SERVICE_IMPORTS, model.ServiceImport)
        self.dns = runtime.watch(model.DNS_ENDPOINTS, model.DnsEndpoint)
        self.stores = runtime.stores[first:]
        self.gateways_by_class = self.gateways.index(lambda gateway: [gateway.spec.gateway_class_name])
        self._route_indexes = [store.index(_labeller(kind)) for kind, store in self.routes.items()]
        self._grants_by_namespace = self.grants.index(lambda grant: [grant.metadata.namespace])
        self._slices_by_service = self.slices.index(lambda each: [each.service])
        self._exports_by_service = self.exports.index(lambda export: [export.service_key])
        self.policy_listeners: list[Callable[[Key], None]] = []

    @property
    def needs(self) -> list[Store[Any]]:
        """Every store that the desired model depends on."""
        return [*self.stores, *self.policies.stores]

    def policy_changed(self, target: Key) -> None:
        for listener in self.policy_listeners:
            listener(target)

    def route(self, key: Key) -> Route | None:
        stored = self.routes[key.kind].get(key) if key.kind in self.routes else None
        return Route.of(key.kind, stored) if stored else None

    def routes_with(self, label: Key) -> list[Key]:
        """By the key of a parent, a backend or their Namespace, or by one of the labels above."""
        return sorted(key for index in self._route_indexes for key in index.keys(label))

    def owners_of(self, service: Key) -> list[Key]:
        """The routes, ours or not, and the exports that refer to a Service."""
        return [*self.routes_with(service), *sorted(self._exports_by_service.keys(service))]

    def our_gateway(self, key: Key) -> Gateway | None:
        if (gateway := self.gateways.get(key)) is None:
            return None
        gateway_class = self.classes.get(model.GATEWAY_CLASSES.key(gateway.spec.gateway_class_name))
        return gateway if is_our_gateway(gateway, gateway_class) else None

    def is_our_duty(self, route: Route) -> bool:
        return is_our_route(route, map(self.our_gateway, route.gateway_keys()))

    def namespace_labels(self, name: str) -> dict[str, str]:
        namespace = self.namespaces.get(NAMESPACES.key(name))
        return namespace.metadata.labels if namespace else {}

    def wanted(self, route: Route, groups: Iterable[ObservedGroup] = ()) -> Desired:
        """`groups` are the route's live ones, since an inherited one stands in for a grant."""
        backends = route.backend_keys()
        elsewhere = {key.namespace for key in backends} - {route.metadata.namespace}
        around = Surroundings(
            gateways={key: found for key in route.gateway_keys() if (found := self.our_gateway(key))},
            namespace_labels=self.namespace_labels(route.metadata.namespace),
            services={key: self.services[key] for key in backends if key in self.services},
            imports={key: self.imports[key] for key in backends if key in self.imports},
            grants=[grant for each in sorted(elsewhere) for grant in self._grants_by_namespace.objects(each)],
            policies=self._group_policies(backends),
            inherited={backend_of(group) for group in groups if group.users and is_inherited(group)},
        )
        return desired_for(route, around)

    def group_specs(self, owner: Key, groups: Iterable[ObservedGroup] = ()) -> tuple[GroupSpec, ...]:
        """The groups that a route or an export wants; none if it is gone or going."""
        if export := self.exports.get(owner):
            policies = self._group_policies((owner, owner._replace(kind="Service")))
            return export_groups(export, self.services.get(export.service_key), policies)
        route = self.route(owner)
        return self.wanted(route, groups).groups if route and not route.metadata.deletion_timestamp else ()

    def is_backend(
        self, service: Key, groups_of: Callable[[Key], Iterable[ObservedGroup]] = lambda _: ()
    ) -> bool:
        """Whether a Service is a valid backend of an accepted route, or is exported."""
        owners = (key for key in self.owners_of(service) if not ((r := self.route(key)) and r.found_wanting))
        specs = (spec for owner in owners for spec in self.group_specs(owner, groups_of(owner)))
        return any(spec.service == service and spec.address_type for spec in specs)

    def endpoints(self, spec: GroupSpec, address_type: str = "") -> frozenset[Target]:
        slices = self._slices_by_service.objects((spec.service.namespace, spec.service.name))
        return desired_targets(
            spec, address_type or spec.address_type, self.services.get(spec.service), slices
        )

    async def confirm_absences(self, route: Route, wanted: Desired) -> None:
        """Ask the API server for whatever the route refers to and the stores lack. Watches of different
        kinds keep no order, so such an object may only be late. The stores show what turns up, or, for
        a grant, this raises."""
        gateways = route.gateway_keys()
        await _read_missing(self.gateways, gateways)
        classes = (found.spec.gateway_class_name for found in map(self.gateways.get, gateways) if found)
        await _read_missing(self.classes, [model.GATEWAY_CLASSES.key(name) for name in classes if name])
        await _read_missing(self.services, route.backend_keys())
        await _read_missing(self.imports, route.backend_keys())
        sources = (backend.source for backend in wanted.rules.backends)
        if any(isinstance(source, Problem) and source.reason == "RefNotPermitted" for source in sources):
            for grant in await self.grants.read_all() or ():
                key = model.REFERENCE_GRANTS.key(grant.metadata.name, grant.metadata.namespace)
                if grant.spec != getattr(self.grants.get(key), "spec", None):
                    raise Unavailable(f"the feed has yet to bring {key}")

    def _group_policies(self, targets: Iterable[Key]) -> dict[Key, GroupPolicy]:
        return {key: found for key in targets if (found := self.policies.group_policy(key))}


def _labeller(kind: str) -> Callable[[RouteObject], Iterable[Hashable]]:
    return lambda stored: _labels(Route.of(kind, stored))


async def _read_missing(store: Store[Any], keys: Sequence[Key]) -> None:
    for key in keys:
        if key.kind == store.resource.kind and key.name and key not in store:
            await store.read(key)
