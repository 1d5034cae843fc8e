"""An API server, a network and the runtime's part of a replica, all stepped by hand around the real
allocator. Nothing here decides anything about addresses."""

import functools
import itertools
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_network

import msgspec

from netsteady.model.keys import Key
from netsteady.plan import Result, Write
from netsteady_ipam.model import ClusterCidr, Node
from netsteady_ipam.plan.allocator import Allocator

_network = functools.cache(ip_network)


class Server:
    def __init__(self):
        self.objects = {}
        self.history = []  # (key, object or None); an object's resourceVersion is its place here

    def store(self, key, obj):
        if obj and obj["metadata"].get("deletionTimestamp") and not obj["metadata"]["finalizers"]:
            obj = None
        if obj:
            place = len(self.history)
            first = {"uid": f"uid-{place}", "creationTimestamp": f"{place // 4:05}"}
            obj = self.objects[key] = obj | {"metadata": first | obj["metadata"]}
            obj["metadata"]["resourceVersion"] = str(place)
        else:
            self.objects.pop(key, None)
        self.history.append((key, obj))

    def edit(self, key, **metadata):
        if obj := self.objects.get(key):
            self.store(key, obj | {"metadata": obj["metadata"] | metadata})

    def accepts(self, write):
        obj, guard = self.objects.get(write.call.key), write.call.body["metadata"]
        named = guard.keys() & {"uid", "resourceVersion"}
        if not obj or any(guard[field] != obj["metadata"][field] for field in named):
            return False
        return not ("spec" in write.call.body and obj["spec"]["podCIDRs"])

    def patch(self, write):
        if not self.accepts(write):
            return Result.OUTDATED
        stored = self.objects[write.call.key]
        patched = stored | {part: stored[part] | fields for part, fields in write.call.body.items()}
        # As on a real server, a patch that changes nothing keeps the version.
        if patched != stored:
            self.store(write.call.key, patched)
        return Result.APPLIED

    def clashes(self, on_their_way):
        """Pairs of nodes that share an address, or would if these writes landed."""
        specs = [(key, obj["spec"]) for key, obj in self.objects.items()]
        specs += [(w.call.key, w.call.body.get("spec", {})) for w in on_their_way if self.accepts(w)]
        claims = [(key, _network(cidr)) for key, spec in specs for cidr in spec.get("podCIDRs", ())]
        return [(a, b) for a, b in itertools.combinations(claims, 2) if a[0] != b[0] and a[1].overlaps(b[1])]


@dataclass(eq=False)
class Request:
    sender: "Replica"
    write: Write
    result: Result | None = None  # set once the server has seen it
    awaited: bool = True

    def answer(self, result):
        self.awaited = False
        self.sender.hear(self.write, result)


class Replica:
    """Its cache lags, can be wound back, and shows none of its own writes until the feed brings them."""

    def __init__(self, server):
        self.server, self.allocator = server, Allocator((), lambda: "")
        self.cache, self.position = {}, 0
        self.read_at = {}  # a direct read hides all that the feed says about earlier times
        self.fresh = False
        self.queue, self.busy = {}, set()

    def feed(self, steps):
        for key, obj in self.server.history[self.position : self.position + steps]:
            if self.position >= self.read_at.get(key, 0) and _fields(obj) != _fields(self.cache.get(key)):
                self._show(key, obj)
            self.position += 1

    def refresh(self):
        self.feed(len(self.server.history))
        self.fresh = True

    def change_gateway(self, behind):
        self.position, self.read_at, self.fresh = max(0, self.position - behind), {}, False
        replayed = dict(self.server.history[: self.position])
        for key in sorted(replayed.keys() | self.cache.keys()):
            self._show(key, replayed.get(key))

    def lead(self, clean):
        self.allocator.begin_term(clean=clean)
        self.queue, self.fresh = dict.fromkeys(self.allocator.keys()), False

    def runnable(self):
        self.queue |= dict.fromkeys(self.allocator.due())
        return [key for key in self.queue if key not in self.busy]

    def run(self, key):
        """One reconcile, as far as sending its write."""
        del self.queue[key]
        if key.kind == "Node" and self.allocator.prepare(key.name):
            self._read(key)
            self.allocator.confirm(key.name, self._typed(key))
        if not (obj := self._typed(key)):
            return []
        allocator = self.allocator
        plan = (
            allocator.plan_node(obj.metadata, 0) if key.kind == "Node" else allocator.plan_pool(obj.metadata)
        )
        writes = [write for write in plan.writes if not write.waits_for and not self._paused(key)]
        for write in writes:
            self.busy.add(key)
            if key.kind == "Node":
                self.allocator.begin(key.name, write)
        return [Request(self, write) for write in writes]

    def hear(self, write, result):
        key = write.call.key
        if result is Result.OUTDATED:
            self._read(key)
        if key.kind == "Node":
            self.allocator.written(key.name, write, result, 0)
        self.busy.remove(key)
        if not (key.kind == "Node" and self.allocator.conclusive(key.name)):
            self.queue[key] = None

    def _read(self, key):
        self.read_at[key] = len(self.server.history)
        self._show(key, self.server.objects.get(key))

    def _show(self, key, obj):
        before, self.cache[key] = self.cache.get(key), obj
        if _fields(before) != _fields(obj):
            put = partial(self.allocator.put_node, now=0) if key.kind == "Node" else self.allocator.put_pool
            put(key.name, self._typed(key), self._paused(key))

    def _typed(self, key):
        obj = self.cache.get(key)
        return obj and msgspec.convert(obj, Node if key.kind == "Node" else ClusterCidr)

    def _paused(self, key):
        return bool(self.cache[key] and self.cache[key]["metadata"].get("paused"))


def key_of(obj):
    return Key(obj["kind"], "", obj["metadata"]["name"])


def _fields(obj):
    """What the gateway compares: it sends nothing when only the rest has changed."""
    return obj and obj | {"metadata": obj["metadata"] | {"resourceVersion": "", "annotations": {}}}
