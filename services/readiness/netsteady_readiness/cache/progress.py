"""What one reconciler has worked out for another. The one that reads a store sets its `on_change`."""

from collections.abc import Callable, Iterator, Mapping

from netsteady.model.keys import Key
from netsteady.plan import Write
from netsteady_readiness.model import Binding, Pod
from netsteady_readiness.plan.binding.snapshot import RuleProgress
from netsteady_readiness.plan.pod_gate import DesiredCondition
from netsteady_readiness.plan.security_groups.planner import RulesDecision


class DesiredConditions:
    """The desired gate conditions that are not settled yet."""

    def __init__(self) -> None:
        self.on_change: Callable[[Key], None] = lambda pod: None
        self._releasing: set[Key] = set()  # bindings that open the gate of every pod
        self._by_binding: dict[Key, dict[Key, DesiredCondition]] = {}

    def get(self, binding: Key, pod: Key) -> DesiredCondition | None:
        return self._by_binding.get(binding, {}).get(pod)

    def pods(self) -> Iterator[Key]:
        return (pod for conditions in self._by_binding.values() for pod in conditions)

    def publish(self, binding: Key, conditions: Mapping[Key, DesiredCondition], *, releasing: bool) -> None:
        """Replaces all that this binding asked for before."""
        old = self._by_binding.pop(binding, {})
        if new := {pod: condition for pod, condition in conditions.items() if not condition.settled}:
            self._by_binding[binding] = new
        (self._releasing.add if releasing else self._releasing.discard)(binding)
        for pod in old.keys() | new.keys():
            if old.get(pod) != new.get(pod):
                self.on_change(pod)

    def outdated_by(self, old: Pod | None, new: Pod | None) -> Iterator[Key]:
        """The bindings that must decide this pod's gate again. Our own patch needs no new read of AWS."""
        for pod in filter(None, [new or old]):
            for gate in pod.gates:
                binding, stored = pod.binding_of(gate), pod.condition(gate).state
                condition = self.get(binding, pod.key)
                changed = old is not None and stored != old.condition(gate).state
                if binding in self._releasing or (changed and (not condition or condition.state != stored)):
                    yield binding


class RuleProgresses:
    """How far each binding's security-group rules have come."""

    def __init__(self) -> None:
        self.on_change: Callable[[Key], None] = lambda binding: None
        self._latest = RulesDecision()

    def of(self, binding: Binding) -> RuleProgress:
        if not binding.spec.ingress:
            return RuleProgress()
        progress = self._latest.progress.get(binding.key)
        return progress if progress and progress.version == binding.version else RuleProgress(pending=True)

    def writes_for(self, binding: Key) -> list[Write]:
        return [step.write for step in self._latest.steps if binding in step.bindings]

    def publish(self, decision: RulesDecision) -> None:
        old, self._latest = self._latest.progress, decision
        for binding, progress in decision.progress.items():
            if progress != old.get(binding):
                self.on_change(binding)
