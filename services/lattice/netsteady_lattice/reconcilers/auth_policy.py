"""Reconciles IAMAuthPolicies."""

import re
from dataclasses import replace

from netsteady_lattice.aws.lattice import service_of
from netsteady_lattice.aws.policies import read_auth
from netsteady_lattice.model.policies import AuthPolicy
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.policy.auth import RESOURCE_ID, Auth, plan_auth
from netsteady_lattice.plan.policy.precedence import (
    PolicySnapshot,
    ResolvedTarget,
    network_place,
    service_place,
)
from netsteady_lattice.reconcilers.policy import PolicyReconciler


class AuthPolicyReconciler(PolicyReconciler[AuthPolicy]):
    async def write(self, script: PlanBuilder, case: PolicySnapshot[AuthPolicy]) -> None:
        policy, place = case.policy, case.place
        current = await self._read(policy, place, policy.deleting) if place and place.id else None
        if place and place.id and current is None:
            case = replace(case, place=None, missing=f"The {place} is gone, or has another owner.")
            script.waiting = True
        recorded_id = policy.metadata.note(RESOURCE_ID) or ""
        if place and place.id == recorded_id:
            recorded = current
        else:
            former = await self._recorded_place(policy, recorded_id) if recorded_id else None
            recorded = await self._read(policy, former, leaving=True) if former else None
        plan_auth(script, case, current, recorded)

    async def _read(self, policy: AuthPolicy, place: ResolvedTarget, leaving: bool) -> Auth | None:
        service = self.inventory.services.get(place.id)
        # Another cluster may have taken the service over since its tags were listed.
        if service and not self.inventory.identity.manages(await self.inventory.read_tags(service.arn)):
            return None
        live = await read_auth(self.inventory.reader, place)
        return live and replace(
            live,
            closing=await self.places.closing(place) if leaving else (),
            heir=await self.places.heir(self.contest, policy, place),
            absent=self.places.absent(self.contest, policy, place),
        )

    async def _recorded_place(self, policy: AuthPolicy, id_: str) -> ResolvedTarget | None:
        """A policy's author can edit its annotation, and must not open another team's service that way."""
        if id_.startswith("sn-"):
            return next((network_place(each) for each in await self.inventory.find_networks(id_)), None)
        if not re.fullmatch(r"svc-[0-9a-z]{17}", id_):
            return None
        # Lists lag, and a service that we lost sight of would stay closed for ever.
        reply = await self.inventory.reader.get("GetService", serviceIdentifier=id_)
        service = await self.inventory.read_service(service_of(reply, None)) if reply else None
        route = service and self.inventory.identity.route_of(service)
        return (
            service_place(service) if service and route and route.namespace == policy.key.namespace else None
        )
