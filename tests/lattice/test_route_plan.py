"""From the wanted and the live model to a route's AWS writes."""

from dataclasses import replace

import pytest

from netsteady.model.objects import LifecycleMeta
from netsteady.plan import Ref
from netsteady_lattice import model
from netsteady_lattice.plan.matches import NOT_FOUND, Action
from netsteady_lattice.plan.observed import Certificate, Target
from netsteady_lattice.plan.route import plan_route

from .cases import (
    AT,
    CART,
    HTTP,
    HTTPS,
    JOIN,
    LEAVE,
    POD,
    QUOTA,
    SHOP,
    TLS,
    TOWN,
    UNUSED,
    US,
    VILLAGE,
    action_of,
    actions,
    aws_writes,
    forward,
    gateway,
    group,
    group_policy,
    link,
    listener,
    needs,
    observed_service,
    only,
    ref,
    reported,
    route,
    rule,
    service,
    serving,
    snapshot,
    table,
)


def test_a_new_route_is_built_from_the_group_outwards_behind_its_finalizer():
    plan = plan_route(snapshot(route(rule("/", "cart"), meta={"finalizers": []}), endpoints={POD}))
    built = ["CreateTargetGroup", "RegisterTargets", "CreateService", "CreateListener", "CreateRule"]
    assert actions(plan) == [*built, f"later {JOIN}"]
    assert needs(plan, only(plan, JOIN)) == {"AddFinalizer", *built}
    assert "RegisterTargets" in needs(plan, only(plan, "CreateRule"))
    assert all("AddFinalizer" in needs(plan, write) for write in aws_writes(plan))
    creates = [write.call.params for write in aws_writes(plan) if write.action.startswith("Create")]
    assert [params["tags"][AT + "ManagedBy"] for params in creates] == ["123456789012/east/vpc-east"] * 5
    assert [params["tags"] for params in creates[:2]] == [
        group("cart").tags,
        observed_service({"Matching": "gateway-api"}).tags,
    ]
    assert creates[0]["config"] == {
        "port": 80,
        "protocol": "HTTP",
        "protocolVersion": "HTTP1",
        "ipAddressType": "IPV4",
        "vpcIdentifier": "vpc-east",
        "healthCheck": group("cart").health,
    }
    assert creates[2]["defaultAction"] == {"fixedResponse": {"statusCode": 404}}
    assert [params["name"] for params in creates[1:4]] == [
        "shop-default",
        "shop-default-80-http",
        "k8s-1800000000-rule-1",
    ]


def test_a_new_service_gets_its_domain_its_certificate_and_closed_doors_if_a_policy_is_coming():
    secure = gateway(HTTPS | {"tls": {}})
    found = [Certificate("arn:cert", ("a.x",), 1)]
    policy = LifecycleMeta(name="callers", finalizers=(model.FINALIZERS["IAMAuthPolicy"],))
    plan = plan_route(snapshot(route(hostnames=["a.x"]), secure, certificates=found, auth_policy=policy))
    assert actions(plan)[0] == "CreateService"
    params = only(plan, "CreateService").call.params
    assert (params["customDomainName"], params["certificateArn"], params["authType"]) == (
        "a.x",
        "arn:cert",
        "AWS_IAM",
    )


def test_a_service_is_not_created_closed_until_its_auth_policy_has_the_finalizer_that_would_open_it():
    plan = plan_route(snapshot(SHOP, auth_policy=LifecycleMeta(name="callers")))
    assert actions(plan)[:3] == ["CreateTargetGroup", "later CreateService", "later CreateListener"]


def test_a_settled_route_costs_nothing():
    plan = plan_route(reported(serving()))
    assert (plan.writes, plan.events, plan.recheck_after, plan.remedies) == ((), (), None, ())
    assert "Requests for /* go to Service/default/cart (weight 1)." in plan.explanation


def with_certificate(arn):
    return gateway(HTTP | {"protocol": "HTTPS", "tls": {"options": {AT + "certificate-arn": arn}}})


