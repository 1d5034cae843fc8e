"""Feeds changes to the allocator, and enqueues the keys that it says are due."""

import asyncio
import random
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from netsteady.base.logs import log
from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Reconciler
from netsteady.feed.store import Change
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.model.resources import NODES
from netsteady.plan import Outcome, Plan, Problem, Result, Write
from netsteady_ipam.cache import Cache
from netsteady_ipam.metrics import Metrics
from netsteady_ipam.model import CLUSTER_CIDRS, ClusterCidr, Node
from netsteady_ipam.plan.addresses import spell
from netsteady_ipam.plan.cluster_cidr import plan_pool
from netsteady_ipam.plan.fence import Fence
from netsteady_ipam.plan.matches import comparison
from netsteady_ipam.plan.node import ASSIGN, plan_node, require_decoded, unreadable_services
from netsteady_ipam.plan.node_info import NodeInfo
from netsteady_ipam.plan.second_allocator import PAUSES
from netsteady_ipam.settings import Settings

# A worker blocks on its patch, so this many must hang at once before any other node has to wait.
_WORKERS = 64
# Short, since a node cannot run pods until it has CIDRs.
_LONGEST_BACKOFF = 30


class AddressReconciler(Reconciler):
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        cache = Cache(runtime, settings)
        self._runtime, self._nodes, self._pools = runtime, cache.nodes, cache.pools
        self._services = cache.services
        needs, kinds = (cache.nodes, cache.pools, cache.services), (NODES.kind, CLUSTER_CIDRS.kind)
        super().__init__("ipam", needs=needs, kinds=kinds, workers=_WORKERS, max_backoff=_LONGEST_BACKOFF)
        self.allocator, self._ledger = cache.allocator, cache.allocator.ledger
        self._ledger.second_allocator.pause = random.uniform(*PAUSES)
        self.metrics = Metrics(self._ledger)
        self._enqueueing = False
        self._noted: str | None = None  # the witness that the Lease has; None until that has been read
        self._logged: dict[str, str] = {}  # the UIDs of nodes whose oddities have been logged, by name
        self._nodes.on_change(self._node_changed)
        self._pools.on_change(self._pool_changed)
        self._services.on_change(lambda _: self._enqueue_soon())
        runtime.on_reconsider.append(lambda _: self.enqueue(NODES.key(self._noted)) if self._noted else None)

    @property
    def fence(self) -> Fence:
        """The fence to report. A standby has none: one left from its own earlier term is stale."""
        return self.allocator.fence if self._runtime.term else Fence({}, needed=False)

    def keys(self) -> Iterable[Key]:
        return self.allocator.keys()

    def priority(self, key: Key) -> Priority:
        node = self._ledger.nodes.get(key.name) if key.kind == NODES.kind else None
        return Priority.BACKGROUND if node and not node.waiting else Priority.CHANGE

    def inherit_pause(self) -> None:
        self._noted = None

    def _sync_pause(self) -> None:
        """Store the second-allocator pause in the Lease, for the next leader. An approval ends it."""
        second, safeguards = self._ledger.second_allocator, self._runtime.safeguards
        safeguards.obey_approval()
        stored = next(iter(safeguards.notes), "").partition("/")[2]
        if self._noted is None and stored and not second.witness:
            known = self._ledger.nodes.get(stored) or NodeInfo(stored, "", "", {}, (), (), False, False, ())
            second.inherit(known, time.time())
        elif self._noted and not stored:
            second.witness = None
        self._noted = second.witness.name if second.witness else ""
        safeguards.notes = {str(NODES.key(self._noted)): "second allocator"} if self._noted else {}

    async def plan(self, key: Key) -> Plan:
        self._sync_pause()
        if key.kind == NODES.kind:
            plan = await self._plan_node(key)
        else:
            known = key.name in self._ledger.pools
            plan = self.allocator.plan_pool(self._pools[key].metadata) if known else Plan()
        self._enqueue_soon()
        return plan

    async def explain(self, key: Key) -> Plan:
        if key.kind == CLUSTER_CIDRS.kind:
            return plan_pool(self._ledger, self.fence, self._pools[key].metadata)
        require_decoded(self._nodes.unknown)
        plan = plan_node(self._ledger, self.fence, self._nodes[key].metadata, time.time(), self._runtime.hold)
        ranking = comparison(self._ledger, self._ledger.nodes[key.name])
        return replace(plan, explanation=(*plan.explanation, *ranking))

    def begin(self, key: Key, plan: Plan) -> None:
        for write in plan.writes if key.kind == NODES.kind else ():
            self.allocator.begin(key.name, write)

    def written(self, key: Key, plan: Plan, write: Write, outcome: Outcome) -> bool:
        if key.kind == NODES.kind:
            fencing = not self.allocator.fence.complete
            self.allocator.written(key.name, write, outcome.result, time.time())
            self._refresh_if_fenced(fencing)
            if write.action == ASSIGN and outcome.result is Result.APPLIED:
                self.metrics.assigned(plan.note)
            self._enqueue_soon()
        return False

    def conclusive(self, key: Key) -> bool:
        return key.kind == NODES.kind and self.allocator.conclusive(key.name)

    def problems(self) -> Iterator[Problem]:
        """Problems of the service as a whole."""
        if self._runtime.term and (problem := self._ledger.second_allocator.problem(time.time())):
            yield problem
        if cause := self._ledger.services_unreadable():
            yield unreadable_services(cause)

    async def _plan_node(self, key: Key) -> Plan:
        if self.allocator.prepare(key.name):
            node = await self._nodes.read(key)
            fencing = not self.allocator.fence.complete
            self.allocator.confirm(key.name, node)
            self._refresh_if_fenced(fencing)
        else:
            node = self._nodes.get(key)
        if node is None:
            return Plan()
        if (info := self._ledger.nodes[key.name]).waiting:
            require_decoded(self._nodes.unknown)
        else:
            self._log_oddities(info)
        runtime = self._runtime
        return self.allocator.plan_node(node.metadata, time.time(), runtime.hold, runtime.settings.dry_run)

    def _refresh_if_fenced(self, was_fencing: bool) -> None:
        # No earlier leader's patch can land any more, so a new list shows all that they did.
        if was_fencing and self.allocator.fence.complete:
            log.info("no patch from an earlier leader can land any more")
            self._runtime.refresh()

    def _log_oddities(self, node: NodeInfo) -> None:
        if self._logged.get(node.name) == node.uid:
            return
        outside = node.cidrs and not self._ledger.ownership.owner(node.name)
        if outside:
            log.info("node's CIDRs are outside every ClusterCIDR", node=node.name, cidrs=spell(node.cidrs))
        if node.unreadable:
            log.warning("node lists entries that are no CIDR", node=node.name, entries=node.unreadable)
        if outside or node.unreadable:
            self._logged[node.name] = node.uid

    def _node_changed(self, change: Change[Node]) -> None:
        if change.new is None:
            self._logged.pop(change.key.name, None)
        self._enqueue_soon()

    def _pool_changed(self, change: Change[ClusterCidr]) -> None:
        name, old, new = change.key.name, change.old, change.new
        self.metrics.pool_changed(name)
        pool = self._ledger.pools.get(name)
        if pool and pool.offering and (old and old.spec) != (new and new.spec):
            for warning in pool.warnings():
                log.warning("ClusterCIDR may not do what is meant", cluster_cidr=name, cause=warning)
        self._enqueue_soon()

    def _enqueue_soon(self) -> None:
        # Once per batch of changes, since each pass may visit every stuck node.
        if not self._enqueueing:
            self._enqueueing = True
            asyncio.get_running_loop().call_soon(self._enqueue_due)

    def _enqueue_due(self) -> None:
        self._enqueueing = False
        for key in self.allocator.due():
            self.enqueue(key, self.priority(key))
