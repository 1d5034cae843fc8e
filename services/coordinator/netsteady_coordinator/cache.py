"""Where each source lives, and reading it: from the stores, or directly when an absence must be sure."""

import asyncio
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from netsteady.controller.runtime import Runtime
from netsteady.feed.interest import State
from netsteady.feed.store import Change, Store
from netsteady.model.errors import KubeError, Unavailable
from netsteady.model.objects import Object
from netsteady.model.resources import CONFIG_MAPS, NODES, PODS, SERVICE_CIDRS, Resource
from netsteady_coordinator import model
from netsteady_coordinator.model import ConfigMap
from netsteady_coordinator.plan import readers
from netsteady_coordinator.plan.cidrs import excerpt
from netsteady_coordinator.plan.sources import Cni, Failure, Reading, Source
from netsteady_coordinator.plan.syntax import MAX_CHARACTERS
from netsteady_coordinator.settings import USUAL_CILIUM_CONFIG, Settings

T = TypeVar("T", bound=Object)
Reader = Callable[[Sequence[T]], Reading]

_SYSTEM = "kube-system"
_AGENT_NAMESPACES = (_SYSTEM, "calico-system", "kube-flannel")
_WITHDRAWN = "its API has stopped answering, and its objects were not seen to be deleted"
_DISK_TIMEOUT = 2
# Enough for any text within the limit, and for one past it to be refused as such.
_MOST_BYTES = 4 * (MAX_CHARACTERS + 1)


class _Watched(Generic[T]):
    """One source in the API. Its objects are parsed when they have changed, not for every plan."""

    def __init__(
        self,
        place: str,
        stores: Sequence[Store[T]],
        reader: Reader[T],
        changed: Callable[[], None],
        matters: Callable[[T], bool] = lambda _: True,
    ) -> None:
        self.stores = stores
        self._place, self._reader, self._changed, self._matters = place, reader, changed, matters
        self._parsed: Reading | None = None
        self._namespace = ""
        # Through an index, so that a reconcile never walks thousands of Nodes to find three servers.
        self._indexes = [store.index(lambda obj: [True] if matters(obj) else []) for store in stores]
        self._had_unknown = False
        for store in stores:
            store.on_change(self._on_change)

    def narrow(self, namespace: str, place: str) -> None:
        """For a watch by name in every namespace: read only the object in this one."""
        if namespace != self._namespace:
            self._namespace, self._place, self._parsed = namespace, place, None

    def _on_change(self, change: Change[T]) -> None:
        had_unknown, self._had_unknown = self._had_unknown, any(store.unknown for store in self.stores)
        if had_unknown or self._had_unknown or any(map(self._matters, change.versions)):
            self._parsed = None
            self._changed()

    def cached(self) -> Reading:
        for store in self.stores:
            if store.state is State.SYNCING or (store.known and not store.fresh):
                return self._failed("its list has not come in yet", pending=True)
            if store.lost:
                return self._failed(_WITHDRAWN)
            if not store.known:
                return self._failed(store.detail or f"its watch is {store.state}")
            if store.unknown:
                key = min(store.unknown)
                return self._failed(f"{key} cannot be decoded: {store.unknown[key]}")
        if self._parsed is None:
            found = (obj for index in self._indexes for obj in index.objects(True))
            self._parsed = self._reader(
                [obj for obj in found if self._namespace in ("", obj.metadata.namespace)]
            )
        return replace(self._parsed, place=self._place, served=self._served, version=self.stores[0].version)

    async def direct(self) -> Reading:
        try:
            found = [await _read(store, self._namespace) for store in self.stores]
        except (KubeError, Unavailable) as error:
            return self._failed(str(error))
        if None in found and self._served:
            return self._failed(_WITHDRAWN)
        reading = self._reader([obj for objects in found for obj in objects or () if self._matters(obj)])
        return replace(reading, place=self._place, served=None not in found, version=self.stores[0].version)

    @property
    def _served(self) -> bool:
        return self.stores[0].state is not State.NOT_SERVED

    def _failed(self, cause: str, *, pending: bool = False) -> Reading:
        failure = Failure(f"cannot read {self.stores[0].resource}", cause, pending)
        return Reading(place=self._place, failure=failure)


async def _read(store: Store[T], namespace: str) -> list[T] | None:
    if not store.scope.name:
        return await store.read_all()
    found = await store.read(store.resource.key(store.scope.name, namespace or store.scope.namespace))
    return [found] if found else []


