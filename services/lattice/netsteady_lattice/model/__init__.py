"""The Kubernetes objects that lattice reads, cut down to the fields that it reads."""

from typing import Any

import msgspec
from msgspec import field

from netsteady.model.keys import Key
from netsteady.model.objects import Json, LifecycleMeta, Meta, Model, Object
from netsteady.model.resources import Resource
from netsteady.model.selectors import LabelSelector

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


class Conditions(Model, frozen=True):
    conditions: tuple[Json, ...] = ()


class GatewayClassSpec(Model, frozen=True):
    controller_name: str = ""


class GatewayClassStatus(Conditions, frozen=True):
    supported_features: tuple[Json, ...] = ()


class GatewayClass(Object, frozen=True):
    metadata: LifecycleMeta = LifecycleMeta()
    spec: GatewayClassSpec = GatewayClassSpec()
    status: GatewayClassStatus = GatewayClassStatus()


class RouteKind(Model, frozen=True):
    group: str = GATEWAY_API
    kind: str = ""


class AllowedNamespaces(Model, frozen=True):
    source: str = field(default="Same", name="from")
    selector: LabelSelector | None = None


class AllowedRoutes(Model, frozen=True):
    namespaces: AllowedNamespaces = AllowedNamespaces()
    kinds: tuple[RouteKind, ...] = ()


class SecretRef(Model, frozen=True):
    group: str = ""
    kind: str = "Secret"
    namespace: str = ""
    name: str = ""


class ClientValidation(Model, frozen=True):
    mode: str = "AllowValidOnly"


class ListenerTls(Model, frozen=True):
    mode: str = "Terminate"
    options: dict[str, str] = {}
    certificate_refs: tuple[SecretRef, ...] = ()
    frontend_validation: ClientValidation | None = None  # where it was before Gateway API 1.4


class GatewayListener(Model, frozen=True):
    name: str = ""
    hostname: str = ""
    port: int = 0
    protocol: str = ""
    tls: ListenerTls | None = None
    allowed_routes: AllowedRoutes = AllowedRoutes()


class Infrastructure(Model, frozen=True):
    parameters_ref: Any = None


class ClientTls(Model, frozen=True):
    validation: ClientValidation | None = None


class PortTls(Model, frozen=True):
    port: int = 0
    tls: ClientTls = ClientTls()


class FrontendTls(Model, frozen=True):
    default: ClientTls = ClientTls()
    per_port: tuple[PortTls, ...] = ()


class GatewayTls(Model, frozen=True):
    frontend: FrontendTls = FrontendTls()


class GatewaySpec(Model, frozen=True):
    gateway_class_name: str = ""
    listeners: tuple[GatewayListener, ...] = ()
    infrastructure: Infrastructure = Infrastructure()
    tls: GatewayTls = GatewayTls()

    def demands_client_certificate(self, listener: GatewayListener) -> bool:
        frontend = self.tls.frontend
        for_port = next((one.tls for one in frontend.per_port if one.port == listener.port), frontend.default)
        validation = for_port.validation or (listener.tls.frontend_validation if listener.tls else None)
        return listener.protocol == "HTTPS" and bool(
            validation and validation.mode != "AllowInsecureFallback"
        )


class GatewayStatus(Conditions, frozen=True):
    addresses: tuple[Json, ...] = ()
    listeners: tuple[Json, ...] = ()


class Gateway(Object, frozen=True):
    metadata: AnnotatedMeta = field(default_factory=AnnotatedMeta)
    spec: GatewaySpec = GatewaySpec()
    status: GatewayStatus = GatewayStatus()

    @property
    def key(self) -> Key:
        return GATEWAYS.key(self.metadata.name, self.metadata.namespace)


class ParentRef(Model, frozen=True):
    group: str = GATEWAY_API
    kind: str = "Gateway"
    namespace: str | None = None
    name: str = ""
    section_name: str | None = None
    port: int | None = None


class ExtensionRef(Model, frozen=True):
    kind: str = ""
    name: str = ""


class Filter(Model, frozen=True):
    type: str = ""
    extension_ref: ExtensionRef | None = None


