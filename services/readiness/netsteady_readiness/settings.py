"""The flags of readiness. Those of aws-load-balancer-controller keep their names."""

import re
from dataclasses import dataclass

from netsteady.aws.budget import Limit, limits
from netsteady.base.flags import (
    Address,
    boolean,
    duration,
    flag,
    inherited,
    integer,
    pairs,
    positive_duration,
)
from netsteady.base.settings import LoadBalancerSettings, WebhookSettings
from netsteady.model.errors import StartupError
from netsteady.model.keys import Key
from netsteady.model.resources import LEASES

Pairs = tuple[tuple[str, str], ...]


def _feature_gates(text: str) -> tuple[tuple[str, bool], ...]:
    return tuple((name, boolean(value)) for name, value in pairs(text))


def _lease(text: str) -> Key:
    found = re.fullmatch(r"([a-z0-9-]{1,63})/([a-z0-9][a-z0-9.-]{0,252})", text)
    if not found:
        raise ValueError("use NAMESPACE/NAME")
    return LEASES.key(found[2], found[1])


@dataclass(frozen=True, kw_only=True)
class Settings(LoadBalancerSettings):
    """Keeps ELBv2 target groups filled from TargetGroupBindings, and sets pods' readiness gates."""

    listen: Address = inherited(WebhookSettings, "listen", default=":9410")
    metrics_listen: Address = inherited(
        WebhookSettings, "metrics_listen", "--metrics-bind-addr", default=":9411"
    )
    probe_listen: Address | None = inherited(WebhookSettings, "probe_listen", "--health-probe-bind-addr")
    leader_elect: bool = inherited(WebhookSettings, "leader_elect", "--enable-leader-election")
    lease_name: str = inherited(WebhookSettings, "lease_name", default="netsteady-readiness")

    cluster_name: str = flag("--cluster-name", help="the name in kubernetes.io/cluster/NAME tags; required")
    region: str = flag(
        "--aws-region", env=["AWS_REGION", "AWS_DEFAULT_REGION"], help="else from instance metadata"
    )
    vpc_id: str = flag("--aws-vpc-id", help="the cluster's VPC; else by tags, then from instance metadata")
    vpc_tags: Pairs = flag("--aws-vpc-tags", parse=pairs, help="KEY=VALUE,... that find the cluster's VPC")
    endpoints: Pairs = flag("--aws-api-endpoints", parse=pairs, help="SERVICE=URL,... by AWS service id")
    throttle: tuple[Limit, ...] = flag(
        "--aws-api-throttle", parse=limits, help="SERVICE:REGEX=RATE:BURST,... in place of the defaults"
    )
    max_attempts: int = flag("--aws-max-retries", parse=integer(), default="10", help="attempts per AWS call")

    namespace: str = flag("--watch-namespace", help="serve only this namespace, and revoke no rule")
    sync_period: float = flag(
        "--sync-period", parse=duration, default="10h", help="time between reconciles over every binding"
    )
    drift_period: float = flag(
        "--drift-check-period",
        parse=positive_duration,
        default="5m",
        help="time between reads of a settled group; stretched to fit a quarter of the read budget",
    )
    workers: int = flag(
        "--targetgroupbinding-max-concurrent-reconciles",
        parse=integer(1, 1000),
        default="16",
        help="bindings in progress at once",
    )
    retry_interval: float = flag(
        "--targetgroupbinding-requeue-duration",
        parse=positive_duration,
        default="15s",
        help="longest pause while a gate, a target or a rule waits",
    )
    max_backoff: float = flag(
        "--targetgroupbinding-max-exponential-backoff-delay",
        parse=positive_duration,
        default="16m40s",
        help="longest pause after a failure while nothing waits",
    )
    pod_workers: int = flag(
        "--max-concurrent-pod-patches", parse=integer(1, 1000), default="16", help="pods patched at once"
    )
    max_targets: int = flag(
        "--max-targets-per-target-group", parse=integer(), default="0", help="register no more; 0 is no cap"
    )
    use_slices: bool = flag(
        "--enable-endpoint-slices", parse=boolean, default="true", help="false reads Endpoints instead"
    )
    inject_gates: bool = flag(
        "--enable-pod-readiness-gate-inject", parse=boolean, default="true", help="add gates to new pods"
    )
    feature_gates: tuple[tuple[str, bool], ...] = flag(
        "--feature-gates",
        parse=_feature_gates,
        default="EndpointsFailOpen=true",
        help="NAME=BOOL,...; only EndpointsFailOpen has an effect",
    )
    quic_variable: str = flag(
        "--quic-environment-variable-name",
        default="AWS_LBC_QUIC_SERVER_ID",
        help="the container variable that holds a QUIC server id",
    )
    separate_rules: bool = flag(
        "--disable-restricted-sg-rules",
        parse=boolean,
        default="false",
        help="never let one range stand for several ports: not at the quota, nor where one is live",
    )
    security_group_tags: Pairs = flag(
        "--service-target-eni-security-group-tags",
        parse=pairs,
        help="KEY=VALUE,... that pick among an interface's security groups",
    )
    upstream_lease: Key = flag(
        "--upstream-lease",
        parse=_lease,
        default="kube-system/aws-load-balancer-controller-leader",
        help="write nothing while aws-load-balancer-controller renews this Lease",
    )
    ignore_upstream: bool = flag(
        "--ignore-upstream-lease", parse=boolean, default="false", help="write even while it is renewed"
    )
    beside_upstream: bool = flag(
        "--beside-upstream",
        parse=boolean,
        default="false",
        help="keep the bindings of an aws-load-balancer-controller whose role is denied the target calls",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.cluster_name:
            raise StartupError("set --cluster-name to the name in the cluster's kubernetes.io/cluster/ tags")
        if self.beside_upstream and self.namespace:
            raise StartupError(
                "--beside-upstream cannot go with --watch-namespace: no controller would keep the other "
                "namespaces' targets, or revoke any rule"
            )

    @property
    def fail_open(self) -> bool:
        return dict(self.feature_gates).get("EndpointsFailOpen", True)
