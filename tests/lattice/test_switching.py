"""What another controller or an earlier release left is served as it was, and each difference is named."""

import pytest

from netsteady_lattice.model import EXPORTS, MATCHING, STILL_SERVING, UNUSED_EXPORTS
from netsteady_lattice.plan.route import plan_route

from .cases import HTTP, HTTPS, TLS, gateway, prefix, ref, route, rule, service, serving, table
from .scene import LATTICE_API

HEADERS = [{"name": "X-Tier", "value": "Gold"}, {"name": "A-Team", "value": "red"}]
IMPORT = {"name": "cart", "kind": "ServiceImport", "port": 80}


def header_names(world):
    return [
        match["name"]
        for match in world.lattice.rules("shop-default")[0]["match"]["httpMatch"]["headerMatches"]
    ]


def records(world):
    stored = world.cluster.stored.items()
    return {
        key.name: obj["spec"]["endpoints"][0]["dnsName"] for key, obj in stored if key.kind == "DNSEndpoint"
    }


def export(world, cluster, *targets):
    owner = {"ClusterName": cluster, "ManagedBy": f"123456789012/{cluster}/vpc-1"}
    return world.plant_group("cart", None, *targets, SourceTypeKey="ServiceExport", **owner)


def test_headers_keep_the_routes_spelling_and_an_earlier_releases_are_left_until_the_rule_changes(world):
    world.backend("cart")
    world.route("shop", rule([prefix("/", headers=HEADERS)], "cart"))
    world.start()
    assert (header_names(world), len(world.plan("shop").differences)) == (["X-Tier", "A-Team"], 1)
    stored = world.lattice.rules("shop-default")[0]["match"]["httpMatch"]
    stored["headerMatches"] = [
        match | {"name": match["name"].lower()} for match in reversed(stored["headerMatches"])
    ]
    world.start(0)
    assert (world.run(30), [difference.when for difference in world.plan("shop").differences]) == (
        [],
        ["rollback", "rollback"],
    )
    world.route("shop", rule([prefix("/", headers=HEADERS)], ref("cart", weight=2)))
    assert (world.run(5), header_names(world)) == (["UpdateRule"], ["X-Tier", "A-Team"])


@pytest.mark.parametrize("conformant", [False, True])
def test_of_equal_matches_the_one_that_the_old_controller_served_keeps_its_requests(world, conformant):
    first, last = world.backend("first"), world.backend("last")
    world.route("shop", rule("/", "first"), rule("/", "last"))
    world.plant_service("shop", {"/": world.plant_group("last", "shop", last)})
    world.start(90, gateway_api_conformance=conformant)
    assert world.reached() == {first if conformant else last}
    if not conformant:
        assert world.lattice.writes() == []
        assert world.cluster.get("HTTPRoute", "shop")["metadata"]["annotations"][STILL_SERVING].endswith(
            "/last"
        )
        world.endpoints("last", "10.9.0.1")
        assert (world.run(1), world.reached()) == (
            ["RegisterTargets", "DeregisterTargets"],
            {"10.9.0.1:8080"},
        )


@pytest.mark.parametrize(
    ("group", "inherited", "served"), [("core", False, True), ("v1", True, True), ("v1", False, False)]
)
def test_a_reference_with_the_wrong_group_is_served_with_a_warning_if_it_was_before(
    world, group, inherited, served
):
    cart = world.backend("cart")
    spec = {"parentRefs": [{"name": "town", "group": "core"}], "rules": [rule("/", ref("cart", group=group))]}
    world.apply("HTTPRoute", "shop", spec=spec)
    if inherited:
        world.plant_service("shop", {"/": world.plant_group("cart", "shop", cart)})
    world.start()
    warned = " ".join(message for kind, message in world.cluster.events if kind == "Warning")
    assert (world.reached(), "parentRef" in warned, 'should have ""' in warned) == (
        {cart} if served else 404,
        True,
        served,
    )


def test_each_tcp_port_of_a_service_reaches_its_own_and_any_other_port_is_invalid(world):
    ports = [
        ("web", 80, "TCP", 8080),
        ("quic", 80, "UDP", 8443),
        ("admin", 90, "TCP", 9090),
        ("dns", 53, "UDP", 5353),
    ]
    world.backend("cart")
    world.apply(
        "Service",
        "cart",
        "v1",
        spec={"ports": [{"name": n, "port": p, "protocol": t} for n, p, t, _ in ports]},
    )
    world.cluster.patch(
        "EndpointSlice", "cart", {"ports": [{"name": name, "port": port} for name, *_, port in ports]}
    )
    world.route("shop", *(rule(f"/{port}", ref("cart", port=port)) for port in (80, 90, 53, 8080)))
    world.start()
    answers = [world.reached(path=f"/{port}") for port in (80, 90, 53, 8080)]
    assert answers == [{"10.1.0.1:8080"}, {"10.1.0.1:9090"}, 404, 404]


def test_dns_names_only_what_a_serving_route_answers_to_and_a_listener_admits(world):
    world.gateway(HTTP | {"hostname": "*.example.com"})
    world.backend("cart")
    world.route("redirect", {"filters": [{"type": "RequestRedirect"}]}, hostnames=["shop.example.com"])
    world.route("shop", rule("/", "cart"), hostnames=["shop.example.com"])
    world.route("outside", rule("/", "cart"), hostnames=["shop.example.org", "till.example.com"])
    world.route("broken", rule("/", "crat"), hostnames=["broken.example.com"])
    world.start()
    assert records(world) == (named := {"shop-dns": "shop.example.com", "outside-dns": "till.example.com"})
    assert "customDomainName" not in world.lattice.one("service", name="redirect-default")
    world.route("shop", rule("/", "crat"), hostnames=["store.example.com"])
    world.run(5)
    assert records(world) == named


