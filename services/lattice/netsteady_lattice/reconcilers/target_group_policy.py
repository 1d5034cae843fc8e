"""Reconciles TargetGroupPolicies."""

from netsteady_lattice.model.policies import TargetGroupPolicy
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.policy.precedence import (
    PolicySnapshot,
)
from netsteady_lattice.plan.policy.target_group import plan_group_policy
from netsteady_lattice.reconcilers.policy import PolicyReconciler


class TargetGroupPolicyReconciler(PolicyReconciler[TargetGroupPolicy]):
    async def write(self, builder: PlanBuilder, snapshot: PolicySnapshot[TargetGroupPolicy]) -> None:
        plan_group_policy(builder, snapshot)
