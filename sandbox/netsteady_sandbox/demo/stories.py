"""One story for each service.

A story plays the user, the kubelet and AWS, and reads the outcome from the API server and AWS alone, so it
holds however the five processes were started. Each can be played once in a cluster, in any order.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from ..api import Object, manifest
from ..audit import WRITE_VERBS, Request
from ..aws import Aws
from ..cluster import SERVICE_CIDRS, Cluster
from .narrator import Narrator

GATE = "target-health.elbv2.k8s.aws/web"
GATEWAY_API = "gateway.networking.k8s.io/v1"
NO_CALICO = "Calico IPPool API is not served"
SILENT = Narrator()


def a_gate_opens(cluster: Cluster, aws: Aws, tell: Narrator = SILENT) -> None:
    group, elbv2 = aws.elb.create_group("web"), aws.client("elbv2")

    def targets() -> dict[str, str]:
        found = elbv2.describe_target_health(TargetGroupArn=group.arn)["TargetHealthDescriptions"]
        return {"{Id}:{Port}".format(**listed["Target"]): listed["TargetHealth"]["State"] for listed in found}

    def gate(*fields: str) -> Object:
        conditions = cluster.read("Pod", "web-0")["status"]["conditions"]
        return _pick(next((condition for condition in conditions if condition["type"] == GATE), {}), *fields)

    def pod_patches() -> int:
        return len(_writes(cluster, "pods/status", "web-0"))

    def last_patch() -> Object:
        conditions = _writes(cluster, "pods/status", "web-0")[-1].body["status"]["conditions"]
        return _pick(
            next(condition for condition in conditions if condition["type"] == GATE),
            "status",
            "reason",
            "message",
        )

    tell.act("Start pod web-0 with a readiness gate, and bind its Service to a target group")
    # The node has its range already, so that ipam has no part in this story.
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    cluster.apply(manifest("v1", "Node", "worker", spec={"podCIDR": "10.0.1.0/24"}, status=ready))
    spec = {
        "nodeName": "worker",
        "containers": [{"name": "web", "image": "web"}],
        "readinessGates": [{"conditionType": GATE}],
    }
    conditions = [{"type": "ContainersReady", "status": "True"}, {"type": "Ready", "status": "False"}]
    status = {"phase": "Running", "podIP": "10.0.1.7", "conditions": conditions}
    pod = cluster.apply(
        manifest("v1", "Pod", "web-0", metadata={"labels": {"app": "web"}}, spec=spec, status=status)
    )
    reference = {"kind": "Pod", **_pick(pod["metadata"], "namespace", "name", "uid")}
    endpoint = {"addresses": ["10.0.1.7"], "nodeName": "worker", "targetRef": reference}
    _serve(cluster, "web", endpoint | {"conditions": {"ready": False}})
    binding = {"serviceRef": {"name": "web", "port": 80}, "targetGroupARN": group.arn, "targetType": "ip"}
    cluster.apply(manifest("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", "web", spec=binding))
    tell.expect("ELBv2 targets", targets, {"10.0.1.7:8080": "initial"})
    closed = {"status": "False", "reason": "Elb.RegistrationInProgress"}
    tell.expect("the pod's gate", lambda: gate("status", "reason"), closed)
    tell.expect("pod patches so far", pod_patches, 1)

    tell.act("Let the target pass its health checks")
    group.set_health("healthy", "10.0.1.7:8080")
    tell.expect("the pod's gate", lambda: gate("status", "reason", "message"), {"status": "True"})
    tell.expect("the patch sent", last_patch, {"status": "True", "reason": None, "message": None})

    tell.act("Mark the endpoint ready, as the EndpointSlice controller now would")
    _serve(cluster, "web", endpoint | {"conditions": {"ready": True}})
    tell.expect_lasting("pod patches so far", pod_patches, 2)


def a_route_follows_its_service(cluster: Cluster, aws: Aws, tell: Narrator = SILENT) -> None:
    service, lattice = "shop-default", aws.client("vpc-lattice")

    def answers() -> dict[str, str]:
        def answer(path: str) -> str:
            found = aws.lattice.route(service, path=path)
            if isinstance(found, list):
                return " + ".join(", ".join(share.targets) for share in found)
            return str(found)

        return {path: answer(path) for path in ("/cart", "/menu")}

    def groups() -> list[str]:
        names = []
        for group in lattice.list_target_groups()["items"]:
            with contextlib.suppress(lattice.exceptions.ResourceNotFoundException):  # deleted meanwhile
                tags = lattice.list_tags_for_resource(resourceArn=group["arn"])["tags"]
                names.append(tags["application-networking.k8s.aws/ServiceName"])
        return sorted(names)

    def rule_ids() -> set[str]:
        return {rule["id"] for rule in aws.lattice.rules(service)}

    def rule(path: str, *backends: str) -> Object:
        references = [{"name": name, "port": 80} for name in backends]
        return {"matches": [{"path": {"type": "PathPrefix", "value": path}}], "backendRefs": references}

    tell.act("Route /cart to the missing Service cart, and /menu to menu and a misspelt mneu")
    lattice.create_service_network(name="town")
    _serve(cluster, "menu", {"addresses": ["10.0.2.1"]})
    controller = {"controllerName": "application-networking.k8s.aws/gateway-api-controller"}
    gateway = {
        "gatewayClassName": "amazon-vpc-lattice",
        "listeners": [{"name": "http", "protocol": "HTTP", "port": 80}],
    }
    route = {
        "parentRefs": [{"name": "town"}],
        "rules": [rule("/cart", "cart"), rule("/menu", "menu", "mneu")],
    }
    cluster.apply(
        manifest(GATEWAY_API, "GatewayClass", "amazon-vpc-lattice", spec=controller),
        manifest(GATEWAY_API, "Gateway", "town", spec=gateway),
        manifest(GATEWAY_API, "HTTPRoute", "shop", spec=route),
    )
    without_cart = {"/cart": "404", "/menu": "10.0.2.1:8080"}
    tell.expect("VPC Lattice answers", answers, without_cart)
    first_rules = rule_ids()

    tell.act("Create the Service cart")
    _serve(cluster, "cart", {"addresses": ["10.0.2.2"]})
    tell.expect("VPC Lattice answers", answers, without_cart | {"/cart": "10.0.2.2:8080"})
    tell.expect("target groups", groups, ["cart", "menu"])

    tell.act("Delete it again")
    cluster.delete("Service", "cart")
    cluster.delete("EndpointSlice", "cart")
    tell.expect("VPC Lattice answers", answers, without_cart)
    tell.expect("target groups", groups, ["menu"])
    tell.expect("listener rules recreated meanwhile", lambda: len(first_rules - rule_ids()), 0)


def a_status_is_mended(cluster: Cluster, aws: Aws, tell: Narrator = SILENT) -> None:
    def status(*fields: str) -> Object:
        return _pick(cluster.read("SpiderCoordinator", "default").get("status", {}), *fields)

    def status_writes() -> int:
        return len(_writes(cluster, "spidercoordinators/status", "default"))

    def watches() -> int:
        """Counted by the gateway's lists: a new watch begins with one, and a routine renewal does not."""
        return sum("gateway list " in line and line.endswith(" 200") for line in cluster.requests("list"))

    def choose(**spec: object) -> None:
        cluster.apply(manifest("spiderpool.spidernet.io/v2beta1", "SpiderCoordinator", "default", spec=spec))

    tell.act("Ask for Calico's pod CIDRs in a cluster that runs Cilium")
    cluster.remove_crds("IPPool")
    cilium = {"ipam": "cluster-pool", "cluster-pool-ipv4-cidr": "10.244.0.0/16"}
    cluster.apply(manifest("v1", "ConfigMap", "cilium-config", "kube-system", data=cilium))
    # Where the Service range comes from on versions that have no ServiceCIDR objects.
    kubeadm = {"ClusterConfiguration": f"networking:\n  serviceSubnet: {SERVICE_CIDRS}\n"}
    cluster.apply(manifest("v1", "ConfigMap", "kubeadm-config", "kube-system", data=kubeadm))
    choose(podCIDRType="calico")
    tell.expect("status", lambda: status("phase", "reason"), {"phase": "NotReady", "reason": NO_CALICO})
    tell.expect("status writes so far", status_writes, 1)

    tell.act("Switch podCIDRType to cilium")
    watches_before = watches()
    assert watches_before, "the audit log shows no list by the gateway"
    choose(podCIDRType="cilium")
    synced = {"phase": "Synced", "overlayPodCIDR": ["10.244.0.0/16"]}
    tell.expect("status", lambda: status("phase", "reason", "overlayPodCIDR"), synced)
    tell.expect("status writes so far", status_writes, 2)

    tell.act("Edit other fields of the spec 20 times")
    for table in range(600, 620):
        choose(hostRuleTable=table)
    tell.expect_lasting("status writes so far", status_writes, 2)
    tell.expect("new watches caused by these edits", lambda: watches() - watches_before, 0)


