"""What each backendRef stands for: a group of our own, an imported one, or a problem."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from netsteady.model.keys import Key
from netsteady.plan import Problem
from netsteady_lattice.model import EXPORTS, GROUP
from netsteady_lattice.model.backends import Service, ServiceImport
from netsteady_lattice.model.gateways import Gateway
from netsteady_lattice.model.policies import TargetGroupSpec
from netsteady_lattice.model.routes import BackendRef, ReferenceGrant, Route
from netsteady_lattice.plan.builder import RemovalCause
from netsteady_lattice.plan.matches import Match
from netsteady_lattice.plan.names import is_arn
from netsteady_lattice.plan.observed import ObservedService, Parts
from netsteady_lattice.plan.specs import GroupSpec

DEFAULT_RULE_QUOTA = 10
REFUSED = "FilterNotApplied"  # the reason of a placeholder backend, whose rule answers 500


@dataclass(frozen=True, slots=True, kw_only=True)
class Surroundings:
    """The objects that one route refers to. What does not exist is missing from its mapping."""

    gateways: Mapping[Key, Gateway] = field(default_factory=dict)  # only ours
    namespace_labels: Mapping[str, str] = field(default_factory=dict)
    services: Mapping[Key, Service] = field(default_factory=dict)
    imports: Mapping[Key, ServiceImport] = field(default_factory=dict)
    grants: Sequence[ReferenceGrant] = ()
    policies: Mapping[Key, TargetGroupSpec] = field(default_factory=dict)  # by Service
    # Services that get this route's traffic through a group of the upstream controller's, or its replacement.
    inherited: Set[Key] = frozenset()
    absent: tuple[Key, ...] = ()  # Gateways and classes that might make a parent ours
    # The backends that each rule forwards to, of the rules that have only inherited groups.
    inherited_rules: Mapping[Match, Set[str]] = field(default_factory=dict)
    hostname_served: bool = False  # by another route of ours that has backends
    networks: Mapping[Key, str] = field(default_factory=dict)  # by Gateway, if named differently
    unique_names: bool = False
    rule_quota: int = DEFAULT_RULE_QUOTA
    service: ObservedService | None = None
    observed: Parts | None = None  # of that service, if they have been read
    old_form: bool = False  # it keeps the answers that it was made with


@dataclass(frozen=True, slots=True)
class ImportSpec:
    """How to find an imported group: by `arn`, or else by the rest."""

    key: Key
    export: Key
    port: int = 0
    vpc: str = ""
    cluster: str = ""
    arn: str = ""
    welcome: tuple[str, ...] = ()  # clusters that may join later, or "all"


@dataclass(frozen=True, slots=True)
class Backend:
    name: str  # for people
    weight: int
    source: GroupSpec | ImportSpec | Problem
    warnings: tuple[str, ...] = ()
    removal: RemovalCause = RemovalCause()  # why it is invalid


def backend_for(route: Route, ref: BackendRef, around: Surroundings) -> Backend:
    key, weight = route.backend_key(ref), max(0, ref.weight)
    miscast = ref.kind == "Service" and ref.group != ""
    # The upstream controller ignores the ref's group, so a backend that it served must go on being served.
    if key is None or (miscast and ref.group != "core" and key not in around.inherited):
        name = f"{ref.kind}.{ref.group}".rstrip(".") + f"/{ref.name}"
        cause = f"{name} is neither a Service nor a ServiceImport"
        problem = Problem("InvalidKind", ref.kind, "Refer to one of those two kinds.", cause)
        return Backend(name, weight, problem)
    warnings = []
    if miscast:
        warnings.append(f'The backendRef to {key} has the group {ref.group!r}, but should have "".')
    if ungranted := key.namespace != route.metadata.namespace and not _granted(route, key, around.grants):
        remedy = f"Add a ReferenceGrant in {key.namespace} for {route.kind}s from {route.metadata.namespace}."
        if key not in around.inherited:
            cause = f"no ReferenceGrant in {key.namespace} allows their backends there"
            removal = RemovalCause(cause, (Key("ReferenceGrant", key.namespace, ""),), revoked=True)
            problem = Problem("RefNotPermitted", f"no grant covers {key}", remedy)
            return Backend(str(key), weight, problem, (), removal)
        warnings.append(f"{key} has no grant, and is served only because it was inherited. {remedy}")
    source: GroupSpec | ImportSpec | Problem
    removal = RemovalCause()
    # Its finalizer goes at once, and `plan` must foresee that.
    if key in around.imports and not around.imports[key].metadata.deletion_timestamp:
        source = _imported(key, around.imports[key], ref.port)
        removal = RemovalCause(f"{key} leads to no target group")
    elif key not in around.services:
        source = not_found(key, f"{key} does not exist", f"Create {key}, or correct the backendRef.")
        removal = RemovalCause(absent=(key,) if key.name else ())  # deleting it was approval enough
    elif not (address_type := _address_type(around.services[key], around.old_form)):
        message = f"{key} must have exactly one IP family, so it cannot be dual-stack or ExternalName"
        source = Problem("UnsupportedValue", message, "Refer to a single-stack Service.")
        removal = RemovalCause(f"{key} does not have exactly one IP family")
    elif ref.port and ref.port not in (port.port for port in around.services[key].tcp_ports):
        message = f"{key} has no TCP port {ref.port}"
        source, removal = (
            not_found(key, message, "Refer to one of the Service's ports."),
            RemovalCause(message),
        )
    else:
        policy = around.policies.get(key, TargetGroupSpec())
        if policy.protocol == "TCP" and route.kind != "TLSRoute":
            warnings.append(f"The TargetGroupPolicy of {key} asks for TCP, which only a TLSRoute can use.")
            policy = TargetGroupSpec()
        protocol, version = _protocol(route.kind, policy)
        source = GroupSpec(
            owner=route.key,
            service=key,
            service_ports=(ref.port,) if ref.port else (),
            protocol=protocol,
            version=version,
            address_type=address_type,
            health_overrides=policy.health_check.to_api(),
            inherited=ungranted or (miscast and ref.group != "core"),
        )
    return Backend(str(key), weight, source, tuple(warnings), removal)


def _address_type(service: Service, old_form: bool) -> str:
    return "" if old_form and len(service.spec.ip_families) > 1 else service.address_type


def not_found(key: Key, cause: str, remedy: str) -> Problem:
    return Problem("BackendNotFound", f"backendRef name: {key.name}", remedy, cause)


def _protocol(kind: str, policy: TargetGroupSpec) -> tuple[str, str]:
    if kind == "TLSRoute":
        return "TCP", ""
    return policy.protocol or "HTTP", "GRPC" if kind == "GRPCRoute" else policy.protocol_version or "HTTP1"


def _granted(route: Route, backend: Key, grants: Sequence[ReferenceGrant]) -> bool:
    groups = ("", "core") if backend.kind == "Service" else ("", GROUP, "multicluster.x-k8s.io")
    return any(grant.allows(route.key, backend, groups) for grant in grants)


def _imported(key: Key, imported: ServiceImport, port: int) -> ImportSpec | Problem:
    names = ("export-name", "aws-vpc", "aws-eks-cluster-name", "target-group-arn")
    export, vpc, cluster, arn = ((imported.metadata.note(name) or "").strip() for name in names)
    if arn and (export or vpc or cluster):
        message = f"{key} has target-group-arn beside export-name, aws-vpc or aws-eks-cluster-name"
        return Problem("ConflictingServiceImportAnnotations", message, "Keep the ARN, or the others.")
    if arn and not is_arn(arn, "targetgroup/tg"):
        message = f"{arn[:200]!r} on {key} is not the ARN of a VPC Lattice target group"
        return Problem("InvalidExternalTargetGroup", message, "Correct the target-group-arn annotation.")
    welcome = tuple(imported.metadata.annotations.get(EXPORTS, "").replace(",", " ").split())
    exported = Key("ServiceExport", key.namespace, export or key.name)
    return ImportSpec(key, exported, port, vpc, cluster, arn, welcome)