class BackendRef(Model, frozen=True):
    group: str = ""
    kind: str = "Service"
    namespace: str = ""
    name: str = ""
    port: int = 0
    weight: int = 1
    filters: tuple[Filter, ...] = ()


class PathMatch(Model, frozen=True):
    type: str = "PathPrefix"
    value: str = "/"


class HeaderMatch(Model, frozen=True):
    type: str = "Exact"
    name: str = ""
    value: str = ""


class GrpcMethod(Model, frozen=True):
    type: str = "Exact"
    service: str = ""
    method: str = ""


class RouteMatch(Model, frozen=True):
    path: PathMatch = PathMatch()
    method: str | GrpcMethod = ""
    headers: tuple[HeaderMatch, ...] = ()
    query_params: tuple[Any, ...] = ()


class RouteRule(Model, frozen=True):
    matches: tuple[RouteMatch, ...] = ()
    backend_refs: tuple[BackendRef, ...] = ()
    filters: tuple[Filter, ...] = ()
    timeouts: Any = None


class RouteSpec(Model, frozen=True):
    parent_refs: tuple[ParentRef, ...] = ()
    hostnames: tuple[str, ...] = ()
    rules: tuple[RouteRule, ...] = ()


class RouteStatus(Model, frozen=True):
    parents: tuple[Json, ...] | None = None


class RouteObject(Object, frozen=True):
    """Any of the three kinds. The spec is decoded apart, so that a broken one cannot hide a deletion."""

    metadata: AnnotatedMeta = field(default_factory=AnnotatedMeta)
    api_version: str = ""
    spec: Any = None
    status: RouteStatus = RouteStatus()


class Route(Model, frozen=True):
    kind: str
    metadata: AnnotatedMeta
    spec: RouteSpec
    parent_statuses: tuple[Json, ...] = ()
    unreadable: str = ""  # why the spec did not decode; it then has only its parentRefs, if those did
    api_version: str = ""  # the one that the cluster serves

    @classmethod
    def of(cls, kind: str, stored: RouteObject) -> "Route":
        try:
            spec, unreadable = msgspec.convert(stored.spec or {}, RouteSpec), ""
        except msgspec.ValidationError as error:
            spec, unreadable = _parents_only(stored.spec), str(error)
        return cls(kind, stored.metadata, spec, stored.status.parents or (), unreadable, stored.api_version)

    @property
    def key(self) -> Key:
        return Key(self.kind, self.metadata.namespace, self.metadata.name)

    @property
    def resource(self) -> Resource:
        return ROUTES[self.kind]

    @property
    def all_conditions(self) -> list[Json]:
        """Those that we, or the controller that we replace, have given it."""
        ours = (status for status in self.parent_statuses if status.get("controllerName") == CONTROLLER_NAME)
        return [condition for parent in ours for condition in parent.get("conditions") or ()]

    @property
    def conditions(self) -> list[Json]:
        """The Accepted ones, one for each parent."""
        return [condition for condition in self.all_conditions if condition.get("type") == "Accepted"]

    @property
    def moved(self) -> bool:
        """Whether it asks for its service to leave the old form."""
        return self.metadata.annotations.get(MATCHING, "").strip() == GATEWAY_API_MATCHING

    @property
    def rejected(self) -> bool:
        """Whether we have rejected it for something that no Gateway decides, such as its name."""
        return all(condition.get("status") != "True" for condition in self.conditions) and any(
            condition.get("observedGeneration") == self.metadata.generation
            and condition.get("reason") in ("Conflicted", "UnsupportedValue", "CertificateNotFound")
            for condition in self.conditions
        )

    def gateway_key(self, parent: ParentRef) -> Key | None:
        """The controller that we replace overlooks a missing group, and manifests rely on that."""
        if parent.kind != "Gateway" or parent.group not in (GATEWAY_API, "", "core"):
            return None
        return GATEWAYS.key(parent.name, parent.namespace or self.metadata.namespace)

    def gateway_keys(self) -> list[Key]:
        return list(dict.fromkeys(filter(None, map(self.gateway_key, self.spec.parent_refs))))

    def backend_key(self, backend: BackendRef) -> Key | None:
        """None for a kind that cannot be a backend. Its group is judged apart."""
        if backend.kind in ("Service", "ServiceImport"):
            return Key(backend.kind, backend.namespace or self.metadata.namespace, backend.name)
        return None

    def backend_keys(self) -> list[Key]:
        backends = (backend for rule in self.spec.rules for backend in rule.backend_refs)
        return list(dict.fromkeys(filter(None, map(self.backend_key, backends))))


