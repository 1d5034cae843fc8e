"""Which targets a binding's group should hold."""

import base64
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from netsteady.model.endpoints import Endpoint, EndpointSlice
from netsteady.model.keys import Key
from netsteady.model.resources import ENDPOINT_SLICES, PODS
from netsteady.plan.formatting import some_of
from netsteady_readiness.model import (
    ENDPOINTS,
    QUIC_PROTOCOLS,
    Binding,
    Node,
    Pod,
    PodWithEnv,
    Service,
    ServicePort,
)
from netsteady_readiness.plan.group import Target, canonical

COMPUTE_TYPE = "eks.amazonaws.com/compute-type"
_EXCLUDING_LABELS = (
    "node-role.kubernetes.io/master",
    "node.kubernetes.io/exclude-from-external-load-balancers",
    "alpha.service-controller.kubernetes.io/exclude-balancer",
)

ServerIds = Sequence[tuple[frozenset[int], str]]  # for each container that has one: its ports, and the id


class Member(NamedTuple):
    target: Target
    pod: Pod | None = None  # None for a node, and for a pod that the cache does not hold yet
    node: str = ""


@dataclass(frozen=True, slots=True)
class Cluster:
    """What the choice of targets rests on, apart from the binding."""

    service: Service | None
    slices: Sequence[EndpointSlice] | None  # None if the Service's Endpoints object is missing
    pod: Callable[[Key], Pod | None]
    node: Callable[[str], Node | None]
    nodes: Callable[[], Iterable[Node]]
    server_ids: Mapping[str, ServerIds] = field(default_factory=dict)  # by pod UID
    fail_open: bool = True


@dataclass(slots=True)
class Desired:
    members: list[Member] = field(default_factory=list)  # several pods may share one target
    missing_backend: str = ""  # what does not exist; the group is then to be emptied
    invalid: str = ""  # why the binding cannot be served; the group is then left as it is
    failing_open: bool = False
    left_out: dict[Key, str] = field(default_factory=dict)  # pods that are listed but not wanted, and why
    notices: list[str] = field(default_factory=list)
    # Whatever is not known, and so must not lead to a removal.
    undecided: set[tuple[str, int]] = field(default_factory=set)  # ids and ports
    doubt: str = ""  # why no target at all may be removed
    # What the caller may want to look up before it relies on this.
    unknown_pods: bool = False
    absent_nodes: set[str] = field(default_factory=set)
    unread_pods: list[Pod] = field(default_factory=list)  # their QUIC server ids are needed
    absences: tuple[Key, ...] = ()  # the missing objects that explain why there is no target

    @property
    def names(self) -> set[str]:
        return {each.target.name for each in self.members}

    @property
    def pod_targets(self) -> frozenset[tuple[str, str]]:
        return frozenset((each.pod.metadata.uid, each.target.name) for each in self.members if each.pod)


class _Standing(Enum):
    WANTED = auto()
    RESERVE = auto()  # used only if nothing is wanted
    UNDECIDED = auto()
    UNWANTED = auto()


def wanted_targets(binding: Binding, cluster: Cluster) -> Desired:
    spec, service = binding.spec, "/".join(binding.service)
    if spec.target_type not in ("ip", "instance"):
        name = f"{binding.metadata.namespace}/{binding.metadata.name}"
        return Desired(invalid=f"targetType is not specified: {name}")
    if not spec.arn:
        return Desired(invalid="targetGroupARN is not specified; only the webhook looks up a targetGroupName")
    if cluster.service is None:
        return Desired(missing_backend=f"Service {service} does not exist", absences=(binding.service_key,))
    if spec.target_type == "instance" and cluster.service.spec.type not in ("NodePort", "LoadBalancer"):
        return Desired(invalid=f"service type must be either 'NodePort' or 'LoadBalancer': {service}")
    port = cluster.service.port(spec.service_ref.port)
    if port is None:
        return Desired(missing_backend=f"Service {service} has no port {spec.service_ref.port!r}")
    if spec.target_type == "instance":
        return _nodes(binding, port, cluster)
    if cluster.slices is None:
        absent = ENDPOINTS.key(spec.service_ref.name, binding.metadata.namespace)
        return Desired(missing_backend=f"Endpoints {service} does not exist", absences=(absent,))
    if not cluster.slices:
        return Desired(absences=(ENDPOINT_SLICES.key("", binding.metadata.namespace),))
    return _pods(binding, port, cluster)


def pod_key(endpoint: Endpoint, namespace: str) -> Key | None:
    """The pod behind an endpoint, unless the endpoint does not count."""
    reference = endpoint.target_ref
    if reference is None or reference.kind != "Pod" or not endpoint.addresses:
        return None
    return PODS.key(reference.name, reference.namespace or namespace)


def serves_load_balancers(node: Node, binding: Binding) -> bool:
    labels, selector = node.metadata.labels, binding.spec.node_selector
    excluded = any(label in labels for label in _EXCLUDING_LABELS) or labels.get(COMPUTE_TYPE) == "fargate"
    doomed = any(
        taint.key == "ToBeDeletedByClusterAutoscaler"
        or (taint.key, taint.effect) == ("karpenter.sh/disrupted", "NoSchedule")
        for taint in node.spec.taints
    )
    return not excluded and not doomed and (selector is None or selector.matches(labels))


