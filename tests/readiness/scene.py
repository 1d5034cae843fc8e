"""Plays the user, the kubelet and the EndpointSlice controller against a real API server."""

from functools import partial

from netsteady.v1.readiness_pb2_grpc import ReadinessServiceStub
from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws import ZONE
from netsteady_sandbox.polling import eventually, settles

BINDING = "TargetGroupBinding"
GATE = "target-health.elbv2.k8s.aws/"
OPEN = {"status": "True"}
RELEASED = {"status": "True", "message": "Target Group Binding is deleted"}
REGISTERING = {
    "status": "False",
    "reason": "Elb.RegistrationInProgress",
    "message": "Target registration is in progress",
}
READY, FAILED = ("True", "SuccessfullyReconciled"), ("False", "FailedReconcile")
FAST_DRIFT = "--drift-check-period=1s"
PORTS = [{"name": "http", "port": 8080}]


def targets(*numbers):
    return {f"10.0.1.{number}:8080" for number in numbers}


def binding_manifest(name, service="web", **spec):
    return manifest(
        "elbv2.k8s.aws/v1beta1", BINDING, name, spec={"serviceRef": {"name": service, "port": 80}} | spec
    )


def pod_manifest(name, gates=(), node="node", env=(), **metadata):
    container = {
        "name": "app",
        "image": "app",
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": env,
    }
    spec = {
        "nodeName": node,
        "containers": [container],
        "readinessGates": [{"conditionType": GATE + g} for g in gates],
    }
    return manifest("v1", "Pod", name, metadata={"labels": {"app": "web"}} | metadata, spec=spec)


class Scene:
    """There is a node `node` and a Service `web`. Pod number N is web-N, and the target 10.0.1.N:8080."""

    def __init__(self, cluster, aws, product):
        self.cluster, self.aws, self.product = cluster, aws, product
        self.endpoints = {}
        self.node("node", "i-0000000f")
        self.service("web")

    @property
    def readiness(self):
        return self.product["readiness"]

    @property
    def api(self):
        return ReadinessServiceStub(self.readiness.channel)

    def start(self, *flags, **options):
        self.product.start(readiness=["--targetgroupbinding-requeue-duration=1s", *flags], **options)

    def service(self, name, **spec):
        spec = {"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80}]} | spec
        self.cluster.apply(manifest("v1", "Service", name, spec=spec))

    def node(self, name, instance, ready="True", labels=None, **status):
        spec = {"providerID": f"aws:///{ZONE}/{instance}"} if instance else {}
        metadata = {"labels": {"topology.kubernetes.io/zone": ZONE} | (labels or {})}
        status |= {"conditions": [{"type": "Ready", "status": ready}]}
        self.cluster.apply(manifest("v1", "Node", name, metadata=metadata, spec=spec, status=status))

    def bind(self, name="web", group=None, **spec):
        group = group or self.aws.elb.create_group(name)
        self.cluster.apply(
            binding_manifest(name, targetGroupARN=group.arn, targetType=group.target_type, **spec)
        )
        return group

    def unbind(self, name="web"):
        self.cluster.delete(BINDING, name)
        settles(lambda: self.cluster.get(BINDING, name), None)

    def add_pods(self, *numbers, gates=("web",), containers="True", address="", **traits):
        """Their endpoints are ready only if nothing holds the pods back."""
        for number in numbers:
            name, ready = f"web-{number}", containers == "True" and not gates
            states = {"ContainersReady": containers, "Ready": str(ready)}
            status = {"conditions": [{"type": kind, "status": value} for kind, value in states.items()]}
            stored = self.cluster.apply(pod_manifest(name, gates, **traits) | {"status": status})
            self.endpoints[number] = {
                "addresses": [address or f"10.0.1.{number}"],
                "targetRef": {"kind": "Pod", "name": name, "uid": stored["metadata"]["uid"]},
                "conditions": {"ready": ready},
            }
        self.publish()

    def remove_pods(self, *numbers):
        for number in numbers:
            del self.endpoints[number]
            self.cluster.delete("Pod", f"web-{number}")
        self.publish()

    def set_endpoint(self, number, **conditions):
        self.endpoints[number]["conditions"] |= conditions
        self.publish()

    def set_condition(self, number, kind, status):
        body = {"status": {"conditions": [{"type": kind, "status": status}]}}
        self.cluster.patch("Pod", f"web-{number}", body, subresource="status", style="strategic-merge")

    def publish(self):
        for family, is_ipv6 in (("IPv4", False), ("IPv6", True)):
            listed = [
                endpoint
                for endpoint in self.endpoints.values()
                if (":" in endpoint["addresses"][0]) == is_ipv6
            ]
            body = {"addressType": family, "ports": PORTS, "endpoints": listed}
            metadata = {"labels": {"kubernetes.io/service-name": "web"}}
            name = f"web-{family.lower()}"
            self.cluster.apply(
                manifest("discovery.k8s.io/v1", "EndpointSlice", name, metadata=metadata, **body)
            )

    def open_gates(self, group, *numbers):
        eventually(lambda: group.live() >= targets(*numbers), what=f"pods {numbers} registered")
        group.set_health("healthy", *targets(*numbers))
        for number in numbers:
            settles(partial(self.gate, number, group.name), OPEN)
            self.set_endpoint(number, ready=True)

    def gate(self, number, name="web"):
        conditions = self.cluster.read("Pod", f"web-{number}")["status"]["conditions"]
        found = next((condition for condition in conditions if condition["type"] == GATE + name), {})
        return {key: found[key] for key in ("status", "reason", "message") if key in found}

    def ready_condition(self, name="web"):
        return self.cluster.read(BINDING, name)["status"]["conditions"][0]

    def ready(self, name="web"):
        condition = self.ready_condition(name)
        return condition["status"], condition["reason"]

    def warnings(self, name="web"):
        """The reason of each Warning, as often as it was raised, but for the summary of them all."""
        events = (event for event in self.cluster.events(BINDING, name) if event["type"] == "Warning")
        events = (event for event in events if event["reason"] != "ServingChanged")
        return sorted(event["reason"] for event in events for _ in range(event.get("count", 1)))

    def ledger(self, name="web"):
        found = self.cluster.get("ConfigMap", f"aws-lbc-targets-{name}")
        return found and found["data"]["targets"]

    def requests(self, verb, resource):
        made = (request for request in self.cluster.audit.read() if request.user == "readiness")
        return [request for request in made if (request.verb, request.resource) == (verb, resource)]

    def calls(self, operation):
        return [call for call in self.aws.calls if call.operation == operation]

    def await_reads(self, count):
        goal = len(self.calls("DescribeTargetHealth")) + count
        eventually(lambda: len(self.calls("DescribeTargetHealth")) >= goal, what="further passes")
