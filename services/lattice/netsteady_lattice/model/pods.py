"""Pods, as far as the gate is concerned."""

from msgspec import field

from netsteady.model.gates import PodCondition, ReadinessGate, find_condition
from netsteady.model.keys import Key
from netsteady.model.objects import Meta, Model, Object
from netsteady.model.resources import PODS
from netsteady_lattice.model import PREFIX

GATE = f"{PREFIX}pod-readiness-gate"
INJECT_LABEL = f"{GATE}-inject"
ROUTES_NOTE = "netsteady.io/routes"  # a label or annotation that asks for the gate before the route exists


class PodMeta(Meta, frozen=True):
    deletion_timestamp: str | None = None


class PodSpec(Model, frozen=True):
    readiness_gates: tuple[ReadinessGate, ...] | None = None

    @property
    def gates(self) -> list[str]:
        return [gate.condition_type for gate in self.readiness_gates or ()]


class PodIp(Model, frozen=True):
    ip: str = ""


class PodStatus(Model, frozen=True):
    conditions: tuple[PodCondition, ...] = ()
    phase: str = ""
    ips: tuple[PodIp, ...] = field(default=(), name="podIPs")


class Pod(Object, frozen=True):
    metadata: PodMeta = PodMeta()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def key(self) -> Key:
        return PODS.key(self.metadata.name, self.metadata.namespace)

    @property
    def opened(self) -> bool:
        return self._holds(GATE)

    @property
    def running(self) -> bool:
        """Whether its address is still its own, and it has not been told to stop."""
        return self.metadata.deletion_timestamp is None and self.status.phase not in ("Succeeded", "Failed")

    @property
    def ready_but_for_us(self) -> bool:
        others = (
            condition_type
            for condition_type in ("ContainersReady", *self.spec.gates)
            if condition_type != GATE
        )
        return GATE in self.spec.gates and all(map(self._holds, others))

    def _holds(self, condition: str) -> bool:
        found = find_condition(self.status.conditions, condition)
        return found is not None and found.status == "True"

    @property
    def waiting(self) -> bool:
        """An open gate is final: from then on, Lattice's own health check decides who gets requests."""
        return GATE in self.spec.gates and not self.opened and self.metadata.deletion_timestamp is None