def server_ids(pod: PodWithEnv, variable: str) -> ServerIds:
    sidecars = (each for each in pod.spec.init_containers if each.restart_policy == "Always")
    return [
        (frozenset(port.container_port for port in container.ports), server_id)
        for container in (*pod.spec.containers, *sidecars)
        for each in container.env
        if each.name == variable and (server_id := _server_id(each.value))
    ]


def _server_id(encoded: str) -> str:
    try:
        return f"0x{base64.b64decode(encoded, validate=True).hex()}" if encoded else ""
    except ValueError:
        return ""


def _nodes(binding: Binding, port: ServicePort, cluster: Cluster) -> Desired:
    selector = binding.spec.node_selector
    if problem := selector and selector.problem():
        return Desired(invalid=f"nodeSelector is not valid: {problem}")
    if not port.node_port:
        return Desired(invalid=f"port {port.port} of Service {'/'.join(binding.service)} has no nodePort")
    wanted, reserve, skipped = Desired(), list[Member](), []
    for node in cluster.nodes():
        if node.ready not in ("True", "Unknown") or not serves_load_balancers(node, binding):
            continue
        if node.instance:
            member = Member(Target(node.instance, port.node_port), node=node.metadata.name)
            (wanted.members if node.ready == "True" else reserve).append(member)
        else:
            skipped.append(node.metadata.name)
    if skipped:
        wanted.notices.append(f"skipped nodes whose providerID names no EC2 instance: {some_of(skipped)}")
    return _with_reserve(wanted, reserve, cluster)


def _pods(binding: Binding, port: ServicePort, cluster: Cluster) -> Desired:
    wanted, reserve, without_id = Desired(), list[Member](), set()
    quic = binding.spec.target_group_protocol in QUIC_PROTOCOLS
    for key, endpoint, target in _endpoints(binding, port, cluster.slices or ()):
        pod = cluster.pod(key)
        if pod and endpoint.target_ref and endpoint.target_ref.uid not in ("", pod.metadata.uid):
            pod = None
        standing, why = _standing(endpoint, pod, cluster, wanted)
        wanted.unknown_pods |= pod is None and standing is not _Standing.UNWANTED
        if quic and standing in (_Standing.WANTED, _Standing.RESERVE):
            server_id = _quic_id(pod, target.port, cluster, wanted)
            if server_id is None:
                standing, why = _Standing.UNDECIDED, "its QUIC server id has not been read"
            elif not server_id:
                standing, why = _Standing.UNWANTED, "it has no QUIC server id"
                without_id.add(key.name)
            target = target._replace(server_id=server_id or "")
        member = Member(target, pod, pod.spec.node_name if pod else "")
        if standing is _Standing.WANTED:
            wanted.members.append(member)
            continue
        wanted.left_out[key] = why
        if standing is _Standing.RESERVE:
            reserve.append(member)
        elif standing is _Standing.UNDECIDED:
            wanted.undecided.add((target.id, target.port))
    if without_id:
        wanted.notices.append(f"skipped pods that have no QUIC server id: {some_of(without_id)}")
    return _with_reserve(wanted, reserve, cluster)


def _endpoints(
    binding: Binding, port: ServicePort, slices: Iterable[EndpointSlice]
) -> Iterator[tuple[Key, Endpoint, Target]]:
    family = "IPv6" if binding.spec.ip_address_type == "ipv6" else "IPv4"
    for each in slices:
        numbers = each.ports_for(port.name) if each.address_type in (family, "") else []
        for endpoint in each.endpoints or ():
            if key := pod_key(endpoint, binding.metadata.namespace):
                address = canonical(endpoint.addresses[0])
                yield from ((key, endpoint, Target(address, number)) for number in numbers)


def _standing(
    endpoint: Endpoint, pod: Pod | None, cluster: Cluster, wanted: Desired
) -> tuple[_Standing, str]:
    terminating = endpoint.conditions.terminating
    if endpoint.conditions.ready is not False:
        return _Standing.WANTED, ""
    if pod is None:
        if terminating:
            return _Standing.UNWANTED, "it is terminating"
        return _Standing.UNDECIDED, "the Service's endpoints name another pod of this name"
    if not pod.has("ContainersReady"):
        return _Standing.UNWANTED, "its containers are not ready"
    name = pod.spec.node_name
    node = cluster.node(name)
    if node and node.ready == "Unknown":
        return _Standing.RESERVE, f"its node {name} has lost touch, and other targets are available"
    if terminating:
        return _Standing.UNWANTED, "it is terminating"
    if node is None:
        wanted.absent_nodes.add(name)
        return _Standing.UNWANTED, f"its node {name} does not exist"
    if node.ready != "True":
        return _Standing.UNWANTED, f"its node {name} is not Ready"
    # This is what registers a gated pod, which cannot be Ready before it is a target.
    return _Standing.WANTED, ""


def _quic_id(pod: Pod | None, port: int, cluster: Cluster, wanted: Desired) -> str | None:
    """Empty if the pod has none, and None if that is not known."""
    if pod is None:
        return None
    if pod.metadata.annotations.quic_containers is None:
        return ""
    found = cluster.server_ids.get(pod.metadata.uid)
    if found is None:
        wanted.unread_pods.append(pod)
        return None
    return next((server_id for ports, server_id in found if port in ports), found[0][1] if found else "")


def _with_reserve(wanted: Desired, reserve: list[Member], cluster: Cluster) -> Desired:
    if reserve and not wanted.members and cluster.fail_open:
        wanted.members, wanted.failing_open = reserve, True
    return wanted
