"""What a route does while AWS refuses a write, at a quota or otherwise."""

from dataclasses import replace

from netsteady.plan.refusals import Refusal
from netsteady_lattice.plan.matches import NOT_FOUND
from netsteady_lattice.plan.route import plan_route

from .cases import (
    CART,
    QUOTA,
    actions,
    forward,
    group_policy,
    listener,
    only,
    ref,
    route,
    rule,
    serving,
)


def test_a_refused_group_holds_up_no_other_rule_and_its_requests_do_not_fall_through():
    found = serving(route(rule("/menu", "menu"), rule("/", "cart")), listeners=[listener()])
    name = only(plan_route(found), "CreateTargetGroup").target
    plan = plan_route(replace(found, refusals={("CreateTargetGroup", name): QUOTA}))
    assert actions(plan) == ["later CreateTargetGroup", "CreateRule", "CreateRule", "later UpdateRule"]
    assert plan.writes[1].call.params["action"] == {"fixedResponse": {"statusCode": 500}}


def test_a_refused_groups_share_goes_to_nobody_and_its_requests_stay_where_they_are():
    found = serving(route(rule("/menu", ref("menu", weight=99), "cart"), rule("/", "cart")))
    name = only(plan_route(found), "CreateTargetGroup").target
    plan = plan_route(replace(found, refusals={("CreateTargetGroup", name): QUOTA}))
    assert "CreateRule" not in actions(plan)


def test_a_refused_replacement_leaves_the_old_group_serving():
    found = serving(policies={CART: group_policy("HTTPS")})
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


def test_the_plan_says_when_leaving_no_gap_takes_more_rules_than_the_default_quota():
    observed = [listener(*((f"/{n:02}", forward("cart")) for n in range(10)))]
    plan = plan_route(serving(route(*(rule(f"/{n:02}", "cart") for n in range(1, 11))), listeners=observed))
    assert actions(plan) == ["CreateRule", "DeleteRule"]
    assert any("holds 11 rules for a moment" in sentence for sentence in plan.explanation)


def test_a_refused_rule_holds_up_no_other():
    refusals = {("CreateRule", "shop-default:80 /a*"): Refusal("ValidationException", "no", due=False)}
    plan = plan_route(
        serving(route(rule("/a", "cart"), rule("/b", "cart")), listeners=[listener()], refusals=refusals)
    )
    assert actions(plan) == ["CreateRule", "later CreateRule"]
    assert (plan.writes[0].target, plan.note.state) == ("shop-default:80 /b*", "degraded")
