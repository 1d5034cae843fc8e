"""Which service and groups are a route's own: adoption, conflicts, takeover and tags."""

from netsteady.model.keys import Key
from netsteady_lattice.plan.route import plan_route

from .cases import (
    NOBODY,
    SHOP,
    US,
    WEST,
    actions,
    at,
    aws_writes,
    conditions,
    group,
    needs,
    observed_service,
    ref,
    route,
    rule,
    serving,
    snapshot,
    table,
)

CLAIMS = {
    "ours, under an earlier name": (observed_service(name="earlier"), {}, []),
    "one that only shares its name": (observed_service(NOBODY), {}, "somebody else made"),
    "unless the route names it": (
        observed_service(NOBODY),
        {"service-name-override": "shop-default"},
        ["TagResource"],
    ),
    "or had it before": (
        observed_service(NOBODY),
        {"lattice-assigned-domain-name": "shop.lattice.example"},
        ["TagResource"],
    ),
    "ours without route tags gets them": (
        observed_service(NOBODY | {"ManagedBy": US.managed_by}),
        {},
        ["TagResource"],
    ),
    "another cluster's": (observed_service({"ManagedBy": WEST}), {}, WEST),
    "the same, with leave to take over": (
        observed_service({"ManagedBy": WEST}),
        {"allow-takeover-from": WEST},
        ["TagResource"],
    ),
    "leave to take over from a third": (
        observed_service({"ManagedBy": WEST}),
        {"allow-takeover-from": "x/y/z"},
        WEST,
    ),
    "another route's": (observed_service({"RouteName": "shop2"}), {}, "route default/shop2"),
    "another kind's": (observed_service({"RouteType": "grpc"}), {}, "grpc route"),
    "one whose tags are hidden": (observed_service(None), {}, "cannot be read"),
}


@table(("observed", "notes", "expected"), CLAIMS)
def test_a_service_is_claimed_by_its_tags_or_the_route_is_conflicted(observed, notes, expected):
    plan = plan_route(serving(route(rule("/", "cart"), notes=notes), services=[observed]))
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
            services=[observed_service({"ManagedBy": WEST})],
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


def test_a_hand_made_service_is_not_adopted_by_name_override_while_an_import_is_missing():
    subject = route(rule("/", ref("far", kind="ServiceImport")), notes={"service-name-override": "legacy"})
    plan = plan_route(serving(subject, services=[observed_service(NOBODY, name="legacy")]))
    assert (actions(plan), conditions(plan)["Accepted"][1]) == ([], "Conflicted")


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
