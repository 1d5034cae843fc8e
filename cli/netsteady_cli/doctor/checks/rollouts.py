"""Workloads behind a load balancer that will drop requests when their pods are replaced."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from netsteady.model.keys import Key
from netsteady.model.resources import SERVICES
from netsteady_cli.doctor.snapshot import Finding, Item, Snapshot
from netsteady_cli.kinds import GATES
from netsteady_cli.objects import Container, Pod
from netsteady_lattice import model as lattice
from netsteady_readiness.model import BINDINGS

_SUGGESTED_SLEEP = 30
_TIME_TO_FINISH = 5  # the least that a server needs between SIGTERM and SIGKILL
_SLEEP = re.compile(r"\bsleep +([0-9]{1,9})(?:\.[0-9]+)?([sm]?)\b")

Backend = tuple[Key, str]  # a Service, and the gate that its pods should have


def rollouts(snapshot: Snapshot, service: str) -> Iterator[Finding]:
    if service not in ("readiness", "lattice"):
        return
    backends = set(_bound(snapshot) if service == "readiness" else _routed(snapshot))
    services = {_key(SERVICES.kind, each): each for each in snapshot.examined(SERVICES)}
    by_namespace: dict[str, list[Pod]] = defaultdict(list)
    for pod in snapshot.pods:
        if not pod.metadata.deletion_timestamp:
            by_namespace[pod.metadata.namespace].append(pod)
    found: dict[tuple[str, str], Finding] = {}
    for key, gate in sorted(backends):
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
    sleeps = [pre_stop_seconds(each) for each in _serving(pod, service)]
    if all(each == 0 for each in sleeps):
        yield (
            "Its pods have no preStop sleep, so they stop while the load balancer still sends them requests.",
            f"Give the container `lifecycle: {{preStop: {{sleep: {{seconds: {_SUGGESTED_SLEEP}}}}}}}`, "
            f"and the pod a terminationGracePeriodSeconds of at least {2 * _SUGGESTED_SLEEP}.",
        )
    elif (sleep := max(each or 0 for each in sleeps)) + _TIME_TO_FINISH > grace:
        yield (
            f"Its grace period of {grace} s leaves no time to finish requests after its preStop hook"
            f"{f', which sleeps {sleep} s' if sleep else ''}.",
            f"Raise terminationGracePeriodSeconds to {sleep + _SUGGESTED_SLEEP}.",
        )


def _serving(pod: Pod, service: Item) -> Sequence[Container]:
    """A sidecar's sleep keeps no server alive. If no port is declared, any container may be the one."""
    wanted = {port.get("targetPort", port.get("port")) for port in service.spec.get("ports", ())}
    containers = pod.spec.containers
    serving = [each for each in containers if any({p.name, p.container_port} & wanted for p in each.ports)]
    return serving or containers


def _bound(snapshot: Snapshot) -> Iterator[Backend]:
    """With instance targets, kube-proxy and not the load balancer picks the pod."""
    for binding in snapshot.examined(BINDINGS):
        meta = binding.metadata
        if binding.spec.get("targetType") == "ip" and not meta.deletion_timestamp:
            name = binding.spec.get("serviceRef", {}).get("name", "")
            yield SERVICES.key(name, meta.namespace), GATES["readiness"].type + meta.name


def _routed(snapshot: Snapshot) -> Iterator[Backend]:
    classes = {
        each.metadata.name
        for each in snapshot.all(lattice.GATEWAY_CLASSES)
        if each.spec.get("controllerName") == lattice.CONTROLLER_NAME
    }
    gateways = {
        _key("Gateway", each)
        for each in snapshot.all(lattice.GATEWAYS)
        if each.spec.get("gatewayClassName") in classes
    }
    for route in (each for resource in lattice.ROUTES.values() for each in snapshot.all(resource)):
        if any(_referent(ref, "Gateway", route) in gateways for ref in route.spec.get("parentRefs") or ()):
            refs = (ref for rule in route.spec.get("rules") or () for ref in rule.get("backendRefs") or ())
            yield from ((_referent(ref, SERVICES.kind, route), GATES["lattice"].type) for ref in refs)
    for export in snapshot.all(lattice.SERVICE_EXPORTS):
        yield _key(SERVICES.kind, export), GATES["lattice"].type


def _key(kind: str, item: Item) -> Key:
    return Key(kind, item.metadata.namespace, item.metadata.name)


def _referent(ref: Mapping[str, Any], usual_kind: str, holder: Item) -> Key:
    return Key(
        ref.get("kind", usual_kind), ref.get("namespace", holder.metadata.namespace), ref.get("name", "")
    )
