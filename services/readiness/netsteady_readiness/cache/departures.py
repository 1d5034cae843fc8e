"""What became of the pod or node behind a target that is no longer desired. AWS knows only its address."""

from collections import OrderedDict
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

from netsteady.model.endpoints import Endpoint
from netsteady.model.keys import Key
from netsteady_readiness.model import Binding, Pod
from netsteady_readiness.plan.desired import Desired
from netsteady_readiness.plan.group import Target, canonical
from netsteady_readiness.plan.leavers import Fate, Leaver, node_leaver, pod_leaver
from netsteady_readiness.plan.selection import pod_key

if TYPE_CHECKING:
    from netsteady_readiness.cache import Cache, ServiceName

_KEPT = 10_000


class _Owner(NamedTuple):
    pod: Key
    uid: str
    terminating: bool = False


class Departures:
    """Every replica keeps these, so a new leader knows them too."""

    def __init__(self, cache: "Cache") -> None:
        self._cache = cache
        self._owners: OrderedDict[tuple[ServiceName, str], _Owner] = OrderedDict()  # by Service and address
        self._instances: OrderedDict[str, None] = OrderedDict()  # those whose nodes were seen to be deleted
        # By binding: the pods and nodes that it may be keeping. No slice will tell when one of them goes.
        self.watched: dict[Key, set[Key]] = {}

    def endpoints_changed(self, service: "ServiceName", endpoints: Iterable[Endpoint]) -> None:
        for endpoint in endpoints:
            if (key := pod_key(endpoint, service[0])) and endpoint.target_ref:
                owner = _Owner(key, endpoint.target_ref.uid, bool(endpoint.conditions.terminating))
                self._note(service, canonical(endpoint.addresses[0]), owner)

    def node_deleted(self, instance: str) -> None:
        self._instances[instance] = None
        if len(self._instances) > _KEPT:
            self._instances.popitem(last=False)

    def pod_at(self, binding: Binding, address: str) -> Key | None:
        owner = self._owners.get((binding.service, address))
        return owner.pod if owner else None

    def leavers(
        self, binding: Binding, desired: Desired, targets: Collection[Target], *, search: bool
    ) -> dict[str, Leaver]:
        """By target name. `search` also looks through the namespace's pods, as is needed after a restart."""
        if binding.spec.target_type == "instance":
            return {target.name: self._node(target.id) for target in targets}
        self._look_up(binding.service, {target.id for target in targets}, search=search)
        return {target.name: self._pod(binding, desired, target.id) for target in targets}

    def _note(self, service: "ServiceName", address: str, owner: _Owner) -> None:
        self._owners[service, address] = owner
        self._owners.move_to_end((service, address))
        if len(self._owners) > _KEPT:
            self._owners.popitem(last=False)

    def _look_up(self, service: "ServiceName", addresses: set[str], *, search: bool) -> None:
        def unknown() -> set[str]:
            return {address for address in addresses if (service, address) not in self._owners}

        if missing := unknown():
            listed = (endpoint for endpoint in self._cache.endpoints(service) if endpoint.addresses)
            self.endpoints_changed(service, (e for e in listed if canonical(e.addresses[0]) in missing))
        if search and (missing := unknown()):
            pods = self._cache.pods
            in_namespace: Iterable[Pod] = (pods[key] for key in pods.keys() if key.namespace == service[0])  # noqa: SIM118
            for pod in (pod for pod in in_namespace if pod.has("ContainersReady")):
                for address in missing.intersection(map(canonical, pod.addresses)):
                    self._note(service, address, _Owner(pod.key, pod.metadata.uid))

    def _pod(self, binding: Binding, desired: Desired, address: str) -> Leaver:
        owner = self._owners.get((binding.service, address))
        if owner is None:
            return Leaver(Fate.UNKNOWN)
        pod = self._cache.pods.get(owner.pod)
        if pod is None or owner.terminating or owner.uid not in ("", pod.metadata.uid):
            return Leaver(Fate.GONE, owner.pod, presumed=pod is None and not owner.terminating)
        return pod_leaver(pod, address, self._cache.node(pod.spec.node_name), desired)

    def _node(self, instance: str) -> Leaver:
        nodes = self._cache.nodes_by_instance.objects(instance)
        if nodes:
            return node_leaver(nodes[0])
        return Leaver(Fate.GONE if instance in self._instances else Fate.UNKNOWN)
