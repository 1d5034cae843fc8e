"""Pods, as both load-balancing services read them."""

from typing import Any

from msgspec import field

from netsteady.model.endpoints import canonical
from netsteady.model.gates import PodCondition, ReadinessGate, find_condition
from netsteady.model.keys import Key
from netsteady.model.objects import Meta, Model, Object
from netsteady.model.resources import PODS

DRAIN_DELAY = "netsteady.io/drain-delay"


class PodAnnotations(Model, frozen=True):
    drain_delay: str | None = field(default=None, name=DRAIN_DELAY)


class PodMeta(Meta, frozen=True):
    annotations: PodAnnotations = PodAnnotations()
    creation_timestamp: str = ""
    deletion_timestamp: str | None = None


class Sleep(Model, frozen=True):
    seconds: int = 0


class Exec(Model, frozen=True):
    command: tuple[str, ...] | None = None


class Hook(Model, frozen=True):
    sleep: Sleep | None = None
    exec: Exec | None = None


class Lifecycle(Model, frozen=True):
    pre_stop: Hook | None = None


class Container(Model, frozen=True):
    lifecycle: Lifecycle = Lifecycle()


class PodSpec(Model, frozen=True):
    containers: tuple[Container, ...] = ()
    readiness_gates: tuple[ReadinessGate, ...] = ()


class PodAddress(Model, frozen=True):
    ip: str = ""


class PodStatus(Model, frozen=True):
    conditions: tuple[PodCondition, ...] = ()
    phase: str = ""
    addresses: tuple[PodAddress, ...] = field(default=(), name="podIPs")


class Pod(Object, frozen=True):
    metadata: PodMeta = PodMeta()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def key(self) -> Key:
        return PODS.key(self.metadata.name, self.metadata.namespace)

    @property
    def addresses(self) -> list[str]:
        return [canonical(address.ip) for address in self.status.addresses]

    @property
    def all_gates(self) -> list[str]:
        return list(dict.fromkeys(gate.condition_type for gate in self.spec.readiness_gates))

    @property
    def ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def running(self) -> bool:
        """Whether its address is still its own, and it has not been told to stop."""
        return self.metadata.deletion_timestamp is None and not self.ended

    def condition(self, kind: str) -> PodCondition:
        return find_condition(self.status.conditions, kind) or PodCondition()

    def has(self, kind: str) -> bool:
        return self.condition(kind).status == "True"

    def ready_but_for(self, gate: str) -> bool:
        return all(self.has(kind) for kind in ("ContainersReady", *self.all_gates) if kind != gate)


class NewContainer(Model, frozen=True):
    name: str = ""
    lifecycle: dict[str, Any] | None = None

    @property
    def pre_stop(self) -> Any:
        return (self.lifecycle or {}).get("preStop")


class NewPodSpec(Model, frozen=True):
    readiness_gates: tuple[ReadinessGate, ...] | None = None
    containers: tuple[NewContainer, ...] | None = None
    termination_grace_period_seconds: int | None = None


class NewPodMeta(Model, frozen=True):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class NewPod(Model, frozen=True):
    """A pod under admission. The caches hold none of its labels."""

    metadata: NewPodMeta = NewPodMeta()
    spec: NewPodSpec = NewPodSpec()

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels or {}

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations or {}

    @property
    def gates(self) -> list[str]:
        return [gate.condition_type for gate in self.spec.readiness_gates or ()]
