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
from netsteady_cli.objects import SERVICE_LABEL, FullMeta, Pod, PodIndex, PodSpec, PodStatus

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
    own, names = template.spec.containers, {container.name for container in template.spec.containers}
    injected = [container for container in pod.spec.containers[len(own) :] if container.name not in names]
    init_containers = template.spec.init_containers or pod.spec.init_containers
    spec = replace(pod.spec, containers=(*own, *injected), init_containers=init_containers)
    return Pod(replace(pod.metadata, labels=template.metadata.labels | kept), spec, pod.status)


class View(NamedTuple):
    """A Service and its namespace's pods, at one moment."""

    service: Json | None
    pods: Sequence[Pod]

    @property
    def spec(self) -> Json:
        return dict(self.service.get("spec") or {}) if self.service else {}

    @property
    def unmanaged(self) -> bool:
        """Kubernetes leaves the slices of a Service with no selector as they are."""
        return bool(self.service) and not self.spec.get("selector")

    def members(self) -> Iterator[tuple[Pod, list[Json]]]:
        """Each selected pod, with those ports of the Service that it has, as an EndpointSlice lists them."""
        selector = self.spec.get("selector")
        for pod in self.pods:
            if selector and selector.items() <= pod.metadata.labels.items() and not pod.finished:
                yield pod, list(_slice_ports(self.spec.get("ports") or (), pod))

    def targets(self, port: int | str | None) -> list[tuple[Pod, int]]:
        """The pods that could answer a request to this port of the Service, each with its own port."""
        ports = self.spec.get("ports") or ()
        names = {p.get("name", "") for p in ports if port in (None, p.get("port"), p.get("name"))}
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
            meta, serving, leaving = pod.metadata, pod.has("Ready"), bool(pod.metadata.deletion_timestamp)
            ready = bool(self.spec.get("publishNotReadyAddresses")) or (serving and not leaving)
            endpoint = {
                "conditions": {"ready": ready, "serving": serving, "terminating": leaving},
                "nodeName": pod.spec.node_name,
                "targetRef": {"kind": "Pod", "namespace": meta.namespace, "name": meta.name, "uid": meta.uid},
            }
            for address in pod.addresses:
                if (family := "IPv6" if ":" in address else "IPv4") in self.spec.get("ipFamilies", ["IPv4"]):
                    grouped[family, msgspec.json.encode(ports)].append(endpoint | {"addresses": [address]})
        shared = {"namespace": key.namespace, "labels": {SERVICE_LABEL: key.name}}
        return [
            {
                "metadata": {"name": f"{key.name}-planned-{number}", **shared},
                "addressType": family,
                "ports": msgspec.json.decode(ports),
                "endpoints": endpoints,
            }
            for number, ((family, ports), endpoints) in enumerate(grouped.items())
        ]


def as_endpoints(key: Key, slices: Sequence[Json]) -> Json:
    """The Endpoints object that says what these slices say."""
    subsets = []
    for endpoint_slice in slices:
        subset = {"ports": endpoint_slice["ports"], "addresses": [], "notReadyAddresses": []}
        for endpoint in endpoint_slice["endpoints"]:
            if (ready := endpoint["conditions"]["ready"]) or not endpoint["conditions"]["terminating"]:
                address = {"ip": endpoint["addresses"][0], "targetRef": endpoint["targetRef"]}
                subset["addresses" if ready else "notReadyAddresses"].append(address)
        subsets.append(subset)
    return {"metadata": {"name": key.name, "namespace": key.namespace}, "subsets": subsets}


def _slice_ports(ports: Sequence[Json], pod: Pod) -> Iterator[Json]:
    for port in ports:
        target, protocol = port.get("targetPort") or port.get("port"), port.get("protocol", "TCP")
        named = [own.container_port for own in pod.ports if (own.name, own.protocol) == (target, protocol)]
        if number := target if isinstance(target, int) else next(iter(named), None):
            yield {"name": port.get("name", ""), "protocol": protocol, "port": number}
