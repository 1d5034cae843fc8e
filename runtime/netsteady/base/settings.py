"""The settings that every process has, and those that every service adds.

A service subclasses `ServiceSettings`, adds fields with `flag()`, gives existing ones its own
defaults and its upstream's names with `inherited()`, and raises StartupError from `__post_init__`.
"""

import math
from dataclasses import dataclass

from netsteady.base.flags import Address, address, boolean, flag, integer, one_of, positive_duration
from netsteady.model.durations import duration
from netsteady.model.errors import StartupError
from netsteady.plan.drain import drain_delay


def _bound(text: str) -> float:
    return duration(text) if text else math.inf


@dataclass(frozen=True, kw_only=True)
class ProcessSettings:
    kubeconfig: str = flag(
        "--kubeconfig", help="kubeconfig file; else $KUBECONFIG, the pod's own account, then ~/.kube/config"
    )
    context: str = flag("--context", help="kubeconfig context; else the current one")
    apiserver: str = flag("--apiserver", help="URL of the API server, overriding the configured one")
    as_user: str = flag("--as", help="impersonate this user at the API server")
    as_groups: tuple[str, ...] = flag("--as-group", repeated=True, help="and this group; may be repeated")
    request_timeout: float = flag(
        "--request-timeout", parse=duration, default="0", help="for each request to the API server; 0 is 30s"
    )
    listen: Address = flag("--listen", parse=address, default=":9400", help="address for gRPC")
    metrics_listen: Address = flag(
        "--metrics-listen", parse=address, default=":9401", help="address for /metrics, /healthz and /readyz"
    )
    probe_listen: Address | None = flag(
        "--probe-listen", parse=address, default=None, help="a second address for the same three paths"
    )
    tls_dir: str = flag("--tls-dir", help="folder with ca.crt, tls.crt and tls.key, for mutual TLS")
    plaintext: bool = flag(
        "--plaintext", parse=boolean, default="false", help="no TLS; only with a loopback --listen"
    )
    log_level: str = flag(
        "--log-level",
        parse=one_of("debug", "info", "warn", "warning", "error"),
        default="info",
        help="debug, info, warn or error",
    )


@dataclass(frozen=True, kw_only=True)
class ServiceSettings(ProcessSettings):
    dry_run: bool = flag(
        "--dry-run", parse=boolean, default="false", help="plan continuously and write nothing at all"
    )
    leader_elect: bool = flag(
        "--leader-elect", parse=boolean, default="true", help="write only while holding the Lease"
    )
    lease_namespace: str = flag(
        "--leader-election-namespace", env=["POD_NAMESPACE"], help="namespace of the Lease"
    )
    lease_name: str = flag("--leader-election-id", help="name of the Lease")
    lease_identity: str = flag(
        "--leader-elect-id", env=["POD_NAME"], help="start of the holder's identity; else the host's name"
    )
    lease_duration: float = flag(
        "--leader-elect-lease-duration",
        parse=positive_duration,
        default="15s",
        help="how long a standby waits for a silent leader",
    )
    renew_deadline: float = flag(
        "--leader-elect-renew-deadline",
        parse=positive_duration,
        default="10s",
        help="how long a leader writes without a renewal",
    )
    retry_period: float = flag(
        "--leader-elect-retry-period",
        parse=positive_duration,
        default="2s",
        help="pause between attempts on the Lease",
    )
    control_namespace: str = flag(
        "--control-namespace",
        env=["POD_NAMESPACE"],
        help="namespace of the ConfigMap that `netsteady freeze` and `approve` write",
    )
    brake_hold: float = flag(
        "--brake-hold",
        parse=_bound,
        default="",
        help="the longest that the brake holds a removal; 0 is off; else until it is undone or approved",
    )

    def __post_init__(self) -> None:
        if not self.lease_duration > self.renew_deadline > 1.2 * self.retry_period:
            raise StartupError(
                "--leader-elect-lease-duration must exceed --leader-elect-renew-deadline, "
                "which must exceed 1.2 times --leader-elect-retry-period"
            )


@dataclass(frozen=True, kw_only=True)
class WebhookSettings(ServiceSettings):
    webhook_port: int = flag(
        "--webhook-bind-port",
        parse=integer(1, 65535),
        default="9443",
        help="port for admission webhooks, on the host of --listen",
    )
    webhook_cert_dir: str = flag("--webhook-cert-dir", help="serve webhooks, with the certificate in here")
    webhook_cert_file: str = flag("--webhook-cert-file", default="tls.crt", help="its file name")
    webhook_key_file: str = flag("--webhook-key-file", default="tls.key", help="its key's file name")


@dataclass(frozen=True, kw_only=True)
class LoadBalancerSettings(WebhookSettings):
    """For a service that puts pods behind a load balancer."""

    handover_timeout: float = flag(
        "--handover-timeout",
        parse=_bound,
        default="",
        help="the longest that backends are kept for replacements that are not healthy; 0 is off; "
        "else until they are healthy or it is approved",
    )
    handover_overlap: float = flag(
        "--handover-overlap",
        parse=duration,
        default="5s",
        help="how long a replacement must be healthy before it takes an old target's place",
    )
    orphan_grace: float = flag(
        "--orphaned-gate-grace-period",
        parse=duration,
        default="1m",
        help="how long a gate waits that nothing would open",
    )
    gate_overdue_after: float = flag(
        "--gate-overdue-after",
        parse=duration,
        default="5m",
        help="report a pod whose containers have been ready this long while its gate is closed",
    )
    drain_delay: float | None = flag(
        "--drain-delay",
        parse=drain_delay,
        default=None,
        help="the preStop sleep of pods behind a load balancer; 0 is off; "
        "else 30s for an ALB, 1m for VPC Lattice and 2m30s for an NLB",
    )
