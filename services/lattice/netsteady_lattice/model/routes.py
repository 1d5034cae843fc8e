"""The three kinds of route, the grants that their references need, and their DNS records."""

from typing import Any

import msgspec
from msgspec import field

from netsteady.model.keys import Key
from netsteady.model.objects import Json, Meta, Model, Object
from netsteady.model.resources import Resource
from netsteady_lattice import model
from netsteady_lattice.model import GATEWAY_API, AnnotatedMeta, Reference


class ParentRef(Model, frozen=True):
    group: str = GATEWAY_API
    kind: str = "Gateway"
    namespace: str | None = None
    name: str = ""
    section_name: str | None = None
    port: int | None = None


class Filter(Model, frozen=True):
    type: str = ""
    extension_ref: Reference | None = None


class BackendRef(Reference, frozen=True):
    kind: str = "Service"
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
        return model.ROUTES[self.kind]

    @property
    def finalizer(self) -> str:
        return model.FINALIZERS[self.kind]

    @property
    def our_statuses(self) -> list[Json]:
        return [one for one in self.parent_statuses if one.get("controllerName") == model.CONTROLLER_NAME]

    @property
    def all_conditions(self) -> list[Json]:
        """Those that we, or the controller that we replace, have given it."""
        return [condition for parent in self.our_statuses for condition in parent.get("conditions") or ()]

    @property
    def conditions(self) -> list[Json]:
        """The Accepted ones, one for each parent."""
        return [condition for condition in self.all_conditions if condition.get("type") == "Accepted"]

    @property
    def moved(self) -> bool:
        """Whether it asks for its service to leave the old form."""
        return self.metadata.annotations.get(model.MATCHING, "").strip() == model.GATEWAY_API_MATCHING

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
        return model.GATEWAYS.key(parent.name, parent.namespace or self.metadata.namespace)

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


def _parents_only(spec: Any) -> RouteSpec:
    try:
        return msgspec.convert({"parentRefs": spec["parentRefs"]}, RouteSpec)
    except (msgspec.ValidationError, KeyError, TypeError):
        return RouteSpec()


class GrantSpec(Model, frozen=True):
    sources: tuple[Reference, ...] = field(default=(), name="from")
    to: tuple[Reference, ...] = ()


class ReferenceGrant(Object, frozen=True):
    spec: GrantSpec = GrantSpec()

    def allows(self, asker: Key, target: Key, groups: tuple[str, ...]) -> bool:
        """`groups` are the spellings of the target's API group."""
        source = Reference(GATEWAY_API, asker.kind, asker.namespace)
        named = (to for to in self.spec.to if to.group in groups and to.name in ("", target.name))
        here = self.metadata.namespace == target.namespace and source in self.spec.sources
        return here and any(to.kind == target.kind for to in named)


class OwnerReference(Model, frozen=True):
    uid: str = ""


class OwnedMeta(Meta, frozen=True):
    owner_references: tuple[OwnerReference, ...] = ()


class DnsSpec(Model, frozen=True):
    endpoints: tuple[Json, ...] = ()


class DnsEndpoint(Object, frozen=True):
    metadata: OwnedMeta = OwnedMeta()
    spec: DnsSpec = DnsSpec()
