"""Reconciles GatewayClasses."""

import time
from collections.abc import Iterable

from netsteady.controller.service import Reconciler
from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady_lattice.cache import Cache
from netsteady_lattice.plan.gateway import plan_class


class GatewayClassReconciler(Reconciler):
    def __init__(self, cache: Cache) -> None:
        super().__init__("gatewayclass", needs=[cache.classes], kinds=["GatewayClass"])
        self._store = cache.classes
        self._store.on_change(lambda change: self.enqueue(change.key))

    def keys(self) -> Iterable[Key]:
        return self._store.keys()

    async def plan(self, key: Key) -> Plan:
        found = self._store.get(key)
        return plan_class(found, time.time()) if found else Plan()
