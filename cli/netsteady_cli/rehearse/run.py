"""The rehearsal itself: a baseline, and then one replacement after another until one loses requests."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from netsteady.kube.client import Kube
from netsteady.model.errors import KubeError, StartupError
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp_at
from netsteady.model.resources import PODS, Resource
from netsteady_cli import objects
from netsteady_cli.deployed.history import Record
from netsteady_cli.rehearse.analysis import PodFacts, Replacement, WayIn, WayOut, quiet_period
from netsteady_cli.rehearse.pods import PodWatch, SeenPod
from netsteady_cli.rehearse.traffic import Load, Traffic
from netsteady_cli.rehearse.workload import Method, Workload
from netsteady_cli.terminal import Progress, count

CLOCK_TOLERANCE = 2  # seconds by which this machine and the cluster may differ unnoticed
_TICK = 0.1
_BUDGET_TIMEOUT = 30  # a budget's status follows a new pod's readiness within seconds
_EVICTION_RETRY = 2


@dataclass(frozen=True, slots=True)
class Drill:
    """What the user has agreed to."""

    resource: Resource
    key: Key
    workload: Workload
    method: Method
    uids: Sequence[str]  # of the pods to replace, in order
    load: Load
    settle: float
    timeout: float  # for each pod


@dataclass(slots=True)
class _Turn:
    began: float
    old: SeenPod
    new: SeenPod | None = None


class Stopped(Exception):
    """The rehearsal cannot go on. What it has seen is still reported."""


class Run:
    def __init__(
        self, kube: Kube, drill: Drill, watch: PodWatch, now: Callable[[], float], progress: Progress
    ) -> None:
        self.traffic = Traffic(drill.load, now)
        self.turns: list[_Turn] = []
        self._kube, self._drill, self._watch, self._now, self._progress = kube, drill, watch, now, progress
        self._quiet = quiet_period(drill.workload.spec.replicas, drill.load.rate)
        self._awaited = ""

    async def perform(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(self._watch.run())
            await self._bounded(self._settled())
            sending = tasks.create_task(self.traffic.run())
            await self._baseline()
            for uid in self._drill.uids:
                await self._bounded(self._replace(self._watch.pods[uid]))
                if self.traffic.failures:  # real users' requests fail too, and one pod has shown why
                    break
            await self._bounded(self._without_failure(max(self._drill.settle, self._quiet)))
            self.traffic.stop()
            await sending
            watching.cancel()

    def replacements(self, records: Sequence[Record] | None) -> list[Replacement]:
        """`records` is None if netsteady's record of writes could not be read."""
        found = []
        starts = [turn.began for turn in self.turns[1:]]
        for turn, start, end in zip(self.turns, [-math.inf, *starts], [*starts, math.inf], strict=False):
            old = _facts(turn.old, records or (), turn.began, WayOut.DEREGISTERED)
            if self._drill.method == "evict":
                names: dict[str, str] = {WayOut.DELETED: WayOut.EVICTED}
                old = replace(old, steps={names.get(step, step): at for step, at in old.steps.items()})
            new = _facts(turn.new, records or (), turn.began, WayIn.REGISTERED) if turn.new else None
            requests = [request for request in self.traffic.requests if start <= request.sent < end]
            found.append(Replacement(turn.began, old, new, requests, self._quiet, records is not None))
        return found

    async def _settled(self) -> None:
        """A pod that is still ending from an earlier rollout would be blamed on this one."""
        pods, replicas = self._watch.pods.values(), self._drill.workload.spec.replicas

        def settled() -> bool:
            staying = [pod for pod in pods if WayOut.ENDED not in pod.steps]
            return len(staying) >= replicas and all(pod.serving for pod in staying)

        await self._until("every pod to be Ready, and none to be terminating", settled)

    async def _baseline(self) -> None:
        traffic, end = self.traffic, self._now() + self._quiet
        expected = self._quiet * self._drill.load.rate * 0.9

        def judged() -> bool:
            # A request that hangs is known to have failed only after --max-time.
            answered = sum(request.sent <= end for request in traffic.requests)
            late = self._now() > end + self._drill.load.max_time
            return bool(traffic.failures) or late or (self._now() > end and answered >= expected)

        await self._until("a baseline", judged)
        if traffic.failures:
            raise StartupError(
                f"GET {self._drill.load.shown_url} fails already ({traffic.failures[0].error}), "
                "so no pod was replaced; see --header, --expect-status and --insecure"
            )

    async def _replace(self, old: SeenPod) -> None:
        await self._settled()
        if not old.serving:
            raise Stopped(f"something else has replaced {old.name}")
        earlier = set(self._watch.pods)
        turn = _Turn(await (self._evict(old) if self._drill.method == "evict" else self._restart()), old)
        self.turns.append(turn)

        def replaced() -> bool:
            fresh = [pod for uid, pod in self._watch.pods.items() if uid not in earlier]
            fresh.sort(key=lambda pod: (pod.steps.get(WayIn.READY, math.inf), pod.steps[WayIn.CREATED]))
            turn.new = fresh[0] if fresh else None
            return bool(turn.new and WayIn.READY in turn.new.steps)

        await self._until(f"the replacement of {old.name} to be Ready", replaced)
        await self._until(f"{old.name} to end", lambda: WayOut.ENDED in old.steps)
        await self._without_failure(self._quiet)

    async def _evict(self, old: SeenPod) -> float:
        """Gives the time at which the accepted request was sent."""
        meta, deadline = old.pod.metadata, self._now() + _BUDGET_TIMEOUT
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": meta.name, "namespace": meta.namespace},
            # A StatefulSet reuses names. With the UID, no pod is evicted but the one that was agreed to.
            "deleteOptions": {"preconditions": {"uid": meta.uid}},
        }
        while True:
            sent = self._now()
            try:
                await self._kube.request("POST", PODS.path(meta.namespace, meta.name, "eviction"), body=body)
                return sent
            except KubeError as error:
                if not error.throttled or sent > deadline:
                    cause = error.message.rstrip(".")
                    raise Stopped(f"the eviction of {meta.name} failed: {cause}") from None
            await self._pause(f"a disruption budget to allow the eviction of {meta.name}", _EVICTION_RETRY)

    async def _restart(self) -> float:
        """As `kubectl rollout restart` does."""
        drill, sent = self._drill, self._now()
        annotations = {"kubectl.kubernetes.io/restartedAt": timestamp_at(sent)}
        template = {"metadata": {"annotations": annotations}}
        patch = {"metadata": {"uid": drill.workload.metadata.uid}, "spec": {"template": template}}
        await objects.patch(self._kube, drill.resource, drill.key, patch)
        return sent

    async def _without_failure(self, seconds: float) -> None:
        """Until that long after the latest step and the latest failure, so that a lag is seen to its end."""
        turn, failures = self.turns[-1], self.traffic.failures
        last_step = max(turn.old.steps[WayOut.ENDED], turn.new.steps[WayIn.READY] if turn.new else 0)
        await self._until(
            f"{seconds:.0f} s without a failure",
            lambda: self._now() >= max(last_step, failures[-1].ended if failures else 0) + seconds,
        )

    async def _pause(self, awaited: str, seconds: float) -> None:
        end = self._now() + seconds
        await self._until(awaited, lambda: self._now() >= end)

    async def _until(self, awaited: str, done: Callable[[], bool]) -> None:
        self._awaited = awaited
        while not done():
            tally = f"{len(self.traffic.failures):,} of {count(len(self.traffic.requests), 'request')} failed"
            self._progress(f"Waiting for {awaited}; {tally}")
            await asyncio.sleep(_TICK)

    async def _bounded(self, step: Awaitable[None]) -> None:
        try:
            await asyncio.wait_for(step, self._drill.timeout)
        except TimeoutError:
            raise Stopped(f"--timeout passed while it waited for {self._awaited}") from None


def _facts(seen: SeenPod, records: Sequence[Record], since: float, step: WayIn | WayOut) -> PodFacts:
    """A pod behind several target groups has made a step once it has made it in all of them."""
    action, first = {WayOut.DEREGISTERED: "DeregisterTargets", WayIn.REGISTERED: "RegisterTargets"}[step], {}
    for record in reversed(records):
        ours = record.action == action and record.result == "applied" and str(seen.pod.key) in record.pods
        if ours and record.ts.timestamp() >= since - CLOCK_TOLERANCE:
            first[record.target] = record.ts.timestamp()
    return seen.facts({step: max(first.values())} if first else {})
