"""Caches a busy binding's desired targets in parts, so that a change recomputes only one part.

A part comes from one EndpointSlice or one shard of the nodes, and is dropped when any input changes.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from netsteady.model.keys import Key
from netsteady_readiness.model import Binding, ServicePort
from netsteady_readiness.plan.desired import Desired

S = TypeVar("S", bound=Hashable)


@dataclass(slots=True)
class _Kept:
    basis: object = None  # the binding's version and the Service's port
    parts: dict[Hashable, Desired] = field(default_factory=dict)


class Parts:
    def __init__(self) -> None:
        self._kept: dict[str, dict[Key, _Kept]] = {}  # by namespace, then by binding

    def keep(self, binding: Key) -> None:
        """Cache parts for this binding. Only for busy bindings, since parts hold decoded pods."""
        self._kept.setdefault(binding.namespace, {}).setdefault(binding, _Kept())

    def release(self, binding: Key) -> None:
        kept = self._kept.get(binding.namespace, {})
        if kept.pop(binding, None) and not kept:
            del self._kept[binding.namespace]

    def get(
        self, binding: Binding, port: ServicePort, sources: Iterable[S], work_out: Callable[[S], Desired]
    ) -> list[Desired]:
        namespace = binding.metadata.namespace
        kept = self._kept.get(namespace, {}).get(binding.key) or _Kept()
        if kept.basis != (basis := (binding.version, port)):
            kept.basis, kept.parts = basis, {}
        found = []
        for source in sources:
            if (part := kept.parts.get(source)) is None:
                part = work_out(source)
                if not part.unread_pods and all(pod.namespace == namespace for pod in part.listed):
                    kept.parts[source] = part
            found.append(part)
        return found

    def drop_source(self, source: Hashable, namespace: str = "") -> None:
        for kept in self._in(namespace):
            kept.parts.pop(source, None)

    def drop_listing(self, pods: Iterable[Key]) -> None:
        for pod in pods:
            for kept in self._in(pod.namespace):
                for source in [source for source, part in kept.parts.items() if pod in part.listed]:
                    del kept.parts[source]

    def _in(self, namespace: str) -> Iterable[_Kept]:
        if namespace:
            return self._kept.get(namespace, {}).values()
        return (kept for by_binding in self._kept.values() for kept in by_binding.values())
