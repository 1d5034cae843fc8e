"""The series that all processes share. Most keep controller-runtime's names, so stock dashboards work."""

from collections.abc import Iterable, Sequence

import prometheus_client
from prometheus_client import Counter, Gauge, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_QUEUE, _CONTROLLER = ("name", "controller"), ("controller",)

QUEUE_ADDS = Counter("workqueue_adds_total", "Keys queued", _QUEUE)
QUEUE_RETRIES = Counter("workqueue_retries_total", "Keys queued again after a failure", _QUEUE)
QUEUE_WAIT = Histogram("workqueue_queue_duration_seconds", "Wait for a worker", _QUEUE, buckets=SECONDS)
QUEUE_WORK = Histogram("workqueue_work_duration_seconds", "Time with a worker", _QUEUE, buckets=SECONDS)

RECONCILES = Counter("controller_runtime_reconcile_total", "Reconciles", ("controller", "result"))
RECONCILE_ERRORS = Counter("controller_runtime_reconcile_errors_total", "Failed reconciles", _CONTROLLER)
RECONCILE_TERMINAL_ERRORS = Counter(
    "controller_runtime_terminal_reconcile_errors_total",
    "Failed reconciles that are not retried; netsteady retries them all",
    _CONTROLLER,
)
RECONCILE_PANICS = Counter(
    "controller_runtime_reconcile_panics_total", "Reconciles ended by an unexpected exception", _CONTROLLER
)
RECONCILE_TIMEOUTS = Counter(
    "controller_runtime_reconcile_timeouts_total", "Reconciles whose planning ran out of time", _CONTROLLER
)
RECONCILE_TIME = Histogram(
    "controller_runtime_reconcile_time_seconds", "Length of a reconcile", _CONTROLLER, buckets=SECONDS
)

WRITES = Counter("netsteady_writes_total", "Writes attempted", ("target", "action", "result"))

KUBE_REQUESTS = Counter("rest_client_requests_total", "API server requests", ("code", "method", "host"))
KUBE_LATENCY = Histogram(
    "rest_client_request_duration_seconds", "API server latency", ("verb", "host"), buckets=SECONDS
)

GRPC_HANDLED = Counter(
    "grpc_server_handled_total", "Calls served", ("grpc_type", "grpc_service", "grpc_method", "grpc_code")
)
CERTIFICATE_EXPIRY = Gauge(
    "netsteady_certificate_expiry_timestamp_seconds", "When a certificate in use expires", ("certificate",)
)


def gauge(name: str, help: str, labels: Sequence[str], rows: Iterable[tuple[Sequence[str], float]]) -> Metric:
    """For series that are computed at each scrape."""
    family = GaugeMetricFamily(name, help, labels=labels)
    for values, number in rows:
        family.add_metric(values, number)
    return family
