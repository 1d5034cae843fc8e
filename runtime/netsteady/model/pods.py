"""Pods, as both load-balancing services read them."""

from typing import Any

from netsteady.model.gates import ReadinessGate
from netsteady.model.objects import Model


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
    """A pod under admission. The caches hold none of its labels or hooks."""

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
