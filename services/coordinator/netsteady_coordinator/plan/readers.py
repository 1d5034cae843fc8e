"""One function for each kind of source: its objects in, what they say out. Bad text is never an error."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import msgspec

from netsteady.model.objects import Object
from netsteady_coordinator import model
from netsteady_coordinator.plan.cidrs import Ranges, excerpt, network
from netsteady_coordinator.plan.sources import Cni, Reading
from netsteady_coordinator.plan.syntax import (
    Unparsable,
    flag_values,
    items,
    json_object,
    text_at,
    words,
    yaml_text,
)

A = TypeVar("A", bound=model.Aged)

_K3S_PODS, _K3S_SERVICES = "10.42.0.0/16", "10.43.0.0/16"
_CNI_NAMES = {"calico": "calico", "k8s-pod-network": "calico", "cilium": "cilium", "flannel": "cluster"}
# By the `k8s-app` or `app` label of a DaemonSet's pods, which unlike its name is the same in every release.
_AGENTS = {
    "cilium": Cni.CILIUM,
    "canal": Cni.CANAL,
    "flannel": Cni.FLANNEL,
    "calico-node": Cni.CALICO,
    "kindnet": Cni.KINDNET,
    "aws-node": Cni.AWS_VPC,
    "ovnkube-node": Cni.OVN,
    "kube-router": Cni.KUBE_ROUTER,
}
_NOTHING = Ranges()


def service_cidrs(objects: Sequence[model.ServiceCidr]) -> Reading:
    # A terminating one still counts: Kubernetes keeps it for as long as a Service has an address in it.
    found = _oldest_first(objects)
    ranges = (Ranges.of(obj.spec.cidrs or (), obj.metadata.name) for obj in found)
    return reading_of(found, services=Ranges.joined(ranges))


def calico_pools(objects: Sequence[model.CalicoPool]) -> Reading:
    # A disabled pool gives out no more addresses, but its pods still run.
    pools = [obj for obj in _oldest_first(objects) if not _terminating(obj)]
    for_pods = [pool for pool in pools if "Workload" in (pool.spec.allowed_uses or ("Workload",))]
    ranges = Ranges.joined(Ranges.of([pool.spec.cidr], pool.metadata.name) for pool in for_pods)
    unused = Ranges.of((pool.spec.cidr for pool in pools if pool not in for_pods), "").cidrs
    quirks = (
        *(f"leaves out the disabled IPPool {pool.metadata.name}" for pool in for_pods if pool.spec.disabled),
        *(f"publishes {cidr}, whose IPPool is not for workloads" for cidr in unused),
    )
    return replace(reading_of(for_pods, ranges), unused=unused, quirks=quirks)


def daemon_sets(objects: Sequence[model.DaemonSet]) -> Reading:
    agents = _oldest_first(objects)
    cnis = {cni: agent.metadata.namespace for agent in reversed(agents) if (cni := running_cni(agent))}
    return replace(reading_of(agents), cnis=cnis)


def running_cni(daemon_set: model.DaemonSet) -> Cni | None:
    """Pods need not be ready: an agent that crashes or is being upgraded is still the cluster's CNI."""
    if _terminating(daemon_set) or daemon_set.status.desired_number_scheduled == 0:
        return None
    template = daemon_set.spec.template
    cni = _AGENTS.get(template.metadata.labels.k8s_app) or _AGENTS.get(template.metadata.labels.app)
    if cni is not Cni.CALICO:
        return cni
    env = {var.name: var.value.lower() for container in template.spec.containers for var in container.env}
    if env.get("USE_POD_CIDR") == "true":
        return Cni.CALICO_HOST_LOCAL
    return Cni.CALICO_POLICY if env.get("FELIX_ROUTESOURCE") == "workloadips" else cni


def is_agent(daemon_set: model.DaemonSet, system_namespaces: Collection[str]) -> bool:
    """Any tenant can label a DaemonSet `cilium`. So outside the system namespaces, its pods must have been
    admitted to the host's network, which already gives them power over the node's routes."""
    on_hosts = daemon_set.spec.template.spec.host_network and daemon_set.status.current_number_scheduled > 0
    trusted = on_hosts or daemon_set.metadata.namespace in system_namespaces
    return trusted and running_cni(daemon_set) is not None


