"""Watches a workload's pods, and notes when each step of theirs is first seen."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from netsteady.kube.client import Kube, ListMeta, RawEvent
from netsteady.model.errors import KubeError
from netsteady.model.keys import Key
from netsteady.model.resources import PODS
from netsteady.model.selectors import LabelSelector
from netsteady.plan.drain import sleep_seconds
from netsteady_cli.kinds import gate_service
from netsteady_cli.objects import Pod, by_labels
from netsteady_cli.rehearse.analysis import PodFacts, WayIn, WayOut

_WATCH_SECONDS = 50
_RETRY = 1


class _Page(msgspec.Struct):
    metadata: ListMeta
    items: list[Pod]


@dataclass(slots=True)
class SeenPod:
    pod: Pod  # as last seen
    steps: dict[str, float] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.pod.metadata.name

    @property
    def serving(self) -> bool:
        return self.pod.has("Ready") and self.steps.keys().isdisjoint((WayOut.DELETED, WayOut.ENDED))

    def facts(self, logged: dict[str, float]) -> PodFacts:
        spec, steps = self.pod.spec, self.steps | logged
        # The first container to stop ends the service: a proxy is as necessary as the server behind it.
        sleeps = [sleep_seconds(container.lifecycle.pre_stop) for container in spec.containers]
        sleep = None if None in sleeps else min(filter(None, sleeps)) if all(sleeps) else 0
        deleted = steps.get(WayOut.DELETED)
        if sleep and deleted is not None and deleted + sleep <= steps.get(WayOut.ENDED, 0):
            steps[WayOut.SLEEP_ENDED] = deleted + sleep
        hooks = filter(None, (container.lifecycle.pre_stop for container in spec.containers))
        return PodFacts(
            name=self.name,
            steps=steps,
            sleep=sleep,
            own_hook=any("sleep" not in hook for hook in hooks),
            grace=spec.termination_grace_period_seconds,
            gated=any(map(gate_service, self.pod.gates)),
        )


class PodWatch:
    def __init__(self, kube: Kube, workload: Key, selector: LabelSelector, now: Callable[[], float]) -> None:
        self.pods: dict[str, SeenPod] = {}  # by UID, since a StatefulSet reuses names; none is ever dropped
        self._kube, self._workload, self._now = kube, workload, now
        self._path, self._selector = PODS.path(workload.namespace), by_labels(selector)

    async def list(self) -> str:
        """Gives the version to watch from."""
        reply = await self._kube.request("GET", self._path, params=self._selector)
        page = msgspec.json.decode(reply, type=_Page)
        for pod in page.items:
            self._see(pod, gone=False)
        for uid in self.pods.keys() - {pod.metadata.uid for pod in page.items}:
            self._see(self.pods[uid].pod, gone=True)
        return page.metadata.resource_version

    async def run(self) -> None:
        while True:
            try:
                await self._watch(await self.list())
            except KubeError as error:
                if not error.transient:
                    raise
                await asyncio.sleep(_RETRY)

    async def _watch(self, version: str) -> None:
        params = {"watch": "true", "resourceVersion": version, "timeoutSeconds": str(_WATCH_SECONDS)}
        params |= self._selector
        async with self._kube.stream("GET", self._path, params, timeout=_WATCH_SECONDS + 5) as reply:
            async for text in reply.content:
                event = msgspec.json.decode(text, type=RawEvent)
                if event.type == "ERROR":
                    return
                self._see(msgspec.json.decode(event.object, type=Pod), gone=event.type == "DELETED")

    def _see(self, pod: Pod, *, gone: bool) -> None:
        if pod.workload != self._workload:  # a canary's pods can have the same labels
            return
        seen = self.pods.setdefault(pod.metadata.uid, SeenPod(pod))
        seen.pod = pod
        gates = list(filter(gate_service, pod.gates))
        reached = {
            WayIn.CREATED: True,
            WayIn.STARTED: any("running" in status.state for status in pod.status.container_statuses),
            WayIn.GATE_OPEN: bool(gates) and all(map(pod.has, gates)),
            WayIn.READY: pod.has("Ready"),
            WayOut.DELETED: gone or bool(pod.metadata.deletion_timestamp),
            WayOut.ENDED: gone or pod.finished,
        }
        seen.steps = {step: self._now() for step, done in reached.items() if done} | seen.steps
