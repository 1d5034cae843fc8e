"""The stores of Kubernetes objects, and look-ups in them and in the inventory. Nothing here calls AWS."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from typing import Any

from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Store
from netsteady.model.endpoints import EndpointSlice
from netsteady.model.keys import Key
from netsteady.model.resources import NAMESPACES, SERVICES
from netsteady_lattice import model
from netsteady_lattice.aws.inventory import Inventory
from netsteady_lattice.cache.endpoints import Endpoints
from netsteady_lattice.cache.policies import PolicyIndex
from netsteady_lattice.model import policies
from netsteady_lattice.model.backends import Service, ServiceExport, ServiceImport
from netsteady_lattice.model.gateways import Gateway, GatewayClass, Namespace
from netsteady_lattice.model.routes import DnsEndpoint, ReferenceGrant, Route, RouteObject
from netsteady_lattice.plan.export import export_groups
from netsteady_lattice.plan.names import service_name
from netsteady_lattice.plan.observed import ObservedGroup, ObservedService, Parts, Target
from netsteady_lattice.plan.parents import is_our_gateway, is_our_route
from netsteady_lattice.plan.policy.precedence import P, winner
from netsteady_lattice.plan.route.backends import Surroundings
from netsteady_lattice.plan.route.desired import Desired, desired_for
from netsteady_lattice.plan.specs import GroupSpec, is_inherited
from netsteady_lattice.plan.tags import INHERITED_BACKEND, backend_of, has_old_form
from netsteady_lattice.plan.targets import desired_targets
from netsteady_lattice.settings import Settings


def named(service: str) -> Key:
    """The index key of the routes that want this name for their service."""
    return Key("ServiceName", "", service)


def hosting(hostname: str) -> Key:
    """The index key of the routes that have this hostname."""
    return Key("Hostname", "", hostname)


def granted_by(namespace: str) -> Key:
    """The index key of other namespaces' routes that have a backend in this one."""
    return Key("ReferenceGrant", namespace, "")


def _labels(kind: str, stored: RouteObject) -> Iterable[Key]:
    route = Route.of(kind, stored)
    own, backends = route.metadata.namespace, route.backend_keys()
    yield from (*route.gateway_keys(), *backends, NAMESPACES.key(own), named(service_name(route)))
    yield from map(hosting, route.spec.hostnames)
    yield from (granted_by(backend.namespace) for backend in backends if backend.namespace != own)


