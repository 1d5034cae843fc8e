"""Mistakes, failures and silent dependencies: what keeps serving, and what is reported."""

import json

import pytest

from netsteady.feed.interest import State
from netsteady_lattice.model import STILL_SERVING
from netsteady_lattice.model.pods import GATE
from netsteady_sandbox.aws import Refusal
from netsteady_sandbox.aws.lattice import SERVICE_LINK

from .cases import AT, HTTP, HTTPS, ref, rule, table
from .scene import GATEWAY_API, LATTICE_API

NAMES = [f"shop{number}" for number in range(6)]
POD = {"metadata": {"labels": {"app": "cart"}}, "spec": {"containers": [{"name": "app"}]}}


def grant(world, kind="HTTPRoute"):
    asker = {"group": GATEWAY_API.partition("/")[0], "kind": kind, "namespace": "default"}
    spec = {"from": [asker], "to": [{"group": "", "kind": "Service"}]}
    world.apply("ReferenceGrant", "grant", namespace="pay", spec=spec)


def cart_on(world, port):
    world.apply("Service", "cart", "v1", spec={"ports": [{"port": port}], "selector": {"app": "cart"}})


def open_shops(world, names=NAMES):
    cart, till = world.backend("cart"), world.backend("till", "pay")
    cart_on(world, 80)
    grant(world)
    for name in names:
        rules = [rule("/", "cart"), rule("/pay", ref("till", namespace="pay"))]
        spec = {"parentRefs": [{"name": "town", "sectionName": "http"}], "rules": rules}
        world.apply("HTTPRoute", name, spec=spec | {"hostnames": [f"{name}.example.com"]})
    return [({cart}, {till}, True)] * len(names)


def served(world, names=NAMES):
    return [
        (
            world.reached(name),
            world.reached(name, "/pay"),
            bool(world.cluster.get("DNSEndpoint", f"{name}-dns")),
        )
        for name in names
    ]


def reclass(world, name):
    world.cluster.patch("GatewayClass", "lattice", {"spec": {"controllerName": name}})


MISTAKES = {
    "a listener is renamed": (lambda w: w.gateway(HTTP | {"name": "htpp"}), lambda w: w.gateway(HTTP)),
    "its protocol changes": (lambda w: w.gateway(HTTP | {"protocol": "HTTPS"}), lambda w: w.gateway(HTTP)),
    "its hostname changes": (
        lambda w: w.gateway(HTTP | {"hostname": "*.example.org"}),
        lambda w: w.gateway(HTTP),
    ),
    "the class changes hands": (
        lambda w: reclass(w, "other"),
        lambda w: reclass(w, AT + "gateway-api-controller"),
    ),
    "a grant names another kind": (lambda w: grant(w, "GRPCRoute"), grant),
    "a Service's port changes": (lambda w: cart_on(w, 81), lambda w: cart_on(w, 80)),
    "the Gateway turns standalone": (
        lambda w: w.apply("Gateway", "town", notes={"standalone": "true"}),
        lambda w: w.apply("Gateway", "town", notes={"standalone": "false"}),
    ),
}


@table(("mistake", "mend"), MISTAKES)
def test_the_brake_holds_one_cause_under_six_routes_and_mending_it_is_free(world, mistake, mend):
    before = open_shops(world)
    world.start()
    mistake(world)
    assert (world.run(60), served(world)) == ([], before)
    assert {(name, "BrakeEngaged") for name in NAMES} <= world.problems()
    mend(world)
    assert (world.run(30), served(world), world.problems()) == ([], before, set())
    assert STILL_SERVING not in world.cluster.get("HTTPRoute", "shop0")["metadata"]["annotations"]


@pytest.mark.parametrize("grpc", [1, 3, 5])
def test_the_brake_counts_routes_of_every_kind_before_the_first_is_taken_out(world, grpc):
    world.gateway(HTTP, HTTPS)
    world.backend("cart")
    for number, name in enumerate(NAMES):
        kind = "GRPCRoute" if number < grpc else "HTTPRoute"
        world.route(name, {"backendRefs": [ref("cart")]}, kind=kind)
    world.start(route_workers=1)
    cart_on(world, 81)
    assert world.run(60) == []
    assert {(name, "BrakeEngaged") for name in NAMES} <= world.problems()


def test_a_rollout_goes_on_behind_the_brake_and_the_removals_go_when_it_ends(world):
    open_shops(world)
    world.start(brake_hold=600)
    world.gateway(HTTP | {"name": "htpp"})
    world.run(10)
    with pytest.MonkeyPatch.context() as standby:
        standby.setattr(world.service.inventory.groups, "_by_label", {})
        assert world.admit(POD).patch
    world.endpoints("cart", world.pod("cart-2", "10.9.0.2", gated=True))
    world.run(15)
    assert (world.reached("shop0"), world.gate("cart-2")) == ({"10.9.0.2:8080"}, "Healthy")
    world.run(620)
    assert (served(world), world.groups()) == ([(404, 404, False)] * 6, [])
    assert world.problems() == {(name, "RouteNotAccepted") for name in NAMES}
    assert not world.admit(POD).patch


