"""A cluster with its own controllers: the kubelet, the EndpointSlice controller and Deployments' rollouts."""

import asyncio
import time
from typing import ClassVar, NamedTuple

from netsteady.kube.lease import Term
from netsteady.model.keys import Key
from netsteady_sandbox import api
from tests.world import World, key_of, now

FAIL = "a failure"
PORTS = (8080, 9090)  # on which every pod listens
_CONTAINERS = {"containers": [{"name": "app", "ports": [{"containerPort": port} for port in PORTS]}]}
_SLEEP = 30  # seconds for which a terminating pod still answers


class Said(NamedTuple):
    """What the manifests say of one request."""

    backends: frozenset = frozenset()
    may_fail: bool = False  # they ask for no backend at all, as when the route has been deleted


def manifest(version, kind, name, namespace="default", **body):
    obj = api.manifest(version, kind, name, namespace, **body)
    return api.manifest(version, kind, name, key_of(obj).namespace, **body)


def pod(name, address, gates=(), **labels):
    spec = {"nodeName": "node-0", "readinessGates": [{"conditionType": gate} for gate in gates]} | _CONTAINERS
    owner = {"kind": "Deployment", "name": name.rpartition("-")[0], "controller": True}
    metadata = {"labels": labels, "ownerReferences": [owner]}
    return manifest("v1", "Pod", name, metadata=metadata, spec=spec, status={"podIPs": [{"ip": address}]})


def service(name, namespace="default", **spec):
    ports = [{"name": "http", "port": 80, "targetPort": 8080} | spec.pop("port", {})]
    return manifest("v1", "Service", name, namespace, spec={"selector": {"app": name}, "ports": ports} | spec)


def deployment(name, replicas):
    template = {"metadata": {"labels": {"app": name}}, "spec": _CONTAINERS}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", "Deployment", name, spec=spec)


def at(obj, *path, default=None):
    for step in path:
        obj = obj.get(step) if isinstance(obj, dict) else None
    return default if obj is None else obj


def selected(manifests, service_key):
    selector = at(manifests.get(service_key), "spec", "selector")
    return [
        key
        for key, obj in manifests.items()
        if key.kind == "Pod" and key.namespace == service_key.namespace
        if selector and selector.items() <= at(obj, "metadata", "labels", default={}).items()
    ]


def service_port(manifests, service_key, reference):
    ports = at(manifests.get(service_key), "spec", "ports", default=())
    return next((port for port in ports if reference in (port.get("port"), port.get("name"))), None)


