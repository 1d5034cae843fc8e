"""The kinds that the commands speak of, and the names that kubectl has taught people to type for them."""

from collections.abc import Sequence
from typing import NamedTuple

from netsteady.model.errors import StartupError
from netsteady.model.keys import Key
from netsteady.model.resources import NODES, PODS, Resource

_GATEWAY_API, _LATTICE = "gateway.networking.k8s.io", "application-networking.k8s.aws"
_V1, _ALPHA = ("v1",), ("v1alpha1",)

BINDINGS = Resource("TargetGroupBinding", "elbv2.k8s.aws", ("v1beta1",), "targetgroupbindings")
GATEWAY_CLASSES = Resource("GatewayClass", _GATEWAY_API, _V1, "gatewayclasses", namespaced=False)
GATEWAYS = Resource("Gateway", _GATEWAY_API, _V1, "gateways")
ROUTES = tuple(
    Resource(kind, _GATEWAY_API, _V1, f"{kind.lower()}s") for kind in ("HTTPRoute", "GRPCRoute", "TLSRoute")
)
SERVICE_EXPORTS = Resource("ServiceExport", _LATTICE, _ALPHA, "serviceexports")
SERVICE_IMPORTS = Resource("ServiceImport", _LATTICE, _ALPHA, "serviceimports")
SERVICE_NETWORKS = Resource("ServiceNetwork", _LATTICE, _ALPHA, "servicenetworks", namespaced=False)
ACCESS_LOG_POLICIES = Resource("AccessLogPolicy", _LATTICE, _ALPHA, "accesslogpolicies")
AUTH_POLICIES = Resource("IAMAuthPolicy", _LATTICE, _ALPHA, "iamauthpolicies")
GROUP_POLICIES = Resource("TargetGroupPolicy", _LATTICE, _ALPHA, "targetgrouppolicies")
VPC_POLICIES = Resource("VpcAssociationPolicy", _LATTICE, _ALPHA, "vpcassociationpolicies")
COORDINATORS = Resource(
    "SpiderCoordinator", "spiderpool.spidernet.io", ("v2beta1",), "spidercoordinators", namespaced=False
)
CLUSTER_CIDRS = Resource("ClusterCIDR", "networking.x-k8s.io", _V1, "clustercidrs", namespaced=False)

BINDING_GATE = "target-health.elbv2.k8s.aws/"  # followed by the binding's name
LATTICE_GATE = f"{_LATTICE}/pod-readiness-gate"


class Kind(NamedTuple):
    resource: Resource
    service: str  # the one that plans it; empty for pods and workloads, whose gates decide
    short_names: tuple[str, ...] = ()

    def is_called(self, word: str) -> bool:
        name, _, suffix = word.lower().partition(".")
        resource = self.resource
        versioned = (f"{version}.{resource.group}".rstrip(".") for version in resource.versions)
        names = resource.kind.lower(), resource.plural, *self.short_names
        return name in names and suffix in ("", resource.group, *versioned)


KINDS = (
    Kind(PODS, "", ("po",)),
    Kind(Resource("Deployment", "apps", _V1, "deployments"), "", ("deploy",)),
    Kind(Resource("StatefulSet", "apps", _V1, "statefulsets"), "", ("sts",)),
    Kind(Resource("DaemonSet", "apps", _V1, "daemonsets"), "", ("ds",)),
    Kind(Resource("ReplicaSet", "apps", _V1, "replicasets"), "", ("rs",)),
    Kind(BINDINGS, "readiness", ("tgb",)),
    Kind(GATEWAY_CLASSES, "lattice", ("gc",)),
    Kind(GATEWAYS, "lattice", ("gtw",)),
    *(Kind(route, "lattice") for route in ROUTES),
    Kind(SERVICE_EXPORTS, "lattice"),
    Kind(SERVICE_IMPORTS, "lattice"),
    Kind(SERVICE_NETWORKS, "lattice", ("sn",)),
    Kind(ACCESS_LOG_POLICIES, "lattice", ("alp",)),
    Kind(AUTH_POLICIES, "lattice", ("iap",)),
    Kind(GROUP_POLICIES, "lattice", ("tgp",)),
    Kind(VPC_POLICIES, "lattice", ("vap",)),
    Kind(COORDINATORS, "coordinator", ("scc",)),
    Kind(NODES, "ipam", ("no",)),
    Kind(CLUSTER_CIDRS, "ipam", ("cc",)),
)


def gate_service(gate: str) -> str:
    """The service that sets a readiness gate of this type, if one does."""
    return "readiness" if gate.startswith(BINDING_GATE) else "lattice" if gate == LATTICE_GATE else ""


def parse_target(words: Sequence[str], namespace: str) -> tuple[Kind, Key]:
    """From `KIND/NAME`, `KIND NAME` or a key as the services print it, `Kind/namespace/name`."""
    word, *rest = "/".join(words).split("/")
    kind = next((each for each in KINDS if each.is_called(word)), None)
    if kind is None:
        known = ", ".join(each.resource.kind.lower() for each in KINDS)
        raise StartupError(f"cannot explain a {word[:100]!r}; the kinds are {known}")
    resource = kind.resource
    if not 1 <= len(rest) <= 1 + resource.namespaced or not all(rest):
        raise StartupError(f"name one object, as in {resource.kind.lower()}/NAME")
    key = resource.key(rest[-1], rest[0] if len(rest) == 2 else namespace)
    try:
        return kind, Key.parse(str(key))
    except ValueError:
        raise StartupError(f"{'/'.join(rest)[:300]!r} is not the name of a {resource.kind}") from None
