"""A small, blocking Kubernetes client for setting a scene and reading it back. It shares no code with
the product's, so that a fault there cannot hide itself."""

import builtins
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
import yaml
from requests.adapters import HTTPAdapter
from urllib3 import Retry

Object = dict[str, Any]
_DISCOVERY = {
    "Accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"
}


class Refused(AssertionError):
    """The API server said no. It is an assertion so that polling takes it for "not yet"."""

    def __init__(self, reply: requests.Response) -> None:
        super().__init__(f"{reply.request.method} {reply.request.path_url}: {reply.status_code} {reply.text}")
        self.code = reply.status_code


@dataclass(frozen=True, slots=True)
class Resource:
    kind: str
    api_version: str
    plural: str
    namespaced: bool
    verbs: frozenset[str]
    has_status: bool


def documents(text: str | bytes) -> list[Object]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [document for document in yaml.load_all(text, loader) if document]


def manifest(api_version: str, kind: str, name: str, namespace: str = "", **body: Any) -> Object:
    """An object to apply. A `metadata` in `body` is merged with the name and namespace."""
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {}) | body.pop("metadata", {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def checked(reply: requests.Response) -> Object:
    if not reply.ok:
        raise Refused(reply)
    body: Object = reply.json()
    return body


class Api:
    """Objects are plain dicts, named by kind. The namespace is ignored for a cluster-scoped kind."""

    def __init__(self, url: str, ca: Path, token: str) -> None:
        self.url, self.ca = url, ca
        self.http = requests.Session()
        self.http.trust_env = False
        self.http.verify = str(ca)
        self.http.headers["Authorization"] = f"Bearer {token}"
        # A kind that has just been installed answers 429 until its watch cache has filled.
        patience = Retry(
            total=None, connect=0, read=0, other=0, status=40, status_forcelist=[429], allowed_methods=None,
            backoff_factor=0.02, backoff_max=0.5, respect_retry_after_header=False, raise_on_status=False,
        )  # fmt: skip
        self.http.mount(url, HTTPAdapter(max_retries=patience))
        self._resources: dict[str, Resource] = {}

    def apply(self, *manifests: Object | str) -> Object:
        """Create each object or merge it into the one that exists, `status` too. Returns the last."""
        stored: Object = {}
        for given in manifests:
            for obj in documents(given) if isinstance(given, str) else [given]:
                stored = self._apply(obj)
        return stored

    def _apply(self, obj: Object) -> Object:
        kind, version = obj["kind"], obj["apiVersion"]
        namespace = obj["metadata"].get("namespace", "default")
        reply = self.http.post(self.path(kind, "", namespace, version), json=obj)
        if reply.status_code == 409:
            stored = self.patch(kind, obj["metadata"]["name"], obj, namespace, version=version)
        else:
            stored = checked(reply)
        if "status" in obj and self.resource(kind).has_status:
            name = stored["metadata"]["name"]
            return self.patch(kind, name, {"status": obj["status"]}, namespace, "status", version)
        return stored

    def patch(
        self,
        kind: str,
        name: str,
        body: Object | builtins.list[Object],
        namespace: str = "default",
        subresource: str = "",
        version: str = "",
        style: str = "merge",
    ) -> Object:
        """Send a patch whose `style` is "merge", "strategic-merge" or "json"."""
        url = f"{self.path(kind, name, namespace, version)}/{subresource}".rstrip("/")
        headers = {"Content-Type": f"application/{style}-patch+json"}
        return checked(self.http.patch(url, data=json.dumps(body), headers=headers))

    def get(self, kind: str, name: str, namespace: str = "default") -> Object | None:
        reply = self.http.get(self.path(kind, name, namespace))
        return None if reply.status_code == 404 else checked(reply)

    def read(self, kind: str, name: str, namespace: str = "default") -> Object:
        """Like `get`, for an object that should exist."""
        return checked(self.http.get(self.path(kind, name, namespace)))

    def list(self, kind: str, namespace: str = "") -> builtins.list[Object]:
        items: builtins.list[Object] = checked(self.http.get(self.path(kind, "", namespace)))["items"]
        return items

    def delete(self, kind: str, name: str, namespace: str = "default", grace: int = 0) -> None:
        checked(self.http.delete(self.path(kind, name, namespace), params={"gracePeriodSeconds": grace}))

    def events(self, kind: str, name: str) -> builtins.list[Object]:
        about = ((event, event["involvedObject"]) for event in self.list("Event"))
        return [event for event, obj in about if (obj.get("kind"), obj.get("name")) == (kind, name)]

    def event_reasons(self, kind: str, name: str) -> set[str]:
        return {event["reason"] for event in self.events(kind, name)}

    def path(self, kind: str, name: str = "", namespace: str = "", version: str = "") -> str:
        """The URL of an object or a collection. `version` is an apiVersion; the preferred one if empty."""
        resource = self.resource(kind)
        version = version or resource.api_version
        scope = f"/namespaces/{namespace}" if resource.namespaced and namespace else ""
        root = "apis" if "/" in version else "api"
        return f"{self.url}/{root}/{version}{scope}/{resource.plural}/{name}".rstrip("/")

    def resource(self, kind: str) -> Resource:
        if kind not in self._resources:
            self._resources |= self.discover()
        return self._resources[kind]

    def discover(self) -> dict[str, Resource]:
        """Every kind that is served now, at its preferred version. Of two with one name, the core one."""
        found: dict[str, Resource] = {}
        for resource in self._served():
            found.setdefault(resource.kind, resource)
        return found

    def _served(self) -> Iterator[Resource]:
        for root in ("api", "apis"):
            index = checked(self.http.get(f"{self.url}/{root}", headers=_DISCOVERY))
            if "items" not in index:
                yield from self._served_by_version(root, index)
            for group in index.get("items", ()):
                for version in group.get("versions", []):
                    api_version = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
                    for entry in version.get("resources", []):
                        yield Resource(
                            entry["responseKind"]["kind"],
                            api_version,
                            entry["resource"],
                            entry["scope"] == "Namespaced",
                            frozenset(entry["verbs"]),
                            any(sub["subresource"] == "status" for sub in entry.get("subresources", [])),
                        )

    def _served_by_version(self, root: str, index: Object) -> Iterator[Resource]:
        """Before Kubernetes 1.30, discovery takes a request for each API version."""
        grouped = (
            version["groupVersion"] for group in index.get("groups", ()) for version in group["versions"]
        )
        for api_version in (*index.get("versions", ()), *grouped):
            reply = self.http.get(f"{self.url}/{root}/{api_version}")
            # A CRD's group stays in the index for a moment after the CRD has gone.
            entries = [] if reply.status_code == 404 else checked(reply)["resources"]
            names = {entry["name"] for entry in entries}
            for entry in entries:
                if "/" not in (plural := entry["name"]):
                    verbs, has_status = frozenset(entry["verbs"]), f"{plural}/status" in names
                    yield Resource(entry["kind"], api_version, plural, entry["namespaced"], verbs, has_status)
