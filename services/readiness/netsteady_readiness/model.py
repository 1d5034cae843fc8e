"""The fields that readiness reads. The feed carries only the fields declared here."""

from typing import NamedTuple

from msgspec import field

from netsteady.model import pods
from netsteady.model.endpoints import Endpoint, EndpointConditions, EndpointSlice, SlicePort, TargetRef
from netsteady.model.keys import Key
from netsteady.model.objects import Json, LifecycleMeta, Meta, Model, Object
from netsteady.model.resources import SERVICES, Resource
from netsteady.model.selectors import LabelSelector
from netsteady.plan import Role

BINDINGS = Resource("TargetGroupBinding", "elbv2.k8s.aws", ("v1beta1",), "targetgroupbindings")
ENDPOINTS = Resource("Endpoints", "", ("v1",), "endpoints")

FINALIZER = "elbv2.k8s.aws/resources"
# Added with --beside-upstream, so that FINALIZER can be removed first. While FINALIZER is there,
# aws-load-balancer-controller keeps retrying a cleanup that IAM denies.
OWN_FINALIZER = "netsteady.io/resources"
TAKING_OVER = "TakingOver"  # condition type: a new or edited binding keeps the targets that it found
GATE_PREFIX = "target-health.elbv2.k8s.aws/"
INJECT_LABEL = "elbv2.k8s.aws/pod-readiness-gate-inject"
CLUSTER_TAG = "kubernetes.io/cluster/"  # followed by the cluster's name
QUIC_PROTOCOLS = ("QUIC", "TCP_QUIC")
NAMED_BINDINGS = "netsteady.io/target-group-bindings"
STANDBY = "netsteady.io/standby"


class Annotations(Model, frozen=True):
    """Of a binding or its Service."""

    standby: str = field(default="", name=STANDBY)


class BindingMeta(LifecycleMeta, frozen=True):
    annotations: Annotations = Annotations()


class ServiceMeta(Meta, frozen=True):
    annotations: Annotations = Annotations()


class ServiceRef(Model, frozen=True):
    name: str = ""
    port: int | str = 0


class IpBlock(Model, frozen=True):
    cidr: str = ""


class SourceGroup(Model, frozen=True):
    group_id: str = field(default="", name="groupID")


class Peer(Model, frozen=True):
    ip_block: IpBlock | None = None
    security_group: SourceGroup | None = None


class IngressPort(Model, frozen=True):
    protocol: str | None = None
    port: int | str | None = None


class Ingress(Model, frozen=True):
    peers: tuple[Peer, ...] | None = field(default=None, name="from")
    ports: tuple[IngressPort, ...] | None = None


class Networking(Model, frozen=True):
    ingress: tuple[Ingress, ...] | None = None


class BindingSpec(Model, frozen=True):
    service_ref: ServiceRef = ServiceRef()
    arn: str = field(default="", name="targetGroupARN")
    target_group_name: str = ""
    target_type: str = ""
    ip_address_type: str = ""
    target_group_protocol: str = ""
    vpc_id: str = field(default="", name="vpcID")
    node_selector: LabelSelector | None = None
    shared: bool = field(default=False, name="multiClusterTargetGroup")
    iam_role_arn_to_assume: str = ""
    assume_role_external_id: str = ""
    networking: Networking | None = None

    @property
    def role(self) -> Role | None:
        arn = self.iam_role_arn_to_assume
        return Role(arn, self.assume_role_external_id) if arn else None

    @property
    def group_name(self) -> str:
        return self.arn.partition("/")[2].partition("/")[0] or self.arn

    @property
    def ingress(self) -> tuple[Ingress, ...]:
        return (self.networking and self.networking.ingress) or ()


class BindingStatus(Model, frozen=True):
    observed_generation: int | None = None
    conditions: list[Json] | None = None

    def condition(self, kind: str) -> Json:
        return next((found for found in self.conditions or () if found.get("type") == kind), {})


class Version(NamedTuple):
    """Changes when a binding is edited, marked for deletion or recreated, but not with its status."""

    uid: str
    generation: int


class Binding(Object, frozen=True):
    metadata: BindingMeta = BindingMeta()
    spec: BindingSpec = BindingSpec()
    status: BindingStatus = BindingStatus()

    @property
    def key(self) -> Key:
        return BINDINGS.key(self.metadata.name, self.metadata.namespace)

    @property
    def version(self) -> Version:
        return Version(self.metadata.uid, self.metadata.generation)

    @property
    def gate(self) -> str:
        return GATE_PREFIX + self.metadata.name

    @property
    def service_name(self) -> str:
        """As messages spell it."""
        return f"{self.metadata.namespace}/{self.spec.service_ref.name}"

    @property
    def service_key(self) -> Key:
        return SERVICES.key(self.spec.service_ref.name, self.metadata.namespace)

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def finalized(self) -> bool:
        """Whether it carries a finalizer of ours."""
        return FINALIZER in self.metadata.finalizers or OWN_FINALIZER in self.metadata.finalizers

    @property
    def taking_over(self) -> bool:
        """Whether the binding is new or edited, so its group may hold targets that it did not register."""
        noted = bool(self.status.condition(TAKING_OVER))
        return noted or self.status.observed_generation != self.metadata.generation

    @property
    def abandoned(self) -> bool:
        """Whether it is being deleted and only other controllers' finalizers remain."""
        return self.deleting and not self.finalized


