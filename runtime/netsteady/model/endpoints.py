"""EndpointSlices, as both load-balancing services read them."""

import ipaddress

from msgspec import field

from netsteady.model.keys import Key
from netsteady.model.objects import Meta, Model, Object
from netsteady.model.resources import PODS


def parse_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """The API server lets through some that do not parse, such as those with leading zeros."""
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def canonical(address: str) -> str:
    """An IPv6 address has many spellings, and Kubernetes and AWS need not pick the same one."""
    return str(parse_address(address) or address) if ":" in address else address


class SliceLabels(Model, frozen=True):
    service_name: str = field(default="", name="kubernetes.io/service-name")


class SliceMeta(Meta, frozen=True):
    labels: SliceLabels = SliceLabels()


class SlicePort(Model, frozen=True):
    name: str | None = None
    port: int | None = None


class EndpointConditions(Model, frozen=True):
    ready: bool | None = None  # unset means ready
    terminating: bool | None = None
    serving: bool | None = None  # follows the pod even where publishNotReadyAddresses forces `ready`


class TargetRef(Model, frozen=True):
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class Endpoint(Model, frozen=True):
    addresses: tuple[str, ...] = ()
    conditions: EndpointConditions = EndpointConditions()
    target_ref: TargetRef | None = None
    node_name: str = ""

    def pod(self, namespace: str) -> Key | None:
        """The pod behind it, if it has one and an address. `namespace` is its Service's."""
        reference = self.target_ref
        if reference is None or reference.kind != "Pod" or not self.addresses:
            return None
        return PODS.key(reference.name, reference.namespace or namespace)


class EndpointSlice(Object, frozen=True):
    metadata: SliceMeta = SliceMeta()
    address_type: str = ""
    ports: tuple[SlicePort, ...] | None = None
    endpoints: tuple[Endpoint, ...] | None = None

    @property
    def service(self) -> tuple[str, str]:
        """The namespace and name of the Service that this slice belongs to."""
        return self.metadata.namespace, self.metadata.labels.service_name

    def ports_for(self, service_port_name: str) -> list[int]:
        """The pods' ports behind one Service port. An unnamed Service port takes them all."""
        fitting = (port for port in self.ports or () if service_port_name in ("", port.name))
        return [endpoint_port.port for endpoint_port in fitting if endpoint_port.port is not None]
