"""Reading and writing objects for the commands' own use, cut down to the fields that they look at."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import TypeVar

import msgspec

from netsteady.kube.client import Kube
from netsteady.model.errors import KubeError, StartupError, Unavailable
from netsteady.model.gates import PodCondition, ReadinessGate, find_condition
from netsteady.model.keys import Key
from netsteady.model.objects import Json, LifecycleMeta, Meta, Model, Object
from netsteady.model.resources import Resource
from netsteady.model.selectors import LabelSelector

T = TypeVar("T")

SERVICE_LABEL = "kubernetes.io/service-name"
SECRETS = Resource("Secret", "", ("v1",), "secrets")
_CLOCK_SKEW = 30  # seconds; this machine's clock is not that of a Lease's holder


class Owner(Model, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool = False


class FullMeta(LifecycleMeta, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()
    deletion_grace_period_seconds: int | None = None


class Variable(Model, frozen=True):
    name: str = ""
    value: str = ""


class Port(Model, frozen=True):
    name: str = ""
    container_port: int = 0
    protocol: str = "TCP"


class Lifecycle(Model, frozen=True):
    pre_stop: Json | None = None


class Container(Model, frozen=True):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    ports: tuple[Port, ...] = ()
    lifecycle: Lifecycle = Lifecycle()


class PodSpec(Model, frozen=True):
    node_name: str = ""
    service_account_name: str = ""
    termination_grace_period_seconds: int = 30
    readiness_gates: tuple[ReadinessGate, ...] = ()
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] | None = None


class ContainerStatus(Model, frozen=True):
    name: str = ""
    ready: bool = False
    state: dict[str, Json] = {}
    restart_count: int = 0


class _PodIp(Model, frozen=True):
    ip: str = ""


class PodStatus(Model, frozen=True):
    phase: str = ""
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    pod_ips: tuple[_PodIp, ...] = msgspec.field(default=(), name="podIPs")


class Pod(Model, frozen=True):
    metadata: FullMeta = FullMeta()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def key(self) -> Key:
        return Key("Pod", self.metadata.namespace, self.metadata.name)

    @property
    def gates(self) -> list[str]:
        return [gate.condition_type for gate in self.spec.readiness_gates]

    @property
    def addresses(self) -> list[str]:
        return [address.ip for address in self.status.pod_ips]

    @property
    def ports(self) -> list[Port]:
        """A sidecar's too, which is an init container."""
        containers = (*self.spec.containers, *(self.spec.init_containers or ()))
        return [port for container in containers for port in container.ports]

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def workload(self) -> Key:
        """What a person would edit to change this pod."""
        meta = self.metadata
        owner = next((reference for reference in meta.owner_references if reference.controller), None)
        if owner is None or owner.kind == "Node":
            return self.key
        suffix = f"-{meta.labels.get('pod-template-hash')}"
        if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
            return Key("Deployment", meta.namespace, owner.name.removesuffix(suffix))
        return Key(owner.kind, meta.namespace, owner.name)

    def has(self, condition: str) -> bool:
        found = find_condition(self.status.conditions, condition)
        return found is not None and found.status == "True"


class PodIndex:
    """Finds the pods of a selector without looking at the rest of the namespace."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self._by_label: dict[tuple[str, str, str], list[Pod]] = defaultdict(list)
        for pod in pods:
            for name, value in pod.metadata.labels.items():
                self._by_label[pod.metadata.namespace, name, value].append(pod)

    def selected(self, namespace: str, selector: Mapping[str, str] | None) -> list[Pod]:
        """As for a Service, an empty selector selects nothing."""
        if not selector:
            return []
        fewest = min((self._by_label.get((namespace, *label), []) for label in selector.items()), key=len)
        return [pod for pod in fewest if selector.items() <= pod.metadata.labels.items()]


class Event(Model, frozen=True):
    metadata: Meta = Meta()
    involved_object: Meta = Meta()
    message: str = ""
    last_timestamp: datetime | None = None


class Item(Model, frozen=True):
    """An object of any kind but Pod, with whichever of these fields it has."""

    metadata: FullMeta = FullMeta()
    spec: Json = {}
    status: Json = {}
    endpoints: tuple[Json, ...] | None = None
    webhooks: tuple[Json, ...] | None = None
    rules: tuple[Json, ...] | None = None
    subjects: tuple[Json, ...] | None = None
    role_ref: Json = {}

    def key(self, resource: Resource) -> Key:
        return resource.key(self.metadata.name, self.metadata.namespace)


def is_renewed(lease: Item, now: datetime) -> bool:
    renewed, lasts = lease.spec.get("renewTime"), lease.spec.get("leaseDurationSeconds", 0) + _CLOCK_SKEW
    return renewed is not None and now - datetime.fromisoformat(renewed) < timedelta(seconds=lasts)


async def read(kube: Kube, resource: Resource, key: Key, model: type[T], version: str = "") -> T | None:
    found = await kube.read(resource, key, version)
    return None if found is None else _decode(found, model, resource)


async def read_existing(kube: Kube, resource: Resource, key: Key, model: type[T]) -> T:
    if (found := await read(kube, resource, key, model)) is None:
        raise StartupError(f"{key} does not exist")
    return found


def by_labels(selector: LabelSelector) -> dict[str, str]:
    """A query for at least what it matches: its expressions are left out."""
    return {"labelSelector": ",".join(f"{name}={value}" for name, value in selector.match_labels.items())}


async def read_list(
    kube: Kube,
    resource: Resource,
    model: type[T],
    namespace: str = "",
    selectors: Mapping[str, str] | None = None,
) -> list[T] | None:
    """None if the kind is not served."""
    return await kube.read_all(resource, lambda item: _decode(item, model, resource), namespace, selectors)


async def patch(kube: Kube, resource: Resource, key: Key, body: Json, kind: str = "merge") -> None:
    path = resource.path(key.namespace, key.name)
    await kube.request("PATCH", path, body=body, content_type=f"application/{kind}-patch+json")


async def create(kube: Kube, resource: Resource, key: Key, body: Json, manager: str) -> None:
    """By server-side apply, since only for that can RBAC limit creation to a name."""
    path, params = resource.path(key.namespace, key.name), {"fieldManager": manager}
    await kube.request("PATCH", path, params=params, body=body, content_type="application/apply-patch+yaml")


@contextlib.contextmanager
def suppress_status(status: int) -> Iterator[None]:
    """As `contextlib.suppress`, for one answer of the API server."""
    try:
        yield
    except KubeError as error:
        if error.status != status:
            raise


def _decode(whole: bytes | msgspec.Raw, model: type[T], resource: Resource) -> T:
    try:
        return msgspec.json.decode(whole, type=model)
    except msgspec.ValidationError as error:
        meta = msgspec.json.decode(whole, type=Object).metadata
        raise Unavailable(f"{resource.key(meta.name, meta.namespace)} cannot be decoded: {error}") from None
