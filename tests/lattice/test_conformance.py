"""Cases modelled on the Gateway API's conformance suite, under --gateway-api-conformance.

The service settles on a simulated clock. Real requests then go through the stand-in's data plane to echo
servers. That speaks only plain HTTP/1.1, so gRPC calls are POSTs and TLS listeners are not encrypted.
"""

from collections import Counter

import pytest
import requests

from netsteady_sandbox.aws.dataplane import DataPlane
from netsteady_sandbox.polling import settles

from .cases import HTTP, HTTPS, TLS, prefix, ref, rule, table
from .scene import GATEWAY_API
from .world import simulation

GROUP = GATEWAY_API.partition("/")[0]


def exact(path):
    return {"path": {"type": "Exact", "value": path}}


def having(**headers):
    return {"headers": [{"name": name, "value": value} for name, value in headers.items()]}


def calling(method):
    return {"method": {"service": "echo.Echo", "method": method}}


def grant(world, name, asker, target, target_name=""):
    to = {"group": "", "kind": target} | ({"name": target_name} if target_name else {})
    spec = {"from": [{"group": GROUP, "kind": asker, "namespace": "default"}], "to": [to]}
    world.apply("ReferenceGrant", name, namespace="far", spec=spec)


# By the suite's name for the case: a route's rules, and the answer to each "METHOD PATH HEADER=VALUE...".
HTTP_CASES = {
    "SimpleSameNamespace": ([rule([], "v1")], {"GET /": "v1"}),
    "NamedRule": ([rule("/named", "v1", name="a"), rule("/", "v2")], {"GET /named": "v1", "GET /x": "v2"}),
    "Matching": (
        [
            rule([prefix("/"), having(version="one")], "v1"),
            rule([prefix("/v2"), having(version="two")], "v2"),
        ],
        {
            "GET /": "v1",
            "GET / version=one": "v1",
            "GET / version=two": "v2",
            "GET /v2": "v2",
            "GET /v2/": "v2",
        }
        | {"GET /v2/example": "v2", "GET /v2example": "v1", "GET /foo/v2/example": "v1"},
    ),
    "ExactPathMatching": (
        [rule([exact("/one")], "v1"), rule([exact("/two")], "v2")],
        {
            "GET /one": "v1",
            "GET /two": "v2",
            "GET /": 404,
            "GET /one/x": 404,
            "GET /two/": 404,
            "GET /Two": 404,
        },
    ),
    "PathMatchOrder": (
        [rule("/m/", "v3"), rule("/m/p/", "v1"), rule("/m/p/one", "v2"), rule([exact("/m")], "v1")],
        {
            "GET /m": "v1",
            "GET /m/any": "v3",
            "GET /m/p": "v1",
            "GET /m/p/any": "v1",
            "GET /m/p/one/any": "v2",
        },
    ),
    "HeaderMatching": (
        [
            rule([having(version="one")], "v1"),
            rule([having(version="two")], "v2"),
            rule([having(version="two", color="orange")], "v1"),
            rule([having(color="blue"), having(color="green")], "v3"),
        ],
        {"GET / Version=one": "v1", "GET / Version=two": "v2", "GET / Version=two Color=orange": "v1"}
        | {"GET / Version=two Color=blue": "v2", "GET / Color=green": "v3", "GET / Color=orange": 404}
        | {"GET / Other=one": 404, "GET / Version=One": 404},
    ),
    "MethodMatching": (
        [
            rule([{"method": "POST"}], "v1"),
            rule([having(version="four")], "v3"),
            rule([{"method": "PATCH"}], "v2"),
            rule([prefix("/p2", method="PUT", **having(version="one"))], "v2"),
            rule("/p5", "v1"),
        ],
        {"POST /": "v1", "DELETE /": 404, "PUT /p2 version=one": "v2", "PUT /p2": 404, "PATCH /p5": "v1"}
        | {"PATCH / version=four": "v2"},
    ),
    "InvalidNonExistentBackendRef": ([rule("/", "missing")], {"GET /": 500}),
    "InvalidBackendRefUnknownKind": (
        [rule("/", ref("v1", kind="Unknown", group="example.com"))],
        {"GET /": 500},
    ),
    "NoBackendRefs": ([rule("/none"), rule("/", "v1")], {"GET /none": 500, "GET /": "v1"}),
    "ReferenceGrant": ([rule("/", ref("granted", namespace="far"))], {"GET /": "granted"}),
    "InvalidCrossNamespaceBackendRef": ([rule("/", ref("private", namespace="far"))], {"GET /": 500}),
    "PartiallyInvalidViaInvalidReferenceGrant": (
        [rule("/v2", ref("private", namespace="far")), rule("/", ref("granted", namespace="far"))],
        {"GET /v2": 500, "GET /": "granted"},
    ),
}
GRPC_CASES = {
    "ExactMethodMatching": (
        [rule([calling("One")], "v1"), rule([calling("Two")], "v2")],
        {"POST /echo.Echo/One": "v1", "POST /echo.Echo/Two": "v2", "POST /echo.Echo/Three": 404},
    ),
    "HeaderMatching": (
        [rule([having(version="two")], "v2"), rule([having(version="two", color="orange")], "v1")],
        {"POST /a/b version=two": "v2", "POST /a/b version=two color=orange": "v1", "POST /a/b": 404},
    ),
}
CASES = {f"HTTPRoute{name}": ("HTTPRoute", 80, *snapshot) for name, snapshot in HTTP_CASES.items()}
CASES |= {f"GRPCRoute{name}": ("GRPCRoute", 443, *snapshot) for name, snapshot in GRPC_CASES.items()}
CASES["TLSRouteSimpleSameNamespace"] = ("TLSRoute", 8443, [{"backendRefs": [ref("v1")]}], {"GET /": "v1"})


