"""What each process holds when all is calm, and whether that has grown."""

from collections import Counter
from typing import NamedTuple

from netsteady_sandbox.polling import settles
from tests.faults.scenes.base import PATIENCE

# A retry, a scrape or a probe may be under way at either look.
SPARE_TASKS = 4
# Pools start threads on demand: up to 16 for each of three AWS APIs, and a few for files.
MOST_THREADS = 56
MEMORY_GROWTH = 1.1
CACHED = {"ipam": ("Node", "nodes"), "readiness": ("Pod", "pods"), "lattice": ("Service", "services")}


class Vitals(NamedTuple):
    megabytes: float  # 0 without /proc
    tasks: int  # less a gateway's one for each watch, and gRPC's for each feed that has had no answer yet
    threads: int
    watches: int


def measure(stage):
    def vitals(component):
        watches = int(component.metric("netsteady_gateway_watches"))
        standbys = int(component.metric("netsteady_gateway_feeds", state="standby"))
        return Vitals(
            component.metric("process_resident_memory_bytes") / 1e6,
            int(min(component.metric("netsteady_tasks") for _ in range(3))) - watches - standbys,
            int(component.metric("netsteady_threads")),
            watches,
        )

    return {label: vitals(component) for label, component in stage.product.components.items()}


def growth(before, after, memory):
    for label, now in after.items():
        then = before[label]
        if now.tasks > then.tasks + SPARE_TASKS or now.threads > MOST_THREADS:
            yield f"{label} has grown from {then} to {now}"
        elif memory and now.megabytes > then.megabytes * MEMORY_GROWTH:
            yield f"{label} has grown from {then.megabytes:.0f} MB to {now.megabytes:.0f} MB"


def check_watches(stage):
    """As the API server sees it, no gateway watches anything twice, and none but a gateway watches."""

    def surplus():
        requests = [watch.request for watch in stage.proxy.watches()]
        scopes = Counter(
            (
                request.client,
                request.path,
                request.query.get("labelSelector"),
                request.query.get("fieldSelector"),
            )
            for request in requests
        )
        return [scope for scope, count in scopes.items() if count > 1 or scope[0] not in stage.gateways]

    settles(surplus, [], PATIENCE)


def check_caches(stage):
    """Standbys too: nothing that was deleted during a gap lingers, and nothing is missing."""
    for service in CACHED.keys() & set(stage.services):
        kind, resource = CACHED[service]
        for replica in map(stage.product.__getitem__, stage.replicas(service)):
            held = lambda: replica.metric("netsteady_mirror_objects", resource=resource)  # noqa: B023, E731
            settles(held, len(stage.cluster.list(kind)), PATIENCE)