class Estate:
    """A subclass adds one service, its manifests, and an oracle that shares no code with its planners."""

    service_type = None
    crds = ()  # as kind and "plural.group"
    operations = ()  # of AWS
    excused: ClassVar = {}  # by kind of mistake and check, the reason

    def __init__(self, *flags):
        self.world, self.manifests, self.revision = World(), {}, 0
        self.settings = self.world.settings(self.service_type, *flags)
        self.api, self.aws = self.world.api, self.world.aws
        self.api.kinds |= {
            "deployments": "Deployment",
            "endpointslices": "EndpointSlice",
            "services": "Service",
        }
        self.api.on_change.append(self._changed)
        self.process, self._terms, self._due = None, 0, False
        self._addresses = {}
        self.order = {}  # each pod's place in its Deployment, which delays its first health check

    def start(self):
        for obj in self.objects():
            self.apply(obj)
        self.new_leader()

    def new_leader(self):
        """The old one is killed, and its successor has what the Lease held."""
        holds = self.process.runtime.safeguards.dump() if self.process else ""
        if self.process:
            self.process.crash()
        self.process = self.world.start(self.service_type, self.settings)
        self._terms += 1
        term = Term(self._terms, clean=self._terms == 1, inherited=self._terms > 1)
        asyncio.get_running_loop().call_soon(self.process.lead, term, holds)

    def apply(self, obj):
        """As `kubectl replace` would, but for what the controllers keep on the object."""
        key, self.revision = key_of(obj), self.revision + 1
        applied = at(self.manifests.get(key), "metadata", "annotations", default={})
        self.manifests[key], stored = obj, self.api.objects.get(key, {})
        meta = stored.get("metadata", {})
        kept = {name: value for name, value in meta.items() if name not in ("labels", "annotations")}
        whole = (
            obj
            | {"metadata": kept | obj["metadata"]}
            | ({"status": stored["status"]} if "status" in stored else {})
        )
        notes = at(stored, "metadata", "annotations", default={})
        if theirs := {name: text for name, text in notes.items() if name not in applied}:
            whole["metadata"]["annotations"] = theirs | at(obj, "metadata", "annotations", default={})
        if key.kind == "Service":
            whole["spec"] = {"ipFamilies": ["IPv4"]} | obj.get("spec", {})
            if whole["spec"].get("type") == "NodePort":  # a port keeps its node port while it keeps its name
                held = {
                    old.get("name"): old.get("nodePort") for old in at(stored, "spec", "ports", default=())
                }
                ports = at(obj, "spec", "ports", default=())
                whole["spec"]["ports"] = [
                    {"nodePort": held.get(new.get("name"), 32767)} | new for new in ports
                ]
        if key.kind == "Node" and (cidrs := at(stored, "spec", "podCIDRs")):
            whole["spec"] = whole.get("spec", {}) | {"podCIDRs": cidrs}
        if key.kind == "Pod" and not stored:
            ready = [{"type": "ContainersReady", "status": "True", "lastTransitionTime": now()}]
            whole["status"] = obj.get("status", {}) | {"phase": "Running", "conditions": ready}
            self._addresses |= {entry["ip"]: key for entry in at(obj, "status", "podIPs", default=())}
            self.order[key] = int(key.name.rpartition("-")[2]) % 10
        self.api.replace(key, whole)

    def delete(self, key):
        del self.manifests[key]
        self.revision += 1
        if key.kind != "Pod":
            self.api.delete(key)
            return
        self.api.put(key, metadata={"deletionTimestamp": now()})
        asyncio.get_running_loop().call_later(_SLEEP, self.api.remove, key)

    async def replace_pod(self, old, new):
        """With maxUnavailable: 0."""
        self.apply(new)
        while not self.is_ready(self.api.objects[key_of(new)]):
            await asyncio.sleep(1)
        self.delete(old)

    def is_ready(self, obj):
        true = {c["type"] for c in at(obj, "status", "conditions", default=()) if c["status"] == "True"}
        gates = {gate["conditionType"] for gate in at(obj, "spec", "readinessGates", default=())}
        return true >= gates | {"ContainersReady"} and "deletionTimestamp" not in obj["metadata"]

    def pod_at(self, address, port):
        """The pod that would answer there."""
        key = self._addresses.get(address)
        return key if port in PORTS and key in self.api.objects else None

    def checked(self, since, address, port):
        """None until the first health check, and then whether it passes. Pods turn healthy one by one."""
        key = self.pod_at(address, port)
        return None if time.monotonic() < since + 10 + 7 * self.order.get(key, 0) else key is not None

    def tick(self):
        """Called every few seconds, for what AWS does by itself."""

    def subject(self, request):
        """The name of the object that answers for a request."""
        return request.split()[0]

    def too_open(self):
        """What is open, shared or gone that the manifests do not ask for."""
        return []

    def changes(self):
        """By name: edits that are no mistakes, each as the manifests that it applies."""
        return {}

    def hand_edits(self):
        """By name: what somebody does in AWS, and what undoes it, if the controller cannot."""
        return {}

    async def routine(self):
        """The day's work, for AWS to fail at."""

    def _changed(self, key):
        if key.kind in ("Pod", "Service", "EndpointSlice") and not self._due:
            self._due = True
            asyncio.get_running_loop().call_later(0.05, self._publish)

    def _publish(self):
        self._due, objects = False, self.api.objects
        for key in [key for key in objects if key.kind == "Pod"]:
            conditions = {condition["type"]: condition for condition in objects[key]["status"]["conditions"]}
            if at(conditions, "Ready", "status") != (ready := str(self.is_ready(objects[key]))):
                conditions["Ready"] = {"type": "Ready", "status": ready, "lastTransitionTime": now()}
                self.api.put(key, status={"conditions": list(conditions.values())})
        for key in [key for key in objects if key.kind == "EndpointSlice"]:
            if key._replace(kind="Service") not in objects:
                self.api.remove(key)
        for key in [key for key in objects if key.kind == "Service"]:
            if not at(objects[key], "spec", "selector"):
                continue  # its slice is left as it is
            ports = at(objects[key], "spec", "ports", default=())
            body = {
                "metadata": {"labels": {"kubernetes.io/service-name": key.name}},
                "addressType": "IPv4",
                "ports": [
                    {"name": p.get("name", ""), "port": p.get("targetPort") or p.get("port")} for p in ports
                ],
                "endpoints": [self._endpoint(objects[pod_key]) for pod_key in selected(objects, key)],
            }
            self.api.put(Key("EndpointSlice", key.namespace, key.name), **body)

    def _endpoint(self, obj):
        meta = obj["metadata"]
        return {
            "addresses": [_address(obj)],
            "conditions": {"ready": self.is_ready(obj), "terminating": "deletionTimestamp" in meta},
            "targetRef": {"kind": "Pod", "name": meta["name"], "uid": meta["uid"]},
        }


def _address(obj):
    return obj["status"]["podIPs"][0]["ip"]
