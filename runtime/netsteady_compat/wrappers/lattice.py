"""What lattice offered before its reconcilers had event handlers and the runtime had cached reads."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from netsteady.aws.cache import CachedRead
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp_at
from netsteady_lattice.reconcilers import owner
from netsteady_lattice.reconcilers.export import ExportReconciler
from netsteady_lattice.reconcilers.route import RouteReconciler


class OwnerReconciler(owner.OwnerReconciler):
    async def confirm_not_ours(self, key: Key) -> None:
        if route := self.mirror.route(key):
            await self.mirror.confirm_absences(route, self.mirror.wanted(route))


class Routes(RouteReconciler, OwnerReconciler):
    pass


class Exports(ExportReconciler, OwnerReconciler):
    pass


def moment(now: float) -> str:
    return timestamp_at(now)


class Listing:
    def __init__(self, read: Callable[[float], Awaitable[None]]) -> None:
        self._cached = CachedRead(lambda: read(time.monotonic()))

    def void(self) -> None:
        self._cached.invalidate()

    @property
    def empty(self) -> bool:
        return self._cached.age == math.inf

    async def ensure(self, max_age: float) -> None:
        await self._cached.get(max_age)


@dataclass
class Triggers:
    mirror: Any
    inventory: Any
    classes: Any
    gateways: Any
    owners: Any
    targets: Any

    def connect(self) -> None:
        """Each reconciler connected its own handlers when it was made."""


class PolicyAnswers(Protocol):
    @property
    def stores(self) -> Any: ...

    def group_policy(self, target: Any) -> Any: ...

    def auth_policy(self, route: Any) -> Any: ...

    def governs_vpc_association(self, network_name: str, /) -> bool: ...
