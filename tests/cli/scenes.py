"""For each service, a cluster in which it has work to do."""

from collections.abc import Callable
from typing import NamedTuple

from netsteady_sandbox.api import manifest

GATEWAY_API = "gateway.networking.k8s.io/v1"
WEB_GATE = "target-health.elbv2.k8s.aws/web"
LATTICE_GATE = "application-networking.k8s.aws/pod-readiness-gate"
LATTICE_CONTROLLER = "application-networking.k8s.aws/gateway-api-controller"


def service(name, **spec):
    ports = [{"name": "http", "port": 80, "targetPort": 8080}]
    return manifest("v1", "Service", name, spec={"selector": {"app": name}, "ports": ports} | spec)


def endpoints(name, *listed):
    return manifest(
        "discovery.k8s.io/v1",
        "EndpointSlice",
        name,
        metadata={"labels": {"kubernetes.io/service-name": name}},
        addressType="IPv4",
        ports=[{"name": "http", "port": 8080}],
        endpoints=list(listed),
    )


def gated_pod(cluster, name, app, ip, gate):
    """A pod that waits only for its gate. Gives its endpoint."""
    spec = {
        "nodeName": "worker",
        "containers": [{"name": app, "image": app}],
        "readinessGates": [{"conditionType": gate}],
    }
    conditions = [{"type": "ContainersReady", "status": "True"}, {"type": "Ready", "status": "False"}]
    status = {"phase": "Running", "podIP": ip, "conditions": conditions}
    pod = cluster.apply(
        node("worker", "web"),
        manifest("v1", "Pod", name, metadata={"labels": {"app": app}}, spec=spec, status=status),
    )
    reference = {"kind": "Pod", "namespace": "default", "name": name, "uid": pod["metadata"]["uid"]}
    return {"addresses": [ip], "targetRef": reference, "conditions": {"ready": False, "serving": False}}


def binding(name, arn="arn", **spec):
    usual = {"serviceRef": {"name": name, "port": 80}, "targetGroupARN": arn, "targetType": "ip"}
    return manifest("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", name, spec=usual | spec)


def gateway():
    listeners = [{"name": "http", "protocol": "HTTP", "port": 80}]
    return (
        manifest(
            GATEWAY_API, "GatewayClass", "amazon-vpc-lattice", spec={"controllerName": LATTICE_CONTROLLER}
        ),
        manifest(
            GATEWAY_API,
            "Gateway",
            "town",
            spec={"gatewayClassName": "amazon-vpc-lattice", "listeners": listeners},
        ),
    )


def route(**backends):
    rules = [
        {"matches": [{"path": {"value": f"/{path}"}}], "backendRefs": [{"name": name, "port": 80}]}
        for path, name in backends.items()
    ]
    return manifest(GATEWAY_API, "HTTPRoute", "shop", spec={"parentRefs": [{"name": "town"}], "rules": rules})


def pool(name, cidr, label):
    selector = {"nodeSelectorTerms": [{"matchExpressions": [{"key": label, "operator": "Exists"}]}]}
    spec = {"ipv4": cidr, "perNodeHostBits": 8, "nodeSelector": selector}
    return manifest("networking.x-k8s.io/v1", "ClusterCIDR", name, spec=spec)


def node(name, *labels):
    return manifest("v1", "Node", name, metadata={"labels": dict.fromkeys(labels, "yes")})


def coordinator(kind):
    return manifest(
        "spiderpool.spidernet.io/v2beta1", "SpiderCoordinator", "default", spec={"podCIDRType": kind}
    )


def _readiness(cluster, aws):
    group = aws.elb.create_group("web")
    group.register([{"Id": "10.0.1.99", "Port": 8080}])
    waiting = gated_pod(cluster, "web-0", "web", "10.0.1.7", WEB_GATE)
    cluster.apply(service("web"), endpoints("web", waiting), binding("web", group.arn))


def _lattice(cluster, aws):
    aws.client("vpc-lattice").create_service_network(name="town")
    for number, name in enumerate(("cart", "menu"), 1):
        cluster.apply(service(name), endpoints(name, {"addresses": [f"10.0.2.{number}"]}))
    cluster.apply(*gateway(), route(cart="cart", menu="menu"))


def _coordinator(cluster, aws):
    cilium = {"ipam": "cluster-pool", "cluster-pool-ipv4-cidr": "10.244.0.0/16"}
    cluster.apply(
        manifest("v1", "ConfigMap", "cilium-config", "kube-system", data=cilium), coordinator("cilium")
    )


def _ipam(cluster, aws):
    cluster.apply(
        pool("gpu", "10.128.0.0/22", "gpu"), node("gpu-1", "gpu"), node("gpu-2", "gpu"), node("plain")
    )


class Scene(NamedTuple):
    build: Callable
    key: str  # of an object that the service has something to write for
    typed: str  # the same, as a person would type it


SCENES = {
    "readiness": Scene(_readiness, "TargetGroupBinding/default/web", "tgb/web"),
    "lattice": Scene(_lattice, "HTTPRoute/default/shop", "httproutes/shop"),
    "coordinator": Scene(_coordinator, "SpiderCoordinator/default", "scc/default"),
    "ipam": Scene(_ipam, "Node/gpu-1", "no/gpu-1"),
}
