"""Flags and variables of the lattice service."""

from dataclasses import dataclass

from netsteady.aws.budget import Limit, limits
from netsteady.base.flags import Address, boolean, duration, flag, inherited, integer, one_of
from netsteady.base.settings import LoadBalancerSettings

_UPSTREAM_CERT_DIR = "/etc/webhook-cert"
_SHORTEST_RESYNC = 60


def _resync_seconds(text: str) -> int:
    if 0 < (seconds := integer()(text)) < _SHORTEST_RESYNC:
        raise ValueError(f"use 0 to turn it off, or at least {_SHORTEST_RESYNC}")
    return seconds


def _status_code(text: str) -> int:
    return int(one_of("404", "500")(text))


@dataclass(frozen=True, kw_only=True)
class Settings(LoadBalancerSettings):
    """Keep VPC Lattice in step with Gateway API routes."""

    listen: Address = inherited(LoadBalancerSettings, "listen", default=":9420")
    metrics_listen: Address = inherited(
        LoadBalancerSettings, "metrics_listen", "--metrics-bind-address", default=":9421"
    )
    probe_listen: Address | None = inherited(
        LoadBalancerSettings, "probe_listen", "--health-probe-bind-address"
    )
    log_level: str = inherited(LoadBalancerSettings, "log_level", env=["LOG_LEVEL"])
    lease_name: str = inherited(LoadBalancerSettings, "lease_name", default="amazon-vpc-lattice.io")

    region: str = flag("--aws-region", env=["REGION", "AWS_REGION"], help="else from instance metadata")
    account: str = flag("--aws-account-id", env=["AWS_ACCOUNT_ID"], help="else from instance metadata")
    vpc: str = flag("--aws-vpc-id", env=["CLUSTER_VPC_ID"], help="else from instance metadata")
    cluster_name: str = flag(
        "--cluster-name", env=["CLUSTER_NAME"], help="else the instance's aws:eks:cluster-name tag"
    )
    default_network: str = flag(
        "--default-service-network",
        env=["DEFAULT_SERVICE_NETWORK"],
        help="create this service network, and associate the VPC with it, if need be",
    )
    network_override: bool = flag(
        "--enable-service-network-override",
        env=["ENABLE_SERVICE_NETWORK_OVERRIDE"],
        parse=boolean,
        default="false",
        help="every Gateway stands for the default service network, whatever its name",
    )
    lattice_endpoint: str = flag(
        "--lattice-endpoint", env=["LATTICE_ENDPOINT"], help="URL that replaces the regional endpoint"
    )
    disable_tagging_api: bool = flag(
        "--disable-tagging-service-api",
        env=["DISABLE_TAGGING_SERVICE_API"],
        parse=boolean,
        default="false",
        help="read tags from VPC Lattice alone, one resource at a time",
    )
    route_workers: int = flag(
        "--route-max-concurrent-reconciles",
        env=["ROUTE_MAX_CONCURRENT_RECONCILES"],
        parse=integer(1, 1000),
        default="4",
        help="workers for each route kind, and for targets",
    )
    resync: int = flag(
        "--resync-seconds",
        env=["RECONCILE_DEFAULT_RESYNC_SECONDS"],
        parse=_resync_seconds,
        default="600",
        help="seconds between full reconciles, which undo changes made in AWS; 0 is never",
    )
    rule_settle_time: float = flag(
        "--rule-settle-time",
        env=["RULE_SETTLE_TIME"],
        parse=duration,
        default="90s",
        help="how long a change of rules or targets takes to reach every client",
    )
    invalid_backend_status: int = flag(
        "--invalid-backend-status",
        env=["INVALID_BACKEND_STATUS"],
        parse=_status_code,
        default="404",
        help="what a rule with no valid backend answers: 404 or 500",
    )
    gateway_api_conformance: bool = flag(
        "--gateway-api-conformance",
        env=["GATEWAY_API_CONFORMANCE"],
        parse=boolean,
        default="false",
        help="answer 500 for invalid backends, and move every service to the Gateway API's matching",
    )
    rule_quota: int = flag(
        "--rule-quota",
        env=["RULE_QUOTA"],
        parse=integer(1, 2000),
        default="10",
        help="the account's quota of rules per listener; a prefix of whole segments takes two",
    )
    webhook_enabled: bool = flag(
        "--webhook-enabled",
        env=["WEBHOOK_ENABLED"],
        parse=boolean,
        default="false",
        help=f"short for --webhook-cert-dir={_UPSTREAM_CERT_DIR}",
    )
    aws_limits: tuple[Limit, ...] = flag(
        "--aws-api-throttle", parse=limits, help="AWS call budgets, as SERVICE:REGEX=RATE:BURST,..."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gateway_api_conformance:
            object.__setattr__(self, "invalid_backend_status", 500)
        if self.webhook_enabled and not self.webhook_cert_dir:
            object.__setattr__(self, "webhook_cert_dir", _UPSTREAM_CERT_DIR)
