"""An estate for ipam: two ClusterCIDRs, a ServiceCIDR, and nodes that go on joining."""

import ipaddress
import itertools
import time
from typing import ClassVar

from netsteady.model.keys import Key
from netsteady_ipam.controller import Ipam

from .estate import FAIL, Estate, Said, at, manifest

SERVICE_RANGE = "10.0.5.0/24"  # where the next node would go
NEW, _PATIENCE = "a new node", 15


def _node(name, **labels):
    return manifest("v1", "Node", name, metadata={"labels": labels}, spec={})


class Ranges(Estate):
    service_type = Ipam
    crds = (("ClusterCIDR", "clustercidrs.networking.x-k8s.io"),)
    excused: ClassVar = {("crd", 1): "with no ClusterCIDR, there is no range to give to a new node"}

    def __init__(self, *flags):
        super().__init__(*flags)
        self._ticks, self._joined = itertools.count(), {}
        self._services_known = True  # a block that was given while they were not cannot be taken back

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
        if (number := next(self._ticks)) % 8 == 0 and 30 < number < 200:
            name = f"joiner-{number}"
            self.api.put(Key("Node", "", name), **_node(name, **({"pool": "edge"} if number % 16 else {})))
            self._joined[name] = time.monotonic()

    def subject(self, request):
        return next(iter(self._waiting()), "") if request == NEW else request

    def answers(self):
        nodes = {
            key.name: at(obj, "spec", "podCIDRs")
            for key, obj in self.api.objects.items()
            if key.kind == "Node"
        }
        served = {name: nodes.get(name, "needs none") for name in ("plain", "edge")}
        served[NEW] = not self._waiting()
        return {name: {"its own range" if found else FAIL} for name, found in served.items()}

    def says(self, original):
        present = {key.name for key in self.manifests if key.kind == "Node"}
        present |= {NEW} if Key("ClusterCIDR", "", "all") in self.manifests else set()
        own = frozenset(["its own range"])
        return {name: Said(own, name not in present) for name in ("plain", "edge", NEW)}

    def too_open(self):
        nodes = (obj for key, obj in self.api.objects.items() if key.kind == "Node")
        given = [
            ipaddress.ip_network(cidr) for obj in nodes for cidr in at(obj, "spec", "podCIDRs", default=())
        ]
        stated = at(self.manifests.get(Key("ServiceCIDR", "", "kubernetes")), "spec", "cidrs")
        self._services_known &= stated == [SERVICE_RANGE]
        given += [ipaddress.ip_network(SERVICE_RANGE)] if self._services_known else []
        return [
            f"{one} overlaps {other}"
            for one, other in itertools.combinations(given, 2)
            if one.overlaps(other)
        ]

    def _waiting(self):
        due = (name for name, since in self._joined.items() if time.monotonic() - since >= _PATIENCE)
        return [name for name in due if not at(self.api.objects[Key("Node", "", name)], "spec", "podCIDRs")]
