"""Whether a pod can be replaced without losing requests: its gate, its sleep and its grace period. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from netsteady.model.pods import DRAIN_DELAY
from netsteady.model.resources import SERVICES
from netsteady.plan.drain import chosen_delay, sleep_seconds
from netsteady_cli.backends import Backend
from netsteady_cli.kinds import GATES
from netsteady_cli.objects import Container, FullMeta, Item, Pod, PodIndex

_TIME_TO_FINISH = 5  # the least that a server needs between SIGTERM and SIGKILL
_USUAL_GRACE = 30
_REPLACE = (
    "Replace the pods: netsteady's webhook gives new ones {}. If they lack it too, see `netsteady status`."
)


class Lapse(NamedTuple):
    lacks: Literal["gate", "sleep", "grace"]
    problem: str
    fix: str


class Protection:
    """Indexes the objects once, for any number of backends. Pods that are already leaving are left out."""

    def __init__(self, services: Iterable[Item], namespaces: Iterable[Item], pods: Iterable[Pod]) -> None:
        self.services = {service.key(SERVICES): service for service in services}
        self._namespaces = {namespace.metadata.name: namespace.metadata for namespace in namespaces}
        self._staying = PodIndex(pod for pod in pods if not pod.metadata.deletion_timestamp)

    def lapses(self, backends: Iterable[Backend]) -> Iterator[tuple[Pod, Lapse]]:
        for backend in backends:
            if service := self.services.get(backend.service):
                namespace = self._namespaces.get(backend.service.namespace, FullMeta())
                for pod in self._staying.selected(backend.service.namespace, service.spec.get("selector")):
                    yield from ((pod, lapse) for lapse in _of_pod(pod, backend, service, namespace))


def _of_pod(pod: Pod, backend: Backend, service: Item, namespace: FullMeta) -> Iterator[Lapse]:
    label = GATES[backend.controller].inject_label
    opted_out = namespace.labels.get(label) == "disabled"
    opt_in = f"`kubectl label namespace {pod.metadata.namespace} {label}-`, and then replace the pods."
    if backend.gate and backend.gate not in pod.gates:
        when = "" if namespace.labels.get(label) == "enabled" else ", once the group has a healthy target"
        yield Lapse(
            "gate",
            f"Its pods lack the gate {backend.gate}, so a rollout can stop old ones before new ones serve.",
            opt_in if opted_out else _REPLACE.format(f"the gate{when}"),
        )
    chosen, _ = chosen_delay(
        backend.delay, namespace.annotations.get(DRAIN_DELAY), pod.metadata.annotations.get(DRAIN_DELAY)
    )
    # A delay of 0 only keeps the webhook away. The load balancer is no faster for it.
    needed, grace = chosen or backend.delay, pod.spec.termination_grace_period_seconds
    sleeps = [sleep_seconds(container.lifecycle.pre_stop) for container in _serving(pod, service)]
    sleep = max((sleep or 0 for sleep in sleeps), default=0)
    if None not in sleeps and sleep < needed:
        has = f"a preStop sleep of {sleep} s" if sleep else "no preStop sleep"
        by_hand = (
            f"Make the container's preStop hook sleep {needed} s, and give the pod a "
            f"terminationGracePeriodSeconds of {needed + _USUAL_GRACE}."
        )
        own_hook = any("sleep" not in (c.lifecycle.pre_stop or ("sleep",)) for c in _serving(pod, service))
        yield Lapse(
            "sleep",
            f"Its pods have {has}, and the load balancer may send them requests for {needed} s.",
            by_hand if own_hook or not chosen else opt_in if opted_out else _REPLACE.format("that sleep"),
        )
    elif (sleep or needed) + (_TIME_TO_FINISH if sleep else 0) > grace:
        yield Lapse(
            "grace",
            f"Its grace period of {grace} s leaves no time to finish requests after its preStop hook"
            f"{f', which sleeps {sleep} s' if sleep else ''}.",
            f"Raise terminationGracePeriodSeconds to {(sleep or needed) + _USUAL_GRACE}.",
        )


def _serving(pod: Pod, service: Item) -> Sequence[Container]:
    """A sidecar's sleep keeps no server alive. If no port is declared, any container may be the one."""
    desired = {port.get("targetPort", port.get("port")) for port in service.spec.get("ports", ())}
    serving = [c for c in pod.spec.containers if any({p.name, p.container_port} & desired for p in c.ports)]
    return serving or pod.spec.containers
