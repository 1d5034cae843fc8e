"""Pods and their owners, as read directly to see why a Service has no endpoint or a leader is silent."""

from datetime import datetime

from msgspec import field

from netsteady.model.objects import Model, Object
from netsteady.model.pods import Pod, PodSpec, PodStatus
from netsteady.model.resources import Resource

DEPLOYMENTS = Resource("Deployment", "apps", ("v1",), "deployments")
STATEFUL_SETS = Resource("StatefulSet", "apps", ("v1",), "statefulsets")
REPLICA_SETS = Resource("ReplicaSet", "apps", ("v1",), "replicasets")


class _Labels(Model, frozen=True):
    labels: dict[str, str] = {}


class _Template(Model, frozen=True):
    metadata: _Labels = field(default_factory=_Labels)


class _WorkloadSpec(Model, frozen=True):
    replicas: int = 1
    template: _Template = field(default_factory=_Template)


class Workload(Object, frozen=True):
    spec: _WorkloadSpec = field(default_factory=_WorkloadSpec)

    @property
    def labels(self) -> dict[str, str]:
        """Of its pods."""
        return self.spec.template.metadata.labels


class _Waiting(Model, frozen=True):
    reason: str = ""


class Terminated(Model, frozen=True):
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _ContainerState(Model, frozen=True):
    waiting: _Waiting = _Waiting()
    terminated: Terminated = Terminated()


class _ContainerStatus(Model, frozen=True):
    state: _ContainerState = _ContainerState()
    last_state: _ContainerState = _ContainerState()


class _Status(PodStatus, frozen=True):
    container_statuses: tuple[_ContainerStatus, ...] = ()


class _Spec(PodSpec, frozen=True):
    node_name: str = ""


class DescribedPod(Pod, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def trouble(self) -> str:
        """Completes "pod NAME ...". Empty if it is Ready."""
        waiting = (container.state.waiting.reason for container in self.status.container_statuses)
        if not self.spec.node_name:
            return "cannot be scheduled"
        if reason := next(filter(None, waiting), ""):
            return f"cannot start ({reason})"
        if not self.has("ContainersReady"):
            return "has containers that are not ready"
        if not self.has("Ready"):
            return f"is not Ready, though its containers were: check node {self.spec.node_name}"
        return ""
