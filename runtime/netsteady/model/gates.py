"""Pod readiness gates and their conditions."""

from collections.abc import Iterable
from dataclasses import dataclass

from netsteady.model.objects import Model


class ReadinessGate(Model, frozen=True):
    condition_type: str = ""


@dataclass(frozen=True, slots=True)
class GateState:
    status: str  # "True", "False" or "Unknown"
    reason: str = ""
    message: str = ""


class PodCondition(Model, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None

    @property
    def state(self) -> GateState:
        return GateState(self.status, self.reason, self.message)


def find_condition(conditions: Iterable[PodCondition], kind: str) -> PodCondition | None:
    return next((condition for condition in conditions if condition.type == kind), None)
