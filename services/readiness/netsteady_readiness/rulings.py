"""Where a binding's pass leaves its rulings, for the pods' reconciler to carry out."""

from collections.abc import Callable, Iterator, Mapping

from netsteady.model.keys import Key
from netsteady_readiness.plan.gates import Ruling


class Rulings:
    """Holds only those that are not settled, so its size follows the rollouts and not the cluster."""

    def __init__(self) -> None:
        self.on_new: list[Callable[[Key], None]] = []  # told of a pod whose ruling changed
        self.releasing: set[Key] = set()  # bindings that open the gate of every pod
        self._by_binding: dict[Key, dict[Key, Ruling]] = {}

    def get(self, binding: Key, pod: Key) -> Ruling | None:
        return self._by_binding.get(binding, {}).get(pod)

    def pods(self) -> Iterator[Key]:
        return (pod for rulings in self._by_binding.values() for pod in rulings)

    def publish(self, binding: Key, rulings: Mapping[Key, Ruling], *, releasing: bool) -> None:
        """Replaces all earlier rulings of this binding."""
        old = self._by_binding.pop(binding, {})
        new = {pod: ruling for pod, ruling in rulings.items() if not ruling.settled}
        if new:
            self._by_binding[binding] = new
        (self.releasing.add if releasing else self.releasing.discard)(binding)
        for pod in old.keys() | new.keys():
            if old.get(pod) != new.get(pod):
                for listener in self.on_new:
                    listener(pod)
