"""Further shorthands, for the end-to-end tests of policies and the gate."""

from netsteady_lattice.model import GATEWAY_API

from .scene import LATTICE_API, Scene, becomes


def forward(service, namespace="default"):
    return {"backendRefs": [{"name": service, "namespace": namespace, "port": 80}]}


class PolicyScene(Scene):
    def policy(self, kind, name, target, namespace="default", **spec):
        target_kind, target_name = target.split("/")
        group = "" if target_kind == "Service" else GATEWAY_API
        spec["targetRef"] = {"group": group, "kind": target_kind, "name": target_name}
        self.apply(kind, name, LATTICE_API, namespace, spec=spec)

    def says(self, kind, name, reason, namespace="default", condition="Accepted"):
        def current():
            obj = self.cluster.read(kind, name, namespace)
            wanted = {"type": condition, "observedGeneration": obj["metadata"]["generation"]}
            return [each["reason"] for each in obj["status"]["conditions"] if wanted.items() <= each.items()]

        becomes(current, [reason])

    def outdate(self, kind, name):
        """Change what the service does not watch, so that its next patch meets a conflict."""
        self.cluster.patch(kind, name, {"metadata": {"labels": {"touched": "yes"}}})
