"""A user's namespace: Deployments of a web server, and the bindings and routes that lead to them."""

import contextlib
import http.client
import itertools
import threading
import time
from urllib.parse import urlsplit

from netsteady_sandbox.api import checked, manifest
from netsteady_sandbox.aws.elb import HealthCheck
from tests.e2e.release import rolled_out
from tests.e2e.stage import GATEWAY_API, GATEWAY_CLASS, LAG
from tests.e2e.waiting import equal, until

PORT = 8080
ELB_GATE = "target-health.elbv2.k8s.aws/"
LATTICE_GATE = "application-networking.k8s.aws/pod-readiness-gate"
GATE_LABELS = {
    "elbv2.k8s.aws/pod-readiness-gate-inject": "enabled",
    "application-networking.k8s.aws/pod-readiness-gate-inject": "enabled",
}
# Each answer names its pod. Like most servers it stops as soon as it is told to.
SERVER = f"trap exit TERM; mkdir /www; echo -n $HOSTNAME >/www/index.html; httpd -f -p {PORT} -h /www & wait"
# The lag, and ample time for netsteady to deregister a pod on a busy machine.
DRAIN_SECONDS = 15
_FINALIZED = ("TargetGroupBinding", "HTTPRoute", "Gateway")


class App:
    """A Deployment, and a Service of its name. `sleep` gives it a preStop hook of its own."""

    def __init__(self, space, name, replicas=2, sleep=0, surge=1):
        self.space, self.name, self.api = space, name, space.stage.api
        self._revisions = itertools.count(1)
        container = {
            "name": "web",
            "image": space.stage.options.busybox,
            "command": ["/bin/sh", "-c", SERVER],
            "ports": [{"containerPort": PORT}],
            "resources": {"requests": {"cpu": "25m"}},
        }
        if sleep:
            container["lifecycle"] = {"preStop": {"sleep": {"seconds": sleep}}}
        labels = {"app": name}
        spread = {
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor",
            "labelSelector": {"matchLabels": labels},
        }
        self.template = {
            "metadata": {"labels": labels},
            "spec": {
                "containers": [container],
                "automountServiceAccountToken": False,
                "terminationGracePeriodSeconds": 30 + sleep,
                "topologySpreadConstraints": [spread],
            },
        }
        self._spec = {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": 0}},
            "template": self.template,
        }
        ports = [{"name": "http", "port": 80, "targetPort": PORT}]
        space.apply("v1", "Service", name, spec={"selector": labels, "ports": ports})

    def start(self, gate=""):
        """With `gate`, first wait until the webhook knows the binding or route that was just made."""
        if gate:
            pod = manifest("v1", "Pod", "trial", **self.template)
            path = self.api.path("Pod", "", self.space.name)

            def would_be_gated():
                return has_gate(checked(self.api.http.post(path, json=pod, params={"dryRun": "All"})), gate)

            until(would_be_gated, f"the webhook adds {gate}")
        self.space.apply("apps/v1", "Deployment", self.name, spec=self._spec)
        return self

    def pods(self):
        """Those that are not terminating."""
        pods = self.space.stage.pods(self.space.name, f"app={self.name}")
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def names(self):
        return {pod["metadata"]["name"] for pod in self.pods()}

    def roll(self):
        revision = {"annotations": {"revision": str(next(self._revisions))}}
        self.api.patch(
            "Deployment", self.name, {"spec": {"template": {"metadata": revision}}}, self.space.name
        )

    def is_rolled_out(self):
        return rolled_out(self.api.read("Deployment", self.name, self.space.name))

    def await_rollout(self):
        until(self.is_rolled_out, f"{self.space.name}/{self.name} rolled out", timeout=400)


def has_gate(pod, gate):
    return any(
        declared["conditionType"].startswith(gate) for declared in pod["spec"].get("readinessGates", ())
    )


class Front:
    """The address at which clients reach an app, and the gate that its pods should get."""

    def __init__(self, name, url, host, gate):
        self.name, self.url, self.host, self.gate = name, url, host, gate

    def await_answers(self, app):
        """Until a run of requests is answered by all of the app's pods, and by no other."""

        def answered():
            names, answers = app.names(), set()
            for _ in range(3 * len(names)):
                answers.add(self._get())
                assert answers <= names, f"answers from {answers}, where the pods are {names}"
            return answers == names

        app.await_rollout()
        until(answered, f"{self.name} answered by the pods of {app.name} alone")

    def _get(self):
        with contextlib.closing(
            http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=15)
        ) as connection:
            connection.request("GET", "/", headers={"Host": self.host} if self.host else {})
            return connection.getresponse().read().decode()


