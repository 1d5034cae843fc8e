"""Kinds of object, and where the API server keeps them."""

from dataclasses import dataclass
from functools import lru_cache, partial
from urllib.parse import quote

from netsteady.model.keys import Key

_segment = lru_cache(256)(partial(quote, safe=""))  # all but the name recur in every request


@dataclass(frozen=True, slots=True)
class Resource:
    kind: str
    group: str
    versions: tuple[str, ...]  # acceptable ones, best first
    plural: str
    namespaced: bool = True

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}".rstrip(".")

    def key(self, name: str, namespace: str = "") -> Key:
        return Key(self.kind, namespace if self.namespaced else "", name)

    def api_version(self) -> str:
        return f"{self.group}/{self.versions[0]}".lstrip("/")

    def path(self, namespace: str = "", name: str = "", subresource: str = "", version: str = "") -> str:
        root = ("apis", self.group) if self.group else ("api",)
        scope = ("namespaces", namespace) if namespace else ()
        parts = (*root, version or self.versions[0], *scope, self.plural, name, subresource)
        return "".join(f"/{_segment(part)}" for part in parts if part)


CONFIG_MAPS = Resource("ConfigMap", "", ("v1",), "configmaps")
CRDS = Resource(
    "CustomResourceDefinition", "apiextensions.k8s.io", ("v1",), "customresourcedefinitions", namespaced=False
)
ENDPOINT_SLICES = Resource("EndpointSlice", "discovery.k8s.io", ("v1",), "endpointslices")
EVENTS = Resource("Event", "", ("v1",), "events")
LEASES = Resource("Lease", "coordination.k8s.io", ("v1",), "leases")
NAMESPACES = Resource("Namespace", "", ("v1",), "namespaces", namespaced=False)
NODES = Resource("Node", "", ("v1",), "nodes", namespaced=False)
PODS = Resource("Pod", "", ("v1",), "pods")
SERVICES = Resource("Service", "", ("v1",), "services")
SERVICE_CIDRS = Resource(
    "ServiceCIDR", "networking.k8s.io", ("v1", "v1beta1", "v1alpha1"), "servicecidrs", namespaced=False
)
