"""Reconciles VpcAssociationPolicies."""

from dataclasses import replace

from netsteady_lattice.aws.policies import read_links
from netsteady_lattice.model.policies import VpcPolicy
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.policy.precedence import (
    PolicySnapshot,
)
from netsteady_lattice.plan.policy.vpc import RESOURCE_ARN, plan_vpc
from netsteady_lattice.reconcilers.policy import PolicyReconciler


class VpcPolicyReconciler(PolicyReconciler[VpcPolicy]):
    async def write(self, script: PlanBuilder, case: PolicySnapshot[VpcPolicy]) -> None:
        policy, identity = case.policy, self.inventory.identity
        found = await read_links(
            self.inventory.reader, identity.vpc, policy.metadata.note(RESOURCE_ARN) or ""
        )
        links = [
            replace(
                each,
                heir=await self.places.heir(self.contest, policy, each.network),
                absent=self.places.absent(self.contest, policy, each.network),
            )
            for each in found
        ]
        plan_vpc(script, case, links, identity)
