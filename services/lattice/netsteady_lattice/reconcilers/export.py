"""Reconciles ServiceExports."""

from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady_lattice.cache import Cache
from netsteady_lattice.plan.export import ExportSnapshot, plan_export
from netsteady_lattice.reconcilers.owner import OwnerReconciler
from netsteady_lattice.reconcilers.targets import TargetsReconciler


class ExportReconciler(OwnerReconciler):
    def __init__(self, targets: TargetsReconciler, cache: Cache) -> None:
        needs = cache.services, cache.slices, cache.pods, cache.group_policies.store
        super().__init__(cache.exports, needs, targets, cache)
        cache.exports.on_change(lambda change: self.enqueue_change(change.key))

    async def plan(self, key: Key) -> Plan:
        export = self.cache.exports.get(key)
        if not export or (export.deleting and not export.finalized):
            return await self.plan_leftovers(key)
        await self.inventory.refresh(self.list_age(key))
        service, specs = self.cache.services.get(export.service_key), self.cache.group_specs(key)
        snapshot = ExportSnapshot(
            export=export,
            service=service,
            specs=specs,
            groups=await self.read_groups(key, specs),
            identity=self.inventory.identity,
            refusals=self.refusal_memory.of(key),
            target_failures=self.targets.failures(key),
            poll=self.poll(key),
        )
        return plan_export(snapshot)
