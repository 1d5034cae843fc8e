"""What keeps a route's service out of a network for now: a domain that is taken, or auth not yet in force."""

from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.plan import Problem
from netsteady_lattice.aws.policies import read_auth
from netsteady_lattice.cache import Cache, hosting
from netsteady_lattice.cache.policies import network_slots
from netsteady_lattice.model.routes import Route
from netsteady_lattice.plan.observed import Networks, ObservedService, joined_networks
from netsteady_lattice.plan.policy.auth import same_document
from netsteady_lattice.plan.policy.targets import ResolvedTarget, network_target, service_target
from netsteady_lattice.plan.route.desired import Desired
from netsteady_lattice.plan.route.hostnames import Contender, holder
from netsteady_lattice.snapshots import Freshness

_AUTH_GRACE = 60


class Joining:
    def __init__(self, cache: Cache) -> None:
        self._cache, self._inventory = cache, cache.inventory

    async def bars(
        self,
        route: Route,
        desired: Desired,
        service: ObservedService | None,
        networks: Networks,
        freshness: Freshness,
    ) -> dict[str, Problem]:
        """Why the service cannot join each of `networks` yet."""
        domain, bars = service.custom_domain if service else desired.hostname, {}
        created = route.metadata.creation_timestamp
        us = Contender(name=str(route.key), has_service=bool(service), created=created)
        rivals = await self._rivals(route, domain.lower(), service, freshness) if domain and networks else []
        for name, found in networks.items():
            if rival := holder(name, us, rivals):
                message = f"{rival} has the hostname {domain} in the service network {name}"
                remedy = "A network has one service for each hostname. Merge the routes, or use another."
                bars[name] = Problem("HostnameTaken", message, remedy)
            elif service and len(found) == 1:
                slots = network_slots(found[0])
                policy = await self._not_in_force([route.key], service_target(service), freshness)
                if policy := policy or await self._not_in_force(slots, network_target(found[0]), freshness):
                    message, remedy = f"{policy} is not in force", f"See the status of {policy}."
                    bars[name] = Problem("AuthNotInForce", message, remedy, grace=_AUTH_GRACE)
        return bars

    async def _not_in_force(
        self, slots: list[Key], target: ResolvedTarget, freshness: Freshness
    ) -> Key | None:
        """A policy not yet in force. Asks AWS, since a status may describe a resource since recreated."""
        if (policy := self._cache.winner(self._cache.auth_policies, slots)) is None:
            return None
        if freshness.allows_cached and policy.rejected:  # its status changes when it is mended
            return policy.key
        auth = await read_auth(self._inventory.reader, target) if target.active else None
        in_force = auth and auth.type == "AWS_IAM" and same_document(policy.spec.policy, auth.document)
        return None if in_force else policy.key

    async def _rivals(
        self, route: Route, domain: str, own: ObservedService | None, freshness: Freshness
    ) -> list[Contender]:
        cache, inventory = self._cache, self._inventory
        rivals = [
            await self._contender(service, freshness)
            for service in inventory.services.find(("domain", domain))
            if not own or service.id != own.id
        ]
        if rivals or own:
            return rivals
        labels = [hosting(domain), *(() if domain in route.spec.hostnames else route.gateway_keys())]
        keys = {key for label in labels for key in cache.routes_with(label)} - {route.key}
        for other in filter(None, (cache.route(key) for key in keys if not inventory.service_for(key))):
            waiting = not other.rejected and not other.metadata.deletion_timestamp
            if waiting and cache.desired(other).hostname == domain:
                networks, created = self._desired_networks(other), other.metadata.creation_timestamp
                rivals.append(Contender(name=str(other.key), desired=networks, created=created))
        return rivals

    async def _contender(self, service: ObservedService, freshness: Freshness) -> Contender:
        key = self._inventory.identity.route_of(service)
        route = self._cache.route(key) if key else None
        since = freshness.since if key else freshness.began
        try:
            links = await self._inventory.read_associations(service.id, since)
        except AwsError as error:  # it has gone, or is another account's
            if not error.denied and error.code != "ResourceNotFoundException":
                raise
            links = ()
        return Contender(
            name=str(key or f"the service {service.name}"),
            joined=joined_networks(links),
            desired=self._desired_networks(route),
            has_service=True,
            created=route.metadata.creation_timestamp if route else "",
        )

    def _desired_networks(self, route: Route | None) -> frozenset[str]:
        staying = (
            self._cache.desired(route).gateways if route and not route.metadata.deletion_timestamp else ()
        )
        return frozenset(map(self._inventory.network_name, staying))
