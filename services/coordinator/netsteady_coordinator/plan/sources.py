"""The places where ranges may be found, and what one of them said."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Source(StrEnum):
    """The values appear in the gRPC API, logs and metric labels."""

    FLAGS = "flags"
    SERVICE_CIDRS = "servicecidrs"
    KUBEADM = "kubeadm"
    CONTROLLER_MANAGER = "controller-manager"
    APISERVER = "apiserver"
    KUBE_PROXY = "kube-proxy"
    FLANNEL = "flannel"
    FLANNEL_KUBE_SYSTEM = "flannel-kube-system"
    CANAL = "canal"
    K3S = "k3s"
    CALICO_POOLS = "calico-pools"
    CALICO_V3_POOLS = "calico-v3-pools"
    CALICO_CONFIG = "calico-config"
    CILIUM_CONFIG = "cilium-config"
    CILIUM_POOLS = "cilium-pools"
    DAEMON_SETS = "daemonsets"
    CNI_DIRECTORY = "cni-directory"


class Cni(StrEnum):
    """What an agent DaemonSet runs. Where several run, the first that gives pods addresses is followed."""

    CILIUM = "cilium"
    CANAL = "canal"
    FLANNEL = "flannel"  # before Calico, which beside flannel only enforces policy
    CALICO_HOST_LOCAL = "calico with host-local IPAM"
    CALICO = "calico"
    KINDNET = "kindnet"
    AWS_VPC = "the Amazon VPC CNI"
    OVN = "OVN-Kubernetes"
    KUBE_ROUTER = "kube-router"  # late, since it also runs beside other CNIs as a Service proxy
    CALICO_POLICY = "calico for policy only"


FLANNELS = (Source.FLANNEL, Source.FLANNEL_KUBE_SYSTEM, Source.CANAL)

# Best first. The first with a valid entry wins, and no two are ever merged.
POD_RANGE_SOURCES = (
    Source.FLAGS,
    Source.KUBEADM,
    Source.CONTROLLER_MANAGER,
    Source.KUBE_PROXY,
    *FLANNELS,
    Source.K3S,
)
SERVICE_RANGE_SOURCES = (
    Source.FLAGS,
    Source.SERVICE_CIDRS,
    Source.KUBEADM,
    Source.CONTROLLER_MANAGER,
    Source.APISERVER,
    Source.K3S,
)


@dataclass(frozen=True, slots=True)
class Failure:
    """A source could not be read, so it may hold anything."""

    reason: str  # for the status, so the same however the read failed
    cause: str
    pending: bool = False  # nothing has failed yet: its list has not come in


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    place: str = ""  # for people, such as "ConfigMap kube-system/kubeadm-config"
    failure: Failure | None = None
    served: bool = True
    objects: tuple[str, ...] = ()  # the names of those that count; with none, the source is absent
    pods: tuple[str, ...] = ()
    services: tuple[str, ...] = ()
    mode: str = ""  # Cilium's IPAM mode, or the podCIDRType that a CNI file stands for
    problems: tuple[str, ...] = ()  # what was passed over, and why
    version: str = ""  # of its API, as served
    cnis: Mapping[Cni, str] = field(default_factory=dict)  # the namespace of each agent that runs
    unused: tuple[str, ...] = ()  # ranges that the source lists, but from which no pod gets an address
    assigns: bool = True  # False for a chained Cilium, and for servers with no flannel built in
    quirks: tuple[str, ...] = ()  # clauses: where spiderpool reads the source differently


# Has every source, except that the CNI directory is there only if one is configured.
Readings = Mapping[Source, Reading]
