"""Reconciles ServiceExports."""

from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady_lattice.model import FINALIZERS, ServiceExport
from netsteady_lattice.plan.export import ExportSnapshot, plan_export
from netsteady_lattice.reconcilers.owner import OwnerReconciler


class ExportReconciler(OwnerReconciler):
    async def plan_if_ours(self, key: Key) -> Plan | None:
        export: ServiceExport | None = self.store.get(key)
        if export is None:
            return None
        meta = export.metadata
        if meta.deletion_timestamp and FINALIZERS[self.kind] not in meta.finalizers:
            return None
        await self.inventory.refresh(self.list_age(key))
        service, specs = self.mirror.services.get(export.service_key), self.mirror.group_specs(key)
        snapshot = ExportSnapshot(
            export=export,
            service=service,
            specs=specs,
            groups=await self.group_state(key, await self.read_groups(key), specs),
            identity=self.inventory.identity,
            refusals=self.refusals(key),
            target_complaints=self.targets.complaints(key),
            poll=self.poll(key),
        )
        return plan_export(snapshot)