def cilium_pools(objects: Sequence[model.CiliumPool]) -> Reading:
    pools = [obj for obj in _oldest_first(objects) if not _terminating(obj)]
    ranges = (
        Ranges.of(family.cidrs or (), pool.metadata.name)
        for pool in pools
        for family in (pool.spec.ipv4, pool.spec.ipv6)
        if family
    )
    return reading_of(pools, Ranges.joined(ranges))


def kubeadm(objects: Sequence[model.ConfigMap]) -> Reading:
    text = "".join(config_map.data.kubeadm for config_map in objects)
    subnets, quirks = [], []
    for key in "podSubnet", "serviceSubnet":
        subnets.append(ranges := _listed("ClusterConfiguration", partial(yaml_text, text, "networking", key)))
        found = re.search(f"{key}: (.*)", text)
        if set(filter(network, found[1].split(",") if found else ())) != set(ranges.cidrs):
            quirks.append(f"may misread {key}, since it matches a pattern and does not parse YAML")
    return replace(reading_of(objects, *subnets), quirks=tuple(quirks))


def kube_proxy(objects: Sequence[model.ConfigMap]) -> Reading:
    text = "".join(config_map.data.kube_proxy for config_map in objects)
    return reading_of(objects, _listed("config.conf", lambda: yaml_text(text, "clusterCIDR")))


def flannel(objects: Sequence[model.ConfigMap]) -> Reading:
    def networks() -> str:
        config = json_object("".join(config_map.data.flannel for config_map in objects) or "{}")
        ipv4 = text_at(config, "network") if config.get("enableipv4") is not False else ""
        ipv6 = text_at(config, "ipv6network") if config.get("enableipv6") is True else ""
        return f"{ipv4}\n{ipv6}"

    return reading_of(objects, _listed("net-conf.json", networks))


def cilium_config(objects: Sequence[model.ConfigMap]) -> Reading:
    data = objects[0].data if objects else model.ConfigData()
    ipv4 = _listed("cluster-pool-ipv4-cidr", lambda: data.ipv4)
    ipv6 = _listed("cluster-pool-ipv6-cidr", lambda: data.ipv6)
    try:
        mode = " ".join(items(data.ipam))
    except Unparsable:
        mode = data.ipam
    several = mode.startswith("cluster-pool") and max(len(ipv4.cidrs), len(ipv6.cidrs)) > 1
    families = (ipv4, data.enable_ipv4.strip() != "false"), (ipv6, data.enable_ipv6.strip() != "false")
    # In portmap mode Cilium is the first plugin of the chain, and so still assigns the addresses.
    chained = data.chaining_mode.strip() not in ("", "none", "portmap") or bool(data.chaining_target.strip())
    return replace(
        reading_of(objects, Ranges.joined(pool for pool, enabled in families if enabled)),
        mode=excerpt(mode),
        unused=Ranges.joined(pool for pool, enabled in families if not enabled).cidrs,
        assigns=not chained,
        quirks=("refuses several cluster-pool ranges of one family, and writes NotReady",) if several else (),
    )


def controller_manager(objects: Sequence[model.Pod]) -> Reading:
    pods, lines = _command_lines(objects)
    first = [item for pod in pods[:1] for c in pod.spec.containers[:1] for item in c.command + c.args]
    flags, quirks = [], []
    for flag in "--cluster-cidr", "--service-cluster-ip-range":
        flags.append(ranges := _flag(lines, flag))
        if ranges.cidrs and f"{flag}={','.join(ranges.cidrs)}" not in first:
            quirks.append(f"may miss {flag}, which it reads only as {flag}=VALUE in the first container")
    return replace(reading_of(pods, *flags), quirks=tuple(quirks))


def apiserver(objects: Sequence[model.Pod]) -> Reading:
    pods, lines = _command_lines(objects)
    return reading_of(pods, services=_flag(lines, "--service-cluster-ip-range"))


