"""lattice: a second Gateway with every other kind: gRPC and TLS routes, exports, an import and policies.

Its backends' pods never change, so there is no excuse at all: once a route has reached a healthy target, it
must do so after every write, until the route is deleted. Six of its routes share a listener and a grant,
which is enough for one mistake to engage the brake.
"""

import itertools
import json
from dataclasses import dataclass

from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws import ACCOUNT, REGION
from netsteady_sandbox.aws.lattice import SERVICE_LINK, VPC_LINK
from tests.faults.scenes.base import Scene
from tests.faults.scenes.routes import API, PREFIX

NETWORK, SHARED, POLICIES = "city", "shared", f"{PREFIX}v1alpha1"
GATEWAY_GROUP = API.partition("/")[0]
PORTS = {"HTTPRoute": 80, "GRPCRoute": 443, "TLSRoute": 8443}
LISTENERS = {"HTTPRoute": "http", "GRPCRoute": "https", "TLSRoute": "tls"}
COLOURS, EXPORTED, SPARE = ("mesh-blue", "mesh-green"), "mesh-exported", "mesh-spare"
STEADY = 6
FIREWALLS = ("sg-0000000a", "sg-0000000b")


@dataclass
class Route:
    name: str
    kind: str
    backend: str
    guarded: bool = False  # it has an auth policy and a log policy, which come and go with it
    has_served: bool = False
    has_been_shut: bool = False

    @property
    def service(self):
        return f"{self.name}-default"


def gateway(**http):
    """`http` replaces members of the listener that the steady routes use."""
    terminate = {"mode": "Terminate", "certificateRefs": [{"name": "never-read"}]}
    listeners = [
        {"name": "http", "protocol": "HTTP", "port": 80} | http,
        {"name": "https", "protocol": "HTTPS", "port": 443, "tls": terminate},
        {"name": "tls", "protocol": "TLS", "port": 8443, "tls": {"mode": "Passthrough"}},
    ]
    return manifest(
        API, "Gateway", NETWORK, spec={"gatewayClassName": "amazon-vpc-lattice", "listeners": listeners}
    )


def grant(namespace="default"):
    sources = [{"group": GATEWAY_GROUP, "kind": kind, "namespace": namespace} for kind in PORTS]
    spec = {"from": sources, "to": [{"group": "", "kind": "Service"}]}
    return manifest(f"{GATEWAY_GROUP}/v1beta1", "ReferenceGrant", "mesh", SHARED, spec=spec)


