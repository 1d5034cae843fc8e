"""Follows an edit through the pods: gives each Service that it touches the endpoints that it would get."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from netsteady.controller.runtime import Runtime
from netsteady.model.keys import Key
from netsteady.model.objects import Json
from netsteady.model.resources import ENDPOINT_SLICES, PODS, SERVICES
from netsteady_cli import objects
from netsteady_cli.manifests.endpoints import View, as_endpoints, rolled_out
from netsteady_cli.manifests.overlay import Overlay
from netsteady_cli.objects import SERVICE_LABEL, Item, Pod, PodIndex

_MANAGED_BY, _CONTROLLER = "endpointslice.kubernetes.io/managed-by", "endpointslice-controller.k8s.io"


class Moments(NamedTuple):
    before: View
    applied: View  # the old pods are still there
    rolled_out: View


class _Namespace(NamedTuple):
    moments: tuple[PodIndex, PodIndex, PodIndex]
    moved: PodIndex  # the pods that the edit is about, as they are and as they would be


class PodChanges:
    def __init__(self, runtime: Runtime, overlay: Overlay) -> None:
        self._runtime, self._overlay = runtime, overlay
        self._namespaces: dict[str, _Namespace] = {}
        self._assumed: dict[Key, list[Key]] = {}  # by Service, the slices that stand for its real ones
        edited = (key for _, key in overlay.edits if key.kind == PODS.kind)
        self._moving = {key.namespace for key in (*edited, *overlay.workloads)}

    async def touches(self, service: Key) -> bool:
        if ("", service) in self._overlay.edits:
            return True
        if service.namespace not in self._moving:
            return False
        moved = (await self._namespace(service.namespace)).moved
        return bool(moved.selected(service.namespace, self._selector(service)))

    async def selected(self, service: Key) -> list[Pod]:
        """Before the edit."""
        before = (await self._namespace(service.namespace)).moments[0]
        return before.selected(service.namespace, self._selector(service))

    def _selector(self, service: Key) -> Mapping[str, str] | None:
        found = (store.get(service) for store in self._runtime.stores_for(SERVICES, service))
        return next((obj.spec.selector for obj in found if obj), None)

    async def moments(self, service: Key) -> Moments:
        if edit := self._overlay.edits.get(("", service)):
            live, result = edit.live, None if edit.deleted else edit.result
        else:
            live = result = await objects.read(self._runtime.kube, SERVICES, service, Json)
        indexes, views = (await self._namespace(service.namespace)).moments, []
        for obj, pods in zip((live, result, result), indexes, strict=True):
            views.append(View(obj, pods.selected(service.namespace, View(obj, ()).spec.get("selector"))))
        return Moments(*views)

    async def follow(self, service: Key, old: View, new: View) -> bool:
        """Whether the Service's endpoints differ between two moments. If so, the new ones are assumed."""
        if new.unmanaged or (slices := new.slices(service)) == old.slices(service):
            return False
        replaced = self._assumed[service] if service in self._assumed else await self._real_slices(service)
        planned = {ENDPOINT_SLICES.key(obj["metadata"]["name"], service.namespace): obj for obj in slices}
        self._assumed[service] = list(planned)
        for store in self._runtime.stores:
            if store.resource == ENDPOINT_SLICES:
                for key in (*planned, *replaced):
                    store.assume(key, msgspec.json.encode(planned[key]) if key in planned else None)
            elif store.resource.kind == "Endpoints":
                endpoints = as_endpoints(service, slices)
                store.assume(service._replace(kind="Endpoints"), msgspec.json.encode(endpoints))
        return True

    async def _real_slices(self, service: Key) -> list[Key]:
        if not any(store.resource == ENDPOINT_SLICES for store in self._runtime.stores):
            return []
        kube, selector = self._runtime.kube, {"labelSelector": f"{SERVICE_LABEL}={service.name}"}
        listed = await objects.read_list(kube, ENDPOINT_SLICES, Item, service.namespace, selector) or ()
        own = (obj for obj in listed if obj.metadata.labels.get(_MANAGED_BY) in (None, _CONTROLLER))
        keys = (obj.key(ENDPOINT_SLICES) for obj in own)
        return [key for key in keys if (ENDPOINT_SLICES.group, key) not in self._overlay.edits]

    async def _namespace(self, name: str) -> _Namespace:
        if name not in self._namespaces:
            before = await objects.read_list(self._runtime.kube, PODS, Pod, name) or []
            edits = {key: e for (_, key), e in self._overlay.edits.items() if key[:2] == (PODS.kind, name)}
            edited = [msgspec.convert(edit.result, Pod) for edit in edits.values() if not edit.deleted]
            applied = [pod for pod in before if pod.key not in edits] + edited
            workloads = {key: spec for key, spec in self._overlay.workloads.items() if key.namespace == name}
            later = rolled_out(applied, workloads)
            untouched = set(map(id, before)) & set(map(id, later))
            self._namespaces[name] = _Namespace(
                (PodIndex(before), PodIndex(applied), PodIndex(later)),
                PodIndex(pod for pod in (*before, *edited, *later) if id(pod) not in untouched),
            )
        return self._namespaces[name]
