"""Reads what merging needs from the API server, and lays the results over a service's cache."""

import contextlib
import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Store
from netsteady.kube.client import Kube
from netsteady.model.errors import KubeError, StartupError
from netsteady.model.keys import Key
from netsteady.model.objects import Json, timestamp
from netsteady.model.resources import SERVICES, Resource
from netsteady_cli.manifests.merge import LAST_APPLIED, Rules, applied, last_applied
from netsteady_cli.manifests.read import Manifest
from netsteady_cli.manifests.schema import Schema

_NOT_RUN = "Admission webhooks, CEL rules and other controllers were not run."


@dataclass(slots=True)
class _Edit:
    place: str
    stores: list[Store[Any]]
    live: Json | None
    result: Json


@dataclass(slots=True)
class Overlay:
    edits: dict[tuple[str, Key], _Edit] = field(default_factory=dict)  # by API group and key
    notes: list[str] = field(default_factory=list)

    def lay(self) -> None:
        """With no `await`, so that the service never sees half of the edit."""
        for (_, key), edit in self.edits.items():
            for store in edit.stores:
                store.assume(key, msgspec.json.encode(edit.result))
                if key in store.unknown:
                    raise StartupError(f"{edit.place}: {key} is not valid: {store.unknown[key]}")


async def prepare(runtime: Runtime, manifests: Sequence[Manifest], namespace: str) -> Overlay:
    overlay, server = Overlay(), Server(runtime.kube)
    resources = {store.resource for store in runtime.stores}
    ignored: Counter[str] = Counter()
    now = timestamp(datetime.now(UTC))
    for manifest in manifests:
        group, _, version = manifest.body["apiVersion"].rpartition("/")
        resource = resource_of(manifest, resources)
        key = resource and _key(manifest, resource, namespace)
        if not resource or not key or not (stores := runtime.stores_for(resource, key)):
            ignored[f"{manifest.body['kind']}.{group}".rstrip(".")] += 1
            continue
        rules = await server.rules(resource, version, manifest.place)
        earlier = overlay.edits.get((group, key))
        live = earlier.live if earlier else await server.read(resource, key, version)
        metadata = manifest.body["metadata"] | {"namespace": key.namespace or None}
        body = manifest.body | {"metadata": metadata}
        try:
            # Applied after an earlier one for the same object, a manifest undoes what only that one set.
            result = applied(body, live, rules, now)
        except ValueError as error:
            raise StartupError(f"{manifest.place}: {key} is not valid: {error}") from None
        overlay.edits[group, key] = _Edit(manifest.place, stores, live, result)
        if earlier:
            overlay.notes.append(f"{key} is given more than once, and the last counts.")
    overlay.notes += [_note(key, edit) for (_, key), edit in sorted(overlay.edits.items())]
    if ignored:
        kinds = ", ".join(f"{number} {kind}" for kind, number in sorted(ignored.items()))
        overlay.notes.append(f"Left out, since {runtime.name} does not read them: {kinds}.")
    if overlay.edits:
        overlay.notes.append(_NOT_RUN)
    return overlay


def resource_of(manifest: Manifest, resources: Iterable[Resource]) -> Resource | None:
    """None for an unrelated kind. A misspelt one must not pass for that, or its edit would go unplanned."""
    group, kind = manifest.body["apiVersion"].rpartition("/")[0], manifest.body["kind"]
    letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", kind).lower()))
    for resource in resources:
        if resource.group == group and letters in (resource.kind.lower(), resource.plural):
            if resource.kind != kind:
                raise StartupError(f"{manifest.place}: there is no kind {kind!r}; write {resource.kind}")
            return resource
    return None


def _key(manifest: Manifest, resource: Resource, namespace: str) -> Key:
    metadata = manifest.body.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    if not isinstance(metadata, dict) or not name:
        raise StartupError(f"{manifest.place}: this {resource.kind} has no metadata.name")
    key = resource.key(name, metadata.get("namespace") or namespace)
    if not all(isinstance(part, str) for part in key):
        raise StartupError(f"{manifest.place}: a name or namespace must be text; put it in quotes")
    with contextlib.suppress(ValueError):
        if Key.parse(str(key)) == key:
            return key
    given = "/".join(filter(None, key[1:]))[:320]
    raise StartupError(f"{manifest.place}: {given!r} is no valid name; use a-z, 0-9, '-' and '.'")


def _note(key: Key, edit: _Edit) -> str:
    if edit.live is None:
        lacking = " It has no cluster IP, node port or endpoint that the manifests do not give it."
        return f"{key} is new, with the server's defaults.{lacking if key.kind == 'Service' else ''}"
    verb = "is unchanged" if _comparable(edit.result) == _comparable(edit.live) else "is edited"
    if last_applied(edit.live) is None:
        return f"{key} {verb}. kubectl has no record of applying it, so fields that are left out stay."
    return f"{key} {verb}."


def _comparable(obj: Json) -> Json:
    annotations = {**obj["metadata"].get("annotations", {}), LAST_APPLIED: ""}
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations}}


class Server:
    """What the API server has, and how it treats each kind."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._documents: dict[str, Json] = {}
        self._rules: dict[tuple[Resource, str], Rules] = {}

    async def read(self, resource: Resource, key: Key, version: str = "") -> Json | None:
        found = await self._kube.read(resource, key, version)
        return None if found is None else dict(json.loads(found))

    async def rules(self, resource: Resource, version: str, place: str) -> Rules:
        if (resource, version) not in self._rules:
            document = await self._document(resource.path(version=version).rpartition("/")[0])
            schema = Schema.of_kind(document, resource.kind)
            if schema is None or not version:
                raise StartupError(
                    f"{place}: the cluster serves no {resource.kind} in {resource.group}/{version}; "
                    "check the apiVersion, or install the CRD first"
                )
            status = f"/{resource.plural}/{{name}}/status"
            self._rules[resource, version] = Rules(
                schema,
                # Only a built-in kind takes a strategic merge patch.
                built_in="application/strategic-merge-patch+json" in json.dumps(document["paths"]),
                has_status=any(path.endswith(status) for path in document["paths"]),
                service_family=await self._service_family() if resource.kind == "Service" else "",
            )
        return self._rules[resource, version]

    async def _document(self, group_version: str) -> Json:
        if group_version not in self._documents:
            try:
                reply = await self._kube.request("GET", f"/openapi/v3{group_version}")
            except KubeError as error:
                if error.status != 404:
                    raise
                reply = b"{}"
            self._documents[group_version] = json.loads(reply)
        return self._documents[group_version]

    async def _service_family(self) -> str:
        """The API server's own Service is always in the first range."""
        try:
            own = await self.read(SERVICES, SERVICES.key("kubernetes", "default"))
        except KubeError:  # a kubeconfig for one namespace
            own = None
        return str(own["spec"]["ipFamilies"][0]) if own else "IPv4"
