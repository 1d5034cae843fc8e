"""The running service, against a real API server, with its writes counted."""

import copy
import signal

import grpc
import pytest

from netsteady.v1 import coordinator_pb2 as pb
from netsteady.v1.coordinator_pb2_grpc import CoordinatorServiceStub
from netsteady_sandbox.api import manifest
from netsteady_sandbox.polling import eventually, settles, stays

from . import objects as make
from .objects import NO_CALICO, NO_MANAGER, SERVICES, not_ready, synced

A, B, C = "10.1.0.0/16", "10.2.0.0/16", "10.3.0.0/16"
KIND, RBAC = "SpiderCoordinator", "rbac.authorization.k8s.io/v1"
API_NOTICED = 60


def status(cluster, name="default"):
    return cluster.read(KIND, name).get("status")


def becomes(cluster, expected, timeout=30):
    settles(lambda: status(cluster), expected, timeout)


def phases_written(cluster):
    """One for each accepted write to a SpiderCoordinator, all of which must be to a status."""
    writes = [
        request for request in cluster.audit.read() if request.resource.startswith("spidercoordinators")
    ]
    writes = [write for write in writes if write.verb not in ("get", "list", "watch")]
    assert all(write.verb == "patch" and "/status" in write.uri for write in writes)
    return [write.body["status"]["phase"] for write in writes if write.code == 200]


def event_count(cluster, reason):
    return sum(event["count"] for event in cluster.events(KIND, "default") if event["reason"] == reason)


def sources(service):
    found = CoordinatorServiceStub(service.channel).ListSources(pb.ListSourcesRequest(), timeout=30)
    return {source.name: source for source in found.sources}


def ranges(service):
    return CoordinatorServiceStub(service.channel).GetRanges(pb.GetRangesRequest(), timeout=30)


def passes(service):
    return service.metric("controller_runtime_reconcile_total")


def manager(*args, label="component", **fields):
    return make.pod("manager", args, labels={label: "kube-controller-manager"}, **fields)


def test_each_change_costs_one_write_and_starts_no_watch(cluster, product):
    cluster.remove_crds("IPPool")
    cluster.apply(make.coordinator("calico"), make.cilium("cluster-pool", A))
    product.start(coordinator=[])
    service = product["coordinator"]
    becomes(cluster, not_ready(NO_CALICO))
    settles(lambda: service.metric("netsteady_coordinator_phase", phase="NotReady"), 1)
    assert NO_CALICO in service.plan(f"{KIND}/default").explanation[0]

    def watches():
        return sum("ippools" not in line for line in cluster.requests("watch"))

    before = watches()
    for _ in range(2):
        cluster.apply(make.coordinator("cilium"))
        becomes(cluster, synced(A))
        cluster.apply(make.coordinator("none"))
        becomes(cluster, synced())
    settles(lambda: event_count(cluster, "PodCIDRTypeChanged"), 4)
    assert watches() == before

    # An edit of no interest leaves the mirror's version behind, so the next write meets a conflict.
    cluster.patch(KIND, "default", {"spec": {"hostRuleTable": 600}})
    cluster.apply(make.service_cidr("more", C))
    becomes(cluster, synced(services=[*SERVICES, C]))
    cluster.patch(KIND, "default", {"status": {"overlayPodCIDR": None}}, subresource="status")
    becomes(cluster, synced(services=[*SERVICES, C]))

    # The gateway has yet to notice this API, so only a direct read keeps NotReady from being written.
    cluster.install_crds("IPPool")
    cluster.apply(make.calico_pool("a", B), make.coordinator("calico"))
    becomes(cluster, synced(B, services=[*SERVICES, C]))
    product.assert_no_writes(product.restart, seconds=1)
    assert phases_written(cluster) == ["NotReady"] + ["Synced"] * 7


