"""What one reconciler has worked out for another. Each reconciler that reads a store listens to it."""

from collections.abc import Callable, Iterator, Mapping

from netsteady.model.keys import Key
from netsteady.plan import Write
from netsteady_readiness.model import Binding, Pod, Version
from netsteady_readiness.plan.binding.snapshot import RuleProgress
from netsteady_readiness.plan.pod_gate import DesiredCondition
from netsteady_readiness.plan.security_groups.planner import RulesDecision


class _Store:
    def __init__(self) -> None:
        self._listeners: list[Callable[[Key], None]] = []

    def on_change(self, listener: Callable[[Key], None]) -> None:
        self._listeners.append(listener)

    def _notify(self, old: Mapping[Key, object], new: Mapping[Key, object]) -> None:
        for key in old.keys() | new.keys():
            for listener in self._listeners if old.get(key) != new.get(key) else ():
                listener(key)


class DesiredConditions(_Store):
    """The desired gate conditions that are not settled yet. Listeners are given a pod."""

    def __init__(self) -> None:
        super().__init__()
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
        self._notify(old, new)

    def outdated_by(self, old: Pod | None, new: Pod | None) -> Iterator[Key]:
        """The bindings that must decide this pod's gate again. Our own patch needs no new read of AWS."""
        for pod in filter(None, [new or old]):
            for gate in pod.gates:
                binding, stored = pod.binding_of(gate), pod.condition(gate).state
                condition = self.get(binding, pod.key)
                changed = old is not None and stored != old.condition(gate).state
                if binding in self._releasing or (changed and (not condition or condition.state != stored)):
                    yield binding


class RuleProgresses(_Store):
    """How far each binding's security-group rules have come. Listeners are given a binding."""

    def __init__(self) -> None:
        super().__init__()
        self._progress: dict[Key, tuple[Version, RuleProgress]] = {}
        self._latest = RulesDecision((), {}, ())

    def of(self, binding: Binding) -> RuleProgress:
        if not binding.spec.ingress:
            return RuleProgress()
        version, progress = self._progress.get(binding.key, (None, RuleProgress()))
        return progress if version == binding.version else RuleProgress(pending=True)

    def writes_for(self, binding: Key) -> list[Write]:
        return [step.write for step in self._latest.steps if binding in step.bindings]

    def publish(self, decision: RulesDecision, versions: Mapping[Key, Version]) -> None:
        old, self._latest = self._progress, decision
        self._progress = {key: (versions[key], progress) for key, progress in decision.progress.items()}
        self._notify({key: old.get(key) for key in self._progress}, self._progress)

    def clear(self) -> None:
        self._progress = {}
