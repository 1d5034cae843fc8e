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
    async def write(self, script: PlanBuilder, case: PolicySnapshot[LogPolicy]) -> None:
        recorded = case.policy.metadata.note(SUBSCRIPTION) or ""
        live = await read_subscriptions(self.inventory.reader, case.place, recorded)
        plan_logs(script, case, live, self.inventory.identity)