def test_auto_follows_its_sources_and_the_api_says_which_won(cluster, product):
    cluster.apply(manifest("v1", "Namespace", "kube-flannel"), make.coordinator(None))
    # Anybody may label a Pod in a namespace of their own.
    cluster.apply(manager("--cluster-cidr=1.0.0.0/8", namespace="default"))
    product.start(coordinator=["--cilium-configmap=kube-system/mine"])
    service = product["coordinator"]
    becomes(cluster, synced())

    for obj, pods, winner in [
        (make.k3s_node("server", ["server"]), "10.42.0.0/16", "k3s"),
        (make.flannel({"Network": "10.4.0.0/16"}, "canal-config"), "10.4.0.0/16", "canal"),
        (make.flannel({"Network": "10.5.0.0/16"}), "10.5.0.0/16", "flannel-kube-system"),
        (make.flannel({"Network": "10.6.0.0/16"}, namespace="kube-flannel"), "10.6.0.0/16", "flannel"),
        (make.config_map("kube-proxy", {"config.conf": f"clusterCIDR: {A}"}), A, "kube-proxy"),
        (manager("--cluster-cidr", B, label="k8s-app"), B, "controller-manager"),
        (make.kubeadm(podSubnet=C), C, "kubeadm"),
    ]:
        cluster.apply(obj)
        becomes(cluster, synced(pods))
        assert [name for name, source in sources(service).items() if source.won_pods] == [winner]

    cluster.apply(make.kubeadm("networking: ["))
    becomes(cluster, synced(B))
    cluster.apply(make.cilium("multi-pool", name="mine"))
    becomes(cluster, synced())
    cluster.apply(make.cilium_pool("a", ipv4=[A]))
    becomes(cluster, synced(A))

    (record,) = service.logs(msg="invalid input passed over")
    assert record["source"] == "kubeadm" and "invalid YAML on line 2" in record["cause"]
    assert service.metric("netsteady_coordinator_source_problems", source="kubeadm") == 1
    listed, answer = sources(service), ranges(service)
    assert list(listed["kubeadm"].problems) == [record["cause"]]
    assert (list(listed["canal"].pod_cidrs), listed["canal"].consulted) == (["10.4.0.0/16"], False)
    assert listed["calico-config"].state == pb.RANGE_SOURCE_STATE_ABSENT
    assert listed["calico-v3-pools"].state == pb.RANGE_SOURCE_STATE_NOT_SERVED
    assert (answer.effective_type, answer.type_source) == ("cilium", "cilium-config")
    assert (answer.pod_source, answer.service_source) == ("cilium-pools", "servicecidrs")
    assert answer.stored == answer.wanted and list(answer.stored.overlay_pod_cidrs) == [A]

    cluster.remove_crds("CiliumPodIPPool")
    becomes(cluster, not_ready("the cilium multi-pool feature is unavailable"), API_NOTICED)


def test_a_cilium_in_a_namespace_of_its_own_is_found_and_followed(cluster, product):
    agent = make.daemon_set("cilium", "cni", host_network=True)
    cluster.apply(manifest("v1", "Namespace", "cni"), agent, make.cilium("cluster-pool", A, namespace="cni"))
    counts = {"desiredNumberScheduled": 1, "currentNumberScheduled": 1}
    cluster.patch("DaemonSet", "cilium", {"status": counts}, namespace="cni", subresource="status")
    cluster.apply(make.coordinator("auto"))
    product.start(coordinator=[])
    becomes(cluster, synced(A))
    cluster.apply(make.cilium("cluster-pool", B, namespace="cni"))
    becomes(cluster, synced(B))
    assert phases_written(cluster) == ["Synced", "Synced"]


def test_a_missing_range_has_its_grace_and_then_one_warning(cluster, product):
    pod = manager(f"--cluster-cidr={A}")
    cluster.apply(pod, make.coordinator("cluster"))
    product.start(coordinator=["--not-ready-grace=4s"])
    service = product["coordinator"]
    becomes(cluster, synced(A))

    def held():
        return service.metric("netsteady_coordinator_status_held", cause="grace")

    cluster.delete("Pod", "manager", "kube-system")
    settles(held, 1)
    cluster.apply(pod)
    settles(held, 0)
    stays(lambda: status(cluster), synced(A), 4)

    cluster.delete("Pod", "manager", "kube-system")
    stays(lambda: status(cluster), synced(A), 1)
    becomes(cluster, not_ready(NO_MANAGER))
    settles(lambda: event_count(cluster, "ClusterNotReady"), 1)
    assert phases_written(cluster) == ["Synced", "NotReady"]


def test_a_failed_read_never_replaces_a_status(cluster, product):
    def grant(user, resources, verbs):
        rules = [{"apiGroups": ["*"], "resources": resources, "verbs": verbs}]
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": user},
            "subjects": [{"kind": "User", "name": user}],
        }
        cluster.apply(manifest(RBAC, "ClusterRole", user, rules=rules))
        cluster.apply(manifest(RBAC, "ClusterRoleBinding", user, **binding))

    cluster.authorize()
    grant("gateway", ["spidercoordinators", "servicecidrs", "ippools", "daemonsets"], ["list", "watch"])
    own = ["spidercoordinators", "spidercoordinators/status", "servicecidrs", "daemonsets", "events"]
    grant("coordinator", own, ["get", "list", "patch", "create"])
    cluster.apply(make.calico_pool("a", A), make.coordinator("cilium"))
    product.start(coordinator=[])
    service = product["coordinator"]
    becomes(cluster, not_ready("cannot read configmaps"))

    cluster.apply(make.coordinator("calico"))
    becomes(cluster, synced(A))
    cluster.apply(make.coordinator("cilium"))
    settles(lambda: service.metric("netsteady_coordinator_status_held", cause="unreadable"), 1)
    assert service.metric("netsteady_coordinator_source_unreadable", source="cilium-config") == 1
    assert "forbidden" in sources(service)["cilium-config"].error
    assert (ranges(service).held, ranges(service).HasField("wanted")) == ("unreadable", False)

    # The gateway now sees that the ConfigMap is absent, but the service cannot make sure of it.
    grant("gateway", ["*"], ["list", "watch"])
    product.kill("gateway")
    product.resume()
    eventually(lambda: any("coordinator get" in line and " 403" in line for line in cluster.requests("get")))
    stays(lambda: status(cluster), synced(A), 1)

    grant("coordinator", [*own, "configmaps"], ["get", "list", "patch", "create"])
    becomes(cluster, not_ready("configmap kube-system/cilium-config not found"), 60)
    settles(lambda: event_count(cluster, "CiliumNotReady"), 1)
    assert phases_written(cluster) == ["NotReady", "Synced", "NotReady"]


