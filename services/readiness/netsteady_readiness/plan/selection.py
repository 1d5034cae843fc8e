"""Which pods or nodes a binding's group should hold."""

import base64
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from netsteady.model.endpoints import Endpoint, EndpointSlice, canonical
from netsteady.model.keys import Key
from netsteady.model.resources import ENDPOINT_SLICES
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
from netsteady_readiness.plan.desired import Desired, Member
from netsteady_readiness.plan.group import Target

COMPUTE_TYPE = "eks.amazonaws.com/compute-type"
_EXCLUDING_LABELS = (
    "node-role.kubernetes.io/master",
    "node.kubernetes.io/exclude-from-external-load-balancers",
    "alpha.service-controller.kubernetes.io/exclude-balancer",
)
_HANDLER_MARKS = (
    "spot-itn",
    "scheduled-maintenance",
    "asg-lifecycle-termination",
    "rebalance-recommendation",
)
_REMOVAL_TAINTS = {
    "ToBeDeletedByClusterAutoscaler",
    *(f"aws-node-termination-handler/{mark}" for mark in _HANDLER_MARKS),
}
# TCP_UDP and TCP_QUIC groups send both to one port, so either of the Service's ports will do.
_TRANSPORTS = dict.fromkeys(("HTTP", "HTTPS", "TCP", "TLS"), "TCP") | dict.fromkeys(("UDP", "QUIC"), "UDP")

ServerIds = Sequence[tuple[frozenset[int], str]]  # for each container that has one: its ports, and the id


@dataclass(frozen=True, slots=True)
class Cluster:
    """The inputs of target selection, apart from the binding."""

    service: Service | None
    listed: bool  # False if the Service's Endpoints object is missing
    pod: Callable[[Key], Pod | None]
    node: Callable[[str], Node | None]
    # What `of_nodes` gives for each share of the nodes, or `of_slices` for each of the Service's slices.
    parts: Callable[[Binding, ServicePort, "Cluster"], Sequence[Desired]]
    endpoints: Callable[[], Sequence[Endpoint]]  # the Service's
    server_ids: Mapping[str, ServerIds]  # by pod UID
    fail_open: bool
    protocol: str  # the group's, if AWS has been asked


class _Standing(Enum):
    DESIRED = auto()
    RESERVE = auto()  # used only if nothing is desired
    UNDECIDED = auto()
    SURPLUS = auto()


def desired_targets(binding: Binding, cluster: Cluster) -> Desired:
    spec, service = binding.spec, binding.service_name
    if spec.target_type not in ("ip", "instance"):
        name = f"{binding.metadata.namespace}/{binding.metadata.name}"
        return Desired(invalid=f"targetType is not specified: {name}")
    if not spec.arn:
        return Desired(invalid="targetGroupARN is not specified; only the webhook looks up a targetGroupName")
    if cluster.service is None:
        return Desired(missing_backend=f"Service {service} does not exist", absences=(binding.service_key,))
    if spec.target_type == "instance" and cluster.service.spec.type not in ("NodePort", "LoadBalancer"):
        return Desired(invalid=f"service type must be either 'NodePort' or 'LoadBalancer': {service}")
    ports = cluster.service.ports(spec.service_ref.port)
    if not ports:
        return Desired(missing_backend=f"Service {service} has no port {spec.service_ref.port!r}")
    protocol = spec.target_group_protocol or cluster.protocol
    port = next((port for port in ports if port.protocol == _TRANSPORTS.get(protocol)), ports[0])
    desired = (
        _nodes(binding, port, cluster) if spec.target_type == "instance" else _pods(binding, port, cluster)
    )
    desired.needs_protocol = len(ports) > 1 and not protocol
    desired.passed_over = None if port == ports[0] else ports[0]
    desired.standby = cluster.service.metadata.annotations.standby
    desired.publishes_unready = spec.target_type == "ip" and cluster.service.spec.publish_not_ready_addresses
    return desired


