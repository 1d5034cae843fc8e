"""What the Gateway API specifies and `make conformance` does not reach.

The service settles on a simulated clock. Real requests then go through the stand-in's data plane to echo
servers. That speaks only plain HTTP/1.1, so gRPC calls are POSTs and TLS listeners are not encrypted.
"""

import pytest
import requests

from netsteady_sandbox.aws.dataplane import DataPlane
from netsteady_sandbox.polling import settles

from .cases import HTTP, HTTPS, TLS, ref, rule, table
from .world import simulation


def having(**headers):
    return {"headers": [{"name": name, "value": value} for name, value in headers.items()]}


def calling(method):
    return {"method": {"service": "echo.Echo", "method": method}}


# A route's rules, and the answer to each "METHOD PATH HEADER=VALUE...".
HTTP_CASES = {
    "NamedRule": ([rule("/named", "v1", name="a"), rule("/", "v2")], {"GET /named": "v1", "GET /x": "v2"}),
    "HeaderCase": (
        [rule([having(version="one")], "v1")],
        {"GET / Version=one": "v1", "GET / Version=One": 404},
    ),
    "NoBackendRefs": ([rule("/none"), rule("/", "v1")], {"GET /none": 500, "GET /": "v1"}),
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
        pods = {name: world.backend(name) for name in ("v1", "v2")}

        def attach(name, kind, port, rules, *hostnames):
            spec = {"parentRefs": [{"name": "town", "port": port}], "rules": rules, "hostnames": hostnames}
            world.apply(kind, name.lower(), spec=spec)

        for name, (kind, port, rules, _) in CASES.items():
            attach(name, kind, port, rules, f"{name.lower()}.test")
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
        assert [answer("a.wild.io", 8080), answer("other.io", 8080), answer("a.wild.io", 80)] == [
            "v2",
            404,
            404,
        ]


def secured(**reference):
    return {"listeners": [HTTPS | {"tls": {"certificateRefs": [{"name": "certificate"} | reference]}}]}


UDP = {"name": "udp", "protocol": "UDP", "port": 53}
# A Gateway's spec, then the reasons of its Accepted, and of its first listener's Accepted and ResolvedRefs.
GATEWAYS = {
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
}


@table(("spec", "reasons"), GATEWAYS)
def test_a_gateway_reports_on_its_latest_generation(world, spec, reasons):
    world.start(1)
    world.apply("Gateway", "town", spec=spec)
    world.run(1)
    status = world.cluster.get("Gateway", "town")["status"]
    found = [status["conditions"][0], *status["listeners"][0]["conditions"][:2]]
    assert [(condition["reason"], condition["observedGeneration"]) for condition in found] == [
        (r, 2) for r in reasons.split()
    ]


@pytest.mark.parametrize(("conformant", "answers"), [(False, [404, 404]), (True, [404, 500])])
def test_only_the_answer_for_an_invalid_backend_needs_the_setting(world, conformant, answers):
    world.backend("v1")
    world.route("shop", rule("/a", "v1"), rule("/b", "missing"))
    world.start(gateway_api_conformance=conformant)
    assert [world.reached(path=path) for path in ("/ab", "/b")] == answers
