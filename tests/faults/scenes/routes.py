"""lattice: each app has an HTTPRoute whose nested prefixes are added, removed and pointed elsewhere.

After every write each probe must be answered as some version of the route would answer it, and no older
version counts once a later one has been wholly in force. A probe that reached a healthy target when its
route's rules were last read must not come to reach a group that has never had one. A target that turns
healthy only while a plan is being applied cannot count, since no plan can know of it.
"""

from dataclasses import dataclass, field

from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws.lattice import SERVICE_LINK
from tests.faults.scenes.apps import App
from tests.faults.scenes.base import BROKEN, Healthy, Scene, conditions

API, PREFIX, NETWORK = "gateway.networking.k8s.io/v1", "application-networking.k8s.aws/", "town"
PATHS = ("/", "/a", "/a/b", "/a/b/c", "/d")
# Its weight is the version's number, so a state on the way to one version cannot pass for a later one.
MARKER = "/version"
PROBES = (*PATHS, MARKER)
NOT_FOUND = 404
HELD_BACK = 500  # a new rule, while AWS fails to create the group of one of its backends


@dataclass
class Route:
    app: App
    # Each maps a prefix to weights by backend. The first stands for the time before the route.
    versions: list[dict[str, dict[str, int]]] = field(default_factory=lambda: [{}])
    in_force: int = 0
    services: set[str] = field(default_factory=set)  # the id of each that it has had
    served: set[str] = field(default_factory=set)  # the probes that are served, and were at the last read


def answer(rules, path, present):
    return {name: weight for name, weight in _rule(rules, path).items() if name in present} or NOT_FOUND


def _rule(rules, path):
    return rules.get(max((prefix for prefix in rules if path.startswith(prefix)), key=len, default=None), {})