SECURE = [listener(("/", forward("cart")), protocol="HTTPS")]
OURS = {"arn:snsa-village": US.tags}
DIFFERENCES = {
    "an inherited group is used as it is": (serving(groups=[group("cart", tags={"ServicePort": None})]), []),
    "defaults that AWS leaves out are no difference": (
        serving(groups=[group("cart", health={"enabled": True})]),
        [],
    ),
    "a health check is updated in place": (
        serving(policies={CART: group_policy(path="/up")}),
        ["UpdateTargetGroup"],
    ),
    "another protocol takes a new group": (
        serving(policies={CART: group_policy("HTTPS")}),
        ["CreateTargetGroup", "UpdateRule", "DeleteTargetGroup"],
    ),
    "of duplicate groups the one in use stays": (
        serving(groups=[group("cart", "tg-older", created=-1, **UNUSED), group("cart")]),
        ["DeleteTargetGroup"],
    ),
    "a group that failed goes before its replacement comes": (
        serving(
            groups=[group("cart", status="CREATE_FAILED", **UNUSED)], listeners=[listener(("/", NOT_FOUND))]
        ),
        ["later CreateTargetGroup", "later UpdateRule", "DeleteTargetGroup"],
    ),
    "a rule waits for a group in progress": (
        serving(groups=[group("cart", status="CREATE_IN_PROGRESS")], listeners=[listener(("/", NOT_FOUND))]),
        ["later UpdateRule"],
    ),
    "a group that another service uses is left whole": (
        serving(
            groups=[group("cart"), group("old", users={"arn:other"})], registered={"tg-old": {POD: "HEALTHY"}}
        ),
        [],
    ),
    "a group is not deleted while targets drain": (
        serving(groups=[group("cart"), group("old", **UNUSED)], registered={"tg-old": {POD: "DRAINING"}}),
        ["later DeleteTargetGroup"],
    ),
    "a rule made by hand goes": (
        serving(listeners=[listener(("/mine", forward("cart")), ("/", forward("cart")))]),
        ["DeleteRule"],
    ),
    "a default action that was set by hand stays": (
        serving(listeners=[listener(("/", forward("cart")), default=forward("cart"))]),
        [],
    ),
    "a new port comes before the old one goes": (
        serving(SHOP, gateway(HTTPS)),
        ["CreateListener", "CreateRule", "DeleteListener"],
    ),
    "a new protocol must free its port first": (
        serving(SHOP, gateway(HTTP | {"protocol": "HTTPS"})),
        ["DeleteListener", "CreateListener", "CreateRule"],
    ),
    "at the listener quota the old one goes first": (
        serving(
            SHOP, gateway(HTTPS), refusals={("CreateListener", "shop-default:443"): replace(QUOTA, due=True)}
        ),
        ["DeleteListener", "CreateListener", "CreateRule"],
    ),
    "a certificate is updated in place": (
        serving(
            SHOP, with_certificate("b"), listeners=SECURE, services=[observed_service(custom_domain="a.x")]
        ),
        ["UpdateService"],
    ),
    "with no domain it needs none": (serving(SHOP, with_certificate("b"), listeners=SECURE), []),
    "a certificate is never removed": (serving(services=[observed_service(certificate="a")]), []),
    "our association elsewhere goes": (serving(links=[link(), link(VILLAGE)], part_tags=OURS), [LEAVE]),
    "somebody else's stays": (
        serving(links=[link(), link(VILLAGE)], part_tags={"arn:snsa-village": None}),
        [],
    ),
    "the old network is left once the new is joined": (
        serving(links=[link(VILLAGE)], part_tags=OURS),
        [JOIN, f"later {LEAVE}"],
    ),
    "a network that lists lack keeps its association": (
        serving(networks={"town": []}, part_tags={"arn:snsa-town": US.tags}),
        [],
    ),
    "a missing network holds up nothing else": (
        serving(networks={"town": []}, links=[], listeners=[]),
        ["CreateListener", "CreateRule", f"later {JOIN}"],
    ),
    "two networks of one name are not guessed at": (
        serving(networks={"town": [TOWN, VILLAGE]}, links=[]),
        [f"later {JOIN}"],
    ),
    "a failed association is deleted, to be made again": (
        serving(links=[link(status="CREATE_FAILED")]),
        [LEAVE],
    ),
    "a failed service is deleted, to be made again": (
        serving(services=[observed_service(status="CREATE_FAILED")], listeners=[], links=[]),
        ["DeleteService"],
    ),
    "a service in progress is waited for": (
        serving(services=[observed_service(status="CREATE_IN_PROGRESS")], listeners=[]),
        ["later CreateListener", "later CreateRule"],
    ),
    "a route that is no longer accepted keeps only its service": (
        serving(SHOP, gateway(TLS), part_tags={"arn:snsa-town": US.tags}),
        ["DeleteListener", LEAVE, "DeleteTargetGroup"],
    ),
    "a spec that cannot be read changes nothing": (serving(route({"backendRefs": "cart"})), []),
    "nor does a missing certificate": (
        serving(
            route(hostnames=["a.x"]),
            gateway(HTTPS | {"tls": {}}),
            services=[observed_service(custom_domain="a.x")],
        ),
        [],
    ),
}


