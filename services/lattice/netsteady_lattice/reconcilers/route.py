"""Gathers a route's snapshot: its objects from the cache, and its observed model from AWS."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from netsteady.feed.interest import State
from netsteady.feed.store import Change
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Plan
from netsteady_lattice.aws.inventory import SHORT_AGE, USUAL_AGE
from netsteady_lattice.aws.lattice import group_of
from netsteady_lattice.cache import granted_by, named
from netsteady_lattice.model import Gateway, GatewayClass, Namespace, Route, RouteObject
from netsteady_lattice.plan.associations import Networks, desired_among
from netsteady_lattice.plan.matches import GroupId
from netsteady_lattice.plan.names import is_arn, service_name
from netsteady_lattice.plan.observed import (
    Certificate,
    Network,
    ObservedAssociation,
    ObservedGroup,
    ObservedService,
    Parts,
    TargetStates,
)
from netsteady_lattice.plan.ownership import elder_rival
from netsteady_lattice.plan.parents import attachments
from netsteady_lattice.plan.route import plan_foreign_route, plan_refused_read, plan_route
from netsteady_lattice.plan.route.backends import ImportSpec
from netsteady_lattice.plan.route.claim import Claim, claim, owned
from netsteady_lattice.plan.route.desired import Desired
from netsteady_lattice.plan.route.publishing import SERVICE_ARN, dns_key
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.route.views import Views
from netsteady_lattice.plan.tags import export_of
from netsteady_lattice.reconcilers.joining import Joining
from netsteady_lattice.reconcilers.owner import OwnerReconciler

# Seconds to wait for ACM. A reconcile goes on without it, and is repeated once it has answered.
_ACM_TIMEOUT, _ACM_TIMEOUT_TO_EXPLAIN = 0.5, 10


class RouteReconciler(OwnerReconciler):
    """Reconciles the routes of one kind."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.states: dict[Key, str] = {}  # as each route's latest plan found it
        self._awaiting_dns: set[Key] = set()  # planned while DNSEndpoints could not be read or written
        cache, inventory = self.cache, self.inventory
        self._joining = Joining(cache, inventory)
        cache.classes.on_change(self._class_changed)
        cache.gateways.on_change(self._gateway_changed)
        for store in cache.routes.values():
            store.on_change(self._route_changed)
        cache.namespaces.on_change(self._namespace_changed)
        cache.imports.on_change(lambda change: self.enqueue_all(cache.routes_with(change.key)))
        cache.grants.on_change(
            lambda change: self.enqueue_all(cache.routes_with(granted_by(change.key.namespace)))
        )
        cache.dns.on_change(lambda change: self._record_changed(change.key))
        inventory.services.on_drift(
            lambda service: self.enqueue_drifted([inventory.identity.route_of(service)])
        )
        inventory.groups.on_drift(self._export_drifted)
        inventory.networks.on_change(self._network_changed)

    def _class_changed(self, change: Change[GatewayClass]) -> None:
        if not (change.old and change.new and change.old.spec == change.new.spec):
            for gateway in self.cache.gateways_by_class.keys(change.key.name):
                self.enqueue_all(self.cache.routes_with(gateway))

    def _gateway_changed(self, change: Change[Gateway]) -> None:
        old, new = (obj and (obj.spec, obj.metadata.note("standalone")) for obj in (change.old, change.new))
        if old != new:
            self.enqueue_all(self.cache.routes_with(change.key))

    def _namespace_changed(self, change: Change[Namespace]) -> None:
        """Its labels decide only which listeners admit its routes."""
        labels = [version.metadata.labels if version else {} for version in (change.old, change.new)]
        for route in filter(None, map(self.cache.route, self.cache.routes_with(change.key))):
            before, after = (attachments(route, self.cache.our_parents(route), one) for one in labels)
            if before != after:
                self.enqueue_all([route.key])

    def _route_changed(self, change: Change[RouteObject]) -> None:
        if change.key.kind == self.kind:
            old, new = (obj and (obj.spec, obj.metadata.annotations) for obj in (change.old, change.new))
            # A change of status is usually our own, and no reason to try again what AWS refused.
            if old == new:
                self.enqueue(change.key)
            else:  # an edit moves requests, so it goes before routes that come or go
                self.enqueue_change(
                    change.key, Priority.URGENT if old and new and old[0] != new[0] else Priority.CHANGE
                )
        if change.old and change.new is None:
            name = service_name(Route.of(change.key.kind, change.old))
            self.enqueue_all(self.cache.routes_with(named(name)))

    def _record_changed(self, record: Key) -> None:
        if (key := Key(self.kind, record.namespace, record.name.removesuffix("-dns"))) in self.store:
            self.enqueue_change(key)

    def dns_available(self) -> None:
        while self._awaiting_dns:
            self.enqueue(self._awaiting_dns.pop())

    def _export_drifted(self, group: ObservedGroup) -> None:
        if export := export_of(group):
            self.enqueue_drifted(self.cache.routes_with(export._replace(kind="ServiceImport")))

    def _network_changed(self, *versions: Network | None) -> None:
        for gateway in self.inventory.standing_for(versions, self.cache.gateways.keys()):
            for route in self.cache.routes_with(gateway):
                self.hurry_if_waiting(route)

    async def plan(self, key: Key) -> Plan:
        try:
            plan, route = await super().plan(key), self.cache.route(key)
        except AwsError as error:
            route = self.cache.route(key)
            if error.status != HTTPStatus.FORBIDDEN or not route or not self.cache.is_our_duty(route):
                raise
            parents = self.cache.desired(route).parents
            return plan_refused_read(route, parents, str(error), time.time(), self.poll(key))
        if route and not self.cache.is_our_duty(route):
            return plan_foreign_route(route, plan)
        return plan

    async def plan_if_ours(self, key: Key) -> Plan | None:
        self._awaiting_dns.discard(key)
        route = self.cache.route(key)
        if route is None or not self.cache.is_our_duty(route):
            return None
        snapshot = await self.snapshot(route)
        if snapshot.desired.hostname and (snapshot.dns_unread or not snapshot.dns_served):
            self._awaiting_dns.add(key)
        return plan_route(snapshot)

    async def explain(self, key: Key) -> Plan:
        if (route := self.cache.route(key)) and self.cache.desired(route).certificate is None:
            with contextlib.suppress(AwsError):  # the plan gets the same error, and reports it
                await self.inventory.certificates(_ACM_TIMEOUT_TO_EXPLAIN)
        return await super().explain(key)

    def finished(self, key: Key, plan: Plan) -> None:
        super().finished(key, plan)
        if plan.note:
            self.states[key] = plan.note
        else:
            self.states.pop(key, None)

    def forget_all(self) -> None:
        super().forget_all()
        self.states.clear()

    async def snapshot(self, route: Route) -> RouteSnapshot:
        key, inventory = route.key, self.inventory
        if route.metadata.deletion_timestamp:
            return await self._deletion_snapshot(route)
        await inventory.refresh(self.list_age(key))
        groups = await self.read_groups(key)
        desired = self.cache.desired(route, groups)
        candidates = await self._candidates(route, desired, inventory.read_service)
        found = claim(desired, candidates, inventory.identity, self._elder(route, desired))
        service = found.service
        parts = await self._parts(service) if service else Parts()
        if service:
            groups = tuple(self._as_rules_show(group, service, parts) for group in groups)
        desired = self.cache.desired(route, groups, parts, service)
        names = map(inventory.network_name, desired.gateways)
        networks = {name: await inventory.find_networks(name) for name in names}
        parts = await self._with_tags(parts, desired, networks)
        ahead = {
            name: one for name, one in networks.items() if not desired_among(parts.associations, {name: one})
        }
        bars = await self._joining.bars(route, desired, service, ahead)
        if bars and not service and not route.spec.hostnames:  # it can do without the listener's name
            desired, bars = replace(desired, hostname="", certificate=""), {}
        desired = replace(desired, name=found.name or desired.name)
        sources = dict.fromkeys(backend.source for backend in desired.rules.backends)
        certificates, unread = await self._certificates(key) if desired.certificate is None else ((), "")
        snapshot = RouteSnapshot(
            claim=found,
            parts=parts,
            imported={
                source: await self._imported(source) for source in sources if isinstance(source, ImportSpec)
            },
            networks=networks,
            bars=bars,
            moved=self.cache.desired(route, groups, parts, service, moved=True) if desired.old_form else None,
            certificates=certificates,
            certificates_unread=unread,
            groups=await self.group_state(key, groups, desired.groups),
            route=route,
            desired=desired,
            auth_policy=self.cache.policies.auth_policy(key),
            identity=inventory.identity,
            invalid_status=self.settings.invalid_backend_status,
            changing_pods={s for s in route.backend_keys() if self.targets.is_changing_pods(key, s)},
            handover_timeout=self.settings.handover_timeout,
            settle_time=self.settings.rule_settle_time,
            refusals=self.refusals(key),
            target_failures=self.targets.failures(key),
            now=time.time(),
            poll=self.poll(key),
        )
        receiving = {group for action in parts.actions() for group in action.receiving}
        self.targets.note_idle(key, set(map(str, parts.groups() - receiving)))
        health, dns = await self._health(snapshot), self.cache.dns
        unread = f"{dns.resource} is {dns.state} {dns.detail}".strip()
        return replace(
            snapshot,
            health=health,
            dns_served=dns.state is not State.NOT_SERVED,
            dns_unread="" if dns.known and dns.fresh else unread,
            dns=dns.get(dns_key(key)),
        )

    async def _deletion_snapshot(self, route: Route) -> RouteSnapshot:
        """Each step of a deletion reads only what that step depends on."""
        key, inventory = route.key, self.inventory
        await inventory.refresh(USUAL_AGE if SERVICE_ARN in route.metadata.annotations else SHORT_AGE)
        desired = Desired(route=key, name=service_name(route))
        service = owned(key, await self._candidates(route, desired, self._verify_service), inventory.identity)
        links: tuple[ObservedAssociation, ...] = ()
        if service and service.status != "DELETE_IN_PROGRESS":
            links = await self._links(service)
        groups = inventory.groups.find(key)
        if not service and any(group.users or group.status != "ACTIVE" for group in groups):
            groups = list(await self.read_groups(key))
        return RouteSnapshot(
            route=route,
            desired=desired,
            claim=Claim(service),
            parts=Parts(associations=links),
            groups=await self.group_state(key, groups, (), deleting=True),
            identity=inventory.identity,
            refusals=self.refusals(key),
            now=time.time(),
            poll=self.poll(key),
        )

    async def _links(self, service: ObservedService) -> tuple[ObservedAssociation, ...]:
        try:
            return await self.inventory.reader.associations(service.id)
        except AwsError as error:
            if error.code == "ResourceNotFoundException":
                await self.inventory.read_service(service)  # so that the retry knows that it has gone
            raise

    async def _candidates(
        self,
        route: Route,
        desired: Desired,
        read: Callable[[ObservedService], Awaitable[ObservedService | None]],
    ) -> list[ObservedService]:
        """The services with the route's tags or else its name, each read afresh."""
        services = self.inventory.services
        for label in (route.key, desired.name):
            if found := [observed for service in services.find(label) if (observed := await read(service))]:
                return found
        # Lists may not show what another replica has just created, but its annotation leads there.
        arn = route.metadata.annotations.get(SERVICE_ARN, "")
        if is_arn(arn, "service/svc") and not services.just_gone(id_ := arn.rpartition("/")[2]):
            observed = await self.inventory.read_service(ObservedService(id=id_, arn=arn, name=""))
            return [observed] if observed and self.inventory.identity.route_of(observed) == route.key else []
        return []

    async def _verify_service(self, known: ObservedService) -> ObservedService | None:
        """Its tags show that an active service exists, and whose it is."""
        route = self.inventory.identity.route_of(known)
        steady = known.status == "ACTIVE" and route is not None and route not in self.refusal_memory
        tags = await self.inventory.verified_tags(known.arn) if steady else None
        return replace(known, tags=tags) if tags else await self.inventory.read_service(known)

    def _as_rules_show(self, group: ObservedGroup, service: ObservedService, parts: Parts) -> ObservedGroup:
        """The group with its users corrected from the rules, since AWS's list of a group's users lags."""
        if group.id in parts.groups() and service.arn not in group.users:
            self.inventory.groups.learn(group.id, group := replace(group, users=group.users | {service.arn}))
        return group

    async def _certificates(self, key: Key) -> tuple[Sequence[Certificate], str]:
        try:
            return await self.inventory.certificates(_ACM_TIMEOUT, lambda: self.enqueue(key)), ""
        except AwsError as error:
            return (), str(error)

    async def _health(self, snapshot: RouteSnapshot) -> dict[GroupId, TargetStates]:
        imported = [group for found in snapshot.imported.values() for group in found]
        known = {group.id: group for group in (*snapshot.groups.groups, *imported)}
        health: dict[GroupId, TargetStates] = {}
        views = Views(snapshot)
        for id_ in sorted((views.groups_in_motion() | views.exports_joining()) & known.keys()):
            if id_ in snapshot.groups.registered:
                health[id_] = snapshot.groups.registered[id_]
                continue
            try:
                health[id_] = await self.inventory.read_targets(known[id_]) or {}
            except AwsError as error:
                if not error.denied or known[id_] not in imported:
                    raise
        return health

    def _elder(self, route: Route, desired: Desired) -> Key | None:
        """The oldest route without a service that wants the same name, unless that is this one."""
        if self.inventory.service_for(route.key):
            return None
        rivals = filter(None, map(self.cache.route, self.cache.routes_with(named(desired.name))))
        waiting = (
            rival for rival in rivals if rival.key != route.key and not self.inventory.service_for(rival.key)
        )
        return elder_rival(route, (route for route in waiting if self.cache.desired(route).accepted))

    async def _parts(self, service: ObservedService) -> Parts:
        if service.status == "DELETE_IN_PROGRESS":
            return Parts()
        reader = self.inventory.reader
        return Parts(await reader.listeners(service.id), await reader.associations(service.id))

    async def _with_tags(self, parts: Parts, desired: Desired, networks: Networks) -> Parts:
        staying = desired_among(parts.associations, networks)
        leaving = (link.arn for link in parts.associations if link not in staying)
        tags = {arn: await self.inventory.read_tags(arn) for arn in leaving}
        if desired.tags.given or desired.takeover_from:
            inner = [part.arn for part in parts.inner()]
            tags |= await self.inventory.tags([*inner, *(link.arn for link in staying)])
        return replace(parts, tags=tags)

    async def _imported(self, spec: ImportSpec) -> Sequence[ObservedGroup]:
        if not spec.arn:
            found = [
                await self.inventory.read_group(group) for group in self.inventory.exported_as(spec.export)
            ]
            return list(filter(None, found))
        try:
            reply = await self.inventory.reader.get("GetTargetGroup", targetGroupIdentifier=spec.arn)
        except AwsError as error:
            if error.code not in ("AccessDeniedException", "ValidationException"):
                raise
            return []
        return [group_of(reply, None)] if reply else []
