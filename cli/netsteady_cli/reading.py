"""Lists kinds for commands that make do with what they may read. What is refused is noted, and left out."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from netsteady.kube.client import Kube
from netsteady.model.errors import KubeError, StartupError, Unavailable
from netsteady.model.resources import EVENTS, PODS, Resource
from netsteady_cli import objects
from netsteady_cli.backends import USERS, Backend, backends
from netsteady_cli.objects import Event, Item, Pod
from netsteady_lattice.model import GATEWAY_CLASSES, GATEWAYS

_MODELS: Mapping[Resource, type[Any]] = {PODS: Pod, EVENTS: Event}


@dataclass(slots=True)
class Reading:
    kube: Kube
    lists: dict[Resource, list[Any]] = field(default_factory=dict)
    not_served: set[Resource] = field(default_factory=set)
    unreadable: dict[tuple[Resource, str], str] = field(default_factory=dict)  # why, by kind and namespace

    def all(self, resource: Resource) -> list[Any]:
        return self.lists.get(resource, [])

    def backends(self) -> list[Backend]:
        return [backend for service in USERS for backend in backends(service, self.all)]

    async def users(self, resources: Sequence[Resource], namespace: str) -> None:
        """Bindings or routes, and the Gateways that say which routes are ours."""
        await self.add(resources, [namespace])
        if all((resource, namespace) in self.unreadable for resource in resources):
            raise StartupError(
                f"in {namespace or 'all namespaces'}, {self.unreadable[resources[0], namespace]}"
            )
        if any(map(self.all, USERS["lattice"])):
            await self.add((GATEWAY_CLASSES, GATEWAYS), [""])

    async def add(
        self, resources: Iterable[Resource], homes: Iterable[str], selectors: Mapping[str, str] | None = None
    ) -> None:
        await asyncio.gather(*(self._list(kind, home, selectors) for home in homes for kind in resources))

    async def _list(self, resource: Resource, namespace: str, selectors: Mapping[str, str] | None) -> None:
        try:
            listed = await objects.read_list(
                self.kube, resource, _MODELS.get(resource, Item), namespace, selectors
            )
        except Unavailable as error:
            self.unreadable[resource, namespace] = str(error)
        except KubeError as error:
            if error.status != 403:
                raise
            self.unreadable[resource, namespace] = f"this kubeconfig may not list {resource}"
        else:
            self.lists.setdefault(resource, []).extend(listed or ())
            if listed is None:
                self.not_served.add(resource)