class _Parents(Model, frozen=True):
    parent_refs: tuple[ParentRef, ...] = ()


def _parents_only(spec: Any) -> RouteSpec:
    try:
        return RouteSpec(msgspec.convert(spec, _Parents).parent_refs)
    except msgspec.ValidationError:
        return RouteSpec()


class GrantFrom(Model, frozen=True):
    group: str = ""
    kind: str = ""
    namespace: str = ""


class GrantTo(Model, frozen=True):
    group: str = ""
    kind: str = ""
    name: str = ""


class GrantSpec(Model, frozen=True):
    sources: tuple[GrantFrom, ...] = field(default=(), name="from")
    to: tuple[GrantTo, ...] = ()


class ReferenceGrant(Object, frozen=True):
    spec: GrantSpec = GrantSpec()

    def allows(self, asker: Key, target: Key, groups: tuple[str, ...]) -> bool:
        """`groups` are the spellings of the target's API group."""
        source = GrantFrom(GATEWAY_API, asker.kind, asker.namespace)
        named = (to for to in self.spec.to if to.group in groups and to.name in ("", target.name))
        here = self.metadata.namespace == target.namespace and source in self.spec.sources
        return here and any(to.kind == target.kind for to in named)


class NamespaceMeta(Meta, frozen=True):
    labels: dict[str, str] = {}


class Namespace(Object, frozen=True):
    metadata: NamespaceMeta = field(default_factory=NamespaceMeta)


class ServicePort(Model, frozen=True):
    name: str = ""
    port: int = 0
    protocol: str = "TCP"


class ServiceSpec(Model, frozen=True):
    ports: tuple[ServicePort, ...] = ()
    ip_families: tuple[str, ...] = ()
    selector: dict[str, str] = {}
    cluster_ip: str = field(default="", name="clusterIP")


class Service(Object, frozen=True):
    metadata: LifecycleMeta = LifecycleMeta()
    spec: ServiceSpec = field(default_factory=ServiceSpec)

    @property
    def tcp_ports(self) -> list[ServicePort]:
        """Lattice carries nothing else, and one number may stand for a UDP port too."""
        return [port for port in self.spec.ports if port.protocol == "TCP"]

    @property
    def address_type(self) -> str:
        """As Lattice spells it. Empty for a dual-stack or ExternalName Service, which no group can hold."""
        families = self.spec.ip_families
        if self.spec.cluster_ip == "None" and not self.spec.selector:
            families = families[:1]  # the API server gives it both, even in a cluster that has only one
        return families[0].upper() if len(families) == 1 else ""


class ExportedPort(Model, frozen=True):
    port: int = 0
    route_type: str = "HTTP"


class ExportSpec(Model, frozen=True):
    exported_ports: tuple[ExportedPort, ...] = ()


class ServiceExport(Object, frozen=True):
    metadata: AnnotatedMeta = field(default_factory=AnnotatedMeta)
    spec: ExportSpec = ExportSpec()

    @property
    def key(self) -> Key:
        return SERVICE_EXPORTS.key(self.metadata.name, self.metadata.namespace)

    @property
    def federated(self) -> bool:
        return self.metadata.note("federation") == "amazon-vpc-lattice"

    @property
    def service_key(self) -> Key:
        name = (self.metadata.note("service-name") or "").strip() or self.metadata.name
        return Key("Service", self.metadata.namespace, name)


class ServiceImport(Object, frozen=True):
    metadata: AnnotatedMeta = field(default_factory=AnnotatedMeta)


class OwnerReference(Model, frozen=True):
    uid: str = ""


class OwnedMeta(Meta, frozen=True):
    owner_references: tuple[OwnerReference, ...] = ()


class DnsSpec(Model, frozen=True):
    endpoints: tuple[Json, ...] = ()


class DnsEndpoint(Object, frozen=True):
    metadata: OwnedMeta = OwnedMeta()
    spec: DnsSpec = DnsSpec()