@table(("found", "expected"), DIFFERENCES)
def test_only_the_difference_is_written(found, expected):
    plan = plan_route(found)
    assert actions(plan) == expected
    if any(action.startswith("later") for action in expected):
        assert plan.recheck_after == found.poll


def test_a_route_that_was_never_accepted_gets_only_a_status():
    plan = plan_route(snapshot(route(rule("/", "cart"), meta={"finalizers": []}), gateway(TLS)))
    assert [write.action for write in plan.writes] == ["UpdateStatus"]


@pytest.mark.parametrize("status", [404, 500])
def test_a_deleted_services_rule_answers_by_itself_and_then_its_group_is_emptied(status):
    registered = {"tg-cart": {POD: "HEALTHY"}}
    plan = plan_route(serving(route(rule("/", "gone")), registered=registered, invalid_status=status))
    assert actions(plan) == ["UpdateRule", "DeregisterTargets", "later DeleteTargetGroup"]
    assert action_of(plan, "UpdateRule") == Action(status=status)
    assert needs(plan, only(plan, "DeregisterTargets")) == {"UpdateRule"}
    assert f"Requests for /* get a {status}: Service/default/gone does not exist." in plan.explanation


WEIGHTS = {
    "valid siblings keep their weights": ([("cart", 3), ("gone", 7)], forward(cart=3)),
    "zero stays": ([("cart", 0), ("menu", 1)], forward(cart=0, menu=1)),
    "all zero is a 404": ([("cart", 0), ("gone", 5)], NOT_FOUND),
    "none at all is a 404": ([], NOT_FOUND),
    "references to one group add up": ([("cart", 2), ("cart", 3)], forward(cart=5)),
    "large ones are scaled, rounding up": ([("cart", 1), ("menu", 1_000_000)], forward(cart=1, menu=999)),
}


@table(("weights", "expected"), WEIGHTS)
def test_weights(weights, expected):
    subject = route(rule("/", *(ref(name, weight=weight) for name, weight in weights)))
    assert (
        action_of(plan_route(serving(subject, groups=[group("cart"), group("menu")])), "UpdateRule")
        == expected
    )


def test_an_inherited_group_stands_for_the_first_port_that_has_no_group_of_its_own():
    subject = route(*(rule(f"/{port}", ref("cart", port=port)) for port in (80, 90, 91)))
    groups = [group("cart", "tg-inherited", {"ServicePort": None}), group("cart")]
    cart = service("cart", [{"port": port} for port in (80, 90, 91)])
    plan = plan_route(serving(subject, cart, groups=groups, listeners=[listener()]))
    rules = [write.call.params["action"] for write in plan.writes if write.action == "CreateRule"]
    new = Ref(only(plan, "CreateTargetGroup").id, ("id",))
    assert [r["forward"]["targetGroups"][0]["targetGroupIdentifier"] for r in rules] == [
        "tg-cart",
        "tg-inherited",
        new,
    ]


def test_a_group_left_empty_by_a_crash_is_filled_before_it_gets_traffic_100_targets_at_a_time():
    pods = {Target(f"10.0.0.{n}", 8080) for n in range(150)}
    observed = {POD: "UNUSED", Target("10.0.0.2", 8080): "DRAINING", Target("10.9.9.9", 8080): "UNUSED"}
    plan = plan_route(
        serving(
            groups=[group("cart", **UNUSED)],
            registered={"tg-cart": observed},
            endpoints=pods,
            listeners=[listener()],
        )
    )
    assert actions(plan) == ["RegisterTargets", "RegisterTargets", "DeregisterTargets", "CreateRule"]
    assert [len(write.call.params["targets"]) for write in plan.writes[:3]] == [100, 49, 1]
    assert needs(plan, only(plan, "CreateRule")) == {"RegisterTargets"}


def test_a_tls_listener_forwards_by_default_and_exists_only_while_it_can():
    def plan(backend, **observed):
        subject = route(rule([], backend), kind="TLSRoute", hostnames=["a.x"])
        return plan_route(
            serving(subject, gateway(TLS), services=[observed_service({"RouteType": "tls"})], **observed)
        )

    groups = [group("cart", protocol="TCP", health={})]
    observed = [listener(port=443, protocol="TLS_PASSTHROUGH", default=forward("cart"))]
    assert actions(plan("cart", groups=groups, listeners=[])) == ["CreateListener"]
    assert actions(plan("cart", groups=groups, listeners=observed)) == []
    assert actions(plan("menu", groups=groups, listeners=observed))[1:] == [
        "UpdateListener",
        "DeleteTargetGroup",
    ]
    assert actions(plan("gone", groups=groups, listeners=observed)) == ["DeleteListener", "DeleteTargetGroup"]
