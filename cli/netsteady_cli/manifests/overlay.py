"""Works out what an edit would leave in the API server, and lays that over a service's caches."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Store
from netsteady.model.admission import Webhook
from netsteady.model.errors import StartupError
from netsteady.model.keys import Key
from netsteady.model.objects import Json, timestamp
from netsteady.model.resources import NAMESPACES, SERVICES, Resource
from netsteady_cli import objects
from netsteady_cli.kinds import WORKLOADS, kinds_of, parse_target
from netsteady_cli.manifests.admission import admit, allocate_node_ports
from netsteady_cli.manifests.endpoints import WorkloadSpec
from netsteady_cli.manifests.merge import LAST_APPLIED, applied, last_applied
from netsteady_cli.manifests.read import Manifest
from netsteady_cli.manifests.server import Server, key_of

_NOT_RUN = "CEL rules, and the webhooks and controllers of other projects, were not run."


@dataclass(slots=True)
class _Edit:
    place: str
    stores: list[Store[Any]]
    live: Json | None
    result: Json | None  # an object that is deleted stays for as long as it has finalizers
    note: str
    deleted: bool = False
    unchanged: bool = False


@dataclass(slots=True)
class Overlay:
    edits: dict[tuple[str, Key], _Edit] = field(default_factory=dict)  # by API group and key
    notes: list[str] = field(default_factory=list)
    workloads: dict[Key, WorkloadSpec | None] = field(default_factory=dict)  # None if it is deleted
    refusals: dict[Key, str] = field(default_factory=dict)  # by the service's webhooks
    doubts: list[str] = field(default_factory=list)  # what might do harm, and cannot be planned

    def lay(self) -> None:
        """With no `await`, so that the service never sees half of the edit."""
        for (_, key), edit in self.edits.items():
            for store in edit.stores:
                store.assume(key, msgspec.json.encode(edit.result) if edit.result else None)
                if key in store.unknown:
                    raise StartupError(f"{edit.place}: {key} is not valid: {store.unknown[key]}")


def _group_kind(manifest: Manifest) -> tuple[str, str]:
    return manifest.body["apiVersion"].rpartition("/")[0], manifest.body["kind"]


def _crds(manifests: Sequence[Manifest]) -> set[str]:
    found = (m.body.get("metadata") for m in manifests if m.body["kind"] == "CustomResourceDefinition")
    return {str(item.get("name")) for item in found if isinstance(item, dict)}


class OverlayBuilder:
    def __init__(self, runtime: Runtime, namespace: str, webhooks: Mapping[str, Webhook]) -> None:
        self._overlay = Overlay()
        self._resources = {store.resource for store in runtime.stores}
        # Only a service that follows Services to their pods has any use for workloads.
        self._resources |= {*WORKLOADS, NAMESPACES} if SERVICES in self._resources else set()
        self._runtime, self._namespace, self._webhooks = runtime, namespace, webhooks
        self._kube, self._server, self._now = runtime.kube, Server(runtime.kube), timestamp(datetime.now(UTC))
        self._left_out: Counter[str] = Counter()

    async def build(
        self, manifests: Sequence[Manifest], base: Sequence[Manifest], deletions: Sequence[str]
    ) -> Overlay:
        """`base` is what was applied last time: what it has and the manifests lack is removed."""
        earlier = {found: manifest for manifest in base if (found := self._identify(manifest))}
        for manifest in manifests:
            if found := self._identify(manifest):
                await self._apply(*found, manifest, earlier.get(found))
            else:
                await self._leave_out(manifest)
        kept = set(map(self._identify, manifests))
        for found in (item for item in earlier if item not in kept):
            await self._delete(*found, earlier[found].place)
        for text in deletions:
            kind, key = parse_target([text], self._namespace, kinds_of(self._resources), "delete")
            if not await self._delete(kind.resource, key, "--delete"):
                raise StartupError(f"--delete: {key} does not exist")
        for crd in (_crds(base) - _crds(manifests)) & set(map(str, self._resources)):
            self._overlay.doubts.append(f"The CRD {crd} is deleted, and every object of its kind with it.")
        return self._finished()

    def _identify(self, manifest: Manifest) -> tuple[Resource, Key] | None:
        resource = next((r for r in self._resources if (r.group, r.kind) == _group_kind(manifest)), None)
        return (resource, key_of(manifest, resource, self._namespace)) if resource else None

    async def _leave_out(self, manifest: Manifest) -> None:
        group, kind = _group_kind(manifest)
        # Half right is most often a typo, and would leave unplanned an object that the service does read.
        if any(kind == resource.kind or group == resource.group for resource in self._resources):
            await self._server.require_served(manifest)
        self._left_out[f"{kind}.{group}".rstrip(".")] += 1

    async def _apply(self, resource: Resource, key: Key, manifest: Manifest, base: Manifest | None) -> None:
        if resource in WORKLOADS:
            spec = _without_nulls(manifest.body.get("spec") or {})
            try:
                self._overlay.workloads[key] = msgspec.convert(spec, WorkloadSpec)
            except msgspec.ValidationError as error:
                raise StartupError(f"{manifest.place}: the spec of {key} is not valid: {error}") from None
            return
        if not (stores := self._runtime.stores_for(resource, key)):
            self._overlay.notes.append(f"{key} is left out, since {self._runtime.name} does not watch it.")
            return
        version = manifest.body["apiVersion"].rpartition("/")[2]
        rules = await self._server.rules(resource, version, manifest.place)
        earlier = self._overlay.edits.get((resource.group, key))
        live = earlier.live if earlier else await objects.read(self._kube, resource, key, Json, version)
        metadata = manifest.body["metadata"] | {"namespace": key.namespace or None}
        last = base.body if base else last_applied(live)
        try:
            # Applied after an earlier one for the same object, a manifest undoes what only that one set.
            result = applied(manifest.body | {"metadata": metadata}, live, rules, self._now, last)
        except ValueError as error:
            raise StartupError(f"{manifest.place}: {key} is not valid: {error}") from None
        remarks = list(allocate_node_ports(result, live)) if resource == SERVICES else []
        unchanged = live is not None and _comparable(result) == _comparable(live)
        if not unchanged:
            result, refusal = await admit(self._webhooks, key, result, live)
            self._overlay.refusals |= {key: refusal} if refusal else {}
        if live and last is None:
            remarks.append("kubectl has no record of applying it, so fields that are left out stay")
        if earlier:
            remarks.append("It is given more than once, and the last counts")
        state = "is unchanged" if unchanged else "is edited" if live else "is new, with the server's defaults"
        note = ". ".join((f"{key} {state}", *remarks)) + "."
        edit = _Edit(manifest.place, stores, live, result, note, unchanged=unchanged)
        self._overlay.edits[resource.group, key] = edit

    async def _delete(self, resource: Resource, key: Key, place: str, live: Json | None = None) -> bool:
        """False if there is no such object."""
        if not (live := live or await objects.read(self._kube, resource, key, Json)):
            return False
        if resource in WORKLOADS:
            self._overlay.workloads[key] = None
            return True
        metadata = live["metadata"]
        leaving = live | {"metadata": {"deletionTimestamp": self._now} | metadata}
        result = leaving if metadata.get("finalizers") else None
        edit = _Edit(place, self._runtime.stores_for(resource, key), live, result, f"{key} is deleted.", True)
        self._overlay.edits[resource.group, key] = edit
        for inner in self._resources.difference(WORKLOADS) if resource == NAMESPACES else ():
            if inner.namespaced:
                for item in await objects.read_list(self._kube, inner, Json, key.name) or ():
                    await self._delete(inner, inner.key(item["metadata"]["name"], key.name), place, item)
        return True

    def _finished(self) -> Overlay:
        overlay = self._overlay
        overlay.notes += [edit.note for _, edit in sorted(overlay.edits.items())]
        for key, spec in overlay.workloads.items():
            fate = "ready, with its template's labels and ports" if spec and spec.replicas != 0 else "gone"
            overlay.notes.append(f"The pods of {key} are taken to end up {fate}.")
        if self._left_out:
            kinds = ", ".join(f"{number} {kind}" for kind, number in sorted(self._left_out.items()))
            overlay.notes.append(f"Left out, since {self._runtime.name} does not read them: {kinds}.")
        if overlay.edits:
            overlay.notes.append(_NOT_RUN)
        return overlay


def _comparable(obj: Json) -> Json:
    annotations = {**obj["metadata"].get("annotations", {}), LAST_APPLIED: ""}
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations}}


def _without_nulls(value: Any) -> Any:
    """Charts leave `env:` and the like empty, and kubectl writes `creationTimestamp: null`."""
    if isinstance(value, dict):
        return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
