"""Follows an edit through the pods: gives each Service that it touches the endpoints that it would get."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from netsteady.controller.runtime import Runtime
from netsteady.model.keys import Key
from netsteady.model.objects import Json
from netsteady.model.resources import ENDPOINT_SLICES, PODS, SERVICES
from netsteady_cli import objects
from netsteady_cli.manifests.endpoints import SERVICE_LABEL, View, as_endpoints, rolled_out
from netsteady_cli.manifests.overlay import Overlay
from netsteady_cli.objects import Item, Pod

_MANAGED_BY, _CONTROLLER = "endpointslice.kubernetes.io/managed-by", "endpointslice-controller.k8s.io"


class Moments(NamedTuple):
    before: View
    applied: View  # the old pods are still there
    rolled_out: View


class PodChanges:
    def __init__(self, runtime: Runtime, overlay: Overlay) -> None:
        self._runtime, self._overlay = runtime, overlay
        self._pods: dict[str, list[list[Pod]]] = {}  # by namespace, then by moment
        self._assumed: dict[Key, list[Key]] = {}  # by Service, the slices that stand for its real ones

    def touches(self, service: Key) -> bool:
        edited = (key for _, key in self._overlay.edits if key.kind == PODS.kind)
        moved = {key.namespace for key in (*edited, *self._overlay.workloads)}
        return ("", service) in self._overlay.edits or service.namespace in moved

    async def moments(self, service: Key) -> Moments:
        if edit := self._overlay.edits.get(("", service)):
            live, result = edit.live, None if edit.deleted else edit.result
        else:
            live = result = await objects.read(self._runtime.kube, SERVICES, service, Json)
        before, applied, later = await self._pods_in(service.namespace)
        return Moments(View(live, before), View(result, applied), View(result, later))

    async def follow(self, service: Key, old: View, new: View) -> bool:
        """Whether the Service's endpoints differ between two moments. If so, the new ones are assumed."""
        if (slices := new.slices(service)) == old.slices(service) or (
            new.service and not new.spec.get("selector")
        ):
            return False  # Kubernetes leaves the slices of a Service with no selector as they are
        replaced = self._assumed[service] if service in self._assumed else await self._real_slices(service)
        planned = {
            ENDPOINT_SLICES.key(endpoint_slice["metadata"]["name"], service.namespace): endpoint_slice
            for endpoint_slice in slices
        }
        self._assumed[service] = list(planned)
        for store in self._runtime.stores:
            if store.resource == ENDPOINT_SLICES:
                for key in (*planned, *replaced):
                    store.assume(key, msgspec.json.encode(planned[key]) if key in planned else None)
            elif store.resource.kind == "Endpoints":
                store.assume(
                    service._replace(kind="Endpoints"), msgspec.json.encode(as_endpoints(service, slices))
                )
        return True

    async def _real_slices(self, service: Key) -> list[Key]:
        if not any(store.resource == ENDPOINT_SLICES for store in self._runtime.stores):
            return []
        selector = {"labelSelector": f"{SERVICE_LABEL}={service.name}"}
        listed = await objects.read_list(
            self._runtime.kube, ENDPOINT_SLICES, Item, service.namespace, selector
        )
        own = (
            obj.metadata
            for obj in listed or ()
            if obj.metadata.labels.get(_MANAGED_BY) in (None, _CONTROLLER)
        )
        keys = (ENDPOINT_SLICES.key(meta.name, meta.namespace) for meta in own)
        return [key for key in keys if (ENDPOINT_SLICES.group, key) not in self._overlay.edits]

    async def _pods_in(self, namespace: str) -> Sequence[list[Pod]]:
        if namespace not in self._pods:
            before = await objects.read_list(self._runtime.kube, PODS, Pod, namespace) or []
            edits = {
                key: edit
                for (_, key), edit in self._overlay.edits.items()
                if key[:2] == (PODS.kind, namespace)
            }
            by_key = {pod.key: pod for pod in before}
            by_key |= {
                key: msgspec.convert(edit.result, Pod) for key, edit in edits.items() if not edit.deleted
            }
            later = applied = [
                pod for key, pod in by_key.items() if not (key in edits and edits[key].deleted)
            ]
            for workload, spec in self._overlay.workloads.items():
                later = rolled_out(later, workload, spec) if workload.namespace == namespace else later
            self._pods[namespace] = [before, applied, later]
        return self._pods[namespace]
