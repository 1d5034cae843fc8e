"""Pods, as far as the gate is concerned."""

from netsteady.model.gates import PodCondition, ReadinessGate, find_condition
from netsteady.model.objects import Meta, Model, Object
from netsteady_lattice.model import PREFIX

GATE = f"{PREFIX}pod-readiness-gate"


class PodMeta(Meta, frozen=True):
    deletion_timestamp: str | None = None


class PodSpec(Model, frozen=True):
    readiness_gates: tuple[ReadinessGate, ...] | None = None

    @property
    def gates(self) -> list[str]:
        return [each.condition_type for each in self.readiness_gates or ()]


class PodStatus(Model, frozen=True):
    conditions: tuple[PodCondition, ...] = ()


class Pod(Object, frozen=True):
    metadata: PodMeta = PodMeta()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def opened(self) -> bool:
        found = find_condition(self.status.conditions, GATE)
        return found is not None and found.status == "True"

    @property
    def waiting(self) -> bool:
        """An open gate is final: from then on, Lattice's own health check decides who gets requests."""
        return GATE in self.spec.gates and not self.opened and self.metadata.deletion_timestamp is None


class NewPodMeta(Model, frozen=True):
    labels: dict[str, str] | None = None


class NewPod(Model, frozen=True):
    """As the webhook is shown it. Labels are kept out of `Pod` so that the cache does not hold them."""

    metadata: NewPodMeta = NewPodMeta()
    spec: PodSpec = PodSpec()
