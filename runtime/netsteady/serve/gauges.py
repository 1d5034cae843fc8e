"""A service's gauges, read from its state at each scrape so that they cannot drift from it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from prometheus_client import Metric

from netsteady.base.metrics import gauge
from netsteady.controller.manager import Manager
from netsteady.controller.runtime import FREEZE
from netsteady.feed.interest import State
from netsteady.writes.safeguards import HoldKind

MAX_PROBLEM_SERIES = 200


def service_gauges(manager: Manager) -> Iterator[Metric]:
    runtime = manager.runtime
    for name, text, number in (
        ("pending_writes", "Writes planned and not yet applied", runtime.journal.pending_writes()),
        ("feed_connected", "Whether a gateway is being followed", runtime.feed.following),
        ("dry_run", "Whether this is a dry run", runtime.settings.dry_run),
        ("writes_held", "Whether the service holds all its writes", bool(runtime.hold)),
        ("frozen", "Whether `netsteady freeze` holds its writes", FREEZE in runtime.holds),
        ("paused_objects", "Objects with the pause annotation", sum(len(s.paused) for s in runtime.stores)),
    ):
        yield gauge(f"netsteady_{name}", text, (), [((), number)])
    if runtime.elector:
        leading = [((runtime.settings.lease_name,), runtime.term is not None)]
        yield gauge("leader_election_master_status", "Whether this replica leads", ("name",), leading)
    entries = (entry for pending in runtime.journal.pending.values() for entry in pending.values())
    held = Counter(hold.kind for entry in entries for hold in entry.held)
    rows = [((kind,), held[kind]) for kind in HoldKind]
    yield gauge("netsteady_held_writes", "Pending writes, by what holds them", ("reason",), rows)
    yield from _problem_gauges(manager)
    yield from _cache_gauges(manager)
    yield from _queue_gauges(manager)
    yield from manager.service.collect()


def _problem_gauges(manager: Manager) -> Iterator[Metric]:
    # A standby stays silent, so that each alert fires once.
    listed = manager.problems() if manager.runtime.term else []
    series = list(dict.fromkeys((*entry.key, entry.problem.reason) for entry in listed))
    shown = _fair_share(series, MAX_PROBLEM_SERIES)
    labels = "kind", "namespace", "name", "reason"
    yield gauge(
        "netsteady_problems", "1 for each thing that is wrong", labels, [(labels, 1) for labels in shown]
    )
    omitted = [((), len(series) - len(shown))]
    yield gauge("netsteady_problems_omitted", "Problems beyond the cap on netsteady_problems", (), omitted)


def _fair_share(series: Sequence[tuple[str, ...]], cap: int) -> list[tuple[str, ...]]:
    """Take the oldest of each reason in turn, so that a flood of one reason hides no other."""
    seen: Counter[str] = Counter()
    ranks = {}
    for labels in series:
        ranks[labels] = seen[labels[-1]]
        seen[labels[-1]] += 1
    return sorted(series, key=ranks.__getitem__)[:cap]


def _cache_gauges(manager: Manager) -> Iterator[Metric]:
    states: Counter[tuple[str, ...]] = Counter()
    objects: Counter[tuple[str, ...]] = Counter()
    undecodable: Counter[tuple[str, ...]] = Counter()
    for store in manager.runtime.stores:
        resource = str(store.resource)
        states.update({(resource, state): store.state is state for state in State})
        objects[resource,] += len(store)
        undecodable[resource,] += len(store.unknown)
    yield gauge("netsteady_interests", "Interests in each state", ("resource", "state"), states.items())
    yield gauge("netsteady_mirror_objects", "Objects in the cache", ("resource",), objects.items())
    yield gauge("netsteady_undecodable_objects", "Objects not understood", ("resource",), undecodable.items())


def _queue_gauges(manager: Manager) -> Iterator[Metric]:
    everyone = manager.service.reconcilers
    running = {controller.name: controller.queue.running_for() for controller in everyone}
    depths = [
        ((controller.name, controller.name, priority.name.lower()), depth)
        for controller in everyone
        for priority, depth in controller.queue.depths().items()
    ]
    yield gauge("workqueue_depth", "Keys waiting for a worker", ("name", "controller", "priority"), depths)
    for name, text, measure in (
        ("workqueue_unfinished_work_seconds", "Total age of the reconciles under way", sum),
        ("workqueue_longest_running_processor_seconds", "Age of the oldest reconcile under way", max),
    ):
        rows = [((queue, queue), measure(ages or [0])) for queue, ages in running.items()]
        yield gauge(name, text, ("name", "controller"), rows)
    active = [((name,), len(ages)) for name, ages in running.items()]
    yield gauge("controller_runtime_active_workers", "Reconciles under way", ("controller",), active)
    workers = [((controller.name,), controller.workers) for controller in everyone]
    yield gauge("controller_runtime_max_concurrent_reconciles", "Workers", ("controller",), workers)
