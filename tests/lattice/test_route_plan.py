"""From the wanted and the live model to a route's AWS writes."""

from dataclasses import replace

import pytest

from netsteady.keys import Key
from netsteady.kube.model import LifecycleMeta
from netsteady.plan import Ref
from netsteady_lattice import model
from netsteady_lattice.plan.claim import Claim
from netsteady_lattice.plan.live import Certificate, Network, Target
from netsteady_lattice.plan.matches import NOT_FOUND, Action
from netsteady_lattice.plan.route import plan_route
from netsteady_lattice.plan.script import Refusal
from netsteady_lattice.plan.specs import GroupPolicy

from .cases import (
    AT,
    HTTP,
    HTTPS,
    TLS,
    TOWN,
    US,
    WEST,
    actions,
    at,
    aws_writes,
    conditions,
    decoded,
    exported,
    forward,
    gateway,
    group,
    link,
    listener,
    live_service,
    needs,
    only,
    ref,
    reported,
    route,
    rule,
    serving,
    snapshot,
)

CART, POD = Key("Service", "default", "cart"), Target("10.0.0.1", 8080)
JOIN, LEAVE = "CreateServiceNetworkServiceAssociation", "DeleteServiceNetworkServiceAssociation"
VILLAGE = Network("sn-village", "arn:sn-village", "village")
QUOTA = Refusal("ServiceQuotaExceededException", "too many", due=False)
UNUSED = {"users": frozenset()}
SHOP = route(rule("/", "cart"))


def table(names, cases):
    return pytest.mark.parametrize(names, cases.values(), ids=list(cases))


def action_of(plan, operation):
    return Action.from_api(only(plan, operation).call.params["action"])


def test_a_new_route_is_built_from_the_group_outwards_behind_its_finalizer():
    plan = plan_route(snapshot(route(rule("/", "cart"), meta={"finalizers": []}), endpoints={POD}))
    built = ["CreateTargetGroup", "RegisterTargets", "CreateService", "CreateListener", "CreateRule"]
    assert actions(plan) == [*built, JOIN]
    assert needs(plan, only(plan, JOIN)) == {"AddFinalizer", *built}
    assert "RegisterTargets" in needs(plan, only(plan, "CreateRule"))
    assert all("AddFinalizer" in needs(plan, write) for write in aws_writes(plan))
    creates = [write.call.params for write in aws_writes(plan) if write.action.startswith("Create")]
    assert [params["tags"][AT + "ManagedBy"] for params in creates] == ["123456789012/east/vpc-east"] * 5
    assert [params["tags"] for params in creates[:2]] == [group("cart").tags, live_service().tags]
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
        serving(policies={CART: GroupPolicy(health={"path": "/up"})}),
        ["UpdateTargetGroup"],
    ),
    "another protocol takes a new group": (
        serving(policies={CART: GroupPolicy("HTTPS")}),
        ["CreateTargetGroup", "UpdateRule", "DeleteTargetGroup"],
    ),
    "of duplicate groups the one in use stays": (
        serving(groups=[group("cart", "tg-older", created=-1, **UNUSED), group("cart")]),
        ["DeleteTargetGroup"],
    ),
    "a group that failed is replaced": (
        serving(
            groups=[group("cart", status="CREATE_FAILED", **UNUSED)], listeners=[listener(("/", NOT_FOUND))]
        ),
        ["CreateTargetGroup", "UpdateRule", "DeleteTargetGroup"],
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
    "the default action returns to 404": (
        serving(listeners=[listener(("/", forward("cart")), default=forward("cart"))]),
        ["UpdateListener"],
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
        serving(SHOP, with_certificate("b"), listeners=SECURE),
        ["UpdateService"],
    ),
    "a certificate is never removed": (serving(services=[live_service(certificate="a")]), []),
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
        serving(services=[live_service(status="CREATE_FAILED")], listeners=[], links=[]),
        ["DeleteService"],
    ),
    "a service in progress is waited for": (
        serving(services=[live_service(status="CREATE_IN_PROGRESS")], listeners=[]),
        ["later CreateListener", "later CreateRule"],
    ),
    "a route that is no longer accepted keeps only its service": (
        serving(SHOP, gateway(TLS), part_tags={"arn:snsa-town": US.tags}),
        ["DeleteListener", LEAVE, "DeleteTargetGroup"],
    ),
    "a spec that cannot be read changes nothing": (serving(route({"backendRefs": "cart"})), []),
    "nor does a missing certificate": (serving(route(hostnames=["a.x"]), gateway(HTTPS | {"tls": {}})), []),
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
    plan = plan_route(serving(subject, groups=groups, listeners=[listener()]))
    rules = [write.call.params["action"] for write in plan.writes if write.action == "CreateRule"]
    new = Ref(only(plan, "CreateTargetGroup").id, ("id",))
    assert [r["forward"]["targetGroups"][0]["targetGroupIdentifier"] for r in rules] == [
        "tg-cart",
        "tg-inherited",
        new,
    ]


