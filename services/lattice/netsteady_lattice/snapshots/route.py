"""A route's snapshot: its objects from the cache, and its observed model from AWS."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from netsteady.feed.interest import State
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady_lattice.aws.inventory import SHORT_AGE, USUAL_AGE
from netsteady_lattice.cache import Cache, named
from netsteady_lattice.model.routes import Route
from netsteady_lattice.plan.matches import GroupId
from netsteady_lattice.plan.names import is_arn, service_name
from netsteady_lattice.plan.observed import Networks, ObservedGroup, ObservedService, Parts, TargetStates
from netsteady_lattice.plan.route.backends import ImportSpec
from netsteady_lattice.plan.route.claim import Claim, claim, elder_rival, owned
from netsteady_lattice.plan.route.desired import Desired
from netsteady_lattice.plan.route.handover import awaited_health
from netsteady_lattice.plan.route.publishing import SERVICE_ARN, dns_key
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.route.views import Views
from netsteady_lattice.snapshots import Freshness
from netsteady_lattice.snapshots.groups import group_state
from netsteady_lattice.snapshots.joining import Joining

_ACM_TIMEOUT = 0.5  # seconds; a reconcile goes on without ACM, and is repeated once it has answered


class RouteSnapshots:
    def __init__(self, cache: Cache) -> None:
        self._cache, self._inventory, self._joining = cache, cache.inventory, Joining(cache)
        self._snapshot = partial(
            RouteSnapshot,
            identity=cache.inventory.identity,
            invalid_status=cache.settings.invalid_backend_status,
            handover_timeout=cache.settings.handover_timeout,
            settle_time=cache.settings.rule_settle_time,
        )

    async def take(self, route: Route, freshness: Freshness, on_acm: Callable[[], None]) -> RouteSnapshot:
        """`on_acm` is called if ACM answers only after the snapshot was taken."""
        key, cache, inventory = route.key, self._cache, self._inventory
        await inventory.refresh(freshness.list_age)
        groups = await inventory.read_groups(inventory.groups.find(key), freshness.since)
        desired = cache.desired(route, groups)
        candidates = await self._candidates(route, desired, lambda known: self._service(known, freshness))
        found = claim(desired, candidates, inventory.identity, self._elder(route, desired))
        service, parts = found.service, Parts()
        if service and service.status != "DELETE_IN_PROGRESS":
            listeners = await inventory.read_listeners(service.id, freshness.listeners_since)
            parts = Parts(listeners, await inventory.read_associations(service.id, freshness.since))
        groups = await self._as_rules_show(groups, service, parts, freshness)
        desired = cache.desired(route, groups, parts, service)
        names = map(inventory.network_name, desired.gateways)
        networks = {name: await inventory.find_networks(name, freshness.list_age) for name in names}
        parts = await self._with_tags(parts, desired, networks, freshness)
        ahead = {name: one for name, one in networks.items() if not parts.links_to({name: one})}
        bars = await self._joining.bars(route, desired, service, ahead, freshness)
        if bars and not service and not route.spec.hostnames:  # it can do without the listener's name
            desired, bars = replace(desired, hostname="", certificate=""), {}
        desired = replace(desired, name=found.name or desired.name)
        sources = dict.fromkeys(backend.source for backend in desired.rules.backends)
        specs = (source for source in sources if isinstance(source, ImportSpec))
        settle_time, dns = cache.settings.rule_settle_time, cache.dns
        snapshot = self._snapshot(
            claim=found,
            parts=parts,
            imported={spec: await self._imported(spec, parts, freshness) for spec in specs},
            networks=networks,
            bars=bars,
            moved=cache.desired(route, groups, parts, service, moved=True) if desired.old_form else None,
            groups=await group_state(cache, key, groups, desired.groups, freshness, settle_time=settle_time),
            route=route,
            desired=desired,
        )
        try:
            if desired.certificate is None:
                certificates = await inventory.certificates(_ACM_TIMEOUT, on_acm, freshness.list_age)
                snapshot = replace(snapshot, certificates=certificates)
        except AwsError as error:
            snapshot = replace(snapshot, certificates_unread=str(error))
        health, policy = await self._health(snapshot, freshness), cache.winner(cache.auth_policies, [key])
        current = dns.known and dns.fresh
        return replace(
            snapshot,
            health=health,
            auth_policy=policy.metadata if policy else None,
            dns_served=dns.state is not State.NOT_SERVED,
            dns_unread="" if current else f"{dns.resource} is {dns.state} {dns.detail}".strip(),
            dns=dns.get(dns_key(key)),
            now=time.time(),
        )

    async def take_for_deletion(self, route: Route, refused: bool) -> RouteSnapshot:
        """Each step of a deletion reads only what it depends on, unless AWS has `refused` a step."""
        key, inventory, links = route.key, self._inventory, Parts().associations

        async def verify(known: ObservedService) -> ObservedService | None:
            """Its tags show that an active service exists, and whose it is."""
            steady = known.status == "ACTIVE" and inventory.identity.route_of(known) and not refused
            tags = await inventory.verified_tags(known.arn) if steady else None
            return replace(known, tags=tags) if tags else await inventory.read_service(known)

        list_age = USUAL_AGE if SERVICE_ARN in route.metadata.annotations else SHORT_AGE
        freshness = Freshness.strict(list_age)
        await inventory.refresh(list_age)
        desired = Desired(route=key, name=service_name(route))
        service = owned(key, await self._candidates(route, desired, verify), inventory.identity)
        if service and service.status != "DELETE_IN_PROGRESS":
            try:
                links = await inventory.read_associations(service.id)
            except AwsError as error:
                if error.code == "ResourceNotFoundException":
                    await inventory.read_service(service)  # so that the retry knows that it has gone
                raise
        groups = inventory.groups.find(key)
        if not service and any(group.users or group.status != "ACTIVE" for group in groups):
            groups = await inventory.read_groups(groups)
        return self._snapshot(
            route=route,
            desired=desired,
            claim=Claim(service),
            parts=Parts(associations=links),
            groups=await group_state(self._cache, key, groups, (), freshness, deleting=True),
            now=time.time(),
        )

    async def _candidates(
        self,
        route: Route,
        desired: Desired,
        read: Callable[[ObservedService], Awaitable[ObservedService | None]],
    ) -> list[ObservedService]:
        """The services with the route's tags or else its name, each checked by `read`."""
        services = self._inventory.services
        for label in (route.key, desired.name):
            if found := [observed for service in services.find(label) if (observed := await read(service))]:
                return found
        # Lists may not show what another replica has just created, but its annotation leads there.
        arn = route.metadata.annotations.get(SERVICE_ARN, "")
        if is_arn(arn, "service/svc") and not services.just_gone(id_ := arn.rpartition("/")[2]):
            observed = await self._inventory.read_service(ObservedService(id=id_, arn=arn, name=""))
            return [observed] if observed and self._inventory.identity.route_of(observed) == route.key else []
        return []

    async def _service(self, known: ObservedService, freshness: Freshness) -> ObservedService | None:
        """Another owner's service is read each time, since no event says when it is given up."""
        ours = self._inventory.identity.route_of(known)
        return await self._inventory.read_service(known, freshness.since if ours else freshness.began)

    async def _as_rules_show(
        self,
        groups: Sequence[ObservedGroup],
        service: ObservedService | None,
        parts: Parts,
        freshness: Freshness,
    ) -> list[ObservedGroup]:
        """The groups with their users corrected from the rules, since AWS's list of a group's users lags."""
        corrected, in_rules = [], parts.groups()
        for group in groups:
            if service and group.id in in_rules and service.arn not in group.users:
                group = replace(group, users=group.users | {service.arn})
                self._inventory.groups.learn(group.id, group)
            leaving = freshness.allows_cached and group.users and group.id not in in_rules
            corrected += await self._inventory.read_groups([group], freshness.began) if leaving else [group]
        return corrected

    async def _health(self, snapshot: RouteSnapshot, freshness: Freshness) -> dict[GroupId, TargetStates]:
        inventory, registered, views = self._inventory, snapshot.groups.registered, Views(snapshot)
        imported = [group for found in snapshot.imported.values() for group in found]
        known: dict[GroupId, ObservedGroup] = {g.id: g for g in (*snapshot.groups.groups, *imported)}
        health: dict[GroupId, TargetStates] = {}
        for id_ in sorted((views.groups_in_motion() | views.exports_joining()) & known.keys()):
            try:
                if (states := registered.get(id_)) is None:
                    states = await inventory.last_targets(known[id_], freshness.since)
                health[id_] = states or {}
            except AwsError as error:
                if not error.denied or known[id_] not in imported:
                    raise
        for awaited in awaited_health(health) if freshness.allows_cached else ():
            health[awaited] = await inventory.read_targets(known[awaited], freshness.health_age) or {}
        return health

    def _elder(self, route: Route, desired: Desired) -> Key | None:
        """The oldest route without a service that wants the same name, unless that is this one."""
        cache, service_for = self._cache, self._inventory.service_for
        rivals = () if service_for(route.key) else cache.read_routes_with(named(desired.name))
        waiting = (rival for rival in rivals if rival.key != route.key and not service_for(rival.key))
        return elder_rival(route, (rival for rival in waiting if cache.desired(rival).accepted))

    async def _with_tags(
        self, parts: Parts, desired: Desired, networks: Networks, freshness: Freshness
    ) -> Parts:
        staying = parts.links_to(networks)
        leaving = [link.arn for link in parts.associations if link not in staying]
        tags = {arn: await self._inventory.read_tags(arn) for arn in leaving if not freshness.allows_cached}
        retagged = [*parts.inner(), *staying] if desired.tags.given or desired.takeover_from else []
        arns = [*(part.arn for part in retagged), *(arn for arn in leaving if arn not in tags)]
        return replace(parts, tags=tags | await self._inventory.tags(arns))

    async def _imported(self, spec: ImportSpec, parts: Parts, freshness: Freshness) -> list[ObservedGroup]:
        inventory = self._inventory
        if not spec.arn:
            return await inventory.read_groups(inventory.exported_as(spec.export), freshness.since)
        # No list of ours shows when another account's group appears or becomes free.
        in_use = spec.arn.rpartition("/")[2] in parts.groups()
        group = await inventory.read_external_group(spec.arn, freshness.since if in_use else freshness.began)
        return [group] if group else []
