"""The stores, and the allocator that indexes them."""

from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Change
from netsteady.model.resources import NODES
from netsteady_ipam.model import CLUSTER_CIDRS, ClusterCidr, Node
from netsteady_ipam.plan.allocator import Allocator
from netsteady_ipam.settings import Settings


class Cache:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self.nodes = runtime.watch(NODES, Node)
        self.pools = runtime.watch(CLUSTER_CIDRS, ClusterCidr)
        self.allocator = Allocator(settings.service_ranges)
        self.nodes.on_change(self._put_node)
        self.pools.on_change(self._put_pool)

    def _put_node(self, change: Change[Node]) -> None:
        self.allocator.put_node(change.key.name, change.new, change.key in self.nodes.paused)

    def _put_pool(self, change: Change[ClusterCidr]) -> None:
        source = None if change.key in self.pools.unknown else change.new
        self.allocator.put_pool(change.key.name, source, change.key in self.pools.paused)
