"""An API server in memory: versions, generations, finalizers, /status and conflicts."""

import asyncio
import itertools
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from netsteady.kube.client import Kube, ObjectMissing
from netsteady.model.errors import KubeError
from netsteady.model.keys import Key
from netsteady.model.resources import CONFIG_MAPS, CRDS, LEASES, NAMESPACES, NODES, PODS
from netsteady_sandbox.crds import KINDS

from .clock import now

_KNOWN = (CONFIG_MAPS, CRDS, LEASES, NAMESPACES, NODES, PODS, *KINDS)
_CLUSTER_SCOPED = {getattr(kind, "kind", None) or kind.name for kind in _KNOWN if not kind.namespaced}


class Request(NamedTuple):
    method: str
    group: str
    plural: str
    key: Key  # with no name, of a list
    subresource: str
    body: dict | None


def key_of(obj):
    kind, meta = obj["kind"], obj["metadata"]
    return Key(kind, "" if kind in _CLUSTER_SCOPED else meta.get("namespace", ""), meta["name"])


def merged(old, patch):
    """A JSON merge patch. The result shares what has not changed with `old`."""
    if not isinstance(patch, dict):
        return patch
    whole = dict(old) if isinstance(old, dict) else {}
    for name, value in patch.items():
        if value is None:
            whole.pop(name, None)
        else:
            whole[name] = merged(whole.get(name), value)
    return whole


class ApiServer:
    """A test calls the plain methods, which check nothing. A service's requests come through `Client`."""

    def __init__(self):
        self.objects = {}  # by key. A change stores a new dict, so an earlier one can be kept to compare
        self.on_change = []  # called with the key
        self.requests = []  # the services', other than for Events
        self.recorded = []  # Events, as each write left them
        self._events = {}
        self.late = set()  # kinds whose changes do not reach the services' caches
        self.unserved = set()  # as "plural.group"
        self.errors = {}  # for every request about a kind
        self.latency = 0.001
        self.kinds = {kind.plural: getattr(kind, "kind", None) or kind.name for kind in _KNOWN}
        self._versions = itertools.count(1)

    @property
    def events(self):
        return [event.get("reason") for event in self.recorded]

    async def intercept(self, request):
        """A test replaces this to delay a request, or to fail it."""

    def put(self, key, **fields):
        """Merge these fields into the object, making it if need be."""
        return self.replace(key, merged(self.objects.get(key), _copy(fields)))

    def replace(self, key, obj, *, quietly=False):
        """`quietly` tells no cache, as if the watch were behind."""
        before = self.objects.get(key)
        if before == obj:
            return before  # a write that changes nothing makes no new version
        version, given = str(next(self._versions)), obj.get("metadata", {})
        born = {"uid": f"uid-{version}", "creationTimestamp": now(), "generation": 1}
        kept = {name: before["metadata"][name] for name in born} if before else born
        names = {"name": key.name} | ({"namespace": key.namespace} if key.namespace else {})
        meta = kept | given | names | {"resourceVersion": version}
        if before and meta["generation"] == kept["generation"] and _spec(obj) != _spec(before):
            meta["generation"] += 1
        obj = self.objects[key] = obj | {"metadata": meta}
        # A pod stays until its kubelet removes it.
        if "deletionTimestamp" in meta and not meta.get("finalizers") and key.kind != PODS.kind:
            del self.objects[key]
        if not quietly:
            self._announce(key)
        return obj

    def delete(self, key):
        """An object with finalizers stays until they have gone."""
        if not self.objects[key]["metadata"].get("finalizers"):
            self.remove(key)
        elif "deletionTimestamp" not in self.objects[key]["metadata"]:
            self.put(key, metadata={"deletionTimestamp": now()})

    def remove(self, key):
        del self.objects[key]
        self._announce(key)

    def encoded(self, key, group=None):
        """None if there is no such object, or if it is of a namesake kind in another `group`."""
        obj = self.objects.get(key)
        if obj and group is not None and obj.get("apiVersion", f"{group}/").rpartition("/")[0] != group:
            return None
        return obj and msgspec.json.encode(obj)

    async def serve(self, method, path, body, params, strategic):
        if path == "/version":
            return b'{"major": "1", "minor": "34"}'
        if path.startswith("/openapi/"):
            return self._schemas(built_in=path.startswith("/openapi/v3/api/"))
        request = self._parse(method, path, body)
        if request.plural == "events":
            name = body.get("metadata", {}).get("name") or path.rpartition("/")[2]
            self._events[name] = self._events.get(name, {}) | body
            self.recorded.append(self._events[name])
            return b"{}"
        self.requests.append(request)
        await self.intercept(request)
        if error := self.errors.get(request.key.kind):
            raise error
        if f"{request.plural}.{request.group}".rstrip(".") in self.unserved:
            raise KubeError(404, "NotFound", "the server could not find the requested resource")
        if method == "GET" and not request.key.name:
            return self._list(request, params or {})
        key, stored = request.key, self.encoded(request.key, request.group)
        if method == "POST":
            if stored:
                raise KubeError(409, "AlreadyExists", f"{key} already exists")
            return msgspec.json.encode(self.replace(key, request.body))
        if not stored:
            raise ObjectMissing(404, "NotFound", f"{key} not found")
        if method == "GET":
            return stored
        _check_preconditions(self.objects[key], request.body or {})
        if method == "DELETE":
            self.delete(key)
            return self.encoded(key) or b'{"kind": "Status"}'
        changed = request.body if method == "PUT" else _patched(self.objects[key], request, strategic)
        return msgspec.json.encode(self.replace(key, changed))

    def _schemas(self, *, built_in):
        """Of every kind, and allowing anything."""
        names = [{"kind": kind} for kind in self.kinds.values()]
        patches = ["application/strategic-merge-patch+json"] if built_in else []
        paths = {f"/{plural}/{{name}}/status": patches for plural in self.kinds}
        schemas = {"any": {"x-kubernetes-group-version-kind": names}}
        return msgspec.json.encode({"components": {"schemas": schemas}, "paths": paths})

    def _parse(self, method, path, body):
        _, root, *parts = map(unquote, path.split("/"))
        group, parts = (parts[0], parts[2:]) if root == "apis" else ("", parts[1:])
        namespace, parts = (parts[1], parts[2:]) if parts[0] == "namespaces" and parts[2:] else ("", parts)
        plural, name, subresource, *_ = *parts, "", ""
        name = body["metadata"]["name"] if method == "POST" else name
        key = Key(self.kinds.get(plural, plural), namespace, name)
        return Request(method, group, plural, key, subresource, _copy(body))

    def _list(self, request, params):
        labels = [term.partition("=") for term in params.get("labelSelector", "").split(",") if term]
        name = params.get("fieldSelector", "").removeprefix("metadata.name=")

        def selected(key):
            has = self.objects[key]["metadata"].get("labels", {})
            within = request.key.namespace in ("", key.namespace) and name in ("", key.name)
            return within and all(k in has and (not equals or has[k] == v) for k, equals, v in labels)

        keys = [key for key in self.objects if key.kind == request.key.kind and selected(key)]
        items = filter(None, (self.encoded(key, request.group) for key in keys))
        return b'{"metadata":{},"items":[%s]}' % b",".join(items)

    def _announce(self, key):
        for listener in list(self.on_change):
            listener(key)


