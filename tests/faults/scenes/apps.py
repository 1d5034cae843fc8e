"""The workloads that readiness and lattice both serve, with their pod statuses and EndpointSlices.

Pod names come back with new UIDs, but no address is used twice, and one that has left `serving` is never put
back there. So however old netsteady's view is, it has no excuse for deregistering an address that is in it.
A blue-green swap leaves the old pods `running`, and a rollback selects them again.
"""

import itertools
from dataclasses import dataclass, field
from ipaddress import ip_address

from netsteady_sandbox.api import manifest
from tests.faults.scenes.base import Scene, conditions

NODE, PORT = "worker", 8080
APPS, SLOTS = 4, 4


@dataclass
class Endpoint:
    address: str
    slice: int
    uid: str = ""
    ready: bool = True
    terminating: bool = False


@dataclass
class Backend:
    name: str
    gates: tuple[str, ...] = ()  # only a gated backend has Pod objects
    exists: bool = False
    endpoints: dict[str, Endpoint] = field(default_factory=dict)  # by pod name
    colour: str = "blue"
    retired: dict[str, Endpoint] = field(default_factory=dict)  # the other colour's pods

    @property
    def selector(self):
        return {"app": self.name, "colour": self.colour}

    def targets(self):
        return sorted(f"{endpoint.address}:{PORT}" for endpoint in self.endpoints.values())


@dataclass
class App:
    number: int
    name: str
    web: Backend  # gated, and always in use
    other: Backend
    fickle: Backend  # its Service comes and goes