def test_only_the_named_object_is_kept_and_a_directory_is_read_at_each_resync(cluster, product, tmp_path):
    file = tmp_path / "net.d" / "10-a.conflist"
    cluster.apply(make.coordinator("none", "other"))
    flags = [
        f"--cni-conf-dir={file.parent}",
        "--resync-period=200ms",
        f"--pod-cidr={A}",
        f"--service-cidr={B}",
    ]
    product.start(coordinator=flags)
    service = product["coordinator"]
    eventually(lambda: passes(service) > 2)
    assert service.metric("netsteady_coordinator_phase", phase="Missing") == 1
    with pytest.raises(grpc.RpcError) as refusal:
        ranges(service)
    assert refusal.value.code() == grpc.StatusCode.NOT_FOUND
    assert "left alone" in service.plan(f"{KIND}/other").explanation[0]
    assert product.writes() == ()

    finalizers = ["spiderpool.spidernet.io"]
    cluster.apply(make.coordinator("auto", metadata={"finalizers": finalizers}))
    becomes(cluster, synced(services=[B]))
    cluster.delete(KIND, "default")
    file.parent.mkdir()
    file.write_text("{")
    becomes(cluster, not_ready("invalid CNI config file 10-a.conflist", [B]))
    file.write_text('{"name": "flannel"}')
    becomes(cluster, synced(A, services=[B]))

    assert cluster.read(KIND, "default")["metadata"]["finalizers"] == finalizers
    assert status(cluster, "other") is None
    assert len(service.logs(msg="the cluster needs attention")) == 2, "once missing, once with no CNI"
    assert service.metric("netsteady_coordinator_other_objects") == 1
    assert phases_written(cluster) == ["Synced", "NotReady", "Synced"]


def test_a_dry_run_shows_the_write_that_a_leader_then_makes_and_a_standby_takes_over(cluster, product):
    cluster.apply(make.kubeadm(podSubnet=A), make.coordinator("cluster"))
    product.start(coordinator=["--dry-run"])
    settles(lambda: product["coordinator"].metric("netsteady_pending_writes"), 1)
    (write,) = product["coordinator"].plan(f"{KIND}/default").writes
    assert (write.action, write.traffic, A in write.detail) == ("UpdateStatus", True, True)
    assert product.writes() == ()

    product.start(replicas=2, coordinator=[])
    becomes(cluster, synced(A))
    replicas = product["coordinator"], product["coordinator-2"]
    (leader,) = (replica for replica in replicas if replica.metric("leader_election_master_status"))
    leader.stop(signal.SIGTERM)
    cluster.apply(make.kubeadm(podSubnet=B))
    becomes(cluster, synced(B))
    assert phases_written(cluster) == ["Synced", "Synced"]


@pytest.mark.apiserver(flags=["--emulated-version=1.32"], crds=[KIND])
def test_an_older_cluster_with_calicos_v3_api_only(cluster, product):
    crd = copy.deepcopy(cluster.catalogue["IPPool"])
    crd["metadata"]["name"], crd["spec"]["group"] = "ippools.projectcalico.org", "projectcalico.org"
    crd["spec"]["versions"][0]["name"] = "v3"
    cluster.catalogue["IPPool"] = crd
    cluster.install_crds("IPPool")
    cluster.apply(make.coordinator("auto"))
    product.start(coordinator=[])
    becomes(cluster, not_ready(NO_MANAGER, []))

    args = [f"--service-cluster-ip-range={B}"]
    cluster.apply(make.pod("apiserver", args, labels={"component": "kube-apiserver"}))
    becomes(cluster, synced(services=[B]))
    cluster.apply(make.calico_pool("a", A) | {"apiVersion": "projectcalico.org/v3"})
    becomes(cluster, synced(A, services=[B]))
    assert phases_written(cluster) == ["NotReady", "Synced", "Synced"]