def test_requests_get_the_answers_that_the_gateway_api_specifies(aws):
    wild = HTTP | {"name": "wild", "port": 8080, "hostname": "*.wild.io"}
    with simulation(aws, HTTP, HTTPS, TLS | {"port": 8443}, wild) as world:
        world.lattice.quotas |= {"listener": 3}
        pods = {name: world.backend(name) for name in ("v1", "v2", "v3")}
        pods |= {name: world.backend(name, "far") for name in ("granted", "private")}
        grant(world, "one", "HTTPRoute", "Service", "granted")

        def attach(name, kind, port, rules, *hostnames):
            spec = {"parentRefs": [{"name": "town", "port": port}], "rules": rules, "hostnames": hostnames}
            world.apply(kind, name.lower(), spec=spec)

        for name, (kind, port, rules, _) in CASES.items():
            attach(name, kind, port, rules, f"{name.lower()}.test")
        weighted = [rule([], ref("v1", weight=7), ref("v2", weight=3), ref("v3", weight=0))]
        attach("weight", "HTTPRoute", 80, weighted, "weight.test")
        attach("intersection", "HTTPRoute", 8080, [rule([], "v2")], "other.io", "a.wild.io")
        world.start(gateway_api_conformance=True)

    with DataPlane(aws, longest_interval=0.5) as plane, requests.Session() as session:
        session.trust_env = False
        for name, target in pods.items():
            plane.add_pod(target, name)

        def answer(host, port, request="GET /"):
            method, path, *headers = request.split()
            headers = dict(header.split("=") for header in headers) | {"Host": host}
            reply = session.request(method, plane.lattice_url(port) + path, headers=headers, timeout=30)
            return reply.json()["pod"] if reply.ok else reply.status_code

        def answers():
            return {
                name: {request: answer(f"{name.lower()}.test", port, request) for request in expected}
                for name, (_, port, _, expected) in CASES.items()
            }

        groups = [group["id"] for group in aws.lattice.all("targetgroup")]
        settles(lambda: any("INITIAL" in aws.lattice.states(group).values() for group in groups), False, 60)
        plane.longest_interval = 30
        settles(answers, {name: expected for name, (*_, expected) in CASES.items()}, 60)
        assert Counter(answer("weight.test", 80) for _ in range(20)) == {"v1": 14, "v2": 6}
        assert [answer("a.wild.io", 8080), answer("other.io", 8080), answer("a.wild.io", 80)] == [
            "v2",
            404,
            404,
        ]


def parent(**fields):
    return {"parentRefs": [{"name": "town", "namespace": "default"} | fields], "rules": [rule([], "v1")]}


