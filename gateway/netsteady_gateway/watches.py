"""One watch for each distinct scope, for as long as somebody wants it."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

from netsteady.feed.interest import Scope
from netsteady.feed.projection import Path
from netsteady.kube.client import Kube
from netsteady_gateway.view import Subscription
from netsteady_gateway.watch import Watch


class Watches:
    def __init__(self, kube: Kube, tasks: asyncio.TaskGroup) -> None:
        self._kube, self._tasks = kube, tasks
        self._running: dict[Scope, tuple[Watch, asyncio.Task[None]]] = {}

    def __iter__(self) -> Iterator[Watch]:
        return (watch for watch, _ in self._running.values())

    @contextlib.contextmanager
    def subscribe(
        self, scope: Scope, paths: frozenset[Path], wake: Callable[[], None]
    ) -> Iterator[tuple[Watch, Subscription]]:
        """Raises ValueError for paths that make no sense."""
        watch = self._running[scope][0] if scope in self._running else Watch(scope, self._kube)
        subscription = watch.subscribe(paths, wake)
        if scope not in self._running:
            self._running[scope] = watch, self._tasks.create_task(watch.run())
        try:
            yield watch, subscription
        finally:
            watch.unsubscribe(subscription)
            if not watch.views:
                self._running.pop(scope)[1].cancel()
