"""The series that are computed at each scrape."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from prometheus_client import Metric

from netsteady.base.metrics import gauge
from netsteady_lattice.plan.observed import ObservedGroup
from netsteady_lattice.plan.route import STATES, RouteNote


def route_gauges(
    notes: Mapping[str, Iterable[RouteNote]], groups: Collection[ObservedGroup], orphans: int
) -> Iterator[Metric]:
    """`notes` has each route's, by kind."""
    counts = {kind: Counter(note.state for note in found) for kind, found in notes.items()}
    rows = (((kind, state), found[state]) for kind, found in counts.items() for state in STATES)
    meaning = "Routes of ours, by what their latest reconcile found"
    yield gauge("netsteady_lattice_routes", meaning, ("kind", "state"), rows)
    in_use = sum(bool(group.users) for group in groups)
    uses = [(("in_use",), in_use), (("unused",), len(groups) - in_use)]
    yield gauge("netsteady_lattice_target_groups", "Target groups of ours", ("state",), uses)
    meaning = "Services of ours whose route is gone"
    yield gauge("netsteady_lattice_orphaned_services", meaning, (), [((), orphans)])


def gate_gauges(waiting_since: Collection[float]) -> Iterator[Metric]:
    meaning = "Pods whose containers are ready and whose gate is not open"
    yield gauge("netsteady_lattice_waiting_gates", meaning, (), [((), len(waiting_since))])
    name, oldest = "netsteady_lattice_oldest_waiting_gate_timestamp_seconds", min(waiting_since, default=0)
    yield gauge(name, "When the longest wait for a gate began, or 0", (), [((), oldest)])
