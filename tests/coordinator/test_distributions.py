"""The pod ranges that `auto` publishes for the common distributions and CNI modes, from whole objects."""

import asyncio

import pytest

from netsteady.feed.interest import State
from netsteady.model.resources import CONFIG_MAPS
from tests.runtime.rig import simulated

from . import objects as make
from .objects import calico_pool, cilium, daemon_set, k3s_node, synced
from .test_reconciler import OURS, coordinator, status

PODS, IDLE, RANCHER = "10.244.0.0/16", "192.168.0.0/16", "10.42.0.0/16"
ON_HOSTS = {"host_network": True, "status": {"desiredNumberScheduled": 3, "currentNumberScheduled": 3}}
MANAGER = make.pod("manager", [f"--cluster-cidr={PODS}"], labels={"k8s-app": "kube-controller-manager"})
KUBE_PROXY = make.config_map("kube-proxy", {"config.conf": f"clusterCIDR: {PODS}"})
RKE2 = k3s_node("server", ["server"], "rke2")
K3S_WITHOUT_FLANNEL = k3s_node("server", ["server", "--flannel-backend", "none"])
CALICO, POOL, IDLE_POOL = daemon_set("calico-node"), calico_pool("pods", PODS), calico_pool("idle", IDLE)
POLICY_ONLY = daemon_set("calico-node", "calico-system", env={"FELIX_ROUTESOURCE": "WorkloadIPs"})
BALANCERS = calico_pool("balancers", IDLE, allowedUses=["LoadBalancer"])
AWS_NODE, AGENT = daemon_set("aws-node"), daemon_set("cilium")
ELSEWHERE = [daemon_set("cilium", "cni", **ON_HOSTS), cilium("cluster-pool", PODS, namespace="cni")]
UNKNOWN = "UnknownCNI"


def chained(mode):
    return [AGENT, cilium("cluster-pool", IDLE, cni_chaining_mode=mode)]


CLUSTERS = {
    "k3s": ([k3s_node("server", ["server"])], [RANCHER]),
    "k3s with Cilium behind its flannel": ([k3s_node("server", ["server"]), *chained("flannel")], [RANCHER]),
    "k3s with Cilium for its flannel": ([K3S_WITHOUT_FLANNEL, AGENT, cilium("cluster-pool", PODS)], [PODS]),
    "k3s with an unknown CNI": ([K3S_WITHOUT_FLANNEL], UNKNOWN),
    "RKE2 with Canal": ([RKE2, daemon_set("canal"), IDLE_POOL], [RANCHER]),
    "RKE2 with Cilium": ([RKE2, MANAGER, AGENT, cilium("kubernetes")], [PODS]),
    "RKE2 with no CNI": ([RKE2], UNKNOWN),
    "k0s with kube-router": ([KUBE_PROXY, daemon_set("kube-router")], [PODS]),
    "k0s with Calico": ([KUBE_PROXY, CALICO, POOL], [PODS]),
    "kube-router as Calico's Service proxy": ([daemon_set("kube-router"), CALICO, POOL], [PODS]),
    "Talos": ([MANAGER, daemon_set("flannel"), make.flannel({"Network": PODS})], [PODS]),
    "kops with kindnet": ([MANAGER, daemon_set("kindnet")], [PODS]),
    "kops with the VPC CNI": ([MANAGER, AWS_NODE], []),
    "EKS with an old Calico's pool": ([AWS_NODE, IDLE_POOL], []),
    "EKS with Calico for policy": ([AWS_NODE, POLICY_ONLY, IDLE_POOL], []),
    "EKS with a chained Cilium": ([AWS_NODE, *chained("aws-cni")], []),
    "EKS with Cilium on hybrid nodes": ([AWS_NODE, AGENT, cilium("cluster-pool", PODS)], [PODS]),
    "OpenShift": ([daemon_set("ovnkube-node", "openshift-ovn", "app", **ON_HOSTS), IDLE_POOL], UNKNOWN),
    "flannel in a namespace of its own": ([MANAGER, daemon_set("flannel", "cni", **ON_HOSTS)], [PODS]),
    "Calico with host-local IPAM": (
        [MANAGER, daemon_set("calico-node", env={"USE_POD_CIDR": "true"}), IDLE_POOL],
        [PODS],
    ),
    "Calico with a pool for load balancers": ([CALICO, POOL, BALANCERS], [PODS]),
    "Cilium behind Calico": ([CALICO, POOL, *chained("generic-veth")], [PODS]),
    "Cilium with a chaining target": (
        [CALICO, POOL, AGENT, cilium("cluster-pool", IDLE, cni_chaining_target="k8s-pod-network")],
        [PODS],
    ),
    "Cilium behind an unknown CNI": (chained("generic-veth"), UNKNOWN),
    "Cilium before portmap": ([AGENT, cilium("cluster-pool", PODS, cni_chaining_mode="portmap")], [PODS]),
    "Cilium with IPv6 off": (
        [AGENT, cilium("cluster-pool", PODS, "fd00::/104", enable_ipv6="false")],
        [PODS],
    ),
    "Cilium in a namespace of its own": ([*ELSEWHERE, cilium("cluster-pool", IDLE)], [PODS]),
    "a tenant's Cilium, which is not on the host's network": (
        [daemon_set("cilium", "cni", status=ON_HOSTS["status"]), ELSEWHERE[1]],
        UNKNOWN,
    ),
    "a tenant's Cilium, whose pods were refused": (
        [daemon_set("cilium", "cni", host_network=True), ELSEWHERE[1]],
        UNKNOWN,
    ),
}


