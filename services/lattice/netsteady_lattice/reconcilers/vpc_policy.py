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
    async def write(self, builder: PlanBuilder, snapshot: PolicySnapshot[VpcPolicy]) -> None:
        policy, identity = snapshot.policy, self.inventory.identity
        found = await read_links(
            self.inventory.reader, identity.vpc, policy.metadata.note(RESOURCE_ARN) or ""
        )
        links = [
            replace(
                association,
                successor=await self.resolver.successor(self.index, policy, association.network),
                absent=self.resolver.absent(self.index, policy, association.network),
            )
            for association in found
        ]
        plan_vpc(builder, snapshot, links, identity)
