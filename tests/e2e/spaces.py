"""A user's namespace, with the bindings and routes that lead to its apps."""

import threading

from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws.elb import HealthCheck
from tests.e2e.apps import ELB_GATE, LATTICE_GATE, App, Front
from tests.e2e.stage import GATEWAY_API, GATEWAY_CLASS
from tests.e2e.waiting import equal, together, until

DRAIN_DELAY = "netsteady.io/drain-delay"
GATE_LABELS = {
    "elbv2.k8s.aws/pod-readiness-gate-inject": "enabled",
    "application-networking.k8s.aws/pod-readiness-gate-inject": "enabled",
}
_FINALIZED = ("TargetGroupBinding", "HTTPRoute", "Gateway")


class Space:
    """A namespace, which has no label or annotation unless it is given some."""

    def __init__(self, stage, name, **metadata):
        self.stage, self.name = stage, name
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

    def bind(self, app, protocol="HTTP", target_type="ip", check=None, source="", lag=None, **spec):
        """An ELB target group and a TargetGroupBinding, both named after the app's Service."""
        group = self.stage.aws.elb.create_group(
            f"{self.name}-{app.name}",
            target_type,
            protocol=protocol,
            health_check=check or HealthCheck(interval=5, healthy_threshold=2),
        )
        address = self.stage.plane.listen(group, source=source, lag=lag)
        spec |= {"serviceRef": {"name": app.name, "port": 80}, "targetGroupARN": group.arn}
        self.apply(
            "elbv2.k8s.aws/v1beta1", "TargetGroupBinding", app.name, spec=spec | {"targetType": target_type}
        )
        return Front(f"binding {app.name}", address, app, ELB_GATE * (target_type == "ip"), group=group)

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

    def route(self, app, name=""):
        name = name or app.name
        self.gateway()
        self.apply_route(name, app.name)

        def domain():
            annotations = self.stage.api.read("HTTPRoute", name, self.name)["metadata"]["annotations"]
            return annotations["application-networking.k8s.aws/lattice-assigned-domain-name"]

        host = until(domain, f"a domain name for HTTPRoute {self.name}/{name}")
        return Front(f"route {name}", self.stage.plane.lattice_url(80), app, LATTICE_GATE, host=host)

    def behind_binding(self, name="web", **options):
        """The front of an app that is serving."""
        return serving(self.bind(App(self, name, **options)))

    def behind_route(self, name="api", **options):
        return serving(self.route(App(self, name, **options)))

    def behind_both(self, **options):
        """The fronts of an app behind a binding and of another behind a route."""
        return together(lambda start: start(**options), (self.behind_binding, self.behind_route))


def serving(front):
    front.app.start()
    return front.await_answers()


def _listeners(name):
    return [{"name": name, "protocol": "HTTP", "port": 80}]


def rules_to(service):
    return [{"backendRefs": [{"name": service, "port": 80}]}]


def await_clean_up(stage):
    """Until netsteady has let go of what earlier scenarios left. Their pods may still be asleep."""

    def left():
        objects = (obj["metadata"] for kind in _FINALIZED for obj in stage.api.list(kind))
        return [f"{meta['namespace']}/{meta['name']}" for meta in objects if "deletionTimestamp" in meta]

    equal(left, [], "the earlier scenarios' bindings and routes gone")