@pytest.mark.parametrize(("objects", "expected"), CLUSTERS.values(), ids=list(CLUSTERS))
@simulated
async def test_auto_publishes_only_ranges_that_pods_get_addresses_from(objects, expected):
    async with coordinator() as world:
        await world.put(*objects, make.coordinator("auto"))
        pods, problems = ([], [("default", UNKNOWN)]) if expected == UNKNOWN else (expected, [])
        assert (status(world), world.problems(), len(world.patches)) == (synced(*pods), problems, 1)


@pytest.mark.parametrize("objects", [ELSEWHERE, [CALICO, POOL, *chained("generic-veth")]])
@simulated
async def test_the_type_cilium_follows_the_agents_namespace_and_the_plugin_before_a_chained_one(objects):
    async with coordinator() as world:
        await world.put(*objects, make.coordinator("cilium"))
        assert (status(world), world.problems()) == (synced(PODS), [])


@simulated
async def test_a_config_map_that_the_user_named_is_not_looked_for_elsewhere():
    async with coordinator("--cilium-configmap=mine/cilium-config") as world:
        await world.put(*ELSEWHERE, cilium("cluster-pool", IDLE, namespace="mine"), make.coordinator("auto"))
        assert status(world) == synced(IDLE)


@simulated
async def test_a_role_for_kube_system_alone_serves_a_cilium_there_and_keeps_the_status_for_another():
    async with coordinator() as world:
        for store in world.runtime.stores:
            if store.resource == CONFIG_MAPS and not store.scope.namespace:
                store.state = State.FORBIDDEN
        await world.put(AGENT, cilium("cluster-pool", IDLE), make.coordinator("auto"))
        assert (status(world), world.problems()) == (synced(IDLE), [])
        await world.put(*ELSEWHERE)
        await world.remove(AGENT)
        await asyncio.sleep(60)
        assert (status(world), world.problems()) == (synced(IDLE), [("default", "CoordinatorStatusHeld")])


@simulated
async def test_an_agent_whose_range_no_source_shows_never_ends_synced():
    async with coordinator() as world:
        await world.put(daemon_set("kube-router"), make.coordinator("auto", status=synced()))
        await asyncio.sleep(600)
        assert (world.patches, world.problems()) == ([], [("default", "CoordinatorStatusHeld")])


PUBLISHED = {
    "a pool for load balancers": ([CALICO, BALANCERS, POOL], [IDLE, PODS], 0),
    "Canal's pool": ([MANAGER, daemon_set("canal"), IDLE_POOL], [IDLE], 1),
    "a chained Cilium's pool": ([CALICO, POOL, *chained("generic-veth")], [IDLE], 1),
}


@pytest.mark.parametrize(("objects", "stored", "writes"), PUBLISHED.values(), ids=list(PUBLISHED))
@simulated
async def test_an_unused_range_that_is_published_stays_until_its_owner_withdraws_it(objects, stored, writes):
    async with coordinator() as world:
        await world.put(*objects, make.coordinator("auto", status=synced(*stored)))
        assert (status(world), len(world.patches)) == (synced(IDLE, PODS), writes)
        assert (world.events, world.problems()) == (["UnusedPodRange"], [])
        remedy = (await world.manager.explain(OURS)).differences[0].remedy
        assert remedy.endswith(f"""-p '{{"status":{{"overlayPodCIDR":["{PODS}"]}}}}'""")

        await world.put(make.coordinator("auto", status=synced(PODS)))
        assert (status(world), len(world.patches)) == (synced(PODS), writes)
