"""Services' endpoints, and the pods behind their addresses."""

from collections.abc import Iterable, Iterator, Sequence

from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Change
from netsteady.model.endpoints import Endpoint, EndpointSlice
from netsteady.model.keys import Key
from netsteady.model.pods import Pod
from netsteady.model.resources import ENDPOINT_SLICES, PODS, SERVICES
from netsteady.plan.removals import Departure, Reason
from netsteady.targets.departures import Departures
from netsteady_lattice.model.pods import GATE, waits_only_for_us
from netsteady_lattice.plan.pod_gate import PodEndpoint, unready_endpoints


class Endpoints:
    def __init__(self, runtime: Runtime) -> None:
        self.slices = runtime.watch(ENDPOINT_SLICES, EndpointSlice)
        self.pods = runtime.watch(PODS, Pod)
        self._by_service = self.slices.index(lambda endpoint_slice: [endpoint_slice.service])
        self._unready: dict[Key, list[PodEndpoint]] = {}  # by pod; twice while it moves between slices
        self.departures = Departures(self.pods, self.listed)
        self.slices.on_change(self._slice_changed)

    def listed(self, service: Key) -> list[Endpoint]:
        return [endpoint for _, endpoint in _listed(self.of(service))]

    def of(self, service: Key) -> list[EndpointSlice]:
        return self._by_service.objects((service.namespace, service.name))

    def unready_of(self, pod: Key) -> list[PodEndpoint]:
        return sorted(set(self._unready.get(pod, ())))

    def unready_pods(self, service: Key) -> list[Key]:
        return sorted({endpoint.pod for one in self.of(service) for endpoint in unready_endpoints(one)})

    def unready_addresses(self, service: Key, slices: Sequence[EndpointSlice]) -> set[str]:
        """The addresses that are not ready for a reason other than our gate."""
        return {
            address
            for address, endpoint in _listed(slices)
            if endpoint.conditions.ready is False
            and not endpoint.conditions.terminating
            and not ((pod := self._pod(service, endpoint)) and waits_only_for_us(pod))
        }

    def reasons(
        self, service: Key, addresses: Iterable[str], slices: Sequence[EndpointSlice]
    ) -> dict[str, Departure]:
        """By address: its pod, and the reason to give if its target is surplus."""
        asked, found = set(addresses), dict[str, Departure]()
        for address, endpoint in _listed(slices if asked else ()):
            pod = self._pod(service, endpoint) if address in asked else None
            if address in asked and not endpoint.conditions.terminating and (pod is None or pod.running):
                found[address] = Departure(_listed_reason(endpoint, pod), endpoint.pod(service.namespace))
        return found | self.departures.of(service, asked - found.keys(), _unlisted_reason, search=True)

    def _pod(self, service: Key, endpoint: Endpoint) -> Pod | None:
        pod = self.pods.get(key) if (key := endpoint.pod(service.namespace)) else None
        ref = endpoint.target_ref
        return pod if pod and ref and ref.uid in ("", pod.metadata.uid) else None

    def _slice_changed(self, change: Change[EndpointSlice]) -> None:
        old, new = unready_before_and_after(change)
        for endpoint in old - new:
            self._unready[endpoint.pod].remove(endpoint)
            if not self._unready[endpoint.pod]:
                del self._unready[endpoint.pod]
        for endpoint in new - old:
            self._unready.setdefault(endpoint.pod, []).append(endpoint)
        if change.old:
            namespace, name = change.old.service
            after = change.new.endpoints if change.new and change.new.service == change.old.service else ()
            self.departures.endpoints_changed(
                SERVICES.key(name, namespace), change.old.endpoints or (), after or ()
            )


def unready_before_and_after(change: Change[EndpointSlice]) -> list[set[PodEndpoint]]:
    return [set(unready_endpoints(version)) if version else set() for version in (change.old, change.new)]


def _listed_reason(endpoint: Endpoint, pod: Pod | None) -> Reason:
    if endpoint.conditions.ready is not False or (pod and waits_only_for_us(pod)):
        return Reason.DESELECTED
    # The node controller marks the pods of a silent node not Ready, and leaves their other conditions. When
    # the node is back, the pod is Ready a moment before its slice says so.
    return Reason.UNREACHABLE if pod and pod.ready_but_for(GATE) else Reason.UNREADY


def _unlisted_reason(pod: Pod) -> Reason:
    return Reason.UNREADY if pod.condition("ContainersReady").status == "False" else Reason.DESELECTED


def _listed(slices: Sequence[EndpointSlice]) -> Iterator[tuple[str, Endpoint]]:
    endpoints = (endpoint for endpoint_slice in slices for endpoint in endpoint_slice.endpoints or ())
    return ((address, endpoint) for endpoint in endpoints for address in endpoint.addresses)
