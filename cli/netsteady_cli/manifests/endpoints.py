"""What Kubernetes would make of an edit: a workload's pods, and a Service's endpoints. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from netsteady.model.gates import PodCondition
from netsteady.model.keys import Key
from netsteady.model.objects import Json, Model
from netsteady.model.selectors import LabelSelector
from netsteady_cli.objects import FullMeta, Pod, PodIndex, PodSpec, PodStatus

SERVICE_LABEL = "kubernetes.io/service-name"
# A workload's controller adds these to the labels of its template.
_OWN_LABELS = (
    "pod-template-hash",
    "controller-revision-hash",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
)


class _Template(Model, frozen=True):
    metadata: FullMeta = FullMeta()
    spec: PodSpec = PodSpec()


class WorkloadSpec(Model, frozen=True):
    selector: LabelSelector | None = None
    template: _Template | None = None
    replicas: int | None = None


def rolled_out(pods: Sequence[Pod], workloads: Mapping[Key, WorkloadSpec | None]) -> list[Pod]:
    """A namespace's pods once its workloads have these specs, or are gone.

    The pods keep their names and addresses, and those that no workload changes are the same objects.
    """
    owned: dict[Key, list[Pod]] = defaultdict(list)
    for pod in pods:
        owned[pod.workload].append(pod)
    bare = [pod for pod in pods if pod.workload == pod.key]
    index, later = PodIndex(bare), []
    for workload, spec in workloads.items():
        own = owned.pop(workload, [])
        if selector := spec.selector if spec else None:
            labels = selector.match_labels
            for pod in index.selected(workload.namespace, labels) if labels else bare:
                own += owned.pop(pod.key, []) if selector.matches(pod.metadata.labels) else []
        later += _replaced(own, workload, spec)
    return [pod for others in owned.values() for pod in others] + later


def _replaced(own: list[Pod], workload: Key, spec: WorkloadSpec | None) -> list[Pod]:
    if spec is None or spec.replicas == 0:
        return []
    if spec.template is None:
        return own
    # A workload with no pod yet is taken to start one that becomes ready. Its address cannot be known.
    ready = PodStatus("Running", (PodCondition("Ready", "True"),))
    future = Pod(FullMeta(workload.name, workload.namespace), status=ready)
    return [_from_template(pod, spec.template) for pod in own or [future]]


def _from_template(pod: Pod, template: _Template) -> Pod:
    kept = {name: value for name, value in pod.metadata.labels.items() if name in _OWN_LABELS}
    containers = template.spec.containers
    injected = [
        container
        for container in pod.spec.containers[len(containers) :]
        if container.name not in {c.name for c in containers}
    ]
    return Pod(
        replace(pod.metadata, labels=template.metadata.labels | kept),
        replace(
            pod.spec,
            containers=(*containers, *injected),
            init_containers=template.spec.init_containers or pod.spec.init_containers,
        ),
        pod.status,
    )


class View(NamedTuple):
    """A Service and its namespace's pods, at one moment."""

    service: Json | None
    pods: Sequence[Pod]

    @property
    def spec(self) -> Json:
        return dict(self.service.get("spec") or {}) if self.service else {}

    def members(self) -> Iterator[tuple[Pod, list[Json]]]:
        """Each selected pod, with those ports of the Service that it has, as an EndpointSlice lists them."""
        selector = self.spec.get("selector")
        for pod in self.pods if selector else ():
            if selector and selector.items() <= pod.metadata.labels.items() and not pod.finished:
                yield pod, list(_slice_ports(self.spec.get("ports") or (), pod))

    def targets(self, port: int | str | None) -> list[tuple[Pod, int]]:
        """The pods that could answer a request to this port of the Service, each with its own port."""
        ports = self.spec.get("ports") or ()
        names = {
            service_port.get("name", "")
            for service_port in ports
            if port in (None, service_port.get("port"), service_port.get("name"))
        }
        return [
            (pod, pod_port["port"])
            for pod, own in self.members()
            if (pod.has("Ready") or pod.has("ContainersReady")) and not pod.metadata.deletion_timestamp
            for pod_port in own
            if pod_port["name"] in names
        ]

    def slices(self, key: Key) -> list[Json]:
        grouped: dict[tuple[str, bytes], list[Json]] = defaultdict(list)
        for pod, ports in self.members():
            meta, ready = pod.metadata, pod.has("Ready")
            leaving, forced = bool(meta.deletion_timestamp), bool(self.spec.get("publishNotReadyAddresses"))
            endpoint = {
                "conditions": {
                    "ready": forced or (ready and not leaving),
                    "serving": ready,
                    "terminating": leaving,
                },
                "nodeName": pod.spec.node_name,
                "targetRef": {"kind": "Pod", "namespace": meta.namespace, "name": meta.name, "uid": meta.uid},
            }
            for address in pod.addresses:
                if (family := "IPv6" if ":" in address else "IPv4") in self.spec.get("ipFamilies", ["IPv4"]):
                    grouped[family, msgspec.json.encode(ports)].append(endpoint | {"addresses": [address]})
        return [
            {
                "metadata": {
                    "name": f"{key.name}-planned-{number}",
                    "namespace": key.namespace,
                    "labels": {SERVICE_LABEL: key.name},
                },
                "addressType": family,
                "ports": msgspec.json.decode(ports),
                "endpoints": endpoints,
            }
            for number, ((family, ports), endpoints) in enumerate(grouped.items())
        ]


def as_endpoints(key: Key, slices: Sequence[Json]) -> Json:
    """The Endpoints object that says what these slices say."""

    def addresses(of: Json, *, ready: bool) -> list[Json]:
        states = ((endpoint, endpoint["conditions"]) for endpoint in of["endpoints"])
        listed = (
            endpoint
            for endpoint, state in states
            if state["ready"] == ready and (ready or not state["terminating"])
        )
        return [{"ip": endpoint["addresses"][0], "targetRef": endpoint["targetRef"]} for endpoint in listed]

    subsets = [
        {
            "ports": endpoint_slice["ports"],
            "addresses": addresses(endpoint_slice, ready=True),
            "notReadyAddresses": addresses(endpoint_slice, ready=False),
        }
        for endpoint_slice in slices
    ]
    return {"metadata": {"name": key.name, "namespace": key.namespace}, "subsets": subsets}


def _slice_ports(ports: Sequence[Json], pod: Pod) -> Iterator[Json]:
    for port in ports:
        if number := _number(port, pod):
            yield {"name": port.get("name", ""), "protocol": port.get("protocol", "TCP"), "port": number}


def _number(port: Json, pod: Pod) -> int | None:
    target = port.get("targetPort") or port.get("port")
    named = (
        declared
        for declared in pod.ports
        if (declared.name, declared.protocol) == (target, port.get("protocol", "TCP"))
    )
    return target if isinstance(target, int) else next((declared.container_port for declared in named), None)