class ServicePort(Model, frozen=True):
    name: str = ""
    port: int = 0
    node_port: int = 0
    protocol: str = "TCP"


class ServiceSpec(Model, frozen=True):
    type: str = ""
    ports: tuple[ServicePort, ...] = ()
    selector: dict[str, str] = {}
    publish_not_ready_addresses: bool = False
    external_traffic_policy: str = ""
    health_check_node_port: int = 0

    @property
    def checks_local_pods(self) -> bool:
        """Whether a node's health checks go to the node port, which only that node's pods answer."""
        return self.external_traffic_policy == "Local" and not self.health_check_node_port


class Service(Object, frozen=True):
    metadata: ServiceMeta = ServiceMeta()
    spec: ServiceSpec = field(default_factory=ServiceSpec)

    def ports(self, reference: int | str) -> list[ServicePort]:
        """The ports with this name or number. One number may match a port of each protocol."""
        return [port for port in self.spec.ports if reference in (port.port, port.name)]


class EndpointAddress(Model, frozen=True):
    ip: str = ""
    target_ref: TargetRef | None = None


class EndpointSubset(Model, frozen=True):
    addresses: tuple[EndpointAddress, ...] = ()
    not_ready_addresses: tuple[EndpointAddress, ...] = ()
    ports: tuple[SlicePort, ...] = ()


class Endpoints(Object, frozen=True):
    subsets: tuple[EndpointSubset, ...] | None = None

    def as_slices(self) -> list[EndpointSlice]:
        """The subsets as EndpointSlices. Their empty `address_type` means both IP families."""
        return [
            EndpointSlice(
                ports=subset.ports,
                endpoints=tuple(
                    Endpoint((address.ip,), EndpointConditions(ready=ready), address.target_ref)
                    for ready, listed in ((True, subset.addresses), (False, subset.not_ready_addresses))
                    for address in listed
                ),
            )
            for subset in self.subsets or ()
        ]


class PodAnnotations(pods.PodAnnotations, frozen=True):
    branch_interfaces: str = field(default="", name="vpc.amazonaws.com/pod-eni")
    quic_containers: str | None = field(
        default=None, name="service.beta.kubernetes.io/aws-load-balancer-quic-enabled-containers"
    )


class PodMeta(pods.PodMeta, frozen=True):
    annotations: PodAnnotations = PodAnnotations()


class ContainerPort(Model, frozen=True):
    name: str = ""
    container_port: int = 0


class Container(pods.Container, frozen=True):
    ports: tuple[ContainerPort, ...] = ()


class InitContainer(Model, frozen=True):
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""


class PodSpec(pods.PodSpec, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[InitContainer, ...] = ()


class Pod(pods.Pod, frozen=True):
    metadata: PodMeta = PodMeta()
    spec: PodSpec = PodSpec()

    @property
    def gates(self) -> list[str]:
        """The pod's readiness gates that belong to bindings."""
        return [gate for gate in self.all_gates if gate.startswith(GATE_PREFIX)]

    def binding_of(self, gate: str) -> Key:
        return BINDINGS.key(gate.removeprefix(GATE_PREFIX), self.metadata.namespace)

    def named_port(self, name: str) -> int | None:
        ports = [port for container in self.spec.containers for port in container.ports]
        ports += [port for c in self.spec.init_containers if c.restart_policy == "Always" for port in c.ports]
        return next((port.container_port for port in ports if port.name == name), None)


class Variable(Model, frozen=True):
    name: str = ""
    value: str = ""


class ContainerWithEnv(InitContainer, frozen=True):
    env: tuple[Variable, ...] = ()


class PodSpecWithEnv(Model, frozen=True):
    containers: tuple[ContainerWithEnv, ...] = ()
    init_containers: tuple[ContainerWithEnv, ...] = ()


class PodWithEnv(Object, frozen=True):
    """Read directly and never cached: environment variables are large and may hold secrets."""

    spec: PodSpecWithEnv = PodSpecWithEnv()


class LabelledMeta(Meta, frozen=True):
    labels: dict[str, str] = {}


class Taint(Model, frozen=True):
    key: str = ""
    effect: str = ""


class NodeSpec(Model, frozen=True):
    provider_id: str = field(default="", name="providerID")
    taints: tuple[Taint, ...] = ()


class NodeCondition(Model, frozen=True):
    type: str = ""
    status: str = ""


class NodeAddress(Model, frozen=True):
    type: str = ""
    address: str = ""


class NodeStatus(Model, frozen=True):
    conditions: tuple[NodeCondition, ...] = ()
    addresses: tuple[NodeAddress, ...] = ()


class Node(Object, frozen=True):
    metadata: LabelledMeta = field(default_factory=LabelledMeta)
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> str:
        return next(
            (condition.status for condition in self.status.conditions if condition.type == "Ready"), ""
        )

    @property
    def instance(self) -> str:
        """The id of its EC2 instance, if it is one."""
        last = self.spec.provider_id.rpartition("/")[2]
        return last if last.startswith("i-") else ""


class LedgerData(Model, frozen=True):
    targets: str = ""


class Ledger(Object, frozen=True):
    """The ConfigMap that says which targets of a shared group are this binding's."""

    data: LedgerData = LedgerData()

    @property
    def names(self) -> frozenset[str]:
        return frozenset(filter(None, map(str.strip, self.data.targets.split(","))))