def test_a_group_left_empty_by_a_crash_is_filled_before_it_gets_traffic_100_targets_at_a_time():
    pods = {Target(f"10.0.0.{n}", 8080) for n in range(150)}
    live = {POD: "UNUSED", Target("10.0.0.2", 8080): "DRAINING", Target("10.9.9.9", 8080): "UNUSED"}
    plan = plan_route(
        serving(
            groups=[group("cart", **UNUSED)],
            registered={"tg-cart": live},
            endpoints=pods,
            listeners=[listener()],
        )
    )
    assert actions(plan) == ["RegisterTargets", "RegisterTargets", "DeregisterTargets", "CreateRule"]
    assert [len(write.call.params["targets"]) for write in plan.writes[:3]] == [100, 49, 1]
    assert needs(plan, only(plan, "CreateRule")) == {"RegisterTargets"}


def test_a_tls_listener_forwards_by_default_and_exists_only_while_it_can():
    def plan(backend, **live):
        subject = route(rule([], backend), kind="TLSRoute", hostnames=["a.x"])
        return plan_route(
            serving(subject, gateway(TLS), services=[live_service({"RouteType": "tls"})], **live)
        )

    groups = [group("cart", protocol="TCP", health={})]
    live = [listener(port=443, protocol="TLS_PASSTHROUGH", default=forward("cart"))]
    assert actions(plan("cart", groups=groups, listeners=[])) == ["CreateListener"]
    assert actions(plan("cart", groups=groups, listeners=live)) == []
    assert actions(plan("menu", groups=groups, listeners=live))[1:] == ["UpdateListener", "DeleteTargetGroup"]
    assert actions(plan("gone", groups=groups, listeners=live)) == ["DeleteListener", "DeleteTargetGroup"]


def test_a_refused_group_holds_up_no_other_rule_and_its_requests_do_not_fall_through():
    found = serving(route(rule("/menu", "menu"), rule("/", "cart")), listeners=[listener()])
    name = only(plan_route(found), "CreateTargetGroup").target
    plan = plan_route(replace(found, refusals={("CreateTargetGroup", name): QUOTA}))
    assert actions(plan) == ["later CreateTargetGroup", "CreateRule", "CreateRule", "later UpdateRule"]
    assert plan.writes[1].call.params["action"] == NOT_FOUND.to_api()


def test_a_refused_replacement_leaves_the_old_group_serving():
    found = serving(policies={CART: GroupPolicy("HTTPS")})
    name = only(plan_route(found), "CreateTargetGroup").target
    plan = plan_route(replace(found, refusals={("CreateTargetGroup", name): QUOTA}))
    assert all(action.startswith("later") for action in actions(plan))


def test_a_rule_beyond_the_quota_holds_up_no_other():
    found = serving(
        route(rule("/new", "cart"), rule("/", "gone")),
        refusals={("CreateRule", "shop-default:80 /new*"): QUOTA},
    )
    plan = plan_route(found)
    assert actions(plan) == ["UpdateRule", "UpdateRule", "later CreateRule"]
    assert plan.writes[0].call.params["action"] == NOT_FOUND.to_api()


def test_at_the_rule_quota_a_leftover_is_reused_and_the_plan_owns_up_to_a_gap():
    plan = plan_route(
        serving(
            route(rule("/new", "cart"), rule("/", "gone")),
            listeners=[listener(("/old", forward("cart", "menu")), ("/", forward("cart")))],
            refusals={("CreateRule", "shop-default:80 /new*"): QUOTA},
        )
    )
    assert set(actions(plan)) == {"UpdateRule"}
    assert any("there is a gap" in sentence for sentence in plan.explanation)


