"""Reports whether users are served: as problems, metrics and Events."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from prometheus_client import Metric

from netsteady.base.metrics import gauge
from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Store
from netsteady.model.endpoints import Endpoint
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp_at
from netsteady.model.pods import Pod
from netsteady.plan import Event, Problem
from netsteady.plan.serving import GRACE, Standing, is_protected, missed_by_webhook
from netsteady.targets.diagnosis import Diagnoses
from netsteady.targets.webhook import PodWebhook
from netsteady.writes.safeguards import INHERITED

_PERIOD = 1  # seconds
_SETTLING = 20  # seconds for which a new leader sends Events only about objects that it has written
_SPACING = 10  # between two warnings about one object, while it lacks healthy targets
_REPEAT = 600  # Events expire, so a warning that still applies is sent again
_CACHE_LAG = 5  # seconds in which the webhook's cache may lack a new binding or selector


@dataclass(slots=True)
class _News:
    message: str = ""  # what is true now
    since: float = 0
    sent: str = ""  # the latest Warning's message


class Serving:
    """Reconcilers `report` what they find. Further reads are left to `run`, which holds no worker."""

    def __init__(
        self,
        runtime: Runtime,
        services: Store[Any],
        pods: Store[Any],
        endpoints: Callable[[Key], Iterable[Endpoint]],
        webhook: PodWebhook | None,
    ) -> None:
        self._runtime, self._services, self._pods = runtime, services, pods
        self._endpoints, self._webhook = endpoints, webhook
        self._diagnoses = Diagnoses(runtime.kube, services, pods)
        self._standings: dict[Key, dict[Key, Standing]] = {}  # by owner and Service
        self._unprotected: dict[Key, int] = {}
        # By owner and Service: the selector, and since when the Service has had it.
        self._backends_since: dict[Key, dict[Key, tuple[object, str]]] = {}
        self._changed: set[Key] = set()
        self._troubled: set[Key] = set()
        self._news: dict[Key, _News] = defaultdict(_News)

    def report(self, owner: Key, standing: Standing | None, service: Key | None = None) -> None:
        """Replace the owner's standing for `service`, or all its standings if that is None."""
        found = self._standings.pop(owner, {})
        found = {key: kept for key, kept in found.items() if service not in (None, key)}
        if standings := found | ({standing.service: standing} if standing else {}):
            self._standings[owner] = standings
        self._changed.add(owner)

    def clear(self) -> None:
        for owner in list(self._standings):
            self.report(owner, None)

    async def problems(self, standings: Iterable[Standing]) -> list[Problem]:
        unserved = [standing for standing in standings if not standing.served]
        return [p for found in unserved if (p := found.cause or await self._diagnoses.of(found.service))]

    def collect(self) -> Iterator[Metric]:
        desired, healthy = Counter[Key](), Counter[Key]()
        for owner, standings in self._standings.items() if self._runtime.term else ():
            desired[owner] = sum(standing.desired for standing in standings.values())
            healthy[owner] = sum(standing.healthy for standing in standings.values())
        labels = "kind", "namespace", "name"
        yield gauge("netsteady_wanted_targets", "Targets of a binding or route", labels, desired.items())
        yield gauge(
            "netsteady_healthy_targets", "Wanted targets that AWS calls healthy", labels, healthy.items()
        )
        unprotected = [(owner, self._unprotected.get(owner, 0)) for owner in desired]
        yield gauge(
            "netsteady_unprotected_pods", "Pods that lack a gate or a long enough sleep", labels, unprotected
        )

    async def run(self) -> None:
        blind_at = time.monotonic()
        while True:
            await asyncio.sleep(_PERIOD)
            if not self._runtime.term or self._runtime.problem():
                blind_at = time.monotonic()
                continue
            changed, self._changed = self._changed, set()
            for owner in changed:
                self._count_unprotected(owner)
                await asyncio.sleep(0)
            for owner in changed | self._troubled:
                standings = list(self._standings.get(owner, {}).values())
                self._runtime.problems.report("serving", owner, await self.problems(standings))
                troubled = any(not found.served or found.healthy < found.desired for found in standings)
                (self._troubled.add if troubled else self._troubled.discard)(owner)
            listed = defaultdict(list)
            for entry in self._runtime.problems.listed():
                listed[entry.key].append(entry.problem)
            warned, watched_for = self._runtime.safeguards.warned, time.monotonic() - blind_at
            owners = {*self._troubled, *self._news, *warned, *(listed.keys() & self._standings.keys())}
            if watched_for < _SETTLING:
                owners &= self._runtime.journal.recently_written()
            for owner in owners:
                self._announce(owner, listed[owner], all_listed=watched_for > _SETTLING + GRACE)

    def _count_unprotected(self, owner: Key) -> None:
        count, missed, known, since = 0, [], self._backends_since.pop(owner, {}), {}
        for key, standing in self._standings.get(owner, {}).items():
            selector = service.spec.selector if (service := self._services.get(key)) else None
            # A pod older than the selector may have had no load balancer when it was admitted.
            since[key] = known.get(key, (None, ""))
            if key not in known or known[key][0] != selector:
                since[key] = selector, timestamp_at(time.time() + _CACHE_LAG)
            for pod in self._pods_of(key):
                delay, owed = self._webhook.delay_for(pod, standing.delay) if self._webhook else (0, False)
                count += not is_protected(pod, standing.gate, delay)
                bare = not any(container.lifecycle.pre_stop for container in pod.spec.containers)
                if bare and selector and delay and owed and pod.metadata.creation_timestamp > since[key][1]:
                    missed.append(pod.metadata.name)
        self._unprotected.pop(owner, None)
        if since:
            self._backends_since[owner], self._unprotected[owner] = since, count
        self._runtime.problems.report("webhook", owner, [missed_by_webhook(missed)] if missed else [])

    def _pods_of(self, service: Key) -> list[Pod]:
        keys = {endpoint.pod(service.namespace) for endpoint in self._endpoints(service)}
        return [pod for key in keys if key and (pod := self._pods.get(key)) and pod.running]

    def _announce(self, owner: Key, problems: Sequence[Problem], *, all_listed: bool) -> None:
        """Send ServingChanged. Counts churn in a rollout, so without a problem they must last GRACE."""
        standings, now = self._standings.get(owner, {}).values(), time.monotonic()
        desired = sum(found.desired for found in standings)
        healthy = sum(found.healthy for found in standings)
        lines = (f"{problem.reason}: {problem}" for problem in problems)
        message = "\n".join((f"{healthy} of {desired} targets are healthy", *lines))
        if (news := self._news[owner]).message != message:
            news.message, news.since = message, now
        runtime, warned = self._runtime, self._runtime.safeguards.warned
        about = runtime.find(owner) if runtime.writing and not runtime.is_paused(owner) else None
        # The end of the churn is not put off, or it would be written well after everything had converged.
        pause = _REPEAT if message == news.sent else _SPACING if healthy < desired else 0
        due = warned.get(owner, -_REPEAT) + pause
        if not problems and healthy == desired:
            del self._news[owner]
            # An earlier leader's warning stands until this one knows that it is over.
            unsure = warned.get(owner) == INHERITED and not (standings and all_listed)
            if (unsure or not about) and runtime.find(owner):
                return  # the Event stays owed, also through a freeze or a pause
            if warned.pop(owner, None) is not None and about:
                runtime.emit(owner, Event(*about, "Normal", "ServingChanged", message, is_state=True))
        elif about and (problems or now - news.since >= GRACE) and now >= due:
            runtime.emit(owner, Event(*about, "Warning", "ServingChanged", message, is_state=True))
            news.sent, warned[owner] = message, now