class Client(Kube):
    """The product's client, with only the sending of a request replaced."""

    def __init__(self, server):
        self._server, self.server, self.connected = server, "memory", True

    async def request(self, method, path, *, params=None, body=None, content_type="", check=None, **_):
        await asyncio.sleep(self._server.latency)
        if not self.connected:
            raise KubeError(0, "Unreachable", "the API server does not answer")
        if check:
            check()
        return await self._server.serve(method, path, body, params, "strategic" in content_type)


def _copy(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def _spec(obj):
    return obj.get("spec"), "deletionTimestamp" in obj.get("metadata", {})


def _check_preconditions(stored, body):
    guards = body.get("preconditions") or body.get("metadata", {})
    for name in ("resourceVersion", "uid"):
        if guards.get(name) not in (None, "", stored["metadata"][name]):
            raise KubeError(409, "Conflict", f"the object has been modified: its {name} differs")


def _patched(stored, request, strategic):
    patch = request.body
    if request.subresource == "status":
        patch = {"status": patch.get("status", {})}
    if strategic and (conditions := patch.get("status", {}).get("conditions")):
        by_type = {condition["type"]: condition for condition in stored["status"].get("conditions", ())}
        by_type |= {new["type"]: merged(by_type.get(new["type"]), new) for new in conditions}
        patch = merged(patch, {"status": {"conditions": list(by_type.values())}})
    patched = merged(stored, patch)
    if (cidrs := stored.get("spec", {}).get("podCIDRs")) and cidrs != patched["spec"].get("podCIDRs"):
        raise KubeError(422, "Invalid", "node updates may not change podCIDR except from empty")
    return patched