NOBODY = {"ManagedBy": None, "RouteName": None, "RouteNamespace": None, "RouteType": None}
CLAIMS = {
    "ours, under an earlier name": (live_service(name="earlier"), {}, []),
    "nobody's is adopted": (live_service(NOBODY), {}, ["TagResource"]),
    "ours without route tags gets them": (
        live_service(NOBODY | {"ManagedBy": US.managed_by}),
        {},
        ["TagResource"],
    ),
    "another cluster's": (live_service({"ManagedBy": WEST}), {}, WEST),
    "the same, with leave to take over": (
        live_service({"ManagedBy": WEST}),
        {"allow-takeover-from": WEST},
        ["TagResource"],
    ),
    "leave to take over from a third": (
        live_service({"ManagedBy": WEST}),
        {"allow-takeover-from": "x/y/z"},
        WEST,
    ),
    "another route's": (live_service({"RouteName": "shop2"}), {}, "route default/shop2"),
    "another kind's": (live_service({"RouteType": "grpc"}), {}, "grpc route"),
    "one whose tags are hidden": (live_service(None), {}, "cannot be read"),
}


@table(("live", "notes", "expected"), CLAIMS)
def test_a_service_is_claimed_by_its_tags_or_the_route_is_conflicted(live, notes, expected):
    plan = plan_route(serving(route(rule("/", "cart"), notes=notes), services=[live]))
    if isinstance(expected, str):
        assert (actions(plan), conditions(plan)["Accepted"][:2]) == ([], ("False", "Conflicted"))
        assert expected in conditions(plan)["Accepted"][2]
    else:
        assert (actions(plan), conditions(plan)["Accepted"][0]) == (expected, "True")


def test_nothing_is_made_for_the_younger_route_of_one_name_or_for_an_illegal_name():
    younger = plan_route(snapshot(SHOP, elder=Key("GRPCRoute", "default", "shop")))
    illegal = plan_route(snapshot(route(rule("/", "cart"), name="svc")))
    assert [conditions(plan)["Accepted"][1] for plan in (younger, illegal)] == [
        "Conflicted",
        "UnsupportedValue",
    ]
    assert actions(younger) == actions(illegal) == []


def test_a_takeover_retags_the_service_first_and_moves_the_rules_to_groups_of_our_own():
    theirs = at(ManagedBy=WEST)
    plan = plan_route(
        serving(
            route(rule("/", "cart"), notes={"allow-takeover-from": WEST}),
            services=[live_service({"ManagedBy": WEST})],
            groups=[],
            part_tags=dict.fromkeys(("arn:listener-80", "arn:rule-1", "arn:snsa-town"), theirs),
        )
    )
    assert actions(plan) == ["CreateTargetGroup", "TagResource", "UpdateRule", *["TagResource"] * 3]
    assert all("TagResource" in needs(plan, write) for write in aws_writes(plan)[2:])
    assert [w.call.params["tags"] for w in plan.writes if w.action == "TagResource"] == [US.tags] * 4


def test_user_tags_reach_everything_of_ours_and_no_foreign_association():
    parts = {"arn:listener-80": {}, "arn:rule-1": {"old": "1", "team": "blue"}, "arn:snsa-town": {}}
    plan = plan_route(serving(route(rule("/", "cart"), notes={"tags": "team=blue"}), part_tags=parts))
    assert [(write.action, write.target) for write in aws_writes(plan)] == [
        ("TagResource", "arn:targetgroup/tg-cart"),
        ("TagResource", "arn:service/svc-shop"),
        ("TagResource", "arn:listener-80"),
        ("UntagResource", "arn:rule-1"),
    ]


FAR = route(rule("/", ref("far", kind="ServiceImport", port=81)))
ARN = "arn:aws:vpc-lattice:us-west-2:123456789012:targetgroup/tg-0123456789abcdefg"
IMPORTS = {
    "the oldest": ({}, [exported("far", "tg-b", created=2), exported("far", "tg-a", created=1)], "tg-a"),
    "before that, the port": ({}, [exported("far", "tg-a"), exported("far", "tg-b", port=81)], "tg-b"),
    "before that, the protocol": (
        {},
        [exported("far", "tg-a", port=81, protocol="TCP"), exported("far", "tg-b")],
        "tg-b",
    ),
    "before that, the one in use": (
        {},
        [exported("far", "tg-a", port=81), exported("far", "tg-used")],
        "tg-used",
    ),
    "narrowed by VPC": (
        {"aws-vpc": "w"},
        [exported("far", "tg-a"), exported("far", "tg-b", vpc="w")],
        "tg-b",
    ),
    "narrowed by cluster": ({"aws-eks-cluster-name": "west"}, [exported("far")], "BackendNotFound"),
    "no export": ({}, [], "BackendNotFound"),
    "one that another service uses": ({}, [exported("far", users={"arn:other"})], "UnsupportedValue"),
    "no group with the ARN": ({"target-group-arn": ARN}, [], "ExternalTargetGroupNotFound"),
}


