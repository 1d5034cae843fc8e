"""Objects as the API server would hold them, and an allocator to show them to."""

import itertools

import msgspec

from netsteady.plan import Result
from netsteady_ipam.model import FINALIZER, ClusterCidr, Node, ServiceCidr
from netsteady_ipam.plan.addresses import parse_cidr
from netsteady_ipam.plan.allocator import Allocator


def pool(name, bits, *ranges, terms=None, finalizers=(FINALIZER,), **metadata):
    spec = {"perNodeHostBits": bits} | {"ipv6" if ":" in cidr else "ipv4": cidr for cidr in ranges}
    if terms is not None:
        spec["nodeSelector"] = {"nodeSelectorTerms": terms}
    metadata |= {"name": name, "finalizers": list(finalizers)}
    return {"apiVersion": "networking.x-k8s.io/v1", "kind": "ClusterCIDR", "metadata": metadata, "spec": spec}


def deleted(obj):
    return obj | {"metadata": obj["metadata"] | {"deletionTimestamp": "2026-01-02T00:00:00Z"}}


def term(*requirements):
    """From requirements spelt "key Operator value...". Keys under `metadata.` or `spec.` are fields."""
    found = {}
    for key, operator, *values in map(str.split, requirements):
        kind = "matchFields" if key.startswith(("metadata.", "spec.")) else "matchExpressions"
        found.setdefault(kind, []).append({"key": key, "operator": operator, "values": values})
    return found


def node(name, *held, labels=None, ips=(), **metadata):
    metadata |= {"name": name, "labels": labels or {}}
    status = {"addresses": [{"type": "InternalIP", "address": ip} for ip in ips]}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"podCIDRs": list(held)}} | (
        {"status": status} if ips else {}
    )


def service_cidr(name, *cidrs):
    identity = {"apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR", "metadata": {"name": name}}
    return identity | {"spec": {"cidrs": list(cidrs)}}


class Scene:
    """Plays the runtime's part by hand. Each `put` gives an object a new resourceVersion."""

    def __init__(self, *objects, services=()):
        self.allocator = Allocator(map(parse_cidr, services), lambda: "")
        self.ledger = self.allocator.ledger
        self.nodes, self.pools = {}, {}
        self.now, self.hold, self.dry_run = 0, "", False
        self._versions = itertools.count(1)
        self.put(*objects)

    def put(self, *objects, paused=False):
        for obj in objects:
            name, is_node = obj["metadata"]["name"], obj["kind"] == "Node"
            version = next(self._versions)
            meta = {"uid": f"uid-{name}", "resourceVersion": str(version)} | obj["metadata"]
            if is_node:
                born = f"2026-01-01T00:00:00.{version:06}Z"
                born = self.nodes[name].metadata.creation_timestamp if name in self.nodes else born
                meta = {"creationTimestamp": born} | meta
                self.nodes[name] = msgspec.convert(obj | {"metadata": meta}, Node)
                self.allocator.put_node(name, self.nodes[name], paused, self.now)
            elif obj["kind"] == "ServiceCIDR":
                self.allocator.put_service_cidr(name, msgspec.convert(obj, ServiceCidr))
            else:
                self.pools[name] = msgspec.convert(obj | {"metadata": meta}, ClusterCidr)
                self.allocator.put_pool(name, self.pools[name], paused)

    def remove(self, *names):
        for name in names:
            if self.nodes.pop(name, None):
                self.allocator.put_node(name, None, False, self.now)
            else:
                del self.pools[name]
                self.allocator.put_pool(name, None)

    def plan(self, name):
        """The planning half of a reconcile, with this scene's objects as the answer to any direct read."""
        if name in self.pools:
            return self.allocator.plan_pool(self.pools[name].metadata)
        if self.allocator.prepare(name):
            self.allocator.confirm(name, self.nodes.get(name))
        if name not in self.nodes:
            return None
        return self.allocator.plan_node(self.nodes[name].metadata, self.now, self.hold, self.dry_run)

    def problems(self, name):
        return [problem.reason for problem in self.plan(name).problems]

    def actions(self, name):
        return [write.action for write in self.plan(name).writes if not write.waits_for]

    def offered(self, name):
        return [cidr for write in self.plan(name).writes for cidr in write.call.body["spec"]["podCIDRs"]]

    def send(self, name, result=None):
        """Send the node's write. Without a result it stays on its way."""
        (write,) = self.plan(name).writes
        assert not write.waits_for
        self.allocator.begin(name, write)
        if result:
            self.allocator.written(name, write, result, self.now)
        return write

    def serve(self, name):
        if cidrs := self.offered(name):
            self.send(name, Result.APPLIED)
            meta = self.nodes[name].metadata
            self.put(node(name, *cidrs, labels=meta.labels, ips=self.nodes[name].ips, uid=meta.uid))
        return cidrs

    def join(self, name, labels=None):
        self.put(node(name, labels=labels))
        return self.serve(name)

    def due(self):
        return {key.name for key in self.allocator.due()}
