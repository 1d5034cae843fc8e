"""What routes and exports share: each owns target groups, even after the object itself has gone."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from netsteady.base.priority import current_priority
from netsteady.feed.store import Change, Store
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Outcome, Plan, Result, Write
from netsteady_lattice.cache import Cache
from netsteady_lattice.cache.policies import affected_targets
from netsteady_lattice.model import FINALIZERS
from netsteady_lattice.plan.export import plan_orphans
from netsteady_lattice.plan.groups import GroupState
from netsteady_lattice.plan.specs import GroupSpec
from netsteady_lattice.reconcilers.base import ObjectReconciler
from netsteady_lattice.reconcilers.targets import TargetsReconciler
from netsteady_lattice.snapshots import Freshness
from netsteady_lattice.snapshots.groups import group_state


class OwnerReconciler(ObjectReconciler[Any]):
    def __init__(
        self, store: Store[Any], needs: Sequence[Store[Any]], targets: TargetsReconciler, cache: Cache
    ) -> None:
        super().__init__(store, cache, needs, cache.settings.route_workers)
        self.targets, inventory = targets, cache.inventory
        cache.services.on_change(lambda change: self.enqueue_all(cache.owners_of(change.key)))
        cache.group_policies.store.on_change(self._policy_changed)
        cache.auth_policies.store.on_change(self._policy_changed)
        inventory.groups.on_drift(lambda group: self.enqueue_drifted([inventory.identity.owner_of(group)]))

    def enqueue_all(self, owners: Iterable[Key]) -> None:
        for key in owners:
            if key.kind == self.kind:
                self.enqueue_change(key)

    def enqueue_drifted(self, owners: Iterable[Key | None]) -> None:
        for key in owners:
            if key and key.kind == self.kind:
                self.enqueue(key, Priority.BACKGROUND)

    def _policy_changed(self, change: Change[Any]) -> None:
        for target in affected_targets(change):
            # A policy on a Service also sets the health check of the export that has its name.
            export = [target._replace(kind="ServiceExport")] if target.kind == "Service" else []
            self.enqueue_all(k for k in (target, *export, *self.cache.owners_of(target)) if k in self.store)

    async def plan_afresh(self, key: Key) -> Plan:
        """From reads of AWS that begin now."""
        return await self.plan(key)

    def priority(self, key: Key) -> Priority:
        meta = found.metadata if (found := self.store.get(key)) else None
        unfinished = meta and (meta.deletion_timestamp or FINALIZERS[self.kind] not in meta.finalizers)
        return Priority.POLL if unfinished else Priority.BACKGROUND

    async def plan_leftovers(self, key: Key) -> Plan:
        """For an object that is gone, or is not ours."""
        builder = self.builder(key)
        builder.explanation.append(f"{key} is not ours to serve.")
        if any(not g.users and g.status != "DELETE_IN_PROGRESS" for g in self.inventory.groups.find(key)):
            state = await self.read_groups(key, ())
            route = self.cache.route(key)
            absent = self.cache.absent_parents(route) if route else () if key in self.store else (key,)
            plan_orphans(builder, state, absent)
        return builder.plan(self.poll(key))

    async def explain(self, key: Key) -> Plan:
        """The object's plan, plus the target writes that the targets reconciler makes for it."""
        plans = [await self.plan_afresh(key)]
        plans += [await self.targets.explain(work) for work in self.targets.keys_of(key)]
        others = [replace(write, id="") for plan in plans[1:] for write in plan.writes]
        return replace(
            plans[0],
            writes=(*plans[0].writes, *others),
            explanation=tuple(sentence for plan in plans for sentence in plan.explanation),
            advice=tuple(sentence for plan in plans for sentence in plan.advice),
            problems=tuple(dict.fromkeys(problem for plan in plans for problem in plan.problems)),
        )

    def written(self, key: Key, plan: Plan, write: Write, outcome: Outcome) -> bool:
        if outcome.result is not Result.SKIPPED and write.action == "UpdateTargetGroup":
            self.targets.note_new_checks(key)
        elif outcome.result is not Result.SKIPPED and write.action.endswith("Targets"):
            self.targets.invalidate(key)
        return super().written(key, plan, write, outcome)

    def finished(self, key: Key, plan: Plan) -> None:
        super().finished(key, plan)
        # Start-up and resync enqueue the targets' keys anyway, and a poll changes nothing for them.
        if current_priority().priority <= Priority.CHANGE:
            self.targets.invalidate(key)

    async def read_groups(self, key: Key, specs: Sequence[GroupSpec]) -> GroupState:
        freshness = Freshness.strict(self.list_age(key))
        groups = await self.inventory.read_groups(self.inventory.groups.find(key))
        return await group_state(self.cache, key, groups, specs, freshness)
