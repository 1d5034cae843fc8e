"""The stores, and the allocator that indexes them."""

import time

from netsteady.controller.runtime import Runtime
from netsteady.feed.interest import State
from netsteady.feed.store import Change
from netsteady.model.resources import NODES, SERVICE_CIDRS
from netsteady_ipam.model import CLUSTER_CIDRS, ClusterCidr, Node, ServiceCidr
from netsteady_ipam.plan.allocator import Allocator
from netsteady_ipam.settings import Settings


class Cache:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._runtime = runtime
        self.nodes = runtime.watch(NODES, Node)
        self.pools = runtime.watch(CLUSTER_CIDRS, ClusterCidr, required=True)
        # Optional, so that without permission to watch them ipam still runs, and can say why nodes wait.
        self.services = runtime.watch(SERVICE_CIDRS, ServiceCidr, optional=True)
        self.allocator = Allocator(settings.service_ranges, self._why_services_are_unreadable)
        self.nodes.on_change(self._put_node)
        self.pools.on_change(self._put_pool)
        self.services.on_change(self._put_service_cidr)

    def _put_service_cidr(self, change: Change[ServiceCidr]) -> None:
        self.allocator.put_service_cidr(change.key.name, change.new)

    def _why_services_are_unreadable(self) -> str:
        if self.services.state in (State.FORBIDDEN, State.STALE):
            return self.services.detail or f"the watch is {self.services.state}"
        return next((f"{key} cannot be decoded" for key in self.services.unknown), "")

    def _put_node(self, change: Change[Node]) -> None:
        if not self._runtime.term:  # the leader is no second allocator
            self.allocator.ledger.second_allocator.forget()
        self.allocator.put_node(change.key.name, change.new, change.key in self.nodes.paused, time.time())

    def _put_pool(self, change: Change[ClusterCidr]) -> None:
        source = None if change.key in self.pools.unknown else change.new
        self.allocator.put_pool(change.key.name, source, change.key in self.pools.paused)