def a_pool_serves_at_once(cluster: Cluster, aws: Aws, tell: Narrator = SILENT) -> None:
    def ranges() -> Object:
        nodes = (node for node in cluster.list("Node") if "gpu" in node["metadata"].get("labels", {}))
        return {node["metadata"]["name"]: node["spec"].get("podCIDR") for node in nodes}

    def join(name: str) -> None:
        tell.act(f"Add node {name}, which matches its nodeSelector")
        cluster.apply(manifest("v1", "Node", name, metadata={"labels": {"gpu": "yes"}}))

    tell.act("Create a ClusterCIDR that already has its finalizer, as a restored backup would")
    selector = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}]}
    spec = {"ipv4": "10.128.0.0/16", "perNodeHostBits": 8, "nodeSelector": selector}
    held = {"finalizers": ["networking.x-k8s.io/cluster-cidr-finalizer"]}
    cluster.apply(manifest("networking.x-k8s.io/v1", "ClusterCIDR", "gpu", metadata=held, spec=spec))

    join("gpu-1")
    tell.expect("pod CIDRs", ranges, {"gpu-1": "10.128.0.0/24"})
    join("gpu-2")
    both = {"gpu-1": "10.128.0.0/24", "gpu-2": "10.128.1.0/24"}
    tell.expect("pod CIDRs", ranges, both)

    tell.act("Put a new label on the ClusterCIDR and on a node")
    for kind, name in (("ClusterCIDR", "gpu"), ("Node", "gpu-1")):
        cluster.patch(kind, name, {"metadata": {"labels": {"team": "research"}}})

    def writes() -> dict[str, int]:
        to_nodes = {name: len(_writes(cluster, "nodes", name)) for name in both}
        return to_nodes | {"the ClusterCIDR": len(_writes(cluster, "clustercidrs", "gpu"))}

    tell.expect_lasting("writes so far", writes, {"gpu-1": 1, "gpu-2": 1, "the ClusterCIDR": 0})


