"""The fields of Nodes, ClusterCIDRs and ServiceCIDRs that ipam reads."""

from msgspec import field

from netsteady.model.objects import LifecycleMeta, Meta, Model, Object
from netsteady.model.resources import Resource
from netsteady.model.selectors import Requirement

CLUSTER_CIDRS = Resource("ClusterCIDR", "networking.x-k8s.io", ("v1",), "clustercidrs", namespaced=False)
FINALIZER = "networking.x-k8s.io/cluster-cidr-finalizer"
FENCE_ANNOTATION = "netsteady.io/ipam-fence"


class NodeAnnotations(Model, frozen=True):
    # With an external cloud provider, the kubelet sets this before the status has any address.
    provided_ips: str = field(default="", name="alpha.kubernetes.io/provided-node-ip")


class NodeMeta(Meta, frozen=True):
    annotations: NodeAnnotations = NodeAnnotations()
    creation_timestamp: str = ""
    labels: dict[str, str] = {}
    deletion_timestamp: str | None = None


class NodeSpec(Model, frozen=True):
    pod_cidr: str = field(default="", name="podCIDR")
    pod_cidrs: tuple[str, ...] | None = field(default=None, name="podCIDRs")


class NodeAddress(Model, frozen=True):
    type: str = ""
    address: str = ""


class NodeStatus(Model, frozen=True):
    addresses: tuple[NodeAddress, ...] | None = None


class Node(Object, frozen=True):
    metadata: NodeMeta = field(default_factory=NodeMeta)
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def ips(self) -> list[str]:
        """The node's own IP addresses."""
        listed = [entry.address for entry in self.status.addresses or () if entry.type.endswith("IP")]
        return listed + self.metadata.annotations.provided_ips.replace(",", " ").split()

    @property
    def cidrs(self) -> tuple[str, ...]:
        return self.spec.pod_cidrs or ((self.spec.pod_cidr,) if self.spec.pod_cidr else ())


class SelectorTerm(Model, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Model, frozen=True):
    node_selector_terms: tuple[SelectorTerm, ...] = ()


class ClusterCidrSpec(Model, frozen=True):
    per_node_host_bits: int | None = None
    ipv4: str = ""
    ipv6: str = ""
    node_selector: NodeSelector | None = None


class ClusterCidr(Object, frozen=True):
    metadata: LifecycleMeta = LifecycleMeta()
    spec: ClusterCidrSpec | None = None


class ServiceCidrSpec(Model, frozen=True):
    cidrs: tuple[str, ...] | None = None


class ServiceCidr(Object, frozen=True):
    spec: ServiceCidrSpec = ServiceCidrSpec()
