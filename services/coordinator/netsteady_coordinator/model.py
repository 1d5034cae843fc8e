"""The fields that the coordinator reads. The gateway sends it nothing else."""

from typing import Any, Final

from msgspec import field

from netsteady.model.objects import LifecycleMeta, Meta, Model, Object
from netsteady.model.resources import Resource

COORDINATORS = Resource(
    "SpiderCoordinator", "spiderpool.spidernet.io", ("v2beta1",), "spidercoordinators", namespaced=False
)
DAEMON_SETS = Resource("DaemonSet", "apps", ("v1",), "daemonsets")
CALICO_POOLS = Resource("IPPool", "crd.projectcalico.org", ("v1",), "ippools", namespaced=False)
CALICO_V3_POOLS = Resource("IPPool", "projectcalico.org", ("v3",), "ippools", namespaced=False)
CILIUM_POOLS = Resource("CiliumPodIPPool", "cilium.io", ("v2alpha1",), "ciliumpodippools", namespaced=False)

SYNCED: Final = "Synced"
NOT_READY: Final = "NotReady"


class Aged(Object, frozen=True):
    metadata: LifecycleMeta = LifecycleMeta()


class Status(Model, frozen=True):
    """None means that a list is absent. spiderpool's agent treats that differently from empty."""

    phase: str | None = None
    reason: str | None = None
    pods: tuple[str, ...] | None = field(default=None, name="overlayPodCIDR")
    services: tuple[str, ...] | None = field(default=None, name="serviceCIDR")


class CoordinatorSpec(Model, frozen=True):
    pod_cidr_type: str | None = field(default=None, name="podCIDRType")
    hijacked: tuple[Any, ...] | None = field(default=None, name="hijackCIDR")


class Coordinator(Aged, frozen=True):
    spec: CoordinatorSpec = CoordinatorSpec()
    status: Status = Status()

    @property
    def pod_cidr_type(self) -> str:
        return self.spec.pod_cidr_type or "auto"


class CidrList(Model, frozen=True):
    cidrs: tuple[Any, ...] | None = None  # Any, so that one mistyped entry does not spoil the rest


class ServiceCidr(Aged, frozen=True):
    spec: CidrList = CidrList()


class CalicoPoolSpec(Model, frozen=True):
    cidr: Any = ""
    disabled: bool | None = None
    allowed_uses: tuple[str, ...] | None = None


class CalicoPool(Aged, frozen=True):
    spec: CalicoPoolSpec = CalicoPoolSpec()


class CiliumPoolSpec(Model, frozen=True):
    ipv4: CidrList | None = None
    ipv6: CidrList | None = None


class CiliumPool(Aged, frozen=True):
    spec: CiliumPoolSpec = CiliumPoolSpec()


class Container(Model, frozen=True):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class PodSpec(Model, frozen=True):
    containers: tuple[Container, ...] = ()


class Pod(Aged, frozen=True):
    spec: PodSpec = PodSpec()


class AppLabels(Model, frozen=True):
    k8s_app: str = field(default="", name="k8s-app")
    app: str = ""


class TemplateMeta(Model, frozen=True):
    labels: AppLabels = AppLabels()


class EnvVar(Model, frozen=True):
    name: str = ""
    value: str = ""


class AgentContainer(Model, frozen=True):
    env: tuple[EnvVar, ...] = ()


class AgentSpec(Model, frozen=True):
    host_network: bool = False
    containers: tuple[AgentContainer, ...] = ()


class PodTemplate(Model, frozen=True):
    metadata: TemplateMeta = TemplateMeta()
    spec: AgentSpec = AgentSpec()


class DaemonSetSpec(Model, frozen=True):
    template: PodTemplate = PodTemplate()


class DaemonSetStatus(Model, frozen=True):
    desired_number_scheduled: int | None = None  # None in a manifest that has yet to be applied
    current_number_scheduled: int = 0


class DaemonSet(Aged, frozen=True):
    spec: DaemonSetSpec = DaemonSetSpec()
    status: DaemonSetStatus = DaemonSetStatus()


class NodeAnnotations(Model, frozen=True):
    k3s_args: str = field(default="", name="k3s.io/node-args")
    rke2_args: str = field(default="", name="rke2.io/node-args")


class NodeMeta(Meta, frozen=True):
    annotations: NodeAnnotations = NodeAnnotations()


class Node(Object, frozen=True):
    metadata: NodeMeta = NodeMeta()


class ConfigData(Model, frozen=True):
    """The keys of every ConfigMap that is read. Each is watched by name, and has only its own."""

    kubeadm: str = field(default="", name="ClusterConfiguration")
    kube_proxy: str = field(default="", name="config.conf")
    flannel: str = field(default="", name="net-conf.json")
    # The rest are Cilium's.
    ipam: str = ""
    ipv4: str = field(default="", name="cluster-pool-ipv4-cidr")
    ipv6: str = field(default="", name="cluster-pool-ipv6-cidr")
    enable_ipv4: str = field(default="", name="enable-ipv4")
    enable_ipv6: str = field(default="", name="enable-ipv6")
    chaining_mode: str = field(default="", name="cni-chaining-mode")
    chaining_target: str = field(default="", name="cni-chaining-target")


class ConfigMap(Object, frozen=True):
    data: ConfigData = ConfigData()