def is_eligible(node: Node, binding: Binding) -> bool:
    labels, selector = node.metadata.labels, binding.spec.node_selector
    excluded = any(label in labels for label in _EXCLUDING_LABELS) or labels.get(COMPUTE_TYPE) == "fargate"
    return not excluded and (selector is None or selector.matches(labels))


def is_marked(node: Node) -> bool:
    """Whether the cluster autoscaler, Karpenter or the node termination handler is removing the node."""
    return any(
        taint.key in _REMOVAL_TAINTS or (taint.key, taint.effect) == ("karpenter.sh/disrupted", "NoSchedule")
        for taint in node.spec.taints
    )


def server_ids(pod: PodWithEnv, variable: str) -> ServerIds:
    sidecars = (container for container in pod.spec.init_containers if container.restart_policy == "Always")
    return [
        (frozenset(port.container_port for port in container.ports), server_id)
        for container in (*pod.spec.containers, *sidecars)
        for env in container.env
        if env.name == variable and (server_id := _server_id(env.value))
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
        return Desired(invalid=f"port {port.port} of Service {binding.service_name} has no nodePort")
    whole = _whole(
        cluster.parts(binding, port, cluster), cluster, "nodes whose providerID names no EC2 instance"
    )
    if cluster.service and cluster.service.spec.checks_local_pods:
        _leave_out_emptying(whole, cluster.endpoints())
    return whole


def _leave_out_emptying(whole: Desired, endpoints: Sequence[Endpoint]) -> None:
    """Drop nodes whose last local pod is terminating. Their health check passes until it is too late."""
    staying = {endpoint.node_name for endpoint in endpoints if endpoint.conditions.ready is not False}
    leaving = {endpoint.node_name for endpoint in endpoints if endpoint.conditions.terminating}
    if staying and (emptying := leaving - staying):
        whole.members = [member for member in whole.members if member.node not in emptying]
        whole.emptying, whole.parts = emptying, ()


def _pods(binding: Binding, port: ServicePort, cluster: Cluster) -> Desired:
    namespace = binding.metadata.namespace
    if not cluster.listed:
        absent = ENDPOINTS.key(binding.spec.service_ref.name, namespace)
        return Desired(missing_backend=f"Endpoints {binding.service_name} does not exist", absences=(absent,))
    if not (parts := cluster.parts(binding, port, cluster)):
        return Desired(absences=(ENDPOINT_SLICES.key("", namespace),))
    return _whole(parts, cluster, "pods that have no QUIC server id")


def of_nodes(binding: Binding, port: ServicePort, nodes: Iterable[Node]) -> Desired:
    part = Desired()
    for node in nodes:
        if node.ready not in ("True", "Unknown") or not is_eligible(node, binding):
            continue
        member = Member(Target(node.instance, port.node_port), node=node.metadata.name)
        if is_marked(node):
            part.tainted += [member] if node.instance and node.ready == "True" else []
        elif node.instance:
            (part.members if node.ready == "True" else part.reserve).append(member)
        else:
            part.skipped.add(node.metadata.name)
    return part


def of_slices(
    binding: Binding, port: ServicePort, slices: Iterable[EndpointSlice], cluster: Cluster
) -> Desired:
    part = Desired()
    quic = binding.spec.target_group_protocol in QUIC_PROTOCOLS
    for key, endpoint, target in _endpoints(binding, port, slices):
        part.listed.add(key)
        pod = cluster.pod(key)
        if pod and endpoint.target_ref and endpoint.target_ref.uid not in ("", pod.metadata.uid):
            pod = None
        standing, why = _standing(endpoint, pod, cluster, part)
        part.unknown_pods |= pod is None and standing is not _Standing.SURPLUS
        if quic and standing in (_Standing.DESIRED, _Standing.RESERVE):
            server_id = _quic_id(pod, target.port, cluster, part)
            if server_id is None:
                standing, why = _Standing.UNDECIDED, "its QUIC server id has not been read"
            elif not server_id:
                standing, why = _Standing.SURPLUS, "it has no QUIC server id"
                part.skipped.add(key.name)
            target = target._replace(server_id=server_id or "")
        member = Member(target, pod, pod.spec.node_name if pod else "")
        if standing is _Standing.DESIRED:
            part.members.append(member)
            continue
        part.left_out[key] = why
        if standing is _Standing.RESERVE:
            part.reserve.append(member)
        elif standing is _Standing.UNDECIDED:
            part.undecided.add((target.id, target.port))
    return part


def _endpoints(
    binding: Binding, port: ServicePort, slices: Iterable[EndpointSlice]
) -> Iterator[tuple[Key, Endpoint, Target]]:
    family = "IPv6" if binding.spec.ip_address_type == "ipv6" else "IPv4"
    for endpoint_slice in slices:
        numbers = endpoint_slice.ports_for(port.name) if endpoint_slice.address_type in (family, "") else []
        for endpoint in endpoint_slice.endpoints or ():
            if key := endpoint.pod(binding.metadata.namespace):
                address = canonical(endpoint.addresses[0])
                yield from ((key, endpoint, Target(address, number)) for number in numbers)


def _standing(
    endpoint: Endpoint, pod: Pod | None, cluster: Cluster, desired: Desired
) -> tuple[_Standing, str]:
    # publishNotReadyAddresses keeps an endpoint ready while its pod terminates.
    terminating = endpoint.conditions.terminating or (pod and pod.metadata.deletion_timestamp)
    if endpoint.conditions.ready is not False and not terminating:
        return _Standing.DESIRED, ""
    if pod is None:
        if terminating:
            return _Standing.SURPLUS, "it is terminating"
        return _Standing.UNDECIDED, "the Service's endpoints name another pod of this name"
    if not pod.has("ContainersReady"):
        desired.starting |= not terminating
        return _Standing.SURPLUS, "its containers are not ready"
    name = pod.spec.node_name
    node = cluster.node(name)
    if node and node.ready == "Unknown":
        return _Standing.RESERVE, f"the Ready condition of its node {name} is Unknown"
    if terminating:
        return _Standing.SURPLUS, "it is terminating"
    if node is None:
        desired.absent_nodes.add(name)
        return _Standing.SURPLUS, f"its node {name} does not exist"
    if node.ready != "True":
        return _Standing.SURPLUS, f"its node {name} is not Ready"
    # This is what registers a gated pod, which cannot be Ready before it is a target.
    return _Standing.DESIRED, ""


def _quic_id(pod: Pod | None, port: int, cluster: Cluster, desired: Desired) -> str | None:
    """Empty if the pod has none, and None if that is not known."""
    if pod is None:
        return None
    if pod.metadata.annotations.quic_containers is None:
        return ""
    found = cluster.server_ids.get(pod.metadata.uid)
    if found is None:
        desired.unread_pods.append(pod)
        return None
    return next((server_id for ports, server_id in found if port in ports), found[0][1] if found else "")


def _whole(parts: Sequence[Desired], cluster: Cluster, skipped: str) -> Desired:
    whole = Desired(parts=parts)
    for part in parts:
        whole.members += part.members
        whole.left_out |= part.left_out
        whole.undecided |= part.undecided
        whole.unknown_pods |= part.unknown_pods
        whole.absent_nodes |= part.absent_nodes
        whole.unread_pods += part.unread_pods
        whole.starting |= part.starting
    if names := {name for part in parts for name in part.skipped}:
        whole.notices.append(f"skipped {skipped}: {some_of(names)}")
    if not whole.members:
        tainted = [backend for part in parts for backend in part.tainted]
        reserve = [backend for part in parts for backend in part.reserve] if cluster.fail_open else []
        whole.members, whole.parts = tainted or reserve, ()
        whole.keeps_tainted, whole.failing_open = bool(tainted), bool(reserve and not tainted)
    return whole
