"""Reconciles the finalizers of ServiceImports and Services."""

from collections.abc import Iterable

from netsteady.controller.service import Reconciler
from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady_lattice.cache import Cache
from netsteady_lattice.model import FINALIZERS
from netsteady_lattice.plan.finalizers import plan_finalizer


class FinalizerReconciler(Reconciler):
    def __init__(self, cache: Cache) -> None:
        super().__init__("finalizer", needs=[cache.imports, cache.services], kinds=["ServiceImport"])
        self._imports, self._services = cache.imports, cache.services
        self._by_finalizer = cache.services.index(lambda service: service.metadata.finalizers)
        cache.imports.on_change(lambda change: self.enqueue(change.key))
        cache.services.on_change(lambda change: self._service_changed(change.key))

    def _service_changed(self, key: Key) -> None:
        if key in self._by_finalizer.keys(FINALIZERS["Service"]):
            self.enqueue(key)

    def keys(self) -> Iterable[Key]:
        return [*self._imports.keys(), *self._by_finalizer.keys(FINALIZERS["Service"])]

    async def plan(self, key: Key) -> Plan:
        store = self._services if key.kind == "Service" else self._imports
        return plan_finalizer(store.resource, found.metadata) if (found := store.get(key)) else Plan()
