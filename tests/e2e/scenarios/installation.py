"""The chart on a cluster that has no pod network yet."""

import hashlib
import ipaddress

from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws import ZONE
from netsteady_sandbox.cluster import COMPONENTS
from netsteady_sandbox.realcluster.isolation import POD_RANGE
from tests.e2e.prepare import ROOT
from tests.e2e.prometheus import Prometheus
from tests.e2e.release import CLUSTER_NAME, NAMESPACE, REPLICAS, is_ready
from tests.e2e.waiting import equal, until

CLUSTER_CIDR = "networking.x-k8s.io/v1", "ClusterCIDR"
SPIDER_COORDINATOR = "spiderpool.spidernet.io/v2beta1", "SpiderCoordinator", "default"


def pool(name, cidr, label, *values):
    """A ClusterCIDR for the nodes that have a label, with one of `values` if there are any."""
    match = {"key": label, "operator": "In" if values else "Exists", "values": list(values)}
    spec = {
        "ipv4": cidr,
        "perNodeHostBits": 8,
        "nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [match]}]},
    }
    return manifest(*CLUSTER_CIDR, name, spec=spec)


def install(run):
    stage, api, release = run.stage, run.api, run.release
    stage.install_crds()
    release.create_namespace()
    release.grant_iam()
    cilium = {"ipam": "cluster-pool", "cluster-pool-ipv4-cidr": POD_RANGE}
    api.apply(
        manifest("v1", "ConfigMap", "cilium-config", "kube-system", data=cilium),
        manifest(*SPIDER_COORDINATOR, spec={"podCIDRType": "cilium"}),
    )
    release.apply()
    if stage.nodes:
        _bring_up_the_pod_network(run)
        _launch_instances(run)
    release.await_pods()
    release.await_well()
    until(lambda: api.read(*SPIDER_COORDINATOR[1:])["status"]["phase"] == "Synced", "the coordinator Synced")

    for name in COMPONENTS:
        probe = "id -u; grep ' / ' /proc/mounts | cut -d' ' -f4 | cut -d, -f1"
        seen = stage.shell(f'kubectl exec -n {NAMESPACE} deploy/netsteady-{name} -- sh -c "{probe}"').stdout
        assert seen.split() == ["65532", "ro"], f"{name} has the user and root mount {seen!r}"
    _check_source(stage)


def _check_source(stage):
    """With a stale layer, or an image that the user built earlier, other code than this would be tested."""
    listing = "cd /opt/netsteady/lib/*/site-packages && find netsteady* -name '*.py' | xargs sha256sum"
    seen = stage.shell(f'kubectl exec -n {NAMESPACE} deploy/netsteady-ipam -- sh -c "{listing}"').stdout
    files = (
        file for folder in ("runtime", "gateway", "services", "cli") for file in (ROOT / folder).rglob("*.py")
    )
    here = {hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    differing = [name for digest, name in map(str.split, seen.splitlines()) if digest not in here]
    assert seen and not differing, f"the image was not built from this checkout: {differing}"


def _bring_up_the_pod_network(run):
    def nodes():
        return [run.api.read("Node", name) for name in run.stage.nodes]

    def ready_components():
        return sorted(
            pod["metadata"]["labels"]["app.kubernetes.io/component"]
            for pod in run.release.pods()
            if is_ready(pod)
        )

    equal(
        ready_components,
        ["gateway", "gateway", "ipam", "ipam"],
        "the host network's pods Ready, and no other",
    )
    assert not any(is_ready(node) or "podCIDR" in node["spec"] for node in nodes())

    run.api.apply(pool("pods", POD_RANGE, "kubernetes.io/os", "linux"))
    until(lambda: all(map(is_ready, nodes())), "the nodes Ready")
    given = {ipaddress.ip_network(node["spec"]["podCIDR"]) for node in nodes()}
    assert len(given) == len(nodes()) and all(
        cidr.subnet_of(ipaddress.ip_network(POD_RANGE)) for cidr in given
    )


def _launch_instances(run):
    """EC2 knows each node, with its pods' addresses as a prefix of its interface."""
    ec2 = run.stage.aws.ec2
    group = ec2.add_security_group("nodes", tags={f"kubernetes.io/cluster/{CLUSTER_NAME}": "owned"})
    for node in run.stage.nodes.values():
        pod_cidr = run.api.read("Node", node.name)["spec"]["podCIDR"]
        instance = ec2.add_instance(node.address, pod_cidr, groups=[group])
        run.api.patch("Node", node.name, {"spec": {"providerID": f"aws:///{ZONE}/{instance}"}})


def scrape(run):
    """The documented job finds every pod, and each says which component it is."""
    expected = sorted(
        (pod["metadata"]["name"], name) for name in COMPONENTS for pod in run.release.pods(name)
    )
    assert len(expected) == len(COMPONENTS) * REPLICAS
    with Prometheus(run.stage, run.name) as prometheus:
        query = "netsteady_build_info and on (pod) up == 1"
        equal(
            lambda: sorted((series["pod"], series["component"]) for series in prometheus.query(query)),
            expected,
            "every pod scraped",
            pause=2,
        )
