"""Workloads behind a load balancer that will drop requests when their pods are replaced."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from netsteady.model.resources import SERVICES
from netsteady_cli.backends import backends
from netsteady_cli.doctor.snapshot import Finding, Snapshot
from netsteady_cli.kinds import GATES
from netsteady_cli.objects import Container, Item, Pod

_SUGGESTED_SLEEP = 30
_TIME_TO_FINISH = 5  # the least that a server needs between SIGTERM and SIGKILL
_SLEEP = re.compile(r"\bsleep +([0-9]{1,9})(?:\.[0-9]+)?([sm]?)\b")


def rollouts(snapshot: Snapshot, service: str) -> Iterator[Finding]:
    if service not in GATES:
        return
    gated = {(backend.service, backend.gate) for backend in backends(service, snapshot.all) if backend.gate}
    services = {
        SERVICES.key(service.metadata.name, service.metadata.namespace): service
        for service in snapshot.examined(SERVICES)
    }
    by_namespace: dict[str, list[Pod]] = defaultdict(list)
    for pod in snapshot.pods:
        if not pod.metadata.deletion_timestamp:
            by_namespace[pod.metadata.namespace].append(pod)
    found: dict[tuple[str, str], Finding] = {}
    for key, gate in sorted(gated):
        if key not in services or not (selector := services[key].spec.get("selector")):
            continue
        for pod in by_namespace[key.namespace]:
            if selector.items() <= pod.metadata.labels.items():
                for problem, fix in _weaknesses(pod, services[key], gate, GATES[service].inject_label):
                    subject = str(pod.workload)
                    found[subject, problem] = Finding("rollouts", service, "warning", subject, problem, fix)
    yield from sorted(found.values(), key=lambda finding: finding.subject)


def pre_stop_seconds(container: Container) -> int | None:
    """0 if it has no hook, and None if the hook is not a sleep that can be read."""
    hook = container.lifecycle.pre_stop
    if not hook:
        return 0
    if "sleep" in hook:
        return int(hook["sleep"].get("seconds", 0))
    found = _SLEEP.search(" ".join(hook.get("exec", {}).get("command", ())))
    return int(found[1]) * (60 if found[2] == "m" else 1) if found else None


def _weaknesses(pod: Pod, service: Item, gate: str, label: str) -> Iterator[tuple[str, str]]:
    if gate not in pod.gates:
        yield (
            f"Its pods lack the gate {gate}, so a rollout can stop old ones before new ones get traffic.",
            f"`kubectl label namespace {pod.metadata.namespace} {label}=enabled`, and then replace the pods.",
        )
    grace = pod.spec.termination_grace_period_seconds
    sleeps = [pre_stop_seconds(container) for container in _serving(pod, service)]
    if all(sleep == 0 for sleep in sleeps):
        yield (
            "Its pods have no preStop sleep, so they stop while the load balancer still sends them requests.",
            f"Give the container `lifecycle: {{preStop: {{sleep: {{seconds: {_SUGGESTED_SLEEP}}}}}}}`, "
            f"and the pod a terminationGracePeriodSeconds of at least {2 * _SUGGESTED_SLEEP}. Or annotate "
            f"its namespace `netsteady.io/drain-delay={_SUGGESTED_SLEEP}s`, and replace the pods.",
        )
    elif (sleep := max(sleep or 0 for sleep in sleeps)) + _TIME_TO_FINISH > grace:
        yield (
            f"Its grace period of {grace} s leaves no time to finish requests after its preStop hook"
            f"{f', which sleeps {sleep} s' if sleep else ''}.",
            f"Raise terminationGracePeriodSeconds to {sleep + _SUGGESTED_SLEEP}.",
        )


def _serving(pod: Pod, service: Item) -> Sequence[Container]:
    """A sidecar's sleep keeps no server alive. If no port is declared, any container may be the one."""
    desired = {port.get("targetPort", port.get("port")) for port in service.spec.get("ports", ())}
    containers = pod.spec.containers
    serving = [
        container
        for container in containers
        if any({p.name, p.container_port} & desired for p in container.ports)
    ]
    return serving or containers
