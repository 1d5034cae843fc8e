"""What routes and exports share: each owns target groups, even after the object itself has gone."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from netsteady.base.priority import current_priority
from netsteady.feed.store import Store
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Plan
from netsteady_lattice.aws.inventory import Inventory
from netsteady_lattice.cache import Cache
from netsteady_lattice.model import FINALIZERS, ROUTES
from netsteady_lattice.plan.export import plan_orphans
from netsteady_lattice.plan.groups import GroupState
from netsteady_lattice.plan.observed import ObservedGroup, Target
from netsteady_lattice.plan.specs import GroupSpec, assign
from netsteady_lattice.plan.tags import backend_of
from netsteady_lattice.reconcilers.base import AwsReconciler
from netsteady_lattice.reconcilers.targets import TargetsReconciler
from netsteady_lattice.settings import Settings

_WITHOUT_TARGETS = ("CREATE_FAILED", "DELETE_IN_PROGRESS")


class OwnerReconciler(AwsReconciler):
    def __init__(
        self,
        store: Store[Any],
        cache: Cache,
        inventory: Inventory,
        targets: TargetsReconciler,
        settings: Settings,
    ) -> None:
        kind = store.resource.kind
        options = {"workers": settings.route_workers, "resync": settings.resync}
        super().__init__(kind.lower(), inventory, needs=self.stores_needed(cache), kinds=[kind], **options)
        self.kind, self.store = kind, store
        self.cache, self.targets, self.settings = cache, targets, settings
        cache.services.on_change(lambda change: self.enqueue_all(cache.owners_of(change.key)))
        cache.policy_listeners.append(self._policy_changed)
        inventory.groups.on_drift(lambda group: self.enqueue_drifted([inventory.identity.owner_of(group)]))

    def stores_needed(self, cache: Cache) -> list[Store[Any]]:
        return cache.needs

    def enqueue_all(self, owners: Iterable[Key]) -> None:
        for key in owners:
            if key.kind == self.kind:
                self.enqueue_change(key)

    def enqueue_drifted(self, owners: Iterable[Key | None]) -> None:
        for key in owners:
            if key and key.kind == self.kind:
                self.enqueue(key, Priority.BACKGROUND)

    def _policy_changed(self, target: Key) -> None:
        # A policy on a Service also sets the health check of the export that has its name.
        export = [target._replace(kind="ServiceExport")] if target.kind == "Service" else []
        self.enqueue_all(key for key in (target, *export, *self.cache.owners_of(target)) if key in self.store)

    @abstractmethod
    async def plan_if_ours(self, key: Key) -> Plan | None:
        """None if the object is gone, or is not ours."""

    def keys(self) -> Iterable[Key]:
        owners = map(self.inventory.identity.owner_of, self.inventory.groups.all())
        return dict.fromkeys((*self.store.keys(), *(key for key in owners if key and key.kind == self.kind)))

    def priority(self, key: Key) -> Priority:
        meta = found.metadata if (found := self.store.get(key)) else None
        unfinished = meta and (meta.deletion_timestamp or FINALIZERS[self.kind] not in meta.finalizers)
        return Priority.POLL if unfinished else Priority.BACKGROUND

    async def plan(self, key: Key) -> Plan:
        if (plan := await self.plan_if_ours(key)) is not None:
            return plan
        builder = self.builder(key)
        builder.explanation.append(f"{key} is not ours to serve.")
        if any(not g.users and g.status != "DELETE_IN_PROGRESS" for g in self.inventory.groups.find(key)):
            state = await self.group_state(key, await self.read_groups(key), ())
            route = self.cache.route(key)
            absent = self.cache.absent_parents(route) if route else () if key in self.store else (key,)
            plan_orphans(builder, state, absent)
        return builder.plan(self.poll(key))

    async def explain(self, key: Key) -> Plan:
        """The object's plan, plus the target writes that the targets reconciler makes for it."""
        plans = [await self.plan(key), *[await self.targets.explain(k) for k in self.targets.keys_of(key)]]
        others = [replace(write, id="") for plan in plans[1:] for write in plan.writes]
        return replace(
            plans[0],
            writes=(*plans[0].writes, *others),
            explanation=tuple(sentence for plan in plans for sentence in plan.explanation),
            advice=tuple(sentence for plan in plans for sentence in plan.advice),
            problems=tuple(dict.fromkeys(problem for plan in plans for problem in plan.problems)),
        )

    def finished(self, key: Key, plan: Plan) -> None:
        super().finished(key, plan)
        # Start-up and resync enqueue the targets' keys anyway, and a poll changes nothing for them.
        wrote_targets = any(write.action.endswith("Targets") for write in plan.writes)
        if wrote_targets or current_priority().priority <= Priority.CHANGE:
            self.targets.invalidate(key)
        if any(write.action == "UpdateTargetGroup" for write in plan.writes):
            self.targets.note_new_checks(key)

    async def read_groups(self, key: Key) -> tuple[ObservedGroup, ...]:
        found = [await self.inventory.read_group(group) for group in self.inventory.groups.find(key)]
        return tuple(filter(None, found))

    async def group_state(
        self, key: Key, groups: Sequence[ObservedGroup], specs: Sequence[GroupSpec], *, deleting: bool = False
    ) -> GroupState:
        assigned_to = assign(specs, groups)
        assigned = {group.id for group in assigned_to.values()}
        kept, registered = [], {}
        for group in groups:
            if deleting and group.users:  # nothing can be done with it until its service has gone
                kept.append(group)
                continue
            if group.id not in assigned and group.status != "DELETE_IN_PROGRESS":
                # Listed tags are not enough to delete by: somebody may have taken the group over.
                tags = await self.inventory.verified_tags(group.arn)
                self.inventory.groups.learn(group.id, group := replace(group, tags=tags or {}))
                if self.inventory.identity.owner_of(group) != key:
                    continue
            filling = not group.users and self.kind != "ServiceExport"
            if (group.id not in assigned or filling) and group.status not in _WITHOUT_TARGETS:
                if (states := await self.inventory.read_targets(group)) is None:
                    continue
                registered[group.id] = states
            kept.append(group)
        endpoints = {spec: self.cache.endpoints(spec) for spec in specs}
        others = self.inventory.groups.all() if len(assigned) < len(specs) else ()
        names = {group.name for group in others if self.inventory.identity.owner_of(group) != key}
        # The targets reconciler manages the targets of a desired group that is in use.
        targets: defaultdict[Key, set[Target]] = defaultdict(set)
        for spec in specs:
            if spec not in assigned_to or assigned_to[spec].id in registered:
                targets[spec.service] |= endpoints[spec]
        for group in kept:
            targets[backend_of(group)].update(registered.get(group.id, ()))
        backends = self.cache.backends
        settling = (
            self.settings.rule_settle_time
            if key in self.store and not deleting and self.kind in ROUTES
            else 0
        )
        return GroupState(
            groups=tuple(kept),
            registered=registered,
            endpoints=endpoints,
            foreign_names=names,
            departures={
                service: backends.reasons(service, (target.address for target in found), backends.of(service))
                for service, found in targets.items()
                if found
            },
            recently_used={
                group.id for group in kept if settling and self.inventory.recently_used(group, settling)
            },
        )
