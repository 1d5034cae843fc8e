"""Reconciles ServiceExports."""

from typing import Any

from netsteady.feed.store import Store
from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady_lattice.aws.inventory import Inventory
from netsteady_lattice.cache import Cache
from netsteady_lattice.model import FINALIZERS, ServiceExport
from netsteady_lattice.plan.export import ExportSnapshot, plan_export
from netsteady_lattice.reconcilers.owner import OwnerReconciler
from netsteady_lattice.reconcilers.targets import TargetsReconciler
from netsteady_lattice.settings import Settings


class ExportReconciler(OwnerReconciler):
    def __init__(
        self,
        store: Store[Any],
        cache: Cache,
        inventory: Inventory,
        targets: TargetsReconciler,
        settings: Settings,
    ) -> None:
        super().__init__(store, cache, inventory, targets, settings)
        store.on_change(lambda change: self.enqueue_change(change.key))

    def stores_needed(self, cache: Cache) -> list[Store[Any]]:
        return [cache.exports, cache.services, cache.slices, cache.pods, cache.policies.groups.store]

    async def plan_if_ours(self, key: Key) -> Plan | None:
        export: ServiceExport | None = self.store.get(key)
        if export is None:
            return None
        meta = export.metadata
        if meta.deletion_timestamp and FINALIZERS[self.kind] not in meta.finalizers:
            return None
        await self.inventory.refresh(self.list_age(key))
        service, specs = self.cache.services.get(export.service_key), self.cache.group_specs(key)
        snapshot = ExportSnapshot(
            export=export,
            service=service,
            specs=specs,
            groups=await self.group_state(key, await self.read_groups(key), specs),
            identity=self.inventory.identity,
            refusals=self.refusals(key),
            target_failures=self.targets.failures(key),
            poll=self.poll(key),
        )
        return plan_export(snapshot)