def test_a_group_without_health_checks_gets_a_pod_once_only_our_gate_is_missing(world):
    world.gateway(HTTPS)
    world.backend("cart")
    pods = [world.pod("ready", "10.9.0.1"), world.pod("unready", "10.9.0.2", ready=False)]
    world.endpoints("cart", *pods, world.pod("gated", "10.9.0.3", gated=True, ready=False))
    world.route("shop", rule([], "cart"), kind="GRPCRoute")
    world.start()
    assert (world.reached(port=443, method="POST"), world.gate("gated")) == (
        {"10.9.0.1:8080"},
        "TargetNotFound",
    )
    world.pod("gated", "10.9.0.3", gated=True)
    assert world.run(0.2) == ["RegisterTargets"]
    assert (world.run(3), world.gate("gated")) == ([], "HealthCheckUnavailable")
    world.endpoints(
        "cart", world.pod("ready", "10.9.0.1", ready=False), world.pod("other", "10.9.0.4", ready=False)
    )
    assert world.run(1) == ["DeregisterTargets"], (
        "the pod that is no longer ready goes, and the other is kept"
    )
    assert world.reached(port=443, method="POST") == {"10.9.0.3:8080"}


def test_an_import_shares_its_weight_among_the_clusters_that_can_serve(world):
    local = world.backend("local")
    export(world, "west", "10.8.0.1:80"), export(world, "north", "10.7.0.1:80"), export(world, "empty")
    world.apply("ServiceImport", "cart", LATTICE_API)
    world.route("shop", rule("/", "local", IMPORT))
    world.start()

    def weights():
        return {share.targets: share.weight for share in world.lattice.route("shop-default")}

    assert weights() == {(local,): 2, ("10.8.0.1:80",): 1, ("10.7.0.1:80",): 1, (): 0}
    world.lattice.first_check, seen = 20, world.watch()
    export(world, "south", "10.6.0.1:80")
    assert world.run(200) == [], "a cluster that exports later joins only if it is welcome"
    world.cluster.patch("ServiceImport", "cart", {"metadata": {"annotations": {EXPORTS: "all"}}})
    world.run(200)
    assert (weights()[local,], weights()["10.6.0.1:80",], 503 in seen) == (3, 1, False)


def test_an_import_stays_within_ten_groups(world):
    world.backend("local")
    for number in range(12):
        export(world, f"cluster{number}", f"10.8.0.{number + 1}:80")
    world.apply("ServiceImport", "cart", LATTICE_API)
    world.route("shop", rule("/", IMPORT), rule("/local", "local"))
    world.start()
    assert (len(world.reached()), world.problems()) == (9, set())


def test_an_adopted_import_reaches_further_clusters_only_once_the_user_says_so(world):
    other, used = export(world, "north", "10.7.0.1:80"), export(world, "west", "10.8.0.1:80")
    world.apply("ServiceImport", "cart", LATTICE_API)
    world.route("shop", rule("/", IMPORT))
    world.plant_service("shop", {"/": used})
    world.start(90)
    world.start(90)
    assert world.lattice.writes() == []
    assert any(
        other in sentence and UNUSED_EXPORTS in sentence for sentence in world.plan("shop").explanation
    )
    world.cluster.patch("HTTPRoute", "shop", {"metadata": {"annotations": {UNUSED_EXPORTS: ""}}})
    world.run(30)
    assert world.reached() == {"10.7.0.1:80", "10.8.0.1:80"}


BOTH, TWO_PORTS = (
    ["switch", "rollback"],
    service("cart", [{"port": 80, "name": "a"}, {"port": 90, "name": "b"}]),
)
MOVED = {"annotations": {MATCHING: "gateway-api"}}
DIFFERENCES = {
    "a plain route has none": (serving(route(rule("/a", "menu"), rule("/", "cart"))), "", []),
    "a shadowed rule": (serving(route(rule("/", "cart"), rule("/a", "menu"))), "more specific", BOTH),
    "unless list order is kept": (
        serving(route(rule("/", "cart"), rule("/a", "menu"), notes={"rule-0-priority": "1"})),
        "",
        [],
    ),
    "equal matches": (serving(route(rule("/", "cart"), rule("/", "menu"))), "both match", BOTH),
    "several matches": (serving(route(rule([prefix("/a"), prefix("/")], "cart"))), "several matches", BOTH),
    "no valid backend": (serving(route(rule("/", "crat"))), "answers 404", BOTH),
    "unless that gives 500": (serving(route(rule("/", "crat")), invalid_status=500), "", []),
    "no grant": (serving(route(rule("/", "cart", ref("till", namespace="pay")))), "no grant", ["switch"]),
    "two ports": (
        serving(route(rule("/a", ref("cart", port=90)), rule("/", "cart")), TWO_PORTS),
        "Each port",
        BOTH,
    ),
    "not accepted": (serving(None, gateway(TLS)), "not accepted", ["switch"]),
    "conformance": (serving(route(rule("/a", "cart"), meta=MOVED)), "whole segments", ["rollback", "switch"]),
}


@table(("snapshot", "words", "when"), DIFFERENCES)
def test_the_plan_names_each_difference_that_this_route_meets(snapshot, words, when):
    found = plan_route(snapshot).differences
    assert [one.when for one in found if words in one.what and one.when != "kept"] == when
