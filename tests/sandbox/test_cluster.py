import pytest

from netsteady_sandbox.api import Api, Refused, documents, manifest
from netsteady_sandbox.crds import CRD, KINDS
from netsteady_sandbox.polling import eventually, settles
from netsteady_sandbox.webhooks import Webhooks

GATEWAY_API = "gateway.networking.k8s.io/v1"
HELD = {"finalizers": ["example.com/hold"]}


def client(cluster, kubeconfig):
    return Api(cluster.url, cluster.ca, documents(kubeconfig.read_text())[0]["users"][0]["user"]["token"])


def test_every_kind_is_served_with_its_scope_and_status(cluster):
    served = cluster.discover()
    assert {kind.name: (served[kind.name].namespaced, served[kind.name].has_status) for kind in KINDS} == {
        kind.name: (kind.namespaced, kind.status) for kind in KINDS
    }


def test_a_route_gets_the_defaults_of_gateway_api(cluster):
    spec = {"parentRefs": [{"name": "edge"}], "rules": [{"backendRefs": [{"name": "web", "port": 80}]}]}
    stored = cluster.apply(manifest(GATEWAY_API, "HTTPRoute", "shop", spec=spec))
    assert stored["spec"] == {
        "parentRefs": [{"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "edge"}],
        "rules": [
            {
                "matches": [{"path": {"type": "PathPrefix", "value": "/"}}],
                "backendRefs": [{"group": "", "kind": "Service", "name": "web", "port": 80, "weight": 1}],
            }
        ],
    }


def test_the_audit_log_has_components_and_service_accounts_but_not_the_administrator(cluster):
    cluster.apply(manifest("v1", "ServiceAccount", "robot"), manifest("v1", "Node", "a"))
    client(cluster, cluster.kubeconfig("ipam")).patch("Node", "a", {"spec": {"unschedulable": True}})
    with pytest.raises(Refused, match="403"):
        client(cluster, cluster.service_account_kubeconfig("robot")).delete("Node", "a")
    settles(
        cluster.writes,
        (
            "ipam patch /api/v1/nodes/a 200",
            "system:serviceaccount:default:robot delete /api/v1/nodes/a?gracePeriodSeconds=0 403",
        ),
    )
    (patch,) = (request for request in cluster.audit.read() if request.verb == "patch")
    assert (patch.resource, patch.name, patch.body) == ("nodes", "a", {"spec": {"unschedulable": True}})


def test_a_used_cluster_is_put_back_as_it_was(cluster, shared_cluster):
    def inventory():
        kinds = (
            "Namespace",
            "Pod",
            "Node",
            "Service",
            "Lease",
            "ClusterRole",
            *({"ServiceCIDR"} & cluster.discover().keys()),
            "ClusterCIDR",
            CRD,
        )
        return {
            (kind, obj["metadata"]["name"], str(obj["metadata"].get("labels")))
            for kind in kinds
            for obj in cluster.list(kind)
        }

    before = inventory()
    containers = [{"name": "app", "image": "app"}]
    pool = {"ipv4": "10.9.0.0/16", "perNodeHostBits": 8}
    cluster.apply(
        manifest("v1", "Namespace", "shop"),
        manifest("v1", "Namespace", "default", metadata={"labels": {"team": "blue"}}),
        manifest("v1", "Pod", "web", "shop", metadata=HELD, spec={"nodeName": "a", "containers": containers}),
        manifest("v1", "Service", "web", spec={"ports": [{"port": 80}]}),
        manifest("coordination.k8s.io/v1", "Lease", "leader", "kube-system"),
        manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "reader"),
        manifest("networking.x-k8s.io/v1", "ClusterCIDR", "pool", metadata=HELD, spec=pool),
    )
    client(cluster, cluster.kubeconfig("ipam")).apply(manifest("v1", "Node", "a"))
    if "ServiceCIDR" in cluster.discover():
        cluster.delete("ServiceCIDR", "kubernetes")
    cluster.remove_crds("IPPool")
    cluster.authorize()
    nobody_home = Webhooks(cluster)
    nobody_home.install(validating=[nobody_home.hook("/pods", "v1", "pods", "UPDATE", "DELETE")])
    with pytest.raises(Refused, match="failed calling webhook"):
        cluster.delete("Pod", "web", "shop")
    cluster.apiserver.stop()

    shared_cluster[1].restore()

    assert inventory() == before
    assert cluster.writes() == ()
    assert eventually(lambda: client(cluster, cluster.kubeconfig("ipam")).apply(manifest("v1", "Node", "a")))
    assert cluster.apply(manifest("v1", "Namespace", "shop"), manifest("v1", "ConfigMap", "again", "shop"))


def test_a_crd_can_be_removed_with_held_objects_and_installed_again(cluster):
    pool = {"ipv4": "10.9.0.0/16", "perNodeHostBits": 8}
    cluster.apply(manifest("networking.x-k8s.io/v1", "ClusterCIDR", "pool", metadata=HELD, spec=pool))
    cluster.remove_crds("ClusterCIDR")
    settles(lambda: cluster.http.get(cluster.path("ClusterCIDR")).status_code, 404)
    cluster.install_crds("ClusterCIDR")
    assert cluster.list("ClusterCIDR") == []


@pytest.mark.apiserver(
    service_cidrs="10.50.0.0/24", crds=["IPPool"], flags=["--runtime-config=batch/v1=false"]
)
def test_a_marked_test_has_a_server_of_its_own(cluster):
    assert cluster.read("Service", "kubernetes")["spec"]["clusterIP"] == "10.50.0.1"
    assert cluster.discover().keys() & {"IPPool", "ClusterCIDR", "Job"} == {"IPPool"}
    assert "ippools.crd.projectcalico.org" in cluster.kubectl("get", "crds").stdout