class Space:
    """A namespace whose pods get gates. With `drain`, netsteady is asked to keep its pods alive a while."""

    def __init__(self, stage, name, drain=False):
        self.stage, self.name = stage, name
        metadata = {
            "labels": GATE_LABELS,
            "annotations": {"netsteady.io/drain-delay": f"{DRAIN_SECONDS}s"} if drain else {},
        }
        stage.api.apply(manifest("v1", "Namespace", name, metadata=metadata))
        self.gateway_name, self._lock = "", threading.Lock()
        self._applied = []

    def delete(self):
        """Without waiting for it."""
        # The namespace's controller would begin only some seconds later, and `default` cannot be deleted.
        for kind, name in reversed(self._applied):
            self.stage.api.http.delete(self.stage.api.path(kind, name, self.name))
        if self.name != "default":
            self.stage.api.delete("Namespace", self.name)

    def apply(self, api_version, kind, name, **body):
        """A webhook that has just started, or has just lost a replica, may refuse the first try."""
        obj = manifest(api_version, kind, name, self.name, **body)
        self._applied.append((kind, name))
        return until(lambda: self.stage.api.apply(obj), f"{kind} {self.name}/{name} applied")

    def patch(self, kind, name, spec):
        until(lambda: self.stage.api.patch(kind, name, {"spec": spec}, self.name), f"{kind} {name} patched")

    def bind(self, service, health_path="/"):
        """An ELB target group and a TargetGroupBinding, both named after the Service."""
        check = HealthCheck(interval=5, healthy_threshold=2, path=health_path)
        group = self.stage.aws.elb.create_group(f"{self.name}-{service}", health_check=check)
        spec = {"serviceRef": {"name": service, "port": 80}, "targetGroupARN": group.arn, "targetType": "ip"}
        self.apply("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", service, spec=spec)
        return Front(f"binding {service}", self.stage.plane.listen(group), "", ELB_GATE)

    def gateway(self, name=""):
        """The namespace's one Gateway, and the service network that it stands for."""
        with self._lock:
            if self.gateway_name:
                return
            self.gateway_name = name or self.name
            self.stage.aws.client("vpc-lattice").create_service_network(name=self.gateway_name)
            spec = {"gatewayClassName": GATEWAY_CLASS, "listeners": _listeners("http")}
            self.apply(GATEWAY_API, "Gateway", self.gateway_name, spec=spec)

    def rename_listener(self, name):
        """The routes ask for the one called http."""
        self.patch("Gateway", self.gateway_name, {"listeners": _listeners(name)})

    def apply_route(self, name, service):
        spec = {
            "parentRefs": [{"name": self.gateway_name, "sectionName": "http"}],
            "rules": rules_to(service),
        }
        self.apply(GATEWAY_API, "HTTPRoute", name, spec=spec)

    def route(self, name, service):
        self.apply_route(name, service)

        def domain():
            annotations = self.stage.api.read("HTTPRoute", name, self.name)["metadata"]["annotations"]
            return annotations["application-networking.k8s.aws/lattice-assigned-domain-name"]

        host = until(domain, f"a domain name for HTTPRoute {self.name}/{name}")
        return Front(f"route {name}", self.stage.plane.lattice_url(80), host, LATTICE_GATE)

    def behind_binding(self, name="web", **options):
        """An app that is serving, and its front."""
        app = App(self, name, **options)
        return self._serving(app, self.bind(name))

    def behind_route(self, name="api", **options):
        app = App(self, name, **options)
        self.gateway()
        return self._serving(app, self.route(name, name))

    def _serving(self, app, front):
        front.await_answers(app.start(front.gate))
        return app, front


def _listeners(name):
    return [{"name": name, "protocol": "HTTP", "port": 80}]


def rules_to(service):
    return [{"backendRefs": [{"name": service, "port": 80}]}]


def outlast_the_lag():
    """A mistake that was made just now would fail requests only this much later."""
    time.sleep(LAG + 1)


def await_clean_up(stage):
    """Until netsteady has let go of what earlier scenarios left. Their pods may still be asleep."""

    def left():
        objects = (obj["metadata"] for kind in _FINALIZED for obj in stage.api.list(kind))
        return [f"{meta['namespace']}/{meta['name']}" for meta in objects if "deletionTimestamp" in meta]

    equal(left, [], "the earlier scenarios' bindings and routes gone")
