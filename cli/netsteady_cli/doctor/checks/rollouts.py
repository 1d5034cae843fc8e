"""Workloads behind a load balancer that will drop requests when their pods are replaced."""

import math
from collections.abc import Iterator

from netsteady.model.resources import NAMESPACES, SERVICES
from netsteady_cli.backends import backends
from netsteady_cli.deployed.pods import pod_settings
from netsteady_cli.doctor.checks.controllers import our_pods
from netsteady_cli.doctor.snapshot import Finding, Snapshot
from netsteady_cli.kinds import GATES
from netsteady_cli.objects import FullMeta, PodIndex
from netsteady_cli.protection import lapses


def rollouts(snapshot: Snapshot, service: str) -> Iterator[Finding]:
    if service not in GATES:
        return
    services = {obj.key(SERVICES): obj for obj in snapshot.examined(SERVICES)}
    namespaces = {obj.metadata.name: obj.metadata for obj in snapshot.lists.get(NAMESPACES, ())}
    pods = PodIndex(pod for pod in snapshot.pods if not pod.metadata.deletion_timestamp)
    delay = next((pod_settings(pod).drain_delay for pod in our_pods(snapshot, service)), None)
    found: dict[tuple[str, str], Finding] = {}
    for backend in backends(service, snapshot.all):
        if (selecting := services.get(backend.service)) is None:
            continue
        namespace = backend.service.namespace
        backend = backend._replace(delay=math.ceil(delay or backend.delay))
        for pod in pods.selected(namespace, selecting.spec.get("selector")):
            for _, problem, fix in lapses(pod, backend, selecting, namespaces.get(namespace, FullMeta())):
                subject = str(pod.workload)
                found[subject, problem] = Finding("rollouts", service, "warning", subject, problem, fix)
    yield from sorted(found.values(), key=lambda finding: finding.subject)