class Cache:
    def __init__(self, runtime: Runtime, settings: Settings, changed: Callable[[], None]) -> None:
        self._runtime, self._changed = runtime, changed
        self._directory = Path(settings.cni_conf_dir) if settings.cni_conf_dir else None
        self._disk_read: asyncio.Task[Reading] | None = None
        given = {"--pod-cidr": settings.pod_cidrs, "--service-cidr": settings.service_cidrs}
        self._flags = Reading(
            place="the coordinator's flags",
            objects=tuple(name for name, value in given.items() if value),
            pods=settings.pod_cidrs,
            services=settings.service_cidrs,
        )
        cilium, nodes = settings.cilium_config_map, runtime.watch(NODES, model.Node, optional=True)
        config_map, pods, every = self._config_map, self._control_plane, self._every
        self._watched: dict[Source, _Watched[Any]] = {
            Source.SERVICE_CIDRS: every(SERVICE_CIDRS, model.ServiceCidr, readers.service_cidrs),
            Source.KUBEADM: config_map("kubeadm-config", readers.kubeadm),
            Source.CONTROLLER_MANAGER: pods("kube-controller-manager", readers.controller_manager),
            Source.APISERVER: pods("kube-apiserver", readers.apiserver),
            Source.KUBE_PROXY: config_map("kube-proxy", readers.kube_proxy),
            Source.FLANNEL: config_map("kube-flannel-cfg", readers.flannel, "kube-flannel"),
            Source.FLANNEL_KUBE_SYSTEM: config_map("kube-flannel-cfg", readers.flannel),
            Source.CANAL: config_map("canal-config", readers.flannel),
            Source.K3S: _Watched(
                "k3s and RKE2 server Nodes", [nodes], readers.k3s, changed, readers.matters_to_k3s
            ),
            Source.CALICO_POOLS: every(model.CALICO_POOLS, model.CalicoPool, readers.calico_pools),
            Source.CALICO_V3_POOLS: every(model.CALICO_V3_POOLS, model.CalicoPool, readers.calico_pools),
            Source.CALICO_CONFIG: config_map("calico-config", readers.reading_of),
            Source.CILIUM_CONFIG: config_map(cilium.name, readers.cilium_config, cilium.namespace),
            Source.CILIUM_POOLS: every(model.CILIUM_POOLS, model.CiliumPool, readers.cilium_pools),
            Source.DAEMON_SETS: self._agents((*_AGENT_NAMESPACES, cilium.namespace)),
        }
        # A watch of its own, so that a Role which allows only kube-system still finds a Cilium there.
        self._any_cilium = None
        if cilium == USUAL_CILIUM_CONFIG:
            self._any_cilium = config_map(cilium.name, readers.cilium_config, "")
        watches = filter(None, (*self._watched.values(), self._any_cilium))
        self.stores = [store for watched in watches for store in watched.stores]

    def _watch_of(self, source: Source) -> _Watched[Any]:
        if source is Source.CILIUM_CONFIG and self._any_cilium:
            namespace = self._watched[Source.DAEMON_SETS].cached().cnis.get(Cni.CILIUM, _SYSTEM)
            if namespace != _SYSTEM:
                self._any_cilium.narrow(namespace, f"ConfigMap {namespace}/{USUAL_CILIUM_CONFIG.name}")
                return self._any_cilium
        return self._watched[source]

    def in_memory(self) -> dict[Source, Reading]:
        """Every source but the CNI directory."""
        return {Source.FLAGS: self._flags} | {
            source: self._watch_of(source).cached() for source in self._watched
        }

    async def on_disk(self) -> dict[Source, Reading]:
        if self._directory is None:
            return {}
        # A hung mount must block only `auto`, and use only one thread.
        if self._disk_read is None or self._disk_read.done():
            self._disk_read = asyncio.create_task(asyncio.to_thread(read_directory, self._directory))
        try:
            reading = await asyncio.wait_for(asyncio.shield(self._disk_read), _DISK_TIMEOUT)
        except TimeoutError:
            failure = Failure("cannot read the CNI directory", "it does not answer", pending=True)
            reading = Reading(failure=failure)
        return {Source.CNI_DIRECTORY: replace(reading, place=f"the CNI directory {self._directory}")}

    async def direct(self, sources: Iterable[Source]) -> dict[Source, Reading]:
        """These sources as the API server has them now. One that is not in the API is left out."""
        desired = [source for source in sources if source in self._watched]
        found = await asyncio.gather(*(self._watch_of(source).direct() for source in desired))
        return dict(zip(desired, found, strict=True))

    def _config_map(self, name: str, reader: Reader[ConfigMap], namespace: str = _SYSTEM) -> _Watched[Any]:
        store = self._runtime.watch(CONFIG_MAPS, ConfigMap, namespace=namespace, name=name, optional=True)
        return _Watched(f"ConfigMap {namespace}/{name}", [store], reader, self._changed)

    def _control_plane(self, component: str, reader: Reader[model.Pod]) -> _Watched[model.Pod]:
        stores = [
            self._runtime.watch(PODS, model.Pod, namespace=_SYSTEM, labels={label: component}, optional=True)
            for label in ("component", "k8s-app")
        ]
        return _Watched(f"{component} Pods in {_SYSTEM}", stores, reader, self._changed)

    def _agents(self, namespaces: Sequence[str]) -> _Watched[model.DaemonSet]:
        matters = partial(readers.is_agent, system_namespaces=namespaces)
        store = self._runtime.watch(model.DAEMON_SETS, model.DaemonSet, optional=True)
        return _Watched("the CNIs' DaemonSets", [store], readers.daemon_sets, self._changed, matters)

    def _every(self, resource: Resource, kind: type[T], reader: Reader[T]) -> _Watched[T]:
        store = self._runtime.watch(resource, kind, optional=True)
        return _Watched(f"{resource.kind}s of {resource.group}", [store], reader, self._changed)


def read_directory(directory: Path) -> Reading:
    """Blocks, so call it in a thread."""
    try:
        candidates = [path for path in directory.iterdir() if _is_configuration(path)]
    except FileNotFoundError:
        return Reading()
    except OSError as error:
        return Reading(failure=Failure("cannot read the CNI directory", error.strerror or str(error)))
    if not candidates:
        return Reading()
    first = min(candidates, key=os.fsencode)
    try:
        if not first.is_file():  # opening a pipe would wait for ever
            raise OSError("it is neither a regular file nor a link to one")
        with first.open("rb") as file:
            return readers.cni_file(first.name, file.read(_MOST_BYTES))
    except OSError as error:
        name, cause = excerpt(first.name), error.strerror or error
        return Reading(failure=Failure(f"invalid CNI config file {name}", f"{name}: {cause}"))


def _is_configuration(path: Path) -> bool:
    # Multus only delegates to the default network, whose own file comes next.
    return path.name.endswith((".conf", ".conflist")) and "00-multus" not in path.name and not path.is_dir()
