"""Which passes each change calls for."""

from collections.abc import Iterable, Mapping
from functools import partial

from netsteady.feed.store import Change
from netsteady.model.endpoints import EndpointSlice
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady_lattice.aws.inventory import Inventory
from netsteady_lattice.cache import Cache, granted_by, named
from netsteady_lattice.model import ROUTES, Gateway, GatewayClass, Namespace, Route, RouteObject
from netsteady_lattice.plan.names import service_name
from netsteady_lattice.plan.observed import Network, ObservedGroup, ObservedService
from netsteady_lattice.plan.tags import export_of
from netsteady_lattice.reconcilers.gateway import GatewayReconciler
from netsteady_lattice.reconcilers.gateway_class import GatewayClassReconciler
from netsteady_lattice.reconcilers.owner import OwnerReconciler
from netsteady_lattice.reconcilers.targets import TargetsReconciler

# A Gateway's pass looks at all its routes, so a burst of route changes should share one.
_GATEWAY_DELAY = 0.5


class Triggers:
    def __init__(
        self,
        mirror: Cache,
        inventory: Inventory,
        classes: GatewayClassReconciler,
        gateways: GatewayReconciler,
        owners: Mapping[str, OwnerReconciler],
        targets: TargetsReconciler,
    ) -> None:
        self._mirror, self._inventory = mirror, inventory
        self._classes, self._gateways, self._owners, self._targets = classes, gateways, owners, targets

    def connect(self) -> None:
        mirror, inventory = self._mirror, self._inventory
        mirror.classes.on_change(self._class_changed)
        mirror.gateways.on_change(self._gateway_changed)
        for kind, store in mirror.routes.items():
            store.on_change(partial(self._route_changed, kind))
        mirror.namespaces.on_change(self._namespace_changed)
        mirror.grants.on_change(
            lambda change: self._wake(mirror.routes_with(granted_by(change.key.namespace)))
        )
        mirror.services.on_change(lambda change: self._service_changed(change.key))
        mirror.slices.on_change(self._slice_changed)
        mirror.exports.on_change(lambda change: self._wake([change.key]))
        mirror.imports.on_change(lambda change: self._wake(mirror.routes_with(change.key)))
        mirror.dns.on_change(lambda change: self._record_changed(change.key))
        mirror.policy_listeners.append(self._policy_changed)
        inventory.services.on_surprise(self._service_listed)
        inventory.groups.on_surprise(self._group_listed)
        inventory.groups.on_change(self._group_changed)
        inventory.networks.on_change(self._network_changed)

    def _wake(self, owners: Iterable[Key]) -> None:
        for key in owners:
            self._owners[key.kind].wake(key)

    def _class_changed(self, change: Change[GatewayClass]) -> None:
        self._classes.enqueue(change.key)
        if not (change.old and change.new and change.old.spec == change.new.spec):
            for gateway in self._mirror.gateways_by_class.keys(change.key.name):
                self._gateways.wake(gateway)
                self._wake(self._mirror.routes_with(gateway))

    def _gateway_changed(self, change: Change[Gateway]) -> None:
        self._gateways.enqueue(change.key)
        old, new = (
            each and (each.spec, each.metadata.note("standalone")) for each in (change.old, change.new)
        )
        if old != new:
            self._wake(self._mirror.routes_with(change.key))

    def _route_changed(self, kind: str, change: Change[RouteObject]) -> None:
        old, new = (each and (each.spec, each.metadata.annotations) for each in (change.old, change.new))
        # A change of status is usually our own, and no reason to try again what AWS refused.
        (self._owners[kind].enqueue if old == new else self._owners[kind].wake)(change.key)
        for route in (Route.of(kind, each) for each in change.versions):
            for gateway in route.gateway_keys():
                self._gateways.enqueue(gateway, after=_GATEWAY_DELAY)
            if change.new is None:
                self._wake(self._mirror.routes_with(named(service_name(route))))

    def _namespace_changed(self, change: Change[Namespace]) -> None:
        routes = self._mirror.routes_with(change.key)
        self._wake(routes)
        for route in filter(None, map(self._mirror.route, routes)):
            for gateway in route.gateway_keys():
                self._gateways.enqueue(gateway)

    def _service_changed(self, service: Key) -> None:
        self._wake(self._mirror.owners_of(service))
        self._targets.endpoints_changed(service)

    def _slice_changed(self, change: Change[EndpointSlice]) -> None:
        for namespace, name in {each.service for each in change.versions}:
            self._targets.endpoints_changed(Key("Service", namespace, name))

    def _record_changed(self, record: Key) -> None:
        routes = (Key(kind, record.namespace, record.name.removesuffix("-dns")) for kind in ROUTES)
        self._wake(key for key in routes if key in self._mirror.routes[key.kind])

    def _policy_changed(self, target: Key) -> None:
        if target.kind == "Service":
            export = target._replace(kind="ServiceExport")
            self._wake(
                [*self._mirror.owners_of(target), *([export] if export in self._mirror.exports else ())]
            )
        elif target.kind in self._owners:
            self._wake([target])

    def _service_listed(self, service: ObservedService) -> None:
        if route := self._inventory.identity.route_of(service):
            self._owners[route.kind].enqueue(route, Priority.BACKGROUND)

    def _group_listed(self, group: ObservedGroup) -> None:
        owner, export = self._inventory.identity.owner_of(group), export_of(group)
        importers = self._mirror.routes_with(export._replace(kind="ServiceImport")) if export else []
        for key in filter(None, (owner, *importers)):
            self._owners[key.kind].enqueue(key, Priority.BACKGROUND)

    def _group_changed(self, old: ObservedGroup | None, new: ObservedGroup | None) -> None:
        """Once a group is in use, its targets pass from the route's care to their own passes."""
        if old and new and new.users and not old.users and (owner := self._inventory.identity.owner_of(new)):
            for key in self._targets.keys_of(owner):
                self._targets.enqueue(key)

    def _network_changed(self, old: Network | None, new: Network | None) -> None:
        names = {name for network in (old, new) if network for name in (network.id, network.name)}
        for gateway in self._mirror.gateways.keys():  # noqa: SIM118
            if self._inventory.network_name(gateway.name) in names:
                self._gateways.enqueue(gateway)
                for route in self._mirror.routes_with(gateway):
                    self._owners[route.kind].hurry_if_waiting(route)
