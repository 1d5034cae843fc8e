"""ipam's flags. node-ipam-controller's names and variables work too."""

from dataclasses import dataclass

from netsteady.base.flags import Address, address, comma_list, flag, inherited, one_of
from netsteady.base.settings import ServiceSettings as Base
from netsteady_ipam.plan.addresses import Cidr, parse_cidr


def cidr_list(text: str) -> tuple[Cidr, ...]:
    return tuple(map(parse_cidr, comma_list(text)))


@dataclass(frozen=True, kw_only=True)
class Settings(Base):
    """Give each Node its pod CIDRs from the ClusterCIDRs that select it."""

    service_ranges: tuple[Cidr, ...] = flag(
        "--service-cluster-ip-range",
        parse=cidr_list,
        help="comma-separated Service ranges that no ServiceCIDR lists; no node gets a block in one",
    )
    kubeconfig: str = inherited(Base, "kubeconfig", env=["IPAM_KUBECONFIG"])
    apiserver: str = inherited(Base, "apiserver", env=["IPAM_API_SERVER_URL"])
    listen: Address = inherited(Base, "listen", default=":9440")
    metrics_listen: Address = inherited(
        Base, "metrics_listen", "--webserver-bind-address", env=["IPAM_WEBSERVER_BIND_ADDR"], default=":9441"
    )
    probe_listen: Address | None = flag(
        "--probe-listen",
        "--health-probe-address",
        parse=lambda text: address(text) if text else None,
        env=["IPAM_HEALTH_PROBE_ADDR"],
        help="a second address for /metrics, /healthz and /readyz",
    )
    leader_elect: bool = inherited(
        Base, "leader_elect", "--enable-leader-election", env=["IPAM_ENABLE_LEADER_ELECTION"]
    )
    lease_namespace: str = inherited(
        Base, "lease_namespace", "--leader-elect-namespace", env=["IPAM_LEADER_ELECT_NAMESPACE"]
    )
    lease_name: str = inherited(
        Base,
        "lease_name",
        "--leader-elect-resource-name",
        env=["IPAM_RESOURCE_NAME"],
        default="node-ipam-controller",
    )
    lease_identity: str = inherited(Base, "lease_identity", env=["IPAM_LEADER_ELECT_ID"])
    lease_duration: float = inherited(Base, "lease_duration", env=["IPAM_LEASE_DURATION"])
    renew_deadline: float = inherited(Base, "renew_deadline", env=["IPAM_RENEW_DEADLINE"])
    retry_period: float = inherited(Base, "retry_period", env=["IPAM_LEADER_ELECT_RETRY_PERIOD"])
    lock_kind: str = flag(
        "--leader-elect-resource-lock",
        parse=one_of("leases"),
        default="leases",
        env=["IPAM_RESOURCE_LOCK_NAME"],
        help="kind of lock; there is no other",
    )
