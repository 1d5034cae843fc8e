"""Fills a cluster with realistic pods, nodes, Services and EndpointSlices, quickly.

Creating 150,000 pods through the API server would take most of an hour on a small machine. So one
object of each kind is created for real, and the bytes that the server stored for it are copied within
etcd, with its names replaced by others of the same length.
"""

import base64
import itertools
from collections.abc import Iterable, Iterator

import grpc
import requests
from google.protobuf.wrappers_pb2 import BytesValue

from bench.apps import binding
from bench.stage import create_all
from netsteady_sandbox.api import Object, manifest
from netsteady_sandbox.aws import Aws
from netsteady_sandbox.cluster import Cluster

PODS_PER_SERVICE, PODS_PER_NODE, NAMESPACES = 15, 30, 50
_SINCE = "2026-01-01T00:00:00Z"
_APP, _NODE, _TEAM, _SUBNET, _REPLICA = "app-99999", "node-99999", "team-99", "10.199.199.", "replica-99"
_POD_UID = "00000000-0000-4000-8000-"


def app_name(service: int) -> str:
    return f"app-{service:05}"


def namespace_of(service: int) -> str:
    return f"team-{service % NAMESPACES:02}"


def pod_name(service: int, replica: int) -> str:
    return f"{app_name(service)}-replica-{replica:02}"


def node_name(number: int) -> str:
    return f"node-{number:05}"


def _subnet(service: int) -> str:
    return f"10.{100 + service // 150}.{100 + service % 150}."


def fill(cluster: Cluster, pods: int, replicas: int = PODS_PER_SERVICE, namespaces: int = NAMESPACES) -> int:
    """Restarts the API server. Returns the size of one pod, as JSON."""
    cluster.apply(
        *(manifest("v1", "Namespace", name) for name in (_TEAM, *map(namespace_of, range(namespaces))))
    )
    created = [cluster.apply(obj) for obj in (pod(), _node(), _service(), _slice(replicas))]
    size = len(cluster.http.get(cluster.path("Pod", created[0]["metadata"]["name"], _TEAM)).content)
    cluster.apiserver.stop()
    etcd = _Etcd(cluster)
    keys = (
        f"/registry/pods/{_TEAM}/{_APP}-{_REPLICA}",
        f"/registry/minions/{_NODE}",
        f"/registry/services/specs/{_TEAM}/{_APP}",
        f"/registry/endpointslices/{_TEAM}/{_APP}",
    )
    templates = [
        (key, etcd.take(key), obj["metadata"]["uid"]) for key, obj in zip(keys, created, strict=True)
    ]
    etcd.put_all(_copies(templates, pods, replicas, namespaces))
    # It reads every object before it is ready, which outlasts the sandbox's usual patience.
    cluster.apiserver.start().await_ready(lambda: cluster.http.get(f"{cluster.url}/readyz").ok, 900)
    return size


def bind_all(cluster: Cluster, aws: Aws, services: int, replicas: int) -> None:
    """After a fill of one namespace, give each Service a binding to a group that has its pods already."""
    groups = [aws.elb.create_group(app_name(number), healthy_after=0) for number in range(services)]
    for number, group in enumerate(groups):
        addresses = (f"{_subnet(number)}{100 + replica}" for replica in range(replicas))
        group.register([{"Id": address, "Port": 8080, "AvailabilityZone": "all"} for address in addresses])
    create_all(cluster, (binding(group.name, namespace_of(0), group.arn) for group in groups))