def k3s(objects: Sequence[model.Node]) -> Reading:
    """RKE2 is built on k3s, and has the same flags and default ranges."""
    servers, lines, problems = [], [], []
    for node in sorted(objects, key=lambda obj: obj.metadata.name):
        arguments = _k3s_arguments(node)
        if arguments is None:
            problems.append(f"{node.metadata.name}: the node-args annotation is not a JSON list of strings")
        elif arguments[:1] == ["server"]:
            servers.append(node)
            lines.append((node.metadata.name, words(arguments)))

    def ranges(flag: str, default: str) -> Ranges:
        # An invalid value does not fall back to the default.
        unset = servers and not any(flag_values(line, flag) for _, line in lines)
        return Ranges((default,)) if unset else _flag(lines, flag, repeats_add=True)

    pods = Ranges.joined([Ranges(problems=tuple(problems)), ranges("--cluster-cidr", _K3S_PODS)])
    backends = [backend for _, line in lines for backend in flag_values(line, "--flannel-backend")]
    has_flannel = "none" not in backends and any(node.metadata.annotations.k3s_args for node in servers)
    return replace(reading_of(servers, pods, ranges("--service-cidr", _K3S_SERVICES)), assigns=has_flannel)


def matters_to_k3s(node: model.Node) -> bool:
    """Whether `k3s` reads anything from this Node. For most Nodes it does not."""
    arguments = _k3s_arguments(node)
    return arguments is None or arguments[:1] == ["server"]


def cni_file(name: str, content: bytes) -> Reading:
    name = excerpt(name)
    try:
        return Reading(objects=(name,), mode=_cni_type(json_object(content.decode(errors="replace"))))
    except Unparsable as error:
        return Reading(objects=(name,), problems=(f"{name}: {error}",))


def _cni_type(config: dict[str, Any]) -> str:
    plugins = config.get("plugins") or [config]  # a .conf file is its own only plugin
    if not isinstance(plugins, list) or not isinstance(plugins[0], dict):
        raise Unparsable("plugins is not a list of objects")
    # Flannel calls its network cbr0, and Canal goes by Calico's name without using Calico's pools.
    plugin = text_at(plugins[0], "type")
    if plugin == "flannel" or (plugin == "calico" and text_at(plugins[0], "ipam", "type") == "host-local"):
        return "cluster"
    return _CNI_NAMES.get(text_at(config, "name"), "none")


def _k3s_arguments(node: model.Node) -> list[str] | None:
    annotations = node.metadata.annotations
    try:
        return msgspec.json.decode(annotations.k3s_args or annotations.rke2_args or "[]", type=list[str])
    except msgspec.DecodeError:
        return None


def _command_lines(objects: Sequence[model.Pod]) -> tuple[list[model.Pod], list[tuple[str, list[str]]]]:
    """The Pods in the order of trust, and their containers' command lines under their names."""
    distinct = {obj.metadata.name: obj for obj in objects}  # a Pod may carry both labels
    pods = sorted(distinct.values(), key=lambda obj: (_terminating(obj), obj.metadata.name))
    lines = [(pod.metadata.name, words(c.command + c.args)) for pod in pods for c in pod.spec.containers]
    return pods, lines


def _flag(lines: Sequence[tuple[str, list[str]]], flag: str, *, repeats_add: bool = False) -> Ranges:
    """From the first command line that has a valid entry, with the problems of those passed over."""
    tried = []
    for owner, line in lines:
        values = flag_values(line, flag)
        tried.append(_listed(f"{owner} {flag}", partial(",".join, values if repeats_add else values[-1:])))
        if tried[-1].cidrs:
            break
    return Ranges.joined(tried)


def _listed(where: str, text: Callable[[], str]) -> Ranges:
    try:
        return Ranges.of(items(text()), where)
    except Unparsable as error:
        return Ranges(problems=(f"{where}: {error}",))


def _oldest_first(objects: Iterable[A]) -> list[A]:
    return sorted(objects, key=lambda obj: (obj.metadata.creation_timestamp, obj.metadata.name))


def _terminating(obj: model.Aged) -> bool:
    return obj.metadata.deletion_timestamp is not None


def reading_of(objects: Sequence[Object], pods: Ranges = _NOTHING, services: Ranges = _NOTHING) -> Reading:
    return Reading(
        objects=tuple(obj.metadata.name for obj in objects),
        pods=pods.cidrs,
        services=services.cidrs,
        problems=tuple(dict.fromkeys(pods.problems + services.problems)),
    )
