"""A cluster with one Gateway's worth of objects, for the end-to-end tests of policies and the gate."""

from netsteady_lattice.model import CONTROLLER_NAME, GATEWAY_API, GROUP
from netsteady_sandbox.api import manifest
from netsteady_sandbox.polling import settles

ALPHA, STABLE = f"{GROUP}/v1alpha1", f"{GATEWAY_API}/v1"


class Scene:
    def __init__(self, product):
        self.cluster, self.lattice = product.cluster, product.aws.lattice
        self.api = product.aws.client("vpc-lattice")
        self.apply(STABLE, "GatewayClass", "lattice", "", controllerName=CONTROLLER_NAME)

    def apply(self, version, kind, name, namespace="default", annotations=None, **spec):
        metadata = {"annotations": annotations or {}}
        return self.cluster.apply(manifest(version, kind, name, namespace, metadata=metadata, spec=spec))

    def gateway(self, name="hotel", namespace="default"):
        http = {"name": "http", "protocol": "HTTP", "port": 80}
        tls = {"name": "tls", "protocol": "TLS", "port": 443, "tls": {"mode": "Passthrough"}}
        self.apply(STABLE, "Gateway", name, namespace, gatewayClassName="lattice", listeners=[http, tls])

    def route(self, name, backend, kind="HTTPRoute", gateway="hotel", namespace="default"):
        spec = {"parentRefs": [{"name": gateway}], "hostnames": [f"{name}.example.com"]}
        rules = [{"backendRefs": [{"name": backend, "namespace": namespace, "port": 80}]}]
        self.apply(STABLE, kind, name, rules=rules, **spec)

    def service(self, name, namespace="default"):
        self.apply("v1", "Service", name, namespace, ports=[{"port": 80}], selector={"app": name})

    def policy(self, kind, name, target, namespace="default", **rest):
        target_kind, target_name = target.split("/")
        group = "" if target_kind == "Service" else GATEWAY_API
        reference = {"group": group, "kind": target_kind, "name": target_name}
        self.apply(ALPHA, kind, name, namespace, targetRef=reference, **rest)

    def reports(self, kind, name, reason, namespace="default", condition="Accepted"):
        def current():
            obj = self.cluster.read(kind, name, namespace)
            wanted = {"type": condition, "observedGeneration": obj["metadata"]["generation"]}
            return [each["reason"] for each in obj["status"]["conditions"] if wanted.items() <= each.items()]

        settles(current, [reason])

    def remove(self, kind, name, namespace="default"):
        self.cluster.delete(kind, name, namespace)
        settles(lambda: self.cluster.get(kind, name, namespace), None)

    def outdate(self, kind, name):
        """Change what the service does not watch, so that its next patch meets a conflict."""
        self.cluster.patch(kind, name, {"metadata": {"labels": {"touched": "yes"}}})
