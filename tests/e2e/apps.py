"""A user's workloads, and the addresses at which clients reach them."""

import itertools
from dataclasses import dataclass

from netsteady_sandbox.api import checked, manifest
from netsteady_sandbox.aws.dataplane import Client
from netsteady_sandbox.aws.elb import Group
from tests.e2e.release import is_ready, rolled_out
from tests.e2e.waiting import until

PORT, OTHER_PORT = 8080, 8081
ELB_GATE = "target-health.elbv2.k8s.aws/"
LATTICE_GATE = "application-networking.k8s.aws/pod-readiness-gate"
# Clients ask for /name, which names the pod, and health checks for /. Like most servers, this one stops as
# soon as it is told to.
_SERVER = (
    "trap exit TERM; mkdir /www; echo -n $HOSTNAME >/www/name; {health}"
    f"httpd -p {OTHER_PORT} -h /www; httpd -f -p {PORT} -h /www & wait"
)


class App:
    """A Deployment or StatefulSet, and a Service of its name.

    `sleep` gives it a preStop hook. Unless it is `healthy`, it answers clients but fails health checks.
    """

    def __init__(
        self,
        space,
        name,
        replicas=2,
        sleep=0,
        surge=1,
        kind="Deployment",
        healthy=True,
        service=None,
        labels=None,
    ):
        self.space, self.name, self.kind, self.api = space, name, kind, space.stage.api
        self._revisions = itertools.count(1)
        container = {
            "name": "web",
            "image": space.stage.options.busybox,
            "command": ["/bin/sh", "-c", _SERVER.format(health="touch /www/index.html; " * healthy)],
            "ports": [{"containerPort": PORT}],
            "resources": {"requests": {"cpu": "5m"}},
        }
        self.labels = {"app": name}
        spread = {
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor",
            "labelSelector": {"matchLabels": self.labels},
            "matchLabelKeys": ["pod-template-hash"],
        }
        pod = {
            "containers": [container],
            "automountServiceAccountToken": False,
            "topologySpreadConstraints": [spread],
        }
        if sleep:
            container["lifecycle"] = {"preStop": {"sleep": {"seconds": sleep}}}
            pod["terminationGracePeriodSeconds"] = 30 + sleep
        self.template = {"metadata": {"labels": self.labels | (labels or {})}, "spec": pod}
        self._spec = {
            "replicas": replicas,
            "selector": {"matchLabels": self.labels},
            "template": self.template,
        }
        if kind == "Deployment":
            self._spec["strategy"] = {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": 0}}
        self.add_service(name, **service or {})

    def add_service(self, name, **spec):
        ports = [{"name": "http", "port": 80, "targetPort": PORT}]
        self.space.apply("v1", "Service", name, spec={"selector": self.labels, "ports": ports, **spec})

    def inside(self):
        """What callers in the cluster use: a second Service, through kube-proxy on the first node."""
        name, node = f"{self.name}-inside", next(iter(self.space.stage.nodes.values()))
        self.add_service(name, type="NodePort")
        port = self.api.read("Service", name, self.space.name)["spec"]["ports"][0]["nodePort"]
        return Front(f"Service {name}", f"http://{node.address}:{port}", self).await_answers()

    def start(self, known=True):
        """With `known`, first wait until the webhook has seen the binding or route that was just made."""
        if known:
            trial = manifest("v1", "Pod", "trial", **self.template)
            path = self.api.path("Pod", "", self.space.name)

            def is_changed():
                spec = checked(self.api.http.post(path, json=trial, params={"dryRun": "All"}))["spec"]
                own = self.template["spec"]["containers"][0].get("lifecycle")
                return spec.get("readinessGates") or spec["containers"][0].get("lifecycle") != own

            until(lambda: is_changed() and is_changed(), f"the webhook knows {self.space.name}/{self.name}")
        self.space.apply("apps/v1", self.kind, self.name, spec=self._spec)
        return self

    def pods(self):
        """Those that are not terminating."""
        pods = self.space.stage.pods(self.space.name, f"app={self.name}")
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def names(self):
        return {pod["metadata"]["name"] for pod in self.pods()}

    def ready(self):
        return {pod["metadata"]["name"] for pod in self.pods() if is_ready(pod)}

    def uids(self):
        return {pod["metadata"]["uid"] for pod in self.pods()}

    def roll(self, **pod_spec):
        metadata = {"annotations": {"revision": str(next(self._revisions))}}
        self.space.patch(self.kind, self.name, {"template": {"metadata": metadata, "spec": pod_spec}})

    def await_rollout(self):
        def done():
            return rolled_out(self.api.read(self.kind, self.name, self.space.name))

        until(done, f"{self.space.name}/{self.name} rolled out", timeout=400, pause=2)


def has_gate(pod, prefix):
    return any(gate["conditionType"].startswith(prefix) for gate in pod["spec"].get("readinessGates", ()))


@dataclass
class Front:
    """An address, the app that should answer there, and the gate that the app's pods should get."""

    name: str
    address: str
    app: App
    gate: str = ""
    group: Group | None = None  # behind a binding
    host: str = ""  # behind a route
    headers: dict | None = None

    @property
    def url(self):
        return f"{self.address}/name"

    def client(self, **options):
        return Client(self.url, host=self.host, headers=self.headers, **options)

    def await_answers(self):
        """Until the load balancer has caught up, and all of the app's pods answer, and no other."""
        client, balancer = self.client(), self.group or self.host

        def answered():
            if balancer and not self.app.space.stage.plane.has_caught_up(balancer):
                return False
            names, answers = self.app.names(), set()
            for _ in range(3 * len(names)):
                answers.add(client.get()[1])
                assert answers <= names, f"answers from {answers}, where the pods are {names}"
            return answers == names

        self.app.await_rollout()
        until(answered, f"{self.name} answered by {self.app.space.name}/{self.app.name} alone", pause=2)
        return self