class Apps(Scene):
    """Each of `fronts` has `gate(app_name)`, `open(app)`, `close(app)` and `registered(app)`."""

    def __init__(self, objects, random):
        self._objects, self._random = objects, random
        self._numbers, self._addresses = itertools.count(), itertools.count(int(ip_address("10.0.1.0")))
        self.fronts = []
        self.live = []
        self.serving = set()  # addresses
        self.running = set()  # the addresses of pods that are neither gone nor terminating
        self.owners = {}  # the backend's name, for every address that there has been

    def begin(self, instance):
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        spec = {"providerID": f"aws:///zone/{instance}", "podCIDR": "10.0.0.0/16"}
        self._objects.put(manifest("v1", "Node", NODE, spec=spec, status=ready))
        for _ in range(APPS):
            self._launch()

    @property
    def quiet(self):
        """The churn leaves this one alone, so that a fault can change it and see what follows."""
        return self.live[0]

    def step(self):
        app = self._random.choice(self.live[1:])
        actions = {self._roll: 14, self._shrink: 3, self._move_endpoint: 4, self._flap: 3, self._replace: 1}
        actions |= {self.swap: 2, self.roll_back: 1}
        self._random.choices(list(actions), list(actions.values()))[0](app)

    def provoke(self):
        self._start_pod(self.quiet.web)

    def is_registered(self, app):
        """Whether every front has all of its selected pods, and none that has gone."""
        desired = {endpoint.address for endpoint in app.web.endpoints.values()}
        found = ({target.partition(":")[0] for target in front.registered(app)} for front in self.fronts)
        return all(desired <= addresses <= self.running for addresses in found)

    def swap(self, app):
        """The Service selects new pods, none of which is registered yet."""
        backend = app.web
        self._delete_pods(backend.retired)
        self._change_colour(backend, {})
        for slot in range(2):
            self._add_pod(backend, f"{backend.name}-{backend.colour}{slot}", slice=slot)
        self._select(backend)

    def roll_back(self, app):
        backend = app.web
        if backend.retired:
            self._change_colour(backend, backend.retired)
            self._select(backend)

    def _change_colour(self, backend, endpoints):
        self.serving -= {endpoint.address for endpoint in backend.endpoints.values()}
        backend.endpoints, backend.retired = endpoints, backend.endpoints
        backend.colour = "green" if backend.colour == "blue" else "blue"

    def _select(self, backend):
        ports = [{"name": "http", "port": 80, "targetPort": PORT}]
        self._objects.put(
            manifest("v1", "Service", backend.name, spec={"selector": backend.selector, "ports": ports})
        )
        # The fuller slice goes first, so that at no instant does the Service seem to want nothing.
        first = max((0, 1), key=[endpoint.slice for endpoint in backend.endpoints.values()].count)
        self._publish(backend, first, 1 - first)

    def _delete_pods(self, endpoints):
        self.running -= {endpoint.address for endpoint in endpoints.values()}
        for name in endpoints:
            self._objects.delete("Pod", name)

    def tend(self):
        pods = self._objects.listed("Pod")
        for backend in (app.web for app in self.live):
            for name, endpoint in backend.endpoints.items():
                stored = conditions(pods[name]["status"])
                ready = all(stored.get(gate, ("",))[0] == "True" for gate in backend.gates)
                if ready != endpoint.ready:
                    endpoint.ready = ready
                    self._publish(backend, endpoint.slice)

    def _launch(self):
        number = next(self._numbers)
        name = f"app{number}"
        web = Backend(f"{name}-web", tuple(front.gate(name) for front in self.fronts))
        app = App(number, name, web, Backend(f"{name}-other"), Backend(f"{name}-fickle"))
        for backend in (app.web, app.other):
            self._create(backend)
        for front in self.fronts:
            front.open(app)
        self.live.append(app)

    def _replace(self, app):
        self.live.remove(app)
        backends = [backend for backend in (app.web, app.other, app.fickle) if backend.exists]
        leaving = {address for address, owner in self.owners.items() if owner.startswith(f"{app.name}-")}
        self.serving -= leaving
        self.running -= leaving
        for front in self.fronts:
            front.close(app)
        for backend in backends:
            self._destroy(backend)
        self._launch()

    def _flap(self, app):
        (self._destroy if app.fickle.exists else self._create)(app.fickle)

    def _roll(self, app):
        backend = self._random.choice([app.web, app.web, app.other, app.fickle])
        if backend.exists:
            self._start_pod(backend)

    def _shrink(self, app):
        if len(app.web.endpoints) > 2:
            self._stop_pod(app.web, self._random.choice(list(app.web.endpoints)))

    def _move_endpoint(self, app):
        endpoint = self._random.choice(list(app.web.endpoints.values()))
        endpoint.slice = 1 - endpoint.slice
        self._publish(app.web, endpoint.slice, 1 - endpoint.slice)

    def _create(self, backend):
        backend.exists = True
        self._select(backend)
        for slot in range(2):
            self._start_pod(backend, slot)

    def _destroy(self, backend):
        backend.exists = False
        endpoints, backend.endpoints = backend.endpoints, {}
        self.serving -= {endpoint.address for endpoint in endpoints.values()}
        self.running -= {endpoint.address for endpoint in endpoints.values()}
        self._objects.delete("Service", backend.name)
        for number in (0, 1):
            self._objects.delete("EndpointSlice", f"{backend.name}-{number}")
        if backend.gates:
            self._delete_pods(endpoints | backend.retired)

    def _start_pod(self, backend, slot=None):
        name = f"{backend.name}-{backend.colour}{self._random.randrange(SLOTS) if slot is None else slot}"
        if name in backend.endpoints:
            self._stop_pod(backend, name)
        self._add_pod(backend, name, self._random.randrange(2))
        self._publish(backend, backend.endpoints[name].slice)

    def _add_pod(self, backend, name, slice):
        endpoint = Endpoint(str(ip_address(next(self._addresses))), slice)
        self.owners[endpoint.address] = backend.name
        self.serving.add(endpoint.address)
        self.running.add(endpoint.address)
        if backend.gates:
            spec = {
                "nodeName": NODE,
                "containers": [{"name": "web", "image": "web"}],
                "readinessGates": [{"conditionType": gate} for gate in backend.gates],
            }
            started = [{"type": "ContainersReady", "status": "True"}]
            status = {"phase": "Running", "podIP": endpoint.address, "conditions": started}
            labels = {"labels": backend.selector}
            pod = self._objects.put(manifest("v1", "Pod", name, metadata=labels, spec=spec, status=status))
            endpoint.uid, endpoint.ready = pod["metadata"]["uid"], False
        backend.endpoints[name] = endpoint

    def _stop_pod(self, backend, name):
        endpoint = backend.endpoints[name]
        self.serving.discard(endpoint.address)
        self.running.remove(endpoint.address)
        endpoint.ready, endpoint.terminating = False, True
        self._publish(backend, endpoint.slice)
        if backend.gates:
            self._objects.delete("Pod", name)
        del backend.endpoints[name]
        self._publish(backend, endpoint.slice)

    def _publish(self, backend, *slices):
        for number in slices:
            endpoints = [
                {
                    "addresses": [endpoint.address],
                    "conditions": {"ready": endpoint.ready, "terminating": endpoint.terminating},
                    "targetRef": {"kind": "Pod", "namespace": "default", "name": name, "uid": endpoint.uid},
                    "nodeName": NODE,
                }
                for name, endpoint in backend.endpoints.items()
                if number == endpoint.slice
            ]
            self._objects.put(
                manifest(
                    "discovery.k8s.io/v1",
                    "EndpointSlice",
                    f"{backend.name}-{number}",
                    metadata={"labels": {"kubernetes.io/service-name": backend.name}},
                    addressType="IPv4",
                    ports=[{"name": "http", "port": PORT}],
                    endpoints=endpoints,
                )
            )

    def opened_gate(self, resource, stored, gate):
        """The address of a serving pod, if this write left that gate open on it."""
        if resource != "pods/status" or (address := stored["status"].get("podIP")) not in self.serving:
            return None
        return address if conditions(stored["status"]).get(gate, ("",))[0] == "True" else None

    def desired(self):
        return {"pods behind a closed gate": []}

    def actual(self):
        endpoints = (entry for app in self.live for entry in app.web.endpoints.items())
        return {"pods behind a closed gate": [name for name, endpoint in endpoints if not endpoint.ready]}

    def details(self):
        pods = self._objects.listed("Pod")
        selected = (name for app in self.live for name in app.web.endpoints)
        return {"pods' conditions": {name: conditions(pods[name]["status"]) for name in selected}}
