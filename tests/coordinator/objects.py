"""Manifests for the coordinator's tests, and the way from them to the planner without a cluster."""

import json
from dataclasses import replace

import msgspec
import yaml

from netsteady_coordinator import model
from netsteady_coordinator.plan.coordinator import Snapshot
from netsteady_coordinator.plan.sources import Cni, Failure, Reading, Source
from netsteady_sandbox.api import manifest

NO_CALICO = "Calico IPPool API is not served"
NO_MANAGER = "No kube-controller-manager pod found, unable to get clusterCIDR"
SERVICES = ("10.233.0.0/18", "fd00:10:233::/116")  # the sandbox's own


def coordinator(pod_cidr_type, name="default", **fields):
    spec = {"podCIDRType": pod_cidr_type} if pod_cidr_type else {}
    return manifest("spiderpool.spidernet.io/v2beta1", "SpiderCoordinator", name, spec=spec, **fields)


def config_map(name, data, namespace="kube-system"):
    return manifest("v1", "ConfigMap", name, namespace, data=data)


def kubeadm(text="", **networking):
    text = text or yaml.safe_dump({"networking": networking})
    return config_map("kubeadm-config", {"ClusterConfiguration": text})


def cilium(ipam, ipv4="", ipv6="", name="cilium-config", namespace="kube-system", **settings):
    data = {"ipam": ipam, "cluster-pool-ipv4-cidr": ipv4, "cluster-pool-ipv6-cidr": ipv6}
    return config_map(
        name, data | {key.replace("_", "-"): value for key, value in settings.items()}, namespace
    )


def flannel(config, name="kube-flannel-cfg", namespace="kube-system"):
    text = config if isinstance(config, str) else json.dumps(config)
    return config_map(name, {"net-conf.json": text}, namespace)


def calico_pool(name, cidr, metadata=(), **spec):
    spec = {"cidr": cidr, **spec}
    return manifest("crd.projectcalico.org/v1", "IPPool", name, metadata=dict(metadata), spec=spec)


def cilium_pool(name, metadata=(), **families):
    spec = {family: {"cidrs": cidrs, "maskSize": 24} for family, cidrs in families.items()}
    return manifest("cilium.io/v2alpha1", "CiliumPodIPPool", name, metadata=dict(metadata), spec=spec)


def service_cidr(name, *cidrs, metadata=()):
    spec = {"cidrs": cidrs}
    return manifest("networking.k8s.io/v1", "ServiceCIDR", name, metadata=dict(metadata), spec=spec)


def pod(name, *containers, namespace="kube-system", **metadata):
    """Each container is its `args`, or a dict of fields."""
    fields = [container if isinstance(container, dict) else {"args": container} for container in containers]
    spec = {"containers": [{"name": f"c{n}", "image": "none"} | field for n, field in enumerate(fields)]}
    return manifest("v1", "Pod", name, namespace, metadata=metadata, spec=spec)


def daemon_set(app, namespace="kube-system", label="k8s-app", env=(), host_network=False, **fields):
    labels = {label: app}
    variables = [{"name": name, "value": value} for name, value in dict(env).items()]
    agent = {"name": "agent", "image": "none", "env": variables}
    template = {"metadata": {"labels": labels}, "spec": {"hostNetwork": host_network, "containers": [agent]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return manifest("apps/v1", "DaemonSet", app, namespace, spec=spec, **fields)


def k3s_node(name, args, distribution="k3s"):
    text = args if isinstance(args, str) else json.dumps(args)
    metadata = {"annotations": {f"{distribution}.io/node-args": text}}
    return manifest("v1", "Node", name, metadata=metadata, spec={"podCIDR": "10.99.0.0/24"})


def synced(*pods, services=SERVICES):
    return {"phase": "Synced", "overlayPodCIDR": list(pods), "serviceCIDR": list(services)}


def not_ready(reason, services=SERVICES):
    return {"phase": "NotReady", "reason": reason, "overlayPodCIDR": [], "serviceCIDR": list(services)}


def decoded(kind, *manifests):
    return [msgspec.json.decode(json.dumps(manifest), type=kind) for manifest in manifests]


ABSENT, NOT_SERVED = Reading(), Reading(served=False)
UNREADABLE = Reading(failure=Failure("cannot read things", "forbidden"))


def present(*pods, services=(), mode=""):
    return Reading(objects=("one",), pods=pods, services=tuple(services), mode=mode)


def running(*cnis):
    return {"daemon_sets": Reading(objects=cnis, cnis=dict.fromkeys(map(Cni, cnis), "kube-system"))}


def snapshot(pod_cidr_type, status=None, sources=(), edit=lambda obj: None, **fields):
    """A recent cluster with no CNI, but for `sources`: readings by lower-case `Source` member name."""
    readings = {source: ABSENT for source in Source if source is not Source.CNI_DIRECTORY}
    readings |= dict.fromkeys((Source.CALICO_POOLS, Source.CALICO_V3_POOLS, Source.CILIUM_POOLS), NOT_SERVED)
    readings[Source.SERVICE_CIDRS] = present(services=SERVICES)
    readings |= {Source[name.upper()]: reading for name, reading in dict(sources).items()}
    obj = coordinator(pod_cidr_type, metadata={"uid": "u", "resourceVersion": "7"}, status=status or {})
    edit(obj)
    named = {source: replace(reading, place=f"<{source}>") for source, reading in readings.items()}
    return Snapshot(*decoded(model.Coordinator, obj), named, "kube-system/cilium-config", **fields)


def after(plan, status=None):
    """The status once the writes that are due have been merged into it."""
    status = dict(status or {})
    for write in plan.writes:
        if not write.waits_for:
            status |= write.call.body["status"]
    return {key: value for key, value in status.items() if value is not None}