def test_five_routes_a_deleted_service_and_deleted_routes_are_not_held(world):
    open_shops(world)
    world.start()
    world.cluster.delete("Service", "cart")
    world.run(2)
    assert [world.reached(name) for name in NAMES] == [404] * 6
    assert world.problems() == {(name, "InvalidBackend") for name in NAMES}
    world.cluster.delete("HTTPRoute", NAMES[5])
    grant(world, "GRPCRoute")
    world.run(4)
    assert [world.reached(name, "/pay") for name in NAMES] == [404] * 6


@pytest.mark.parametrize("kind", ["Gateway", "Service", "ReferenceGrant", "TargetGroupPolicy"])
@pytest.mark.parametrize("is_served", [True, False])
def test_nothing_is_removed_for_an_object_that_is_late_or_whose_kind_is_not_served(world, kind, is_served):
    before = open_shops(world, ["shop"])
    world.policy("TargetGroupPolicy", "secure", "Service/cart", protocol="HTTPS")
    world.policy("TargetGroupPolicy", "up", "Service/till", "pay", healthCheck={"path": "/up"})
    world.start()

    def receiving():
        shares = (share for path in ("/", "/pay") for share in world.lattice.route("shop-default", path=path))
        return [
            (share.group, str(world.lattice.one("targetgroup", id=share.group)["config"]))
            for share in shares
            if share.weight
        ]

    groups, world.cluster.late = receiving(), {kind}
    world.start(0)
    for store in world.cluster.stores:
        if store.resource.kind == kind and not is_served:
            store.state = State.NOT_SERVED
    world.run(90)
    assert (served(world, ["shop"]), receiving()) == (before, groups)


DOCUMENT = json.dumps({"Statement": [{"Effect": "Allow", "Principal": {"AWS": "1"}, "Action": "*"}]})


@pytest.mark.parametrize("first", ["route", "policy", "policy, and the route's deletion is late"])
@pytest.mark.parametrize("target", ["HTTPRoute/shop", "Gateway/town"])
def test_auth_outlives_what_it_guards(world, target, first):
    open_shops(world, ["shop"])
    world.policy("IAMAuthPolicy", "callers", target, policy=DOCUMENT)
    world.start()
    world.lattice.delay = 20
    guard = "service" if "Route" in target else "servicenetwork"
    seen = world.lattice.record(
        lambda: bool(world.lattice.all(guard, authType="NONE") and world.lattice.all("service"))
    )
    world.cluster.late = {"HTTPRoute"} if "late" in first and "Route" in target else set()
    steps = [[("HTTPRoute", "shop"), ("Gateway", "town")], [("IAMAuthPolicy", "callers")]]
    for step in steps if first == "route" else reversed(steps):
        for kind, name in step:
            world.cluster.delete(kind, name)
        world.run(2)
    world.run(180)
    assert not any(is_open for _, is_open in seen)
    assert (world.cluster.get("IAMAuthPolicy", "callers"), world.lattice.all("service")) == (None, [])


def test_a_policy_that_is_deleted_alone_opens_its_service(world):
    open_shops(world, ["shop"])
    world.policy("IAMAuthPolicy", "callers", "HTTPRoute/shop", policy=DOCUMENT)
    world.start()
    world.cluster.delete("IAMAuthPolicy", "callers")
    assert world.run(15) == ["UpdateService", "DeleteAuthPolicy"]


@pytest.mark.parametrize("kind", ["service", "targetgroup", SERVICE_LINK])
def test_what_keeps_failing_to_create_is_reported_and_tried_less_and_less_often(world, kind):
    cart, attempts = world.backend("cart"), []
    world.route("shop", rule("/", "cart"))
    world.lattice.delay, world.lattice.conflicts = 1, True
    world.lattice.create_fails = lambda resource: resource["kind"] == kind and not attempts.append(1)
    world.start(600)
    assert 4 <= len(attempts) <= 9
    assert world.conditions("shop")["Programmed"] == "AwsRefused"
    assert ("shop", "AwsFailed") in world.problems()
    world.lattice.create_fails = lambda resource: False
    world.run(400)
    assert (world.reached(), world.problems(), "Programmed" in world.conditions("shop")) == (
        {cart},
        set(),
        False,
    )


