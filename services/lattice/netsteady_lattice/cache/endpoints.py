"""Services' endpoints, and the pods behind their addresses."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence

from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Change
from netsteady.model.endpoints import Endpoint, EndpointSlice, TargetRef
from netsteady.model.keys import Key
from netsteady.model.resources import ENDPOINT_SLICES, PODS
from netsteady_lattice.model.pods import Pod
from netsteady_lattice.plan.observed import Occupant
from netsteady_lattice.plan.pod_gate import PodEndpoint, unready_endpoints

_DEPARTURES_KEPT = 10_000


class Endpoints:
    def __init__(self, runtime: Runtime) -> None:
        self.slices = runtime.watch(ENDPOINT_SLICES, EndpointSlice)
        self.pods = runtime.watch(PODS, Pod)
        self._by_service = self.slices.index(lambda endpoint_slice: [endpoint_slice.service])
        self._by_unready_pod = self.slices.index(
            lambda endpoint_slice: [found.pod for found in unready_endpoints(endpoint_slice)]
        )
        self._by_namespace = self.pods.index(lambda pod: [pod.metadata.namespace])
        # Whose each address was when it left a Service. That tells a pod that lives on from its successor.
        self._departed: OrderedDict[tuple[tuple[str, str], str], Endpoint] = OrderedDict()
        self.slices.on_change(self._note_departures)

    def of(self, service: Key) -> list[EndpointSlice]:
        return self._by_service.objects((service.namespace, service.name))

    def unready_of(self, pod: Key) -> list[PodEndpoint]:
        slices = self._by_unready_pod.objects(pod)
        return sorted(
            {
                found
                for endpoint_slice in slices
                for found in unready_endpoints(endpoint_slice)
                if found.pod == pod
            }
        )

    def unready_addresses(self, service: Key, slices: Sequence[EndpointSlice]) -> set[str]:
        """Those that are not ready for some reason other than our gate."""
        return {
            address
            for address, endpoint in _listed(slices)
            if endpoint.conditions.ready is False
            and not endpoint.conditions.terminating
            and not self._occupant(service, endpoint).ready
        }

    def occupants(
        self, service: Key, addresses: Iterable[str], slices: Sequence[EndpointSlice]
    ) -> dict[str, Occupant]:
        desired, found = set(addresses), dict[str, Occupant]()
        for address, endpoint in _listed(slices if desired else ()):
            # An address that passes from one pod to the next is listed twice for a while.
            if address in desired and not found.get(address, Occupant()).running:
                found[address] = self._occupant(service, endpoint)
        for address in desired - found.keys():
            if (where := ((service.namespace, service.name), address)) in self._departed:
                found[address] = self._former_occupant(service, self._departed[where])
        # What left before this process began can only be found by its address.
        for pod in self._by_namespace.objects(service.namespace) if desired - found.keys() else ():
            for pod_ip in pod.status.ips if pod.running else ():
                if pod_ip.ip in desired:
                    found.setdefault(pod_ip.ip, Occupant(pod.key, running=True, ready=True))
        return found

    def _occupant(self, service: Key, endpoint: Endpoint) -> Occupant:
        key, pod = self._pod(service, endpoint.target_ref)
        running = not endpoint.conditions.terminating and (pod is None or pod.running)
        ready = endpoint.conditions.ready is not False or (pod is not None and pod.ready_but_for_us)
        return Occupant(key, running, ready)

    def _former_occupant(self, service: Key, endpoint: Endpoint) -> Occupant:
        key, pod = self._pod(service, endpoint.target_ref)
        running = pod is not None and pod.running
        presumed = key is not None and key not in self.pods and not endpoint.conditions.terminating
        return Occupant(key, running, running, presumed)

    def _pod(self, service: Key, ref: TargetRef | None) -> tuple[Key | None, Pod | None]:
        if ref is None or ref.kind != "Pod":
            return None, None
        pod = self.pods.get(key := PODS.key(ref.name, service.namespace))
        return key, pod if pod and ref.uid in ("", pod.metadata.uid) else None

    def _note_departures(self, change: Change[EndpointSlice]) -> None:
        if change.old is None:
            return
        staying = dict(
            _listed([change.new] if change.new and change.new.service == change.old.service else [])
        )
        for address, endpoint in _listed([change.old]):
            if address not in staying:
                self._departed[change.old.service, address] = endpoint
                self._departed.move_to_end((change.old.service, address))
        while len(self._departed) > _DEPARTURES_KEPT:
            self._departed.popitem(last=False)


def _listed(slices: Sequence[EndpointSlice]) -> Iterator[tuple[str, Endpoint]]:
    endpoints = (endpoint for endpoint_slice in slices for endpoint in endpoint_slice.endpoints or ())
    return ((address, endpoint) for endpoint in endpoints for address in endpoint.addresses)
