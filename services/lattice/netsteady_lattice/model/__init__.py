"""The kinds, annotations and finalizers that lattice knows. The modules hold the fields that it reads."""

from typing import ClassVar

from msgspec import field

from netsteady.model.keys import Key
from netsteady.model.objects import Json, LifecycleMeta, Model, Object
from netsteady.model.resources import Resource

GATEWAY_API = "gateway.networking.k8s.io"
GROUP = "application-networking.k8s.aws"
PREFIX = f"{GROUP}/"  # of every annotation and tag that has a meaning here
CONTROLLER_NAME = f"{PREFIX}gateway-api-controller"

GATEWAY_CLASSES = Resource("GatewayClass", GATEWAY_API, ("v1",), "gatewayclasses", namespaced=False)
GATEWAYS = Resource("Gateway", GATEWAY_API, ("v1",), "gateways")
HTTP_ROUTES = Resource("HTTPRoute", GATEWAY_API, ("v1",), "httproutes")
GRPC_ROUTES = Resource("GRPCRoute", GATEWAY_API, ("v1",), "grpcroutes")
TLS_ROUTES = Resource("TLSRoute", GATEWAY_API, ("v1", "v1alpha2"), "tlsroutes")
REFERENCE_GRANTS = Resource("ReferenceGrant", GATEWAY_API, ("v1", "v1beta1"), "referencegrants")
SERVICE_EXPORTS = Resource("ServiceExport", GROUP, ("v1alpha1",), "serviceexports")
SERVICE_IMPORTS = Resource("ServiceImport", GROUP, ("v1alpha1",), "serviceimports")
DNS_ENDPOINTS = Resource("DNSEndpoint", "externaldns.k8s.io", ("v1alpha1",), "dnsendpoints")
ROUTES = {resource.kind: resource for resource in (HTTP_ROUTES, GRPC_ROUTES, TLS_ROUTES)}

STANDBY = "netsteady.io/standby"  # on an export: its pods' gates open though nothing imports it yet
STILL_SERVING = "netsteady.io/still-serving"  # on a route: Services that get requests while a removal waits
UNUSED_EXPORTS = "netsteady.io/unused-exports"  # on a route: ids of target groups that its imports leave out
KNOWN_EXPORTS = "netsteady.io/known-exports"  # on a route: ids of those that have been judged for that list
EXPORTS = "netsteady.io/exports"  # on an import: "all", or the clusters that join it whenever they export
ADOPT = "netsteady.io/adopt"  # what somebody else made in AWS under this object's name becomes ours
MATCHING, GATEWAY_API_MATCHING = "netsteady.io/matching", "gateway-api"  # on a route: leave the old form

FINALIZERS = {
    "Gateway": "gateway.k8s.aws/resources",
    "HTTPRoute": "httproute.k8s.aws/resources",
    "GRPCRoute": "grpcroute.k8s.aws/resources",
    "TLSRoute": "tlsroute.k8s.aws/resources",
    "ServiceExport": "serviceexport.k8s.aws/resources",
    "IAMAuthPolicy": f"{PREFIX}iam-auth-policy",
    # These two are spelt as the controller that we replace spelt them.
    "ServiceImport": "serviceimport.k8s.aws/resource",
    "Service": "service.ki8s.aws/resources",
}


class AnnotatedMeta(LifecycleMeta, frozen=True):
    annotations: dict[str, str] = {}

    def note(self, name: str) -> str | None:
        """One of our annotations, by its name without the prefix."""
        return self.annotations.get(PREFIX + name)

    @property
    def adopts(self) -> bool:
        return self.annotations.get(ADOPT, "").strip().lower() == "true"


class Managed(Object, frozen=True):
    """An object that we finalize or report on."""

    resource: ClassVar[Resource]
    finalizer: ClassVar[str] = ""

    metadata: AnnotatedMeta = field(default_factory=AnnotatedMeta)

    @property
    def key(self) -> Key:
        return self.resource.key(self.metadata.name, self.metadata.namespace)

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def finalized(self) -> bool:
        return self.finalizer in self.metadata.finalizers


class Reference(Model, frozen=True):
    """How one object names another, or several. Some kinds have only some of these members."""

    group: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""


class Conditions(Model, frozen=True):
    conditions: tuple[Json, ...] = ()