def test_edits_go_on_while_acm_the_tagging_api_and_dns_endpoints_fail(world):
    world.gateway(HTTP, HTTPS | {"tls": {"mode": "Terminate"}})
    names = {"DomainName": "*.example.com", "Status": "ISSUED", "KeyAlgorithm": "RSA_2048"}
    world.lattice.certificates.append(
        {"CertificateArn": "arn:aws:acm:us-west-2:123456789012:certificate/a"} | names
    )
    cart, menu = world.backend("cart"), world.backend("menu")
    world.route("shop", rule("/", "cart"), hostnames=["shop.example.com"])
    world.start()
    world.account.hung = {"acm", "resourcegroupstaggingapi"}
    world.start(0)
    world.service.cache.dns.state = State.STALE
    world.route("shop", rule("/", "menu"), hostnames=["shop.example.com"])
    world.route("new", rule("/", "cart"), hostnames=["new.example.com"])
    world.run(10)
    assert (world.reached(), world.reached("new")) == ({menu}, 404)
    world.run(70)
    assert {reason for _, reason in world.problems()} == {"CertificatesUnreadable", "DnsEndpointsUnreadable"}
    world.account.hung = set()
    world.run(3)
    assert (world.reached("new"), world.cluster.get("DNSEndpoint", "new-dns")) == ({cart}, None)
    world.service.cache.dns.state = State.SYNCED
    world.manager.runtime.notify()
    world.run(1)
    assert (bool(world.cluster.get("DNSEndpoint", "new-dns")), world.problems()) == (True, set())


def test_a_denied_read_is_a_problem_of_each_kind_that_meets_it(world):
    def deny(call):
        raise Refusal("AccessDenied")

    open_shops(world, ["shop"])
    world.apply("ServiceExport", "export", LATTICE_API, notes={"federation": "amazon-vpc-lattice"})
    world.apply("ServiceNetwork", "network", LATTICE_API)
    world.policy("IAMAuthPolicy", "callers", "HTTPRoute/shop", policy=DOCUMENT)
    world.policy("VpcAssociationPolicy", "vpc", "Gateway/town")
    world.lattice.before = deny
    world.start(90)
    assert {"shop", "town", "export", "network", "callers", "vpc"} <= {name for name, _ in world.problems()}


def test_a_route_with_ten_rules_is_deleted_in_eleven_calls(world):
    world.backend("cart")
    world.route("shop", *(rule(f"/{number}", "cart") for number in range(10)))
    world.start(95)
    mark = len(world.lattice.log)
    world.cluster.delete("HTTPRoute", "shop")
    world.run(20)
    calls = [call.operation for call in world.lattice.log[mark:]]
    calls.remove("ListServiceNetworks")  # the Gateway's, and shared by the whole account
    assert len(calls) == 11, calls
    assert (world.cluster.get("HTTPRoute", "shop"), len(world.lattice.all())) == (None, 1)


def test_a_pod_that_names_its_route_is_gated_before_the_route_exists_and_released_if_none_comes(world):
    world.start(drain_delay=15)
    assert world.admit(POD).patch == []
    for where in ("labels", "annotations"):
        answer = world.admit(POD | {"metadata": {where: {"netsteady.io/routes": "shop"}}})
        values = [step["value"] for step in answer.patch]
        assert values == [[{"conditionType": GATE}], {"preStop": {"sleep": {"seconds": 15}}}, 45]
    answer = world.admit(POD | {"metadata": {"annotations": {"netsteady.io/routes": "My Shop"}}})
    assert (answer.patch, "'My Shop'" in answer.warnings[0]) == ([], True)

    world.backend("cart")
    world.endpoints("cart", world.pod("cart-1", "10.9.0.1", gated=True))
    world.run(55)
    assert world.gate("cart-1") is None
    world.run(20)
    assert (world.gate("cart-1"), world.problems()) == ("Released", set())


@pytest.mark.parametrize(("standby", "reason"), [("true", "Standby"), ("", "Unused")])
def test_gates_open_behind_an_export_that_nothing_imports_only_if_it_says_so(world, standby, reason):
    world.backend("cart")
    world.endpoints("cart", world.pod("cart-1", "10.9.0.1", gated=True))
    notes = {AT + "federation": "amazon-vpc-lattice", "netsteady.io/standby": standby}
    world.apply("ServiceExport", "cart", LATTICE_API, metadata={"annotations": notes})
    world.start()
    assert world.gate("cart-1") == reason


def test_a_label_on_a_namespace_costs_no_call_unless_it_changes_what_is_admitted(world):
    selector = {"from": "Selector", "selector": {"matchLabels": {"team": "shop"}}}
    world.cluster.patch(
        "Gateway", "town", {"spec": {"listeners": [HTTP | {"allowedRoutes": {"namespaces": selector}}]}}
    )
    cart = world.backend("cart")
    world.route("shop", rule("/", "cart"))
    world.start(100)
    world.cluster.patch("Namespace", "default", {"metadata": {"labels": {"team": "shop"}}})
    world.run(100)
    assert world.reached() == {cart}
    calls = len(world.account.calls)
    world.cluster.patch("Namespace", "default", {"metadata": {"labels": {"cost-centre": "7"}}})
    world.run(5)
    assert {call.operation for call in world.account.calls[calls:]} <= {
        "ListServices",
        "ListTargetGroups",
        "ListServiceNetworks",
    }
