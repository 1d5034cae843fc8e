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
    network_target,
    service_target,
)
from netsteady_lattice.reconcilers.policy import PolicyReconciler


class AuthPolicyReconciler(PolicyReconciler[AuthPolicy]):
    async def write(self, builder: PlanBuilder, snapshot: PolicySnapshot[AuthPolicy]) -> None:
        policy, target = snapshot.policy, snapshot.target
        current = await self._read(policy, target, policy.deleting) if target and target.id else None
        if target and target.id and current is None:
            snapshot = replace(snapshot, target=None, missing=f"The {target} is gone, or has another owner.")
            builder.waiting = True
        recorded_id = policy.metadata.note(RESOURCE_ID) or ""
        if target and target.id == recorded_id:
            recorded = current
        else:
            former = await self._recorded_target(policy, recorded_id) if recorded_id else None
            recorded = await self._read(policy, former, leaving=True) if former else None
        plan_auth(builder, snapshot, current, recorded)

    async def _read(self, policy: AuthPolicy, target: ResolvedTarget, leaving: bool) -> Auth | None:
        service = self.inventory.services.get(target.id)
        # Another cluster may have taken the service over since its tags were listed.
        if service and not self.inventory.identity.manages(await self.inventory.read_tags(service.arn)):
            return None
        observed = await read_auth(self.inventory.reader, target)
        return observed and replace(
            observed,
            closing=await self.resolver.closing(target) if leaving else (),
            successor=await self.resolver.successor(self.index, policy, target),
            absent=self.resolver.absent(self.index, policy, target),
            recorded=any(one.metadata.note(RESOURCE_ID) == target.id for one in self.index.store.values()),
        )

    async def _recorded_target(self, policy: AuthPolicy, id_: str) -> ResolvedTarget | None:
        """The target in the annotation, checked: an edit must not turn off another team's auth."""
        if id_.startswith("sn-"):
            return next(
                (network_target(network) for network in await self.inventory.find_networks(id_)), None
            )
        if not re.fullmatch(r"svc-[0-9a-z]{17}", id_):
            return None
        # Read it directly: lists lag, and a service that we missed would keep auth on for ever.
        reply = await self.inventory.reader.get("GetService", serviceIdentifier=id_)
        service = await self.inventory.read_service(service_of(reply, None)) if reply else None
        route = service and self.inventory.identity.route_of(service)
        return (
            service_target(service) if service and route and route.namespace == policy.key.namespace else None
        )
