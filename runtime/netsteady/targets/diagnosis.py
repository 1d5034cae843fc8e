"""Asks the API server why a Service has no endpoint. No cache holds pods' labels, or workloads."""

import time
from functools import partial
from typing import Any, NamedTuple

import msgspec

from netsteady.feed.store import Change, Store
from netsteady.kube.client import Kube
from netsteady.model.errors import KubeError
from netsteady.model.keys import Key
from netsteady.model.pods import Pod
from netsteady.model.resources import PODS
from netsteady.model.workloads import DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS, DescribedPod, Workload
from netsteady.plan import Problem
from netsteady.plan.serving import not_serving, why_no_pod, why_no_workload

# Seconds for which an answer is cached. Many Services may be scaled to zero, so that answer is kept longer,
# until a new pod appears.
_PROBLEM_AGE, _AT_ZERO_AGE = 15, 300


class _Answer(NamedTuple):
    problem: Problem | None
    until: float


class Diagnoses:
    def __init__(self, kube: Kube, services: Store[Any], pods: Store[Any]) -> None:
        self._kube, self._services = kube, services
        self._answers: dict[str, dict[Key, _Answer]] = {}  # by namespace and Service
        services.on_change(lambda change: self._answers.get(change.key.namespace, {}).pop(change.key, None))
        pods.on_change(self._pod_changed)

    async def of(self, service: Key) -> Problem | None:
        """Why the Service has no endpoint, or None if it is scaled to zero."""
        answer = self._answers.get(service.namespace, {}).get(service)
        if answer is None or answer.until <= time.monotonic():
            try:
                problem = await self._ask(service)
            except KubeError as error:
                cause = f"{service} has no ready endpoint, and its workloads cannot be read: {error}"
                problem = not_serving(cause, "Check its selector and its pods.")
            answer = _Answer(problem, time.monotonic() + (_PROBLEM_AGE if problem else _AT_ZERO_AGE))
            self._answers.setdefault(service.namespace, {})[service] = answer
        return answer.problem

    def _pod_changed(self, change: Change[Pod]) -> None:
        if change.old is None:
            for service, answer in (answers := self._answers.get(change.key.namespace, {})).items():
                answers[service] = answer._replace(until=min(answer.until, time.monotonic() + _PROBLEM_AGE))

    async def _ask(self, service: Key) -> Problem | None:
        if (found := self._services.get(service)) is None:
            return not_serving(f"{service} does not exist", "Create it, or correct the reference to it.")
        selector, namespace = found.spec.selector, service.namespace
        selected = {"labelSelector": ",".join(f"{name}={value}" for name, value in selector.items())}
        decode_pod = partial(msgspec.json.decode, type=DescribedPod)
        pods = await self._kube.read_all(PODS, decode_pod, namespace, selected) if selector else ()
        if problem := why_no_pod(service, selector, pods or ()):
            return problem
        workloads, decode = {}, partial(msgspec.json.decode, type=Workload)
        # A ReplicaSet stands for whatever owns it, such as an Argo Rollout.
        for resource, selectors in (DEPLOYMENTS, {}), (STATEFUL_SETS, {}), (REPLICA_SETS, selected):
            for workload in await self._kube.read_all(resource, decode, namespace, selectors) or ():
                workloads[f"{resource.kind}/{workload.metadata.name}"] = workload
        return why_no_workload(service, selector, workloads)
