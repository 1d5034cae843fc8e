"""What enqueues a key, and gathering what the planner needs."""

from netsteady.controller.service import Reconciler
from netsteady.feed.store import Store
from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady_zones.model import Node
from netsteady_zones.plan import plan


class NodeReconciler(Reconciler):
    def __init__(self, nodes: Store[Node]) -> None:
        super().__init__("zones", needs=[nodes], kinds=["Node"])
        self._nodes = nodes
        nodes.on_change(lambda change: self.enqueue(change.key))

    def keys(self) -> list[Key]:
        return self._nodes.keys()

    async def plan(self, key: Key) -> Plan:
        return plan(self._nodes.get(key))
