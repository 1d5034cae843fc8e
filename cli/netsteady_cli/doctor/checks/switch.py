"""What the replaced controller does, or needs, that a switch would take away."""

from collections.abc import Iterator

from netsteady_cli.doctor.checks.controllers import beside_upstream, we_write
from netsteady_cli.doctor.snapshot import Fault, Snapshot
from netsteady_cli.kinds import INGRESSES

_FRONTEND_NLB = "alb.ingress.kubernetes.io/enable-frontend-nlb"
_QUIC = "service.beta.kubernetes.io/aws-load-balancer-quic-enabled-containers"
_AGENT = "alb-target-control-agent"


def upstream_features(snapshot: Snapshot, service: str) -> Iterator[Fault]:
    if service != "readiness":
        return
    beside = beside_upstream(snapshot, service)
    injected = {
        (pod.workload, what): None
        for pod in snapshot.pods
        if not beside and snapshot.covers(pod.metadata.namespace)
        for what, used in (
            ("their QUIC server ids", _QUIC in pod.metadata.annotations),
            ("their target control agent", any(c.name == _AGENT for c in pod.spec.containers)),
        )
        if used
    }
    for workload, what in injected:
        yield Fault(
            workload,
            f"aws-load-balancer-controller's webhook gives its pods {what}, and netsteady's does not. "
            "Without that controller, new pods are refused or get no traffic.",
            "Keep it running, and run readiness with --beside-upstream; see docs/migrate.md.",
        )
    for ingress in snapshot.examined(INGRESSES):
        if ingress.metadata.annotations.get(_FRONTEND_NLB, "").lower() in ("1", "t", "true"):
            yield Fault(
                ingress.key(INGRESSES),
                "It has a frontend NLB, whose target only aws-load-balancer-controller registers. "
                "That ends once it is stopped or denied.",
                f"Put an NLB of your own before the ALB and remove {_FRONTEND_NLB}, or do not switch.",
                harms_now=we_write(snapshot, service),
            )
