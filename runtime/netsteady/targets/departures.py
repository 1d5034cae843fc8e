"""What became of the pod behind a surplus target. AWS knows only the target's address."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from netsteady.feed.store import Store
from netsteady.model.endpoints import Endpoint, canonical
from netsteady.model.keys import Key
from netsteady.model.pods import Pod
from netsteady.plan.removals import Departure, Reason

_KEPT = 10_000


class _Owner(NamedTuple):
    pod: Key
    uid: str
    terminating: bool = False


class Departures:
    """Which pod last had each address of a Service. Standbys track this too, for a failover."""

    def __init__(self, pods: Store[Any], endpoints: Callable[[Key], Iterable[Endpoint]]) -> None:
        self._pods, self._endpoints = pods, endpoints
        self._owners: OrderedDict[tuple[Key, str], _Owner] = OrderedDict()  # by Service and address
        self._kept: dict[Key, set[Key]] = {}  # pods and nodes, by the work key that keeps them registered

    def endpoints_changed(self, service: Key, old: Iterable[Endpoint], new: Iterable[Endpoint]) -> None:
        before, after = set(old), set(new)
        self._note(service, (*(before - after), *(after - before)))

    def keep(self, key: Key, departures: Iterable[Departure]) -> bool:
        """Record the pods and nodes that `key` keeps registered. No EndpointSlice will report their end.

        Returns whether any is new.
        """
        before = self._kept.pop(key, set())
        if living := {departure.key for departure in departures if departure.lives and departure.key}:
            self._kept[key] = living
        return not living <= before

    def keepers(self, backend: Key) -> list[Key]:
        return [key for key, kept in self._kept.items() if backend in kept]

    def pod_at(self, service: Key, address: str) -> Key | None:
        owner = self._owners.get((service, address))
        return owner.pod if owner else None

    def of(
        self, service: Key, addresses: Collection[str], why: Callable[[Any], Reason], *, search: bool
    ) -> dict[str, Departure]:
        """Each address's departure. `why` gives the reason for a pod that still runs at the address.

        `search` also looks through the namespace's pods, as is needed after a restart or a change of Service.
        """
        if missing := self._unknown(service, addresses):
            listed = (endpoint for endpoint in self._endpoints(service) if endpoint.addresses)
            self._note(service, (e for e in listed if canonical(e.addresses[0]) in missing))
        if search and (missing := self._unknown(service, addresses)):
            keys = [key for key in self._pods.keys() if key.namespace == service.namespace]  # noqa: SIM118
            pods: Iterable[Pod] = map(self._pods.__getitem__, keys)
            for pod in (pod for pod in pods if not pod.ended):
                for address in missing.intersection(pod.addresses):
                    self._remember(service, address, _Owner(pod.key, pod.metadata.uid))
        return {address: self._departure(service, address, why) for address in addresses}

    def _unknown(self, service: Key, addresses: Iterable[str]) -> set[str]:
        return {address for address in addresses if (service, address) not in self._owners}

    def _note(self, service: Key, endpoints: Iterable[Endpoint]) -> None:
        for endpoint in endpoints:
            if (key := endpoint.pod(service.namespace)) and endpoint.target_ref:
                owner = _Owner(key, endpoint.target_ref.uid, bool(endpoint.conditions.terminating))
                self._remember(service, canonical(endpoint.addresses[0]), owner)

    def _remember(self, service: Key, address: str, owner: _Owner) -> None:
        self._owners[service, address] = owner
        self._owners.move_to_end((service, address))
        if len(self._owners) > _KEPT:
            self._owners.popitem(last=False)

    def _departure(self, service: Key, address: str, why: Callable[[Any], Reason]) -> Departure:
        if (owner := self._owners.get((service, address))) is None:
            return Departure()
        pod: Pod | None = self._pods.get(owner.pod)
        if pod is None or owner.terminating or owner.uid not in ("", pod.metadata.uid):
            return Departure(Reason.GONE, owner.pod, presumed=pod is None and not owner.terminating)
        moved = pod.addresses and address not in pod.addresses
        return Departure(Reason.GONE if moved or not pod.running else why(pod), owner.pod)
