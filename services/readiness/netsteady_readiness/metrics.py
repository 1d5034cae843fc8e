"""readiness's metrics. The `awslbc_` names match aws-load-balancer-controller's."""

from collections.abc import Iterator

from prometheus_client import Counter, Gauge, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily

from netsteady.base.metrics import SECONDS
from netsteady.feed.store import Index, Store
from netsteady.model.keys import Key
from netsteady_readiness.model import GATE_PREFIX, Binding, Pod
from netsteady_readiness.plan.binding import failures, ledger, status
from netsteady_readiness.plan.pod_gate import waiting_since

CONTROLLER = "targetGroupBinding"
_BINDING = ("namespace", "name")

GATE_WAIT = Histogram(
    "awslbc_readiness_gate_ready_seconds",
    "From a gate's closing to its opening",
    _BINDING,
    buckets=(10, 30, *range(60, 601, 60)),
)
VALIDATION_FAILURES = Counter(
    "awslbc_webhook_validation_failure_total",
    "Requests denied in validation",
    ("webhook_name", "error_category"),
)
MUTATION_FAILURES = Counter(
    "awslbc_webhook_mutation_failure_total", "Requests denied in mutation", ("webhook_name", "error_category")
)
HELD_BY_UPSTREAM = Gauge(
    "netsteady_readiness_held_by_upstream",
    "1 while nothing is written because aws-load-balancer-controller's Lease is renewed or unreadable",
)
_ERRORS = Counter(
    "awslbc_controller_reconcile_errors_total", "Failed steps of reconciles", ("controller", "error_category")
)
_STAGES = Histogram(
    "awslbc_controller_reconcile_stage_duration",
    "Seconds in each stage of a reconcile",
    ("controller", "reconcile_stage"),
    buckets=SECONDS,
)

RESOLVE, LIST, SET_GATE = "Resolve", "List", "SetGate"
_COUNTED_ALONE = {"AddFinalizer": "add_finalizers_error", status.UPDATE_STATUS: "update_status_error"}
_LEDGER_STEPS = ("update_tracked_ip_targets_error", "update_tracked_instance_targets_error")
_STEPS = {  # for `ip` and for `instance`
    RESOLVE: ("resolve_pod_endpoints_error", "resolve_nodeport_endpoints_error"),
    LIST: ("list_targets_error",) * 2,
    failures.DEREGISTER: ("deregister_targets_error",) * 2,
    failures.REGISTER: ("register_pod_endpoint_error", "update_node_port_endpoints_error"),
    SET_GATE: ("update_target_health_pod_condition_error",) * 2,
    **dict.fromkeys((ledger.ENTER, ledger.STRIKE, ledger.DELETE), _LEDGER_STEPS),
}


def count_error(step: str, binding: Binding | None = None) -> None:
    """`step` is a write's action, or one of the three constants above."""
    _ERRORS.labels(CONTROLLER, _COUNTED_ALONE.get(step, "reconcile_targetgroupbinding_error")).inc()
    if step in _STEPS:
        _ERRORS.labels(
            CONTROLLER, _STEPS[step][bool(binding and binding.spec.target_type == "instance")]
        ).inc()


def time_stage(stage: str, seconds: float) -> None:
    _STAGES.labels(CONTROLLER, stage).observe(seconds)


def waiting_gates(waiting: Index[Pod, Key], bindings: Store[Binding]) -> Iterator[Metric]:
    """Gauges of closed gates. They need only the cache, so they work on a standby or while AWS is down."""
    # Anyone who can create a pod can name a gate, so gates without a binding share one series. That series
    # always exists, so that alerts have data when no gate waits.
    waits: dict[tuple[str, str], list[float | None]] = {("", ""): []}
    for key in waiting:
        labels = (key.namespace, key.name) if key in bindings else ("", "")
        pods = waiting.objects(key)
        waits.setdefault(labels, []).extend(waiting_since(pod, GATE_PREFIX + key.name) for pod in pods)
    count = GaugeMetricFamily(
        "netsteady_readiness_waiting_gates",
        "Closed gates of pods whose containers are ready",
        labels=_BINDING,
    )
    oldest = GaugeMetricFamily(
        "netsteady_readiness_oldest_waiting_gate_timestamp_seconds",
        "When the longest wait for a gate began, or 0",
        labels=_BINDING,
    )
    for labels, beginnings in waits.items():
        count.add_metric(labels, len(beginnings))
        oldest.add_metric(labels, min(filter(None, beginnings), default=0))
    yield from (count, oldest)
