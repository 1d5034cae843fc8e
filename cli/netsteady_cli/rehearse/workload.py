"""Whether a workload can be rehearsed, and how its pods are to be replaced. Pure."""

import math
from typing import Literal

from netsteady.model.errors import StartupError
from netsteady.model.keys import Key
from netsteady.model.objects import LifecycleMeta, Model
from netsteady.model.selectors import LabelSelector

Method = Literal["evict", "restart"]


class _RollingUpdate(Model, frozen=True):
    max_unavailable: int | str = "25%"


class _Strategy(Model, frozen=True):
    type: str = ""
    rolling_update: _RollingUpdate = _RollingUpdate()


class _Spec(Model, frozen=True):
    replicas: int = 1
    paused: bool = False
    selector: LabelSelector = LabelSelector()
    strategy: _Strategy = _Strategy()  # only a Deployment has one


class _Status(Model, frozen=True):
    observed_generation: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0


class Workload(Model, frozen=True):
    metadata: LifecycleMeta = LifecycleMeta()
    spec: _Spec = _Spec()
    status: _Status = _Status()


def method_for(key: Key, workload: Workload) -> Method:
    """Raises StartupError where replacing a pod would cause an outage, or would roll out a pending change."""
    spec, status = workload.spec, workload.status
    if not spec.replicas:
        raise StartupError(f"{key} is scaled to zero, so it has no pod to replace")
    if status.observed_generation < workload.metadata.generation or status.updated_replicas < spec.replicas:
        raise StartupError(f"{key} is in the middle of a rollout; rehearse once that has finished")
    if status.ready_replicas < spec.replicas:
        raise StartupError(
            f"only {status.ready_replicas} of the {spec.replicas} pods of {key} are Ready; "
            f"see `netsteady explain {key}`"
        )
    if spec.replicas > 1:
        return "evict"
    # Evicting the only pod is an outage that a rollout, which starts the new pod first, would not have.
    if spec.paused:
        raise StartupError(f"{key} has one replica and is paused; resume it, or scale it to 2")
    if spec.strategy.type != "RollingUpdate" or _of_one(spec.strategy.rolling_update.max_unavailable):
        raise StartupError(
            f"{key} stops its only pod before it starts another, so every rollout is an outage; scale it to 2"
        )
    return "restart"


def _of_one(amount: int | str) -> int:
    """A number of pods, or a percentage of one pod, rounded down as maxUnavailable is."""
    return amount if isinstance(amount, int) else math.floor(int(amount.removesuffix("%")) / 100)