def _copies(
    templates: list[tuple[str, bytes, str]], pods: int, replicas: int, namespaces: int
) -> Iterator[tuple[bytes, bytes]]:
    def copy(template: tuple[str, bytes, str], uid: str, names: dict[str, str]) -> tuple[bytes, bytes]:
        key, value, old_uid = template
        for old, new in {old_uid: uid, **names}.items():
            assert len(old) == len(new), "a stored object's lengths are part of its encoding"
            key, value = key.replace(old, new), value.replace(old.encode(), new.encode())
        return key.encode(), value

    pod, node, service, endpoints = templates
    nodes = max(1, pods // PODS_PER_NODE)
    for number in range(nodes):
        yield copy(node, f"00000001-0000-4000-8000-{number:012}", {_NODE: node_name(number)})
    for number in range(pods // replicas):
        subnet = _subnet(number)
        names = {_APP: app_name(number), _TEAM: namespace_of(number % namespaces), _SUBNET: subnet}
        uids = {f"{_POD_UID}99999": f"{_POD_UID}{number:05}"}
        yield copy(service, f"00000002-0000-4000-8000-{number:012}", names)
        yield copy(endpoints, f"00000003-0000-4000-8000-{number:012}", names | uids)
        for replica in range(replicas):
            own = {
                f"{_SUBNET}199": f"{subnet}{100 + replica}",
                _REPLICA: f"replica-{replica:02}",
                _NODE: node_name((number * replicas + replica) % nodes),
            }
            yield copy(pod, f"{_POD_UID}{number:05}{replica:07}", own | names)


class _Etcd:
    """Reads through etcd's JSON gateway. That is too slow for the copies, which go by gRPC."""

    def __init__(self, cluster: Cluster) -> None:
        self._url = next(word for word in cluster.etcd.argv if "listen-client" in word).partition("=")[2]

    def take(self, key: str) -> bytes:
        body = {"key": base64.b64encode(key.encode()).decode(), "prev_kv": True}
        with requests.Session() as http:
            http.trust_env = False
            reply = http.post(f"{self._url}/v3/kv/deleterange", json=body).json()
        return base64.b64decode(reply["prev_kvs"][0]["value"])

    def put_all(self, pairs: Iterable[tuple[bytes, bytes]]) -> None:
        # TxnRequest.success, holding RequestOp.request_put, holding a PutRequest's key and value.
        puts = (_field(2, _field(2, _field(1, key) + _field(2, value))) for key, value in pairs)
        options = [("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(self._url.removeprefix("http://"), options) as channel:
            while batch := b"".join(itertools.islice(puts, 100)):
                channel.unary_unary("/etcdserverpb.KV/Txn")(batch)


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field: a wrapper's only field, renumbered."""
    return bytes([number << 3 | 2]) + BytesValue(value=content).SerializeToString()[1:]


def pod() -> Object:
    probe = {"httpGet": {"path": "/healthz", "port": "http"}}
    container = {
        "name": "app",
        "image": "registry.example.com/shop/app:1.42.0",
        "ports": [{"name": "http", "containerPort": 8080}, {"name": "metrics", "containerPort": 9090}],
        "env": [{"name": f"SETTING_{n}", "value": f"https://upstream-{n}.example.com/v1"} for n in range(16)],
        "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}},
        "readinessProbe": probe,
        "livenessProbe": probe,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}, {"name": "tmp", "mountPath": "/tmp"}],
    }
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": _APP, "uid": "0" * 32, "controller": True}
    metadata = {
        "labels": {"app": _APP, "team": _TEAM, "pod-template-hash": "7d9f8c6b5d", "version": "1.42.0"},
        "annotations": {"prometheus.io/scrape": "true", "checksum/config": "c" * 64},
        "ownerReferences": [owner],
    }
    tolerations = [{"key": f"example.com/{key}", "operator": "Exists"} for key in ("spot", "batch")]
    volumes = [{"name": "config", "configMap": {"name": _APP}}, {"name": "tmp", "emptyDir": {}}]
    kinds = "PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"
    running = {
        "name": "app",
        "ready": True,
        "started": True,
        "restartCount": 0,
        "image": container["image"],
        "imageID": f"registry.example.com/shop/app@sha256:{'a' * 64}",
        "containerID": f"containerd://{'b' * 64}",
        "state": {"running": {"startedAt": _SINCE}},
    }
    status = {
        "phase": "Running",
        "podIP": f"{_SUBNET}199",
        "hostIP": "10.0.0.1",
        "startTime": _SINCE,
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": _SINCE} for kind in kinds],
        "containerStatuses": [running],
    }
    spec = {"nodeName": _NODE, "containers": [container], "volumes": volumes, "tolerations": tolerations}
    return manifest("v1", "Pod", f"{_APP}-{_REPLICA}", _TEAM, metadata=metadata, spec=spec, status=status)


def _node() -> Object:
    labels = {
        "kubernetes.io/hostname": _NODE,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "m6i.2xlarge",
        "topology.kubernetes.io/region": "us-west-2",
        "topology.kubernetes.io/zone": "us-west-2a",
    }
    kinds = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}
    times = {"lastHeartbeatTime": _SINCE, "lastTransitionTime": _SINCE}
    capacity = {"cpu": "8", "memory": "32Gi", "pods": "58", "ephemeral-storage": "100Gi"}
    images = [f"registry.example.com/shop/image-{n}" for n in range(25)]
    status = {
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [{"type": k, "status": s, "reason": f"Kubelet{k}", **times} for k, s in kinds.items()],
        "images": [
            {"names": [f"{name}@sha256:{'d' * 64}", f"{name}:1"], "sizeBytes": 10**8} for name in images
        ],
    }
    spec = {"providerID": "aws:///us-west-2a/i-0123456789abcdef0"}
    return manifest("v1", "Node", _NODE, metadata={"labels": labels}, spec=spec, status=status)


def _service() -> Object:
    """Headless, so that the copies claim no cluster IP."""
    ports = [{"name": "http", "port": 80, "targetPort": "http"}]
    spec = {"clusterIP": "None", "selector": {"app": _APP}, "ports": ports}
    return manifest("v1", "Service", _APP, _TEAM, spec=spec)


def _slice(replicas: int) -> Object:
    endpoints = [
        {
            "addresses": [f"{_SUBNET}{100 + n}"],
            "conditions": {"ready": True, "serving": True, "terminating": False},
            "nodeName": _NODE,
            "zone": "us-west-2a",
            "targetRef": {
                "kind": "Pod",
                "namespace": _TEAM,
                "name": f"{_APP}-replica-{n:02}",
                "uid": f"{_POD_UID}99999{n:07}",
            },
        }
        for n in range(replicas)
    ]
    metadata = {"labels": {"kubernetes.io/service-name": _APP}}
    body = {"addressType": "IPv4", "ports": [{"name": "http", "port": 8080}], "endpoints": endpoints}
    return manifest("discovery.k8s.io/v1", "EndpointSlice", _APP, _TEAM, metadata=metadata, **body)