@table(("notes", "exports", "expected"), IMPORTS)
def test_an_import_picks_an_exported_group_and_never_changes_it(notes, exports, expected):
    imported, live = decoded(model.ServiceImport, "far", notes=notes), [listener(("/", forward(used=5)))]
    plan = plan_route(serving(FAR, imported, exports=exports, groups=[], listeners=live))
    assert actions(plan) == ["UpdateRule"]
    if expected.startswith("tg-"):
        assert action_of(plan, "UpdateRule").groups == {expected}
    else:
        assert (action_of(plan, "UpdateRule"), conditions(plan)["ResolvedRefs"][1]) == (NOT_FOUND, expected)
        assert plan.recheck_after


def test_a_hand_made_service_is_not_adopted_by_name_override_while_an_import_is_missing():
    subject = route(rule("/", ref("far", kind="ServiceImport")), notes={"service-name-override": "legacy"})
    plan = plan_route(serving(subject, services=[live_service(NOBODY, name="legacy")]))
    assert (actions(plan), conditions(plan)["Accepted"][1]) == ([], "Conflicted")


def deleting(since="2027-01-15T07:00:00Z", **live):
    """Its spec is broken and its Gateway no longer accepts it."""
    meta = {"deletionTimestamp": since, "finalizers": ["other", model.FINALIZERS["HTTPRoute"]]}
    return plan_route(serving(route({"matches": 7}, meta=meta), gateway(TLS), **live))


def test_a_deleted_route_is_taken_down_in_order_whatever_its_spec():
    plan = deleting(links=[link(), link(VILLAGE)], registered={"tg-cart": {POD: "HEALTHY"}})
    assert actions(plan) == [
        *(LEAVE, LEAVE, "DeleteListener", "later DeleteService"),
        *("DeregisterTargets", "later DeleteTargetGroup"),
    ]
    assert needs(plan, only(plan, "DeregisterTargets")) == {LEAVE, "DeleteListener"}
    assert only(plan, "RemoveFinalizer").waits_for
    assert actions(deleting(links=[], listeners=[], groups=[])) == ["DeleteService"]


def test_a_deleted_route_loses_only_our_finalizer_once_lists_can_be_believed():
    nothing = {"claim": Claim(), "groups": []}
    write = only(deleting(**nothing), "RemoveFinalizer")
    assert (write.waits_for, write.call.body["metadata"]["finalizers"]) == ("", ["other"])
    assert "lists" in only(deleting("2027-01-15T07:59:55Z", **nothing), "RemoveFinalizer").waits_for


@pytest.mark.parametrize("tags", [NOBODY, {"ManagedBy": WEST}, {"RouteName": "other"}, None])
def test_a_deleted_route_neither_adopts_nor_deletes_a_service_that_is_not_its_own(tags):
    assert actions(deleting(services=[live_service(tags)], groups=[])) == []


OWNERS = {
    "ours": ({}, {}, True),
    "ours from before ManagedBy": ({"ManagedBy": None}, {}, True),
    "another VPC's": ({}, {"vpc": "vpc-west"}, False),
    "another cluster's": ({"ClusterName": "west"}, {}, False),
    "another account's": ({"ManagedBy": "999999999999/east/vpc-east"}, {}, False),
    "of an unknown source": ({"SourceTypeKey": "UDPRoute"}, {}, False),
    "without its Service": ({"ServiceNamespace": None}, {}, False),
    "without its route": ({"RouteName": None}, {}, False),
}


@table(("tags", "fields", "ours"), OWNERS)
def test_whose_a_group_is(tags, fields, ours):
    assert US.owner_of(group("cart", tags=tags, **fields)) == (SHOP.key if ours else None)