@dataclass(frozen=True, slots=True)
class Story:
    service: str
    title: str
    play: Callable[[Cluster, Aws, Narrator], None]


STORIES = (
    Story("readiness", "A pod is ready only when its load balancer says so", a_gate_opens),
    Story("lattice", "A route answers 404 while its Service is missing", a_route_follows_its_service),
    Story("coordinator", "A status that recovers drops its old reason", a_status_is_mended),
    Story("ipam", "A ClusterCIDR restored from a backup is used at once", a_pool_serves_at_once),
)


def _serve(cluster: Cluster, name: str, endpoint: Object) -> None:
    """A Service with one endpoint, as the EndpointSlice controller would list it."""
    owner = {"labels": {"kubernetes.io/service-name": name}}
    listing: Object = {
        "addressType": "IPv4",
        "ports": [{"name": "http", "port": 8080}],
        "endpoints": [endpoint],
    }
    spec = {"selector": {"app": name}, "ports": [{"name": "http", "port": 80, "targetPort": 8080}]}
    cluster.apply(
        manifest("discovery.k8s.io/v1", "EndpointSlice", name, metadata=owner, **listing),
        manifest("v1", "Service", name, spec=spec),
    )


def _writes(cluster: Cluster, resource: str, name: str) -> list[Request]:
    return [
        request
        for request in cluster.audit.read()
        if request.verb in WRITE_VERBS and (request.resource, request.name) == (resource, name)
    ]


def _pick(obj: Object, *fields: str) -> Object:
    """Those of `fields` that are there, so that a comparison also shows which are absent."""
    return {field: obj[field] for field in fields if field in obj}
