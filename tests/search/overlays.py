"""Estates for coordinator, one for each way in which a CNI states its range.

A request is a new pod's packet to another pod or to a Service, which arrives if the status routes it.
"""

import ipaddress
import json
from typing import ClassVar

from netsteady.model.keys import Key
from netsteady_coordinator.controller import CoordinatorService
from tests.coordinator import objects as make
from tests.world import key_of, merged

from .estate import FAIL, Estate, Said, at

COORDINATOR = Key("SpiderCoordinator", "", "default")
CLUSTER, SERVICES, POOL, SPARE = "10.244.0.0/16", "10.96.0.0/16", "10.1.0.0/16", "10.2.0.0/16"
ROUTED = "its route"
_TYPES = ("auto", "cluster", "calico", "cilium", "none")
_NO_POOLS = dict.fromkeys(
    [("crd", 1), ("crd", 3)], "the CNI has lost its pools too, so it starts no pod that could lack a route"
)


class Overlay(Estate):
    """The control plane states its ranges in several places, so no one mistake there may cost a route."""

    service_type = CoordinatorService
    crds = (("SpiderCoordinator", "spidercoordinators.spiderpool.spidernet.io"),)
    excused: ClassVar = {("crd", 1): "the status goes with its CRD"}
    pods, pod_cidr_type = CLUSTER, "cluster"

    def __init__(self, *flags):
        super().__init__(*flags)
        self._for_pods = {CLUSTER, SERVICES, self.pods}

    def lag_reads(self, seconds):
        self.api.latency = seconds / 10

    def objects(self):
        everything = [make.coordinator("auto"), *self.control_plane(), *self.cni()]
        return json.loads(json.dumps(everything))

    def control_plane(self):
        services = f"--service-cluster-ip-range={SERVICES}"
        for component, args in {
            "kube-controller-manager": [f"--cluster-cidr={CLUSTER}", services],
            "kube-apiserver": [services],
        }.items():
            yield make.pod(f"{component}-0", args, labels={"component": component})
        yield make.service_cidr("kubernetes", SERVICES)
        yield make.kubeadm(podSubnet=CLUSTER, serviceSubnet=SERVICES)
        yield make.config_map("kube-proxy", {"config.conf": f"clusterCIDR: {CLUSTER}"})

    def changes(self):
        return {f"podCIDRType set to {name}": [make.coordinator(name)] for name in _TYPES[1:]}

    def subject(self, request):
        return COORDINATOR.name

    def answers(self):
        routes = list(map(ipaddress.ip_network, self._published()))
        return {
            request: {ROUTED if any(map(ipaddress.ip_network(cidr).subnet_of, routes)) else FAIL}
            for request, cidr in {"to a pod": self.pods, "to a Service": SERVICES}.items()
        }

    def says(self, original):
        declared = at(self.manifests.get(COORDINATOR), "spec", "podCIDRType")
        retyped = declared in _TYPES and declared not in ("auto", self.pod_cidr_type)
        may_fail = COORDINATOR not in self.manifests or retyped or not self.is_stated()
        # A pod range that nothing states makes the status NotReady, which stops all new pods.
        return dict.fromkeys(("to a pod", "to a Service"), Said(frozenset([ROUTED]), may_fail))

    def is_stated(self):
        """Whether the manifests still give the CNI its range."""
        return True

    def too_open(self):
        for key, obj in self.manifests.items():
            if key.kind == "IPPool" and "Workload" in (at(obj, "spec", "allowedUses") or ["Workload"]):
                self._for_pods.add(at(obj, "spec", "cidr"))
        return [f"no pod is in {cidr}" for cidr in self._published() if cidr not in self._for_pods]

    def _published(self):
        status = at(self.api.objects.get(COORDINATOR), "status", default={})
        return status["overlayPodCIDR"] + status["serviceCIDR"] if status.get("phase") == "Synced" else []

    def _field(self, obj, *path):
        return at(self.manifests.get(key_of(obj)), *path)


class Flannel(Overlay):
    def cni(self):
        yield make.daemon_set("flannel", "kube-flannel", "app")
        yield make.flannel({"Network": CLUSTER}, namespace="kube-flannel")


class Calico(Overlay):
    crds, excused = (("IPPool", "ippools.crd.projectcalico.org"),), _NO_POOLS
    pods, pod_cidr_type = POOL, "calico"
    pool = make.calico_pool("pods", POOL, allowedUses=["Workload", "Tunnel"], disabled=False)

    def cni(self):
        yield make.daemon_set("calico-node", env={"USE_POD_CIDR": "false"})
        yield make.config_map("calico-config", {"calico_backend": "bird"})
        yield from (self.pool, make.calico_pool("balancers", SPARE, allowedUses=["LoadBalancer"]))

    def is_stated(self):
        uses = self._field(self.pool, "spec", "allowedUses") or ["Workload"]
        return self._field(self.pool, "spec", "cidr") == POOL and "Workload" in uses


class Cilium(Overlay):
    pods, pod_cidr_type = POOL, "cilium"
    config = make.cilium("cluster-pool", POOL, enable_ipv4="true", cni_chaining_mode="portmap")

    def cni(self):
        return make.daemon_set("cilium"), self.config

    def is_stated(self):
        data = self._field(self.config, "data") or {}
        first_in_chain = data.get("cni-chaining-mode", "") in ("", "portmap")
        return first_in_chain and all(
            data.get(name) == self.config["data"][name] for name in ("ipam", "cluster-pool-ipv4-cidr")
        )


class MultiPool(Cilium):
    crds, excused = (("CiliumPodIPPool", "ciliumpodippools.cilium.io"),), _NO_POOLS
    config, pool = make.cilium("multi-pool"), make.cilium_pool("pods", ipv4=[POOL])

    def cni(self):
        return *super().cni(), self.pool

    def is_stated(self):
        return super().is_stated() and self._field(self.pool, "spec", "ipv4", "cidrs") == [POOL]


class K3s(Overlay):
    server = make.k3s_node("server", ["server", "--cluster-cidr", CLUSTER, "--service-cidr", SERVICES])

    def control_plane(self):
        return self.server, merged(self.server, {"metadata": {"name": "second-server"}})

    def cni(self):
        return ()


ESTATES = Flannel, Calico, Cilium, MultiPool, K3s