class Routes(Scene):
    def __init__(self, objects, apps, aws, random):
        self._objects, self._apps, self._lattice, self._random = objects, apps, aws.lattice, random
        self._routes = {}
        self._healthy = Healthy()
        self._failed = set()  # backends
        self._proven = set()  # each group, and each address, that has ever been seen to be healthy
        apps.fronts.append(self)
        aws.lattice.page = 5
        aws.lattice.quotas["rule"] = 30  # at the quota, a change may have to leave a gap
        aws.client("vpc-lattice").create_service_network(name=NETWORK)
        controller = {"controllerName": f"{PREFIX}gateway-api-controller"}
        objects.put(manifest(API, "GatewayClass", "amazon-vpc-lattice", spec=controller))
        listeners = [{"name": "http", "protocol": "HTTP", "port": 80}]
        gateway = {"gatewayClassName": "amazon-vpc-lattice", "listeners": listeners}
        objects.put(manifest(API, "Gateway", NETWORK, spec=gateway))
        malformed = {"parentRefs": [{"name": NETWORK, "namespace": "default"}], "hostnames": 7}
        objects.put_malformed(manifest(API, "HTTPRoute", BROKEN, BROKEN, spec=malformed))

    def gate(self, name):
        return f"{PREFIX}pod-readiness-gate"

    def open(self, app):
        self._routes[app.name] = Route(app)
        self._edit(self._routes[app.name])

    def close(self, app):
        del self._routes[app.name]
        self._objects.delete("HTTPRoute", app.name)

    def step(self):
        self._edit(self._routes[self._random.choice(self._apps.live[1:]).name])

    def provoke(self):
        """Only the marker's weight changes, so there is no new group to wait for."""
        route = self._routes[self._apps.quiet.name]
        self._publish(route, dict(route.versions[-1]))

    def registered(self, app):
        shares = self._shares(app, MARKER)
        return () if isinstance(shares, int) else shares[app.web.name].targets

    def _edit(self, route):
        app, random, rules = route.app, self._random, dict(route.versions[-1])
        if len(route.versions) > 2 and random.random() < 0.2:
            rules = dict(route.versions[-2])  # a rollback
        else:
            for path in random.sample(PATHS, 2):
                names = [app.web.name, app.other.name, app.fickle.name, "misspelt"]
                rules[path] = {
                    name: random.randint(1, 9) for name in random.sample(names, random.randrange(3))
                }
        self._publish(route, {path: backends for path, backends in rules.items() if backends})

    def _publish(self, route, rules):
        app = route.app
        rules[MARKER] = {app.web.name: len(route.versions)}
        route.versions.append(rules)
        listed = [
            {
                "matches": [{"path": {"type": "PathPrefix", "value": path}}],
                "backendRefs": [{"name": name, "port": 80, "weight": n} for name, n in backends.items()],
            }
            for path, backends in rules.items()
        ]
        spec = {"parentRefs": [{"name": NETWORK}], "rules": listed}
        self._objects.put(manifest(API, "HTTPRoute", app.name, spec=spec))

    def has_latest_marker(self, app):
        return self._answers(app)[MARKER] == self._routes[app.name].versions[-1][MARKER]

    def note_aws_read(self, call, reply):
        if call.operation == "ListRules":
            for route in self._routes.copy().values():
                if call.params["serviceIdentifier"].rpartition("/")[2] in route.services:
                    route.served |= self._served(route.app, self._unproven(route.app))
        if call.operation != "ListTargets":
            return
        group = call.params["targetGroupIdentifier"].rpartition("/")[2]
        if healthy := {target["id"] for target in reply["items"] if target["status"] == "HEALTHY"}:
            self._healthy.told(group, healthy & self._apps.serving)
            self._proven |= {group, *healthy}

    def check_aws_write(self, call):
        if call.service != "vpc-lattice":
            return
        if call.operation.endswith("Targets"):
            yield from self._check_targets(call)
            return
        for name, route in self._routes.copy().items():
            problems = [*self._check_route(route), *self._check_handover(route)]
            if name in self._routes:  # else it was deleted while we looked
                yield from problems

    def _check_targets(self, call):
        group = self._lattice.one("targetgroup", id=call.params["targetGroupIdentifier"].rpartition("/")[2])
        backend, addresses = _backend(group), [target["id"] for target in call.params["targets"]]
        if not backend.startswith("app"):
            return
        if call.operation == "RegisterTargets":
            if strangers := [address for address in addresses if self._apps.owners[address] != backend]:
                yield f"misrouted: {strangers} registered for {backend}"
            return
        if route := self._routes.get(backend.partition("-")[0]):
            route.served &= self._served(route.app, dict.fromkeys(PROBES))
        states = self._lattice.states(group["id"])
        problems = list(self._healthy.check_removal(group["id"], addresses, self._apps.running, states))
        if serving := self._apps.serving.intersection(addresses):
            problems.append(f"serving target deregistered: {serving} of {backend} from {group['id']}")
        forwards = (rule["action"].get("forward", {}) for rule in self._lattice.all("rule"))
        entries = (group for one in forwards for group in one.get("targetGroups", ()))
        if any(entry["weight"] and entry["targetGroupIdentifier"] == group["id"] for entry in entries):
            yield from problems

    def _check_handover(self, route):
        unproven = self._unproven(route.app)
        for path in route.served:
            if unproven.get(path):
                yield f"no healthy target yet: {route.app.name}{path} now goes to {unproven[path]}"
        route.served &= self._served(route.app, unproven)

    def _served(self, app, unproven):
        """A probe whose groups have no healthy target has nothing for a handover to keep."""
        with self._lattice.lock:
            shares = {path: self._shares(app, path) for path in unproven if not unproven[path]}
            return {
                path
                for path, found in shares.items()
                if not isinstance(found, int)
                and any("HEALTHY" in self._lattice.states(share.group).values() for share in found.values())
            }

    def _unproven(self, app):
        """For each probe that is forwarded, the backends that get a share but have never been healthy.

        The fickle one never counts: netsteady may see its Service before any pod to wait for.
        """
        found = {}
        with self._lattice.lock:
            for path in PROBES:
                if isinstance(shares := self._shares(app, path), int):
                    continue
                groups = {name: share.group for name, share in shares.items() if name != app.fickle.name}
                for id in set(groups.values()) - self._proven:
                    if "HEALTHY" in self._lattice.states(id).values():
                        self._proven.add(id)
                if groups:
                    found[path] = [name for name, id in groups.items() if id not in self._proven]
        return found

    def _check_route(self, route):
        app = route.app
        route.services |= {service["id"] for service in self._lattice.all("service", name=_service(app))}
        if len(route.services) > 1:
            yield f"created twice: the service of {app.name}"
        self._failed |= {
            _backend(group) for group in self._lattice.all("targetgroup") if "failureCode" in group
        }
        backends = {app.web.name, app.other.name, app.fickle.name}
        # Kinds keep no order between them, so the fickle Service may count or not with any version.
        views = backends, backends - {app.fickle.name}

        def fits(rules, path, given):
            if given == HELD_BACK:
                return not self._failed.isdisjoint(_rule(rules, path))
            return any(answer(rules, path, view) == given for view in views)

        versions = list(enumerate(route.versions))[route.in_force :]
        fitting = []
        for path, given in self._answers(app).items():
            fitting.append({n for n, rules in versions if fits(rules, path, given)})
            if not fitting[-1]:
                yield f"misrouted: {app.name}{path} gives {given}, which is in none of {versions}"
        route.in_force = min(set.intersection(*fitting), default=route.in_force)

    def _answers(self, app):
        def given(path):
            shares = self._shares(app, path)
            return (
                shares if isinstance(shares, int) else {name: share.weight for name, share in shares.items()}
            )

        with self._lattice.lock:
            return {path: given(path) for path in PROBES}

    def _shares(self, app, path):
        """A status, or the shares by backend. A group at weight 0 is there only to be health-checked."""
        shares = self._lattice.route(_service(app), path=path) or NOT_FOUND
        if isinstance(shares, int):
            return shares
        return {
            _backend(self._lattice.one("targetgroup", id=share.group)): share
            for share in shares
            if share.weight
        }

    def check_kubernetes_write(self, resource, stored):
        address = self._apps.opened_gate(resource, stored, self.gate(""))
        if address and address not in self._proven:
            yield f"gate opened early: {stored['metadata']['name']} at {address} was never healthy in Lattice"

    def desired(self):
        answers, groups = {}, []
        for name, route in self._routes.items():
            app, rules = route.app, route.versions[-1]
            present = {
                backend.name: backend for backend in (app.web, app.other, app.fickle) if backend.exists
            }
            answers[name] = {path: answer(rules, path, present) for path in PROBES}
            named = {backend for backends in rules.values() for backend in backends}
            groups += [(backend, present[backend].targets()) for backend in named & present.keys()]
        services = sorted(_service(route.app) for route in self._routes.values())
        latest = [route.versions[-1] for route in self._routes.values()]
        return {
            "answers": answers,
            "Lattice groups": sorted(groups),
            "Lattice services": services,
            "Lattice associations": services,
            # The default rule, one for the root, and two for any other prefix.
            "Lattice rules": sum(1 + sum(1 if path == "/" else 2 for path in rules) for rules in latest),
            "routes": {name: [("True", "Accepted", True)] for name in self._routes},
        }

    def actual(self):
        lattice = self._lattice
        routes = {name: _parents(route) for name, route in self._objects.listed("HTTPRoute", "app").items()}
        with lattice.lock:
            groups = [group for group in lattice.all("targetgroup") if _backend(group).startswith("app")]
            services = {
                service["arn"]: service["name"]
                for service in lattice.all("service")
                if service["name"].startswith("app")
            }
            links = [link["serviceName"] for link in lattice.all(SERVICE_LINK, serviceNetworkName=NETWORK)]
            return {
                "answers": {name: self._answers(route.app) for name, route in self._routes.items()},
                "Lattice groups": sorted(
                    (_backend(group), list(lattice.targets(group["id"]))) for group in groups
                ),
                "Lattice services": sorted(services.values()),
                "Lattice associations": sorted(links),
                "Lattice rules": sum(rule["arn"].startswith(tuple(services)) for rule in lattice.all("rule")),
                "routes": {
                    name: [parent.get("Accepted") for parent in parents] for name, parents in routes.items()
                },
            }

    def details(self):
        gateway = self._objects.cluster.read("Gateway", NETWORK)
        kept = ("kind", "tags", "config", "status", "protocol", "port", "match")
        return {
            "routes in full": {
                name: (
                    _parents(route),
                    route["metadata"]["finalizers"],
                    sorted(route["metadata"]["annotations"]),
                )
                for name, route in self._objects.listed("HTTPRoute").items()
            },
            "Gateway": (
                conditions(gateway["status"], gateway["metadata"]["generation"]),
                [listener["attachedRoutes"] for listener in gateway["status"]["listeners"]],
                len(gateway["status"].get("addresses", ())),
            ),
            "Lattice in full": sorted(
                str([resource.get(member) for member in kept]) for resource in self._lattice.all()
            ),
        }


def _service(app):
    return f"{app.name}-default"


def _backend(group):
    return group["tags"].get(f"{PREFIX}ServiceName", "")


def _parents(route):
    return [
        conditions(parent, route["metadata"]["generation"])
        for parent in route.get("status", {}).get("parents", ())
    ]
