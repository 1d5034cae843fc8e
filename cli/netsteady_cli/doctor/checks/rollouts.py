"""Workloads behind a load balancer that will drop requests when their pods are replaced."""

import math
from collections.abc import Iterator

from netsteady.model.resources import NAMESPACES, SERVICES
from netsteady_cli.backends import backends
from netsteady_cli.deployed.pods import pod_settings
from netsteady_cli.doctor.checks.controllers import our_pods
from netsteady_cli.doctor.snapshot import Fault, Snapshot
from netsteady_cli.kinds import GATES
from netsteady_cli.protection import Protection


def rollouts(snapshot: Snapshot, service: str) -> Iterator[Fault]:
    if service not in GATES:
        return
    protection = Protection(snapshot.examined(SERVICES), snapshot.lists.get(NAMESPACES, ()), snapshot.pods)
    delay = next((pod_settings(pod).drain_delay for pod in our_pods(snapshot, service)), None)
    used = (use._replace(delay=math.ceil(delay or use.delay)) for use in backends(service, snapshot.all))
    found = {
        (pod.workload, lapse.problem): Fault(pod.workload, lapse.problem, lapse.fix)
        for pod, lapse in protection.lapses(used)
    }
    yield from sorted(found.values(), key=lambda fault: str(fault.subject))
