"""The coordinator's series, computed at each scrape."""

from collections.abc import Iterator, Mapping, Sized

from prometheus_client import Metric

from netsteady.base.metrics import gauge
from netsteady_coordinator.model import NOT_READY, SYNCED, Coordinator
from netsteady_coordinator.plan.coordinator import Hold, StatusResult
from netsteady_coordinator.plan.sources import Readings, Source


def collect(
    ours: Coordinator | None, others: Sized, readings: Readings, latest: StatusResult | None
) -> Iterator[Metric]:
    stored = ours and ours.status.phase
    phase = stored if stored in (SYNCED, NOT_READY) else "Unset" if ours else "Missing"
    phases = {known: known == phase for known in (SYNCED, NOT_READY, "Unset", "Missing")}
    yield _gauge("phase", "1 for the phase that is stored", "phase", phases)
    count = [((), len(others))]
    yield gauge("netsteady_coordinator_other_objects", "SpiderCoordinators with other names", (), count)
    holds = {hold.value: latest is not None and latest.hold is hold for hold in Hold}
    yield _gauge("status_held", "1 while the stored status is kept for this cause", "cause", holds)

    if latest and (directory := latest.snapshot.readings.get(Source.CNI_DIRECTORY)):
        readings = {**readings, Source.CNI_DIRECTORY: directory}
    unreadable = {source.value: reading.failure is not None for source, reading in readings.items()}
    yield _gauge("source_unreadable", "1 while a source cannot be read", "source", unreadable)
    problems = {source.value: len(reading.problems) for source, reading in readings.items()}
    yield _gauge("source_problems", "Invalid values passed over in a source", "source", problems)


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
    rows = (([key], int(value)) for key, value in values.items())
    return gauge(f"netsteady_coordinator_{name}", meaning, [label], rows)
