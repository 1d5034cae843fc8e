"""Pods and their owners, as read directly to find out why a Service has no endpoint."""

from msgspec import field

from netsteady.model.gates import PodCondition
from netsteady.model.objects import Meta, Model, Object
from netsteady.model.pods import PodMeta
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
    metadata: Meta = Meta()
    spec: _WorkloadSpec = field(default_factory=_WorkloadSpec)

    @property
    def labels(self) -> dict[str, str]:
        """Of its pods."""
        return self.spec.template.metadata.labels


class _Waiting(Model, frozen=True):
    reason: str = ""


class _ContainerState(Model, frozen=True):
    waiting: _Waiting = _Waiting()


class _ContainerStatus(Model, frozen=True):
    state: _ContainerState = _ContainerState()


class _Status(Model, frozen=True):
    phase: str = ""
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class _Spec(Model, frozen=True):
    node_name: str = ""


class DescribedPod(Object, frozen=True):
    metadata: PodMeta = PodMeta()
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def meant_to_run(self) -> bool:
        return not self.metadata.deletion_timestamp and self.status.phase not in ("Succeeded", "Failed")

    @property
    def trouble(self) -> str:
        """Completes "pod NAME ...". Empty if it is Ready."""
        true = {condition.type for condition in self.status.conditions if condition.status == "True"}
        waiting = (container.state.waiting.reason for container in self.status.container_statuses)
        if not self.spec.node_name:
            return "cannot be scheduled"
        if reason := next(filter(None, waiting), ""):
            return f"cannot start ({reason})"
        if "ContainersReady" not in true:
            return "has containers that are not ready"
        return (
            ""
            if "Ready" in true
            else f"is not Ready, though its containers were: check node {self.spec.node_name}"
        )
