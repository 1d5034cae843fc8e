"""An estate for ipam: two ClusterCIDRs, a ServiceCIDR, and nodes that go on joining."""

import ipaddress
import itertools

from netsteady.model.keys import Key
from netsteady_ipam.controller import Ipam

from .estate import FAIL, Estate, Said, at, manifest

SERVICE_RANGE = "10.0.2.0/24"


def _node(name, **labels):
    return manifest("v1", "Node", name, metadata={"labels": labels}, spec={})


class Ranges(Estate):
    service_type = Ipam
    crds = (("ClusterCIDR", "clustercidrs.networking.x-k8s.io"),)

    def __init__(self, *flags):
        super().__init__(*flags)
        self._ticks = itertools.count()

    def lag_reads(self, seconds):
        self.api.latency = seconds / 10

    def objects(self):
        edge = {
            "nodeSelectorTerms": [
                {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["edge"]}]}
            ]
        }
        for name, spec in {
            "all": {"ipv4": "10.0.0.0/18"},
            "edge": {"ipv4": "10.0.32.0/19", "nodeSelector": edge},
        }.items():
            yield manifest("networking.x-k8s.io/v1", "ClusterCIDR", name, spec=spec | {"perNodeHostBits": 8})
        yield manifest("networking.k8s.io/v1", "ServiceCIDR", "kubernetes", spec={"cidrs": [SERVICE_RANGE]})
        yield from (_node("plain"), _node("edge", pool="edge"))

    def tick(self):
        if (number := next(self._ticks)) % 16 == 0 and number < 200:
            self.api.put(
                Key("Node", "", f"joiner-{number}"),
                **_node(f"joiner-{number}", **({"pool": "edge"} if number % 32 else {})),
            )

    def answers(self):
        nodes = {
            key.name: at(obj, "spec", "podCIDRs")
            for key, obj in self.api.objects.items()
            if key.kind == "Node"
        }
        return {name: {"its own range" if nodes.get(name) else FAIL} for name in ("plain", "edge")}

    def says(self, original):
        present = {key.name for key in self.manifests if key.kind == "Node"}
        return {name: Said(frozenset(["its own range"]), name not in present) for name in ("plain", "edge")}

    def too_open(self):
        nodes = (obj for key, obj in self.api.objects.items() if key.kind == "Node")
        given = [
            ipaddress.ip_network(cidr) for obj in nodes for cidr in at(obj, "spec", "podCIDRs", default=())
        ]
        return [
            f"{one} overlaps {other}"
            for one, other in itertools.combinations(given, 2)
            if one.overlaps(other)
        ]
