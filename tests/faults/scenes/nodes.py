"""ipam: nodes join and leave two small pools, so that blocks are soon used again."""

import itertools
from ipaddress import ip_network

from netsteady_sandbox.api import manifest
from tests.faults.scenes.base import BROKEN, Scene

API = "networking.x-k8s.io/v1"
FINALIZER = "networking.x-k8s.io/cluster-cidr-finalizer"
# Fewer than a pool's 16 blocks: were a pool ever full for good, timing would decide who went without.
NAMES = [f"node-{number}" for number in range(12)]
MALFORMED_POOL = manifest(API, "ClusterCIDR", BROKEN, spec={"perNodeHostBits": "eight"})


class Nodes(Scene):
    def __init__(self, objects, random):
        self._objects, self._random = objects, random
        self._numbers = itertools.count()
        self._pools = {}  # ranges by name
        self._nodes = {}  # pools by node
        self._add_pool()
        self._add_pool()
        objects.put_malformed(MALFORMED_POOL)

    def step(self):
        actions = {self.provoke: 24, self._leave: 4, self._relabel: 4, self._replace_pool: 1}
        self._random.choices(list(actions), list(actions.values()))[0]()

    def provoke(self):
        """A node joins, perhaps under the name of one that has just left."""
        name = self._random.choice(NAMES)
        self._remove(name)
        pool = self._nodes[name] = self._random.choice(list(self._pools))
        self._objects.put(manifest("v1", "Node", name, metadata={"labels": {"pool": pool}}))

    def _leave(self):
        self._remove(self._random.choice(NAMES))

    def _remove(self, name):
        if self._nodes.pop(name, None):
            self._objects.delete("Node", name)

    def _relabel(self):
        name, rack = self._random.choice(NAMES), str(self._random.randrange(100))
        if name in self._nodes:
            labels = {"pool": self._nodes[name], "rack": rack}
            self._objects.put(manifest("v1", "Node", name, metadata={"labels": labels}))

    def _add_pool(self):
        number = next(self._numbers)
        name = f"pool-{number}"
        self._pools[name] = f"172.{16 + number % 16}.0.0/20"
        term = {"matchExpressions": [{"key": "pool", "operator": "In", "values": [name]}]}
        spec = {
            "ipv4": self._pools[name],
            "perNodeHostBits": 8,
            "nodeSelector": {"nodeSelectorTerms": [term]},
        }
        self._objects.put(manifest(API, "ClusterCIDR", name, spec=spec))

    def _replace_pool(self):
        old, _ = self._pools.popitem()
        self._objects.delete("ClusterCIDR", old)
        for name in [name for name, pool in self._nodes.items() if pool == old]:
            self._remove(name)
        self._add_pool()

    def check_kubernetes_write(self, resource, stored):
        if resource == "nodes" and (block := stored["spec"].get("podCIDR")):
            # Only a list shows whether the two exist at the same instant.
            holders = [name for name, held in self._blocks().items() if held == block]
            if len(holders) > 1:
                yield f"nodes overlap: {' and '.join(holders)} hold {block}"

    def _blocks(self):
        nodes = self._objects.listed("Node")
        return {name: nodes[name]["spec"].get("podCIDR") for name in NAMES if name in nodes}

    def desired(self):
        return {
            "nodes": {name: self._pools[pool] for name, pool in self._nodes.items()},
            "distinct blocks": len(self._nodes),
            "pools": {name: [FINALIZER] for name in self._pools},
        }

    def actual(self):
        blocks, pools = self._blocks(), self._objects.listed("ClusterCIDR")
        return {
            "nodes": {n: block and str(ip_network(block).supernet(4)) for n, block in blocks.items()},
            "distinct blocks": len(set(blocks.values())),
            "pools": {name: pool["metadata"].get("finalizers") for name, pool in pools.items()},
        }