class Mesh(Scene):
    def __init__(self, objects, aws, random):
        self._objects, self._lattice, self._random = objects, aws.lattice, random
        self._numbers = itertools.count()
        self._routes, self._departed = {}, []
        self._exports = []
        aws.client("vpc-lattice").create_service_network(name=NETWORK)
        arn = f"arn:aws:acm:{REGION}:{ACCOUNT}:certificate/00000000-0000-0000-0000-000000000000"
        names = {"DomainName": "*.mesh.test", "SubjectAlternativeNameSummaries": ["*.mesh.test"]}
        aws.lattice.certificates.append({"CertificateArn": arn, "Status": "ISSUED", **names})
        for obj in (manifest("v1", "Namespace", SHARED), gateway(), grant()):
            objects.put(obj)
        for number, name in enumerate((*COLOURS, EXPORTED, SPARE), 1):
            self._add_backend(name, SHARED if name in COLOURS else "default", f"10.200.0.{number}")
        self._export(EXPORTED, EXPORTED)
        objects.put(
            manifest(
                POLICIES, "ServiceImport", EXPORTED, spec={"type": "ClusterSetIP", "ports": [{"port": 80}]}
            )
        )
        self._edit_health_check()
        self._edit_association()
        for _ in range(STEADY):
            self._open("HTTPRoute", COLOURS[0])
        self._open("HTTPRoute", EXPORTED)
        self._passing = [self._open(kind, COLOURS[0], guarded=kind == "HTTPRoute") for kind in PORTS]

    def step(self):
        actions = {
            self._change_backend: 3,
            self._replace_route: 3,
            self._edit_health_check: 1,
            self._edit_association: 1,
            self._toggle_export: 1,
        }
        self._random.choices(list(actions), list(actions.values()))[0]()

    def provoke(self):
        """The gRPC route is the one that needs a certificate."""
        self._change_backend(next(route for route in self._passing if route.kind == "GRPCRoute"))

    def tend(self):
        for route in self._routes.values():
            route.has_served |= self._is_served(route)

    def all_have_served(self):
        return all(route.has_served for route in self._routes.copy().values() if route not in self._passing)

    def _add_backend(self, name, namespace, address):
        labels = {"labels": {"kubernetes.io/service-name": name}}
        body = {"addressType": "IPv4", "ports": [{"port": 80}], "endpoints": [{"addresses": [address]}]}
        self._objects.put(
            manifest("discovery.k8s.io/v1", "EndpointSlice", name, namespace, metadata=labels, **body)
        )
        self._objects.put(manifest("v1", "Service", name, namespace, spec={"ports": [{"port": 80}]}))

    def _open(self, kind, backend, guarded=False):
        route = Route(f"mesh{next(self._numbers)}", kind, backend, guarded)
        self._routes[route.name] = route
        if guarded:
            target = {"targetRef": {"group": GATEWAY_GROUP, "kind": kind, "name": route.name}}
            policy = json.dumps({"Statement": [{"Effect": "Deny", "Principal": "*", "Action": "*"}]})
            self._put("IAMAuthPolicy", route.name, target | {"policy": policy})
            self._put("AccessLogPolicy", route.name, target | {"destinationArn": "arn:aws:s3:::access-logs"})
        self._publish(route)
        return route

    def _publish(self, route):
        place = {"kind": "ServiceImport"} if route.backend == EXPORTED else {"namespace": SHARED}
        spec = {
            "parentRefs": [{"name": NETWORK, "sectionName": LISTENERS[route.kind]}],
            "hostnames": [f"{route.name}.mesh.test"],
            "rules": [{"backendRefs": [{"name": route.backend, "port": 80, **place}]}],
        }
        self._objects.put(manifest(API, route.kind, route.name, spec=spec))

    def _change_backend(self, route=None):
        route = route or self._random.choice(
            [route for route in self._routes.values() if route.backend in COLOURS]
        )
        route.backend = COLOURS[route.backend == COLOURS[0]]
        self._publish(route)

    def _replace_route(self):
        old = self._passing.pop(self._random.randrange(len(self._passing)))
        self._departed = [*self._departed[-5:], old]
        del self._routes[old.name]
        # The route goes first, so a direct read never finds it there without its policy.
        for kind in (old.kind, *(("IAMAuthPolicy", "AccessLogPolicy") if old.guarded else ())):
            self._objects.delete(kind, old.name)
        self._passing.append(self._open(old.kind, old.backend, old.guarded))

    def _edit_health_check(self):
        self._health_path = f"/{self._random.randrange(3)}"
        target = {"group": PREFIX.rstrip("/"), "kind": "ServiceExport", "name": EXPORTED}
        self._put(
            "TargetGroupPolicy", "mesh", {"targetRef": target, "healthCheck": {"path": self._health_path}}
        )

    def _edit_association(self):
        self._firewall = self._random.choice(FIREWALLS)
        target = {"group": GATEWAY_GROUP, "kind": "Gateway", "name": NETWORK}
        self._put("VpcAssociationPolicy", "mesh", {"targetRef": target, "securityGroupIds": [self._firewall]})

    def _toggle_export(self):
        if len(self._exports) == 1:
            self._export(f"{SPARE}{next(self._numbers)}", SPARE)
        else:
            self._objects.delete("ServiceExport", self._exports.pop())

    def _export(self, name, service):
        self._exports.append(name)
        annotations = {f"{PREFIX}federation": "amazon-vpc-lattice", f"{PREFIX}service-name": service}
        self._objects.put(manifest(POLICIES, "ServiceExport", name, metadata={"annotations": annotations}))

    def _put(self, kind, name, spec):
        self._objects.put(manifest(POLICIES, kind, name, spec=spec))

    def check_aws_write(self, call):
        if call.service != "vpc-lattice":
            return
        for route in self._routes.copy().values():
            served = self._is_served(route)
            if route.has_served and not served and route.name in self._routes:
                yield f"route went dark: {route.kind} {route.name} now gives {self._shares(route)}"
            route.has_served = served
        for route in (*self._passing, *self._departed):
            for service in self._lattice.all("service", name=route.service) if route.guarded else ():
                if route.has_been_shut and service["authType"] == "NONE" and self._is_served(route):
                    yield f"left open: {route.name} still serves, without its auth policy"
                route.has_been_shut |= service["authType"] == "AWS_IAM"

    def _shares(self, route):
        if not self._lattice.all(SERVICE_LINK, serviceName=route.service, status="ACTIVE"):
            return None
        return self._lattice.route(route.service, PORTS[route.kind], "POST")

    def _is_served(self, route):
        with self._lattice.lock:
            shares = self._shares(route)
            groups = [share.group for share in shares if share.weight] if isinstance(shares, list) else []
            healthy = [{"HEALTHY", "UNAVAILABLE"} & set(self._lattice.states(id).values()) for id in groups]
            return bool(groups) and all(healthy)

    def desired(self):
        routes = self._routes.values()
        groups = [(route.name, route.backend) for route in routes if route.backend in COLOURS]
        return {
            "mesh": {route.service: ([route.backend], route.guarded, route.guarded) for route in routes},
            "mesh groups": sorted(groups + [("", name) for name in self._exports]),
            "export's health check": [self._health_path],
            "VPC association": [("ACTIVE", [self._firewall])],
        }

    def actual(self):
        lattice, routes = self._lattice, {route.service: route for route in self._routes.values()}

        def described(service):
            route = routes.get(service["name"])
            shares = self._shares(route) if route and self._is_served(route) else ()
            logs = lattice.all("accesslogsubscription", parent=service["id"])
            shut = service["authType"] == "AWS_IAM" and "policy" in service
            return [names[share.group][1] for share in shares], shut, bool(logs)

        with lattice.lock:
            groups = [
                group for group in lattice.all("targetgroup") if _tag(group, "ServiceName").startswith("mesh")
            ]
            names = {group["id"]: (_tag(group, "RouteName"), _tag(group, "ServiceName")) for group in groups}
            exported = [group for group in groups if names[group["id"]][1] == EXPORTED]
            return {
                "mesh": {
                    service["name"]: described(service)
                    for service in lattice.all("service")
                    if service["name"].startswith("mesh")
                },
                "mesh groups": sorted(names.values()),
                "export's health check": [group["config"]["healthCheck"]["path"] for group in exported],
                "VPC association": [
                    (link["status"], link["securityGroupIds"]) for link in lattice.all(VPC_LINK)
                ],
            }


def _tag(group, name):
    return group["tags"].get(PREFIX + name, "")
