"""LatticeService: a route's desired and observed model, and where a request would go."""

from collections.abc import Mapping
from typing import Any

from netsteady.base.paging import page
from netsteady.controller.runtime import Runtime
from netsteady.model.errors import InvalidRequest, NotFound
from netsteady.model.keys import Key
from netsteady.v1 import lattice_pb2 as pb
from netsteady.v1.lattice_pb2_grpc import LatticeServiceServicer
from netsteady_lattice.cache import Cache, hosting, named
from netsteady_lattice.model.routes import Route
from netsteady_lattice.plan import tags
from netsteady_lattice.plan.matches import GroupId, Request
from netsteady_lattice.plan.observed import SERVING, ObservedGroup
from netsteady_lattice.plan.route import plan_route
from netsteady_lattice.plan.route.claim import best_certificate
from netsteady_lattice.plan.route.publishing import ASSIGNED_DOMAIN, SERVICE_ARN
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.route.views import ListenerView, RuleView, Views
from netsteady_lattice.reconcilers.route import RouteReconciler


class Api(LatticeServiceServicer):
    def __init__(self, runtime: Runtime, cache: Cache, routes: Mapping[str, RouteReconciler]) -> None:
        self._runtime, self._cache, self._inventory, self._routes = runtime, cache, cache.inventory, routes

    async def ListRoutes(self, request: pb.ListRoutesRequest, context: Any) -> pb.ListRoutesResponse:
        self._runtime.require_synced()
        ours = filter(None, map(self._our_route, self._cache.route_keys()))
        found, token = page(ours, lambda route: str(route.key), request.page_size, request.page_token)
        summaries = (
            pb.RouteSummary(
                key=str(route.key),
                service_arn=route.metadata.annotations.get(SERVICE_ARN, ""),
                assigned_domain=route.metadata.annotations.get(ASSIGNED_DOMAIN, ""),
                state=self._state(route.key),
            )
            for route in found
        )
        return pb.ListRoutesResponse(routes=summaries, next_page_token=token)

    async def GetRoute(self, request: pb.GetRouteRequest, context: Any) -> pb.GetRouteResponse:
        key = Key.parse(request.key)
        self._runtime.require_synced()
        snapshot = await self._snapshot(key)
        views = Views(snapshot)
        return pb.GetRouteResponse(
            wanted=_desired_model(snapshot, views) if snapshot.desired.accepted else None,
            live=await self._observed_model(snapshot, views),
            explanation=plan_route(snapshot).sentences,
        )

    async def Trace(self, request: pb.TraceRequest, context: Any) -> pb.TraceResponse:
        path = (request.path or "/").partition("?")[0]
        if not request.host or not path.startswith("/") or not 0 <= request.port <= 65535:
            raise InvalidRequest("give a host, a port up to 65535, and a path that starts with /")
        self._runtime.require_synced()
        snapshot = await self._snapshot(await self._route_at(request.host.lower().rstrip(".")))
        views, headers = Views(snapshot), {name.lower(): value for name, value in request.headers.items()}
        asked = Request(path, request.method.upper() or "GET", headers)
        observed, desired, said = views.trace(request.port, asked)
        groups = [
            await self._observed_group(known, views)
            for id_, _ in (observed.action.shares if observed else ())
            if (known := self._inventory.groups.get(str(id_)))
        ]
        for group in groups:
            if set(SERVING).isdisjoint(group.targets.values()):
                said.append(f"The target group {group.id} has no healthy target.")
        if not snapshot.desired.accepted or not snapshot.claim.service:
            said += plan_route(snapshot).sentences
        return pb.TraceResponse(
            route=str(snapshot.route.key),
            live=_rule(observed, views) if observed else None,
            wanted=_rule(desired, views) if desired else None,
            groups=groups,
            explanation=said,
        )

    def _state(self, key: Key) -> str:
        note = self._routes[key.kind].notes.get(key)
        return note.state if note and self._runtime.term else ""

    def _our_route(self, key: Key | None) -> Route | None:
        route = key and self._cache.route(key)
        return route if route and self._cache.is_our_duty(route) else None

    async def _snapshot(self, key: Key) -> RouteSnapshot:
        if (route := self._our_route(key)) is None:
            raise NotFound(f"{key} is not a route of ours")
        return await self._routes[key.kind].snapshot(route)

    async def _route_at(self, host: str) -> Key:
        """The route for a host. A domain that AWS serves wins over a hostname that a route only asks for."""
        await self._inventory.refresh()
        names = host, f"*.{host.partition('.')[2]}"
        services = self._inventory.services.all()
        keys = [
            self._inventory.identity.route_of(service)
            for name in names
            for service in services
            if name in (service.domain.lower(), service.custom_domain.lower(), service.name)
        ]
        for label in (*map(hosting, names), named(host)):
            keys += self._cache.routes_with(label)
        if route := next(filter(None, map(self._our_route, keys)), None):
            return route.key
        raise NotFound(f"no route of ours has the host {host[:253]!r}")

    async def _observed_model(self, snapshot: RouteSnapshot, views: Views) -> pb.ServiceModel | None:
        if (service := snapshot.claim.service) is None:
            return None
        return pb.ServiceModel(
            name=service.name,
            arn=service.arn,
            status=service.status,
            assigned_domain=service.domain,
            custom_domain=service.custom_domain,
            certificate_arn=service.certificate,
            networks=[association.network.name for association in snapshot.parts.associations],
            listeners=_listeners(views.observed(), views),
            groups=[await self._observed_group(one, views) for one in snapshot.groups.groups if one.usable],
        )

    async def _observed_group(self, group: ObservedGroup, views: Views) -> pb.GroupModel:
        targets = await self._inventory.read_targets(group) or {}
        return pb.GroupModel(
            backend=views.backend_names.get(group.id, ""),
            id=group.id,
            protocol=group.protocol,
            protocol_version=group.tags.get(tags.PROTOCOL_VERSION, ""),
            targets={str(target): state for target, state in targets.items()},
        )


def _desired_model(snapshot: RouteSnapshot, views: Views) -> pb.ServiceModel:
    desired = snapshot.desired
    groups = (
        pb.GroupModel(
            backend=str(spec.service),
            id=_id(views.binding.own[spec]),
            protocol=spec.protocol,
            protocol_version=spec.version,
            targets=dict.fromkeys(map(str, snapshot.groups.endpoints[spec]), ""),
        )
        for spec in desired.groups
    )
    return pb.ServiceModel(
        name=desired.name,
        custom_domain=desired.hostname,
        certificate_arn=desired.certificate or best_certificate(desired.hostname, snapshot.certificates),
        networks=snapshot.networks,
        listeners=_listeners(views.desired(), views),
        groups=groups,
    )


def _listeners(listeners: Mapping[int, ListenerView], views: Views) -> list[pb.ListenerModel]:
    return [
        pb.ListenerModel(
            port=port, protocol=listener.protocol, rules=[_rule(rule, views) for rule in listener.rules]
        )
        for port, listener in listeners.items()
    ]


def _rule(rule: RuleView, views: Views) -> pb.RuleModel:
    shares = (
        pb.ShareModel(backend=views.backend_names.get(group, ""), group_id=_id(group), weight=weight)
        for group, weight in rule.action.shares
    )
    return pb.RuleModel(
        match=str(rule.match or ""),
        route_rule=rule.index,
        priority=rule.priority,
        id=rule.id,
        status_code=rule.action.status,
        shares=shares,
    )


def _id(group: GroupId) -> str:
    return group if isinstance(group, str) else ""
