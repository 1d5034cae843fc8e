"""Series about AWS calls, under the names that both of AWS's controllers use."""

from prometheus_client import Counter, Histogram

from netsteady.base.metrics import SECONDS
from netsteady.model.errors import AwsError

_CALL = ("service", "operation")
_OUTCOME = (*_CALL, "status_code", "error_code")

_CALLS = Counter("aws_api_calls_total", "Calls, however many attempts each took", _OUTCOME)
_REQUESTS = Counter("aws_api_requests_total", "HTTP attempts", _OUTCOME)
_CALL_TIME = Histogram("aws_api_call_duration_seconds", "With retries and waits", _CALL, buckets=SECONDS)
_REQUEST_TIME = Histogram("aws_api_request_duration_seconds", "One attempt", _CALL, buckets=SECONDS)
_RETRIES = Histogram("aws_api_call_retries", "Retries per call", _CALL, buckets=range(11))
_THROTTLED = Counter("aws_api_call_throttled_errors_total", "Calls that failed by throttling", _OUTCOME)
_DENIED = Counter("aws_api_call_permission_errors_total", "Calls that were not permitted", _OUTCOME)
_INVALID = Counter("aws_api_call_validation_errors_total", "Calls refused as invalid", _OUTCOME)
_OVER_QUOTA = Counter("aws_api_call_service_limit_exceeded_errors_total", "Calls past a quota", _OUTCOME)


def count_attempt(call: tuple[str, str], status: int, error: AwsError | None, seconds: float) -> None:
    _REQUESTS.labels(*call, status, error.code if error else "").inc()
    _REQUEST_TIME.labels(*call).observe(seconds)


def count_call(
    call: tuple[str, str], status: int, error: AwsError | None, seconds: float, retries: int
) -> None:
    labels = (*call, status, error.code if error else "")
    _CALLS.labels(*labels).inc()
    _CALL_TIME.labels(*call).observe(seconds)
    _RETRIES.labels(*call).observe(retries)
    if error and (counter := _class_of(error)):
        counter.labels(*labels).inc()


def _class_of(error: AwsError) -> Counter | None:
    if error.throttled:
        return _THROTTLED
    if error.denied or error.unauthenticated:
        return _DENIED
    if error.code.startswith("TooMany") or "Exceeded" in error.code:
        return _OVER_QUOTA
    return _INVALID if error.code.startswith("Validation") else None
