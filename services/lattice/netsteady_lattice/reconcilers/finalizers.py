"""Reconciles the finalizers of ServiceImports and Services."""

from collections.abc import Iterable

from netsteady.controller.service import Reconciler
from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady.plan.patches import add_finalizer, remove_finalizer
from netsteady_lattice.cache import Cache
from netsteady_lattice.model import FINALIZERS


class FinalizerReconciler(Reconciler):
    """Neither guards anything in AWS. They are kept up as the controller that we replace left them: every
    ServiceImport has one, and Services may have one from its old releases."""

    def __init__(self, mirror: Cache) -> None:
        super().__init__("finalizer", needs=[mirror.imports, mirror.services], kinds=["ServiceImport"])
        self._imports, self._services = mirror.imports, mirror.services
        self._finalized = mirror.services.index(
            lambda service: {FINALIZERS["Service"]} & {*service.metadata.finalizers}
        )
        mirror.imports.on_change(lambda change: self.enqueue(change.key))
        mirror.services.on_change(lambda change: self._service_changed(change.key))

    def _service_changed(self, key: Key) -> None:
        if key in self._finalized.keys(FINALIZERS["Service"]):
            self.enqueue(key)

    def keys(self) -> Iterable[Key]:
        return [*self._imports.keys(), *self._finalized.keys(FINALIZERS["Service"])]

    async def plan(self, key: Key) -> Plan:
        store = self._services if key.kind == "Service" else self._imports
        if (found := store.get(key)) is None:
            return Plan()
        meta, finalizer = found.metadata, FINALIZERS[key.kind]
        if meta.deletion_timestamp and finalizer in meta.finalizers:
            return Plan((remove_finalizer(store.resource, meta, finalizer, "it has nothing in AWS"),))
        if store is self._imports and not meta.deletion_timestamp and finalizer not in meta.finalizers:
            return Plan((add_finalizer(store.resource, meta, finalizer, "every ServiceImport has it"),))
        return Plan(explanation=("An import changes nothing by itself: see the routes that refer to it.",))
