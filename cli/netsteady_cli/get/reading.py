"""Lists a namespace's bindings and routes with what they lead to. What is refused is noted, and left out."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from netsteady.kube.client import Kube
from netsteady.model.errors import StartupError
from netsteady.model.resources import ENDPOINT_SLICES, EVENTS, NAMESPACES, PODS, SERVICES, Resource
from netsteady_cli import objects
from netsteady_cli.backends import USERS, Backend, backends
from netsteady_cli.get.serving import REASON, Event
from netsteady_cli.objects import Item, Pod
from netsteady_lattice.model import GATEWAY_CLASSES, GATEWAYS

_MODELS: Mapping[Resource, type[Any]] = {PODS: Pod, EVENTS: Event}


@dataclass(slots=True)
class Reading:
    kube: Kube
    lists: dict[Resource, list[Any]] = field(default_factory=dict)
    refused: set[tuple[Resource, str]] = field(default_factory=set)  # with the namespace

    def all(self, resource: Resource) -> list[Any]:
        return self.lists.get(resource, [])

    def backends(self) -> list[Backend]:
        return [backend for service in USERS for backend in backends(service, self.all)]

    async def users(self, resources: Sequence[Resource], namespace: str) -> None:
        await self.add(resources, [namespace])
        if all((resource, namespace) in self.refused for resource in resources):
            where = f"in {namespace}" if namespace else "in all namespaces"
            raise StartupError(f"this kubeconfig may not list {', '.join(map(str, resources))} {where}")
        if any(map(self.all, USERS["lattice"])):
            await self.add((GATEWAY_CLASSES, GATEWAYS), [""])

    async def surroundings(self, namespace: str) -> None:
        """A route may lead to another namespace's Service."""
        homes = {backend.service.namespace for backend in self.backends()} if namespace else {""}
        await asyncio.gather(
            self.add((SERVICES, ENDPOINT_SLICES, PODS), homes),
            self.add([EVENTS], [namespace], {"fieldSelector": f"reason={REASON}"}),
            # A Role can let its holder get the namespace itself, but only by name.
            *(self._namespace(home) if home else self.add([NAMESPACES], [""]) for home in homes),
        )

    async def add(
        self, resources: Iterable[Resource], homes: Iterable[str], selectors: Mapping[str, str] | None = None
    ) -> None:
        await asyncio.gather(*(self._list(kind, home, selectors) for home in homes for kind in resources))

    async def _list(self, resource: Resource, namespace: str, selectors: Mapping[str, str] | None) -> None:
        with objects.suppress_status(403):
            model = _MODELS.get(resource, Item)
            listed = await objects.read_list(self.kube, resource, model, namespace, selectors)
            self.lists.setdefault(resource, []).extend(listed or ())
            return
        self.refused.add((resource, namespace))

    async def _namespace(self, name: str) -> None:
        with objects.suppress_status(403):
            if found := await objects.read(self.kube, NAMESPACES, NAMESPACES.key(name), Item):
                self.lists.setdefault(NAMESPACES, []).append(found)
