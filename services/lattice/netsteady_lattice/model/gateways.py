"""GatewayClasses and Gateways, and the Namespaces whose labels their listeners select."""

from typing import Any

from msgspec import field

from netsteady.model.objects import Json, LifecycleMeta, Meta, Model, Object
from netsteady.model.selectors import LabelSelector
from netsteady_lattice.model import (
    FINALIZERS,
    GATEWAY_API,
    GATEWAYS,
    Conditions,
    Managed,
    Reference,
)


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


class SecretRef(Reference, frozen=True):
    kind: str = "Secret"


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


class Gateway(Managed, frozen=True):
    resource, finalizer = GATEWAYS, FINALIZERS["Gateway"]

    spec: GatewaySpec = GatewaySpec()
    status: GatewayStatus = GatewayStatus()


class NamespaceMeta(Meta, frozen=True):
    labels: dict[str, str] = {}


class Namespace(Object, frozen=True):
    metadata: NamespaceMeta = field(default_factory=NamespaceMeta)
