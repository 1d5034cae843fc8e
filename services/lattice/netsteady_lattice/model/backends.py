"""What a route can forward to: Services, and their exports and imports."""

from msgspec import field

from netsteady.model.keys import Key
from netsteady.model.objects import LifecycleMeta, Model, Object
from netsteady_lattice.model import FINALIZERS, SERVICE_EXPORTS, AnnotatedMeta, Managed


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


class ServiceExport(Managed, frozen=True):
    resource, finalizer = SERVICE_EXPORTS, FINALIZERS["ServiceExport"]

    spec: ExportSpec = ExportSpec()

    @property
    def federated(self) -> bool:
        return self.metadata.note("federation") == "amazon-vpc-lattice"

    @property
    def service_key(self) -> Key:
        name = (self.metadata.note("service-name") or "").strip() or self.metadata.name
        return Key("Service", self.metadata.namespace, name)


class ServiceImport(Object, frozen=True):
    metadata: AnnotatedMeta = field(default_factory=AnnotatedMeta)