ROUTES = {
    "InvalidParentRefNotMatchingSectionName": (
        "HTTPRoute",
        "default",
        parent(sectionName="x"),
        "NoMatchingParent",
    ),
    "InvalidParentRefNotMatchingListenerPort": ("HTTPRoute", "default", parent(port=81), "NoMatchingParent"),
    "SectionNameNotMatchingPort": (
        "HTTPRoute",
        "default",
        parent(sectionName="http", port=443),
        "NoMatchingParent",
    ),
    "InvalidCrossNamespaceParentRef": (
        "HTTPRoute",
        "far",
        parent(sectionName="http"),
        "NotAllowedByListeners",
    ),
    "CrossNamespace": ("HTTPRoute", "far", parent(sectionName="https"), "Accepted"),
    "DisallowedKind": ("GRPCRoute", "default", parent(sectionName="http"), "NotAllowedByListeners"),
    "NoIntersectingHosts": (
        "HTTPRoute",
        "default",
        parent(port=80) | {"hostnames": ["b.io"]},
        "NoMatchingListenerHostname",
    ),
}


def test_each_route_is_judged_by_its_parent_and_counted_on_its_listener(world):
    anybody = {"allowedRoutes": {"namespaces": {"from": "All"}}}
    world.gateway(HTTP | {"hostname": "a.io"}, HTTPS | anybody)
    for name, (kind, namespace, spec, _) in ROUTES.items():
        world.apply(kind, name.lower(), namespace=namespace, spec=spec)
    world.start(gateway_api_conformance=True)
    found = {
        name: world.conditions(name.lower(), *snapshot[:2])["Accepted"] for name, snapshot in ROUTES.items()
    }
    assert found == {name: snapshot[3] for name, snapshot in ROUTES.items()}
    assert [
        listener["attachedRoutes"] for listener in world.cluster.get("Gateway", "town")["status"]["listeners"]
    ] == [0, 1]


def secured(**reference):
    return {"listeners": [HTTPS | {"tls": {"certificateRefs": [{"name": "certificate"} | reference]}}]}


UDP = {"name": "udp", "protocol": "UDP", "port": 53}
# A Gateway's spec, then the reasons of its Accepted, and of its first listener's Accepted and ResolvedRefs.
GATEWAYS = {
    "InvalidRouteKind": (
        {"listeners": [HTTP | {"allowedRoutes": {"kinds": [{"kind": "Other"}, {"kind": "HTTPRoute"}]}}]},
        "Accepted Accepted InvalidRouteKinds",
    ),
    "ListenerUnsupportedProtocol": (
        {"listeners": [UDP]},
        "ListenersNotValid UnsupportedProtocol ResolvedRefs",
    ),
    "the same beside a valid one": ({"listeners": [HTTP, UDP]}, "ListenersNotValid Accepted ResolvedRefs"),
    "TLS in mode Terminate": (
        {"listeners": [TLS | {"tls": {}}]},
        "ListenersNotValid UnsupportedValue ResolvedRefs",
    ),
    "InvalidParametersRef": (
        {"infrastructure": {"parametersRef": {"name": "x"}}},
        "InvalidParameters Accepted ResolvedRefs",
    ),
    "InvalidTLSConfiguration": (secured(kind="Other"), "Accepted Accepted InvalidCertificateRef"),
    "SecretMissingReferenceGrant": (secured(namespace="elsewhere"), "Accepted Accepted RefNotPermitted"),
    "SecretInvalidReferenceGrant": (
        secured(namespace="far", name="other"),
        "Accepted Accepted RefNotPermitted",
    ),
    "SecretReferenceGrantSpecific": (secured(namespace="far"), "Accepted Accepted ResolvedRefs"),
}


@table(("spec", "reasons"), GATEWAYS)
def test_a_gateway_reports_on_its_latest_generation(world, spec, reasons):
    grant(world, "secrets", "Gateway", "Secret", "certificate")
    world.start(1, gateway_api_conformance=True)
    world.apply("Gateway", "town", spec=spec)
    world.run(1)
    status = world.cluster.get("Gateway", "town")["status"]
    found = [status["conditions"][0], *status["listeners"][0]["conditions"][:2]]
    assert [(condition["reason"], condition["observedGeneration"]) for condition in found] == [
        (r, 2) for r in reasons.split()
    ]


@pytest.mark.parametrize(("conformant", "answers"), [(False, [404, 404]), (True, [404, 500])])
def test_the_answers_that_differ_change_only_with_the_setting(world, conformant, answers):
    world.backend("v1")
    world.route("shop", rule("/a", "v1"), rule("/b", "missing"))
    world.start(gateway_api_conformance=conformant)
    assert [world.reached(path=path) for path in ("/ab", "/b")] == answers
