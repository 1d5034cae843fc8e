"""Adds the gate to the new pods of Lattice's backends. Every replica answers, from its cache alone."""

import msgspec

from netsteady.controller.drain import DrainDelay
from netsteady.model.admission import AdmissionRequest, AdmissionResponse
from netsteady.model.errors import Unavailable
from netsteady_lattice.aws.inventory import Inventory
from netsteady_lattice.cache import Cache
from netsteady_lattice.model import Service
from netsteady_lattice.model.pods import GATE, NewPod
from netsteady_lattice.plan.pod_gate import injection, named_routes


class Injector:
    def __init__(self, cache: Cache, inventory: Inventory, drain: DrainDelay | None = None) -> None:
        self._drain = drain
        self._cache, self._groups_of = cache, inventory.groups.find
        self._selecting = cache.services.index(_one_label)

    async def __call__(self, request: AdmissionRequest) -> AdmissionResponse:
        cache = self._cache
        if request.operation != "CREATE":
            return AdmissionResponse()
        if not all(store.ever_settled for store in cache.stores):
            raise Unavailable("netsteady's lattice service has not yet seen the routes: try again")
        pod = msgspec.convert(request.object, NewPod)
        labels = (pod.metadata.labels or {}).items()
        services = (key for label in labels for key in self._selecting.keys((request.namespace, *label)))
        backends = (cache.services[key] for key in services if cache.is_backend(key, self._groups_of))
        patch = injection(pod, (backend.spec.selector for backend in backends))
        response = AdmissionResponse(patch=patch, warnings=named_routes(pod)[1])
        gated = patch or GATE in pod.spec.gates
        return await self._drain.add_to(response, request) if gated and self._drain else response


def _one_label(service: Service) -> list[tuple[str, str, str]]:
    """A selected pod has all of a selector's labels, so any one of them finds the Service."""
    selector = service.spec.selector
    return [(service.metadata.namespace, *min(selector.items()))] if selector else []