class Cache:
    def __init__(self, runtime: Runtime, settings: Settings, inventory: Inventory) -> None:
        self.settings, self.inventory = settings, inventory
        self.classes = runtime.watch(model.GATEWAY_CLASSES, GatewayClass, required=True)
        self.gateways = runtime.watch(model.GATEWAYS, Gateway, required=True)
        self.routes = {
            one.kind: runtime.watch(one, RouteObject, required=True) for one in model.ROUTES.values()
        }
        self.grants = runtime.watch(model.REFERENCE_GRANTS, ReferenceGrant)
        self.namespaces = runtime.watch(NAMESPACES, Namespace)
        self.services = runtime.watch(SERVICES, Service)
        self.exports = runtime.watch(model.SERVICE_EXPORTS, ServiceExport)
        self.imports = runtime.watch(model.SERVICE_IMPORTS, ServiceImport)
        self.dns = runtime.watch(model.DNS_ENDPOINTS, DnsEndpoint, optional=True)
        self.backends = Endpoints(runtime)
        self.slices, self.pods = self.backends.slices, self.backends.pods
        # Those that decide which Services are backends.
        self.stores: list[Store[Any]] = [self.classes, self.gateways, *self.routes.values(), self.grants]
        self.stores += [self.namespaces, self.services, self.exports, self.imports]
        self.gateways_by_class = self.gateways.index(lambda gateway: [gateway.spec.gateway_class_name])
        self._route_indexes = [store.index(partial(_labels, kind)) for kind, store in self.routes.items()]
        self._grants_by_namespace = self.grants.index(lambda grant: [grant.metadata.namespace])
        self._exports_by_service = self.exports.index(lambda export: [export.service_key])
        self.group_policies = PolicyIndex(runtime, policies.TargetGroupPolicy, inventory)
        self.auth_policies = PolicyIndex(runtime, policies.AuthPolicy, inventory)
        self.vpc_policies = PolicyIndex(runtime, policies.VpcPolicy, inventory)
        self.log_policies = PolicyIndex(runtime, policies.LogPolicy, inventory)
        self.networks = runtime.watch(policies.ServiceNetwork.resource, policies.ServiceNetwork)

    @property
    def needs(self) -> list[Store[Any]]:
        """The stores without which no route can be planned."""
        others = (store for store in self.stores if store is not self.exports)
        return [*others, self.slices, self.pods, self.group_policies.store, self.auth_policies.store]

    def route(self, key: Key) -> Route | None:
        stored = self.routes[key.kind].get(key) if key.kind in self.routes else None
        return Route.of(key.kind, stored) if stored else None

    def routes_with(self, label: Key) -> list[Key]:
        """The routes with this parent, backend or Namespace, or with one of the index keys above."""
        return sorted(key for index in self._route_indexes for key in index.keys(label))

    def read_routes_with(self, label: Key) -> list[Route]:
        return [route for key in self.routes_with(label) if (route := self.route(key))]

    def route_keys(self) -> list[Key]:
        return [key for store in self.routes.values() for key in store.keys()]  # noqa: SIM118

    def owners_of(self, service: Key) -> list[Key]:
        """The routes, ours or not, and the exports that refer to a Service."""
        return [*self.routes_with(service), *sorted(self._exports_by_service.keys(service))]

    def our_gateway(self, key: Key) -> Gateway | None:
        if (gateway := self.gateways.get(key)) is None:
            return None
        gateway_class = self.classes.get(model.GATEWAY_CLASSES.key(gateway.spec.gateway_class_name))
        return gateway if is_our_gateway(gateway, gateway_class) else None

    def gateways_for(self, networks: Container[str]) -> list[Key]:
        """The Gateways, ours or not, that point at one of these names or ids."""
        keys = self.gateways.keys()
        return [key for key in keys if self.inventory.network_name(key.name) in networks]

    def our_parents(self, route: Route) -> dict[Key, Gateway]:
        return {key: found for key in route.gateway_keys() if (found := self.our_gateway(key))}

    def is_our_duty(self, route: Route) -> bool:
        return is_our_route(route, map(self.our_gateway, route.gateway_keys()))

    def winner(self, index: PolicyIndex[P], slots: Iterable[Key]) -> P | None:
        """A policy on another controller's Gateway does not count."""
        targets = ((policy, policy.target) for policy in index.candidates(slots))
        return winner(
            policy for policy, key in targets if key and (key.kind != "Gateway" or self.our_gateway(key))
        )

    def _group_settings(self, targets: Iterable[Key]) -> dict[Key, policies.TargetGroupSpec]:
        return {key: first.spec for key in targets if (first := self.winner(self.group_policies, [key]))}

    def namespace_labels(self, name: str) -> dict[str, str]:
        namespace = self.namespaces.get(NAMESPACES.key(name))
        return namespace.metadata.labels if namespace else {}

    def desired(
        self,
        route: Route,
        groups: Iterable[ObservedGroup] = (),
        parts: Parts | None = None,
        service: ObservedService | None = None,
        moved: bool = False,
    ) -> Desired:
        """`groups` are the route's observed ones, since an inherited one stands in for a grant. `parts` are
        those of `service`. With `moved`, it is as if the service had left its old form."""
        backends, conformant = route.backend_keys(), self.settings.gateway_api_conformance
        service = service or self.inventory.service_for(route.key)
        in_use = [group for group in groups if group.users]
        inherited = {group.id: backend_of(group) for group in in_use if is_inherited(group)}
        rules = parts.rules() if parts else ()
        elsewhere = sorted({key.namespace for key in backends} - {route.metadata.namespace})
        successors = (backend_of(group) for group in in_use if INHERITED_BACKEND in group.tags)
        around = Surroundings(
            gateways=self.our_parents(route),
            namespace_labels=self.namespace_labels(route.metadata.namespace),
            services={key: self.services[key] for key in backends if key in self.services},
            imports={key: self.imports[key] for key in backends if key in self.imports},
            grants=[grant for name in elsewhere for grant in self._grants_by_namespace.objects(name)],
            policies=self._group_settings(backends),
            inherited={*inherited.values(), *successors},
            inherited_rules={
                rule.match: {str(inherited.get(str(group))) for group in rule.action.groups}
                for rule in rules
                if rule.action.groups and rule.action.groups <= inherited.keys()
            },
            hostname_served=not backends and self._hostname_served(route),
            networks={key: self.inventory.network_name(key.name) for key in route.gateway_keys()},
            unique_names=conformant,
            rule_quota=self.settings.rule_quota,
            service=service,
            observed=parts,
            old_form=has_old_form(service) and not (moved or route.moved or conformant),
            absent=self.absent_parents(route),
        )
        return desired_for(route, around)

    def _hostname_served(self, route: Route) -> bool:
        first = route.spec.hostnames[:1]
        others = (other for name in first for other in self.read_routes_with(hosting(name)))
        return any(o.backend_keys() and o.spec.hostnames[:1] == first and self.is_our_duty(o) for o in others)

    def group_specs(self, owner: Key, groups: Iterable[ObservedGroup] = ()) -> tuple[GroupSpec, ...]:
        """The groups that a route or an export wants; none if it is gone or going."""
        if export := self.exports.get(owner):
            settings = self._group_settings((owner, owner._replace(kind="Service")))
            return export_groups(export, self.services.get(export.service_key), settings)
        route = self.route(owner)
        return self.desired(route, groups).groups if route and not route.metadata.deletion_timestamp else ()

    def is_backend(
        self, service: Key, groups_of: Callable[[Key], Iterable[ObservedGroup]] = lambda _: ()
    ) -> bool:
        """Whether a Service is exported, a valid backend of an accepted route, or still gets its requests."""
        for owner in self.owners_of(service):
            route = self.route(owner)
            if route and str(service) in route.metadata.annotations.get(model.STILL_SERVING, "").split(","):
                return True
            specs = () if route and route.rejected else self.group_specs(owner, groups_of(owner))
            if any(spec.service == service and spec.address_type for spec in specs):
                return True
        return False

    def endpoints(
        self,
        spec: GroupSpec,
        address_type: str = "",
        registered: Iterable[Target] = (),
        slices: Sequence[EndpointSlice] | None = None,
    ) -> frozenset[Target]:
        """`slices` spares decoding them again."""
        slices = self.backends.of(spec.service) if slices is None else slices
        unready = self.backends.unready_addresses(spec.service, slices)
        service = self.services.get(spec.service)
        return desired_targets(spec, address_type or spec.address_type, service, slices, unready, registered)

    def absent_parents(self, route: Route) -> tuple[Key, ...]:
        """The Gateways and classes that the cache lacks, and that might make a parent ours."""
        absent = []
        for key in route.gateway_keys():
            if (gateway := self.gateways.get(key)) and not self.our_gateway(key):
                key = model.GATEWAY_CLASSES.key(gateway.spec.gateway_class_name)
            if key.name and key not in self.gateways and key not in self.classes:
                absent.append(key)
        return tuple(absent)
