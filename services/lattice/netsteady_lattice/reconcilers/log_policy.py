"""Reconciles AccessLogPolicies."""

from netsteady_lattice.aws.policies import read_subscriptions
from netsteady_lattice.model.policies import LogPolicy
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.policy.logs import SUBSCRIPTION, plan_logs
from netsteady_lattice.plan.policy.precedence import (
    PolicySnapshot,
)
from netsteady_lattice.reconcilers.policy import PolicyReconciler


class LogPolicyReconciler(PolicyReconciler[LogPolicy]):
    async def write(self, builder: PlanBuilder, snapshot: PolicySnapshot[LogPolicy]) -> None:
        recorded = snapshot.policy.metadata.note(SUBSCRIPTION) or ""
        observed = await read_subscriptions(self.inventory.reader, snapshot.target, recorded)
        plan_logs(builder, snapshot, observed, self.inventory.identity)
