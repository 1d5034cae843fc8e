"""Reconciles policies. The four kinds differ only in what they read of AWS, and in their planner."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from netsteady.feed.store import Change
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.plan import Plan, Problem
from netsteady_lattice.aws.policies import read_subscriptions
from netsteady_lattice.cache import Cache
from netsteady_lattice.cache.policies import PolicyIndex, is_edit, network_slots
from netsteady_lattice.model.gateways import Gateway
from netsteady_lattice.model.policies import AuthPolicy, LogPolicy, VpcPolicy
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.observed import Network, ObservedService
from netsteady_lattice.plan.policy.auth import RESOURCE_ID, plan_auth
from netsteady_lattice.plan.policy.logs import SUBSCRIPTION, plan_logs
from netsteady_lattice.plan.policy.precedence import P, PolicySnapshot, judge
from netsteady_lattice.plan.policy.report import conclude
from netsteady_lattice.plan.policy.vpc import plan_vpc
from netsteady_lattice.reconcilers.base import ObjectReconciler
from netsteady_lattice.snapshots.policy import PolicySnapshots


class PolicyReconciler(ObjectReconciler[P]):
    """One worker, so that a policy giving up a resource never races with the one taking it over."""

    def __init__(self, index: PolicyIndex[P], cache: Cache) -> None:
        self.index, self.snapshots = index, PolicySnapshots(index, cache)
        targets = [self.snapshots.target_stores[kind] for kind in index.model.attaches_to]
        needs = [*targets, cache.classes, cache.gateways, cache.networks]
        super().__init__(index.store, cache, needs)
        self.store.on_change(self._policy_changed)
        for target in targets:
            target.on_change(self._target_changed)
        cache.classes.on_change(lambda _: self.enqueue_each(self.keys()))
        cache.networks.on_change(lambda change: self._plan_slots([change.key]))
        self.inventory.networks.on_change(self._network_changed)
        self.inventory.services.on_change(self._service_changed)

    async def write(self, builder: PlanBuilder, snapshot: PolicySnapshot[P]) -> None:
        """Read what the planner needs of AWS, and call it. A TargetGroupPolicy has only a status."""
        conclude(builder, snapshot, judge(snapshot))

    async def plan(self, key: Key) -> Plan:
        policy = self.store.get(key)
        if policy is None or key in self.store.unknown or (policy.deleting and not policy.finalized):
            return Plan()
        builder, snapshot = self.builder(key), await self.snapshots.take(policy)
        try:
            await self.write(builder, snapshot)
        except AwsError as error:
            if error.code != "AccessDeniedException" or policy.deleting:
                raise
            denied = Problem("Invalid", builder.denied(str(error)))
            conclude(builder, snapshot, judge(snapshot) or denied)
        return builder.plan(self.poll(key))

    def _policy_changed(self, change: Change[P]) -> None:
        if is_edit(change):
            # AWS's refusals of the old spec must not be reported for the new one.
            self.forget(change.key)
        self.enqueue(change.key)
        for policy in change.versions:
            self._plan_slots(self.index.slots_of(policy))

    def _target_changed(self, change: Change[Any]) -> None:
        old, new = change.old, change.new
        # A Gateway's status changes with every route that comes or goes.
        if isinstance(old, Gateway) and new and (old.spec, old.metadata.uid) == (new.spec, new.metadata.uid):
            return
        self._plan_slots([self.index.slot(change.key)])

    def _network_changed(self, *versions: Network | None) -> None:
        for network in filter(None, versions):
            self._plan_slots(network_slots(network))

    def _service_changed(self, *versions: ObservedService | None) -> None:
        self._plan_slots(filter(None, map(self.inventory.identity.route_of, filter(None, versions))))

    def _plan_slots(self, slots: Iterable[Key]) -> None:
        self.enqueue_each(self.index.keys(self.snapshots.with_aliases(slots)))


class VpcPolicyReconciler(PolicyReconciler[VpcPolicy]):
    async def write(self, builder: PlanBuilder, snapshot: PolicySnapshot[VpcPolicy]) -> None:
        plan_vpc(builder, snapshot, await self.snapshots.vpc_links(snapshot.policy), self.inventory.identity)


class LogPolicyReconciler(PolicyReconciler[LogPolicy]):
    async def write(self, builder: PlanBuilder, snapshot: PolicySnapshot[LogPolicy]) -> None:
        recorded = snapshot.policy.metadata.note(SUBSCRIPTION) or ""
        observed = await read_subscriptions(self.inventory.reader, snapshot.target, recorded)
        plan_logs(builder, snapshot, observed, self.inventory.identity)


class AuthPolicyReconciler(PolicyReconciler[AuthPolicy]):
    async def write(self, builder: PlanBuilder, snapshot: PolicySnapshot[AuthPolicy]) -> None:
        policy, target = snapshot.policy, snapshot.target
        current = await self.snapshots.auth(policy, target, policy.deleting) if target and target.id else None
        if target and target.id and current is None:
            snapshot = replace(snapshot, target=None, missing=f"The {target} is gone, or has another owner.")
            builder.waiting = True
        recorded_id = policy.metadata.note(RESOURCE_ID) or ""
        if target and target.id == recorded_id:
            recorded = current
        else:
            former = await self.snapshots.recorded_target(policy, recorded_id) if recorded_id else None
            recorded = await self.snapshots.auth(policy, former, leaving=True) if former else None
        plan_auth(builder, snapshot, current, recorded)
