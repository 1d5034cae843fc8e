"""Where a request would go, by the live rules and by the wanted ones."""

from dataclasses import replace

from netsteady_lattice.plan.matches import NOT_FOUND, Request
from netsteady_lattice.plan.observed import ObservedRule
from netsteady_lattice.plan.route.views import Views

from .cases import forward, group, listener, prefix, route, rule, serving, table

BETA = prefix("/", method="PUT", headers=[{"name": "X-Beta", "value": "Yes"}])
SHOP = route(rule("/cart", "cart"), rule([BETA], "menu"), rule("/till", "gone"))


def settled():
    found = serving(SHOP, groups=[group("cart"), group("menu")])
    actions = forward("cart"), forward("menu"), NOT_FOUND
    rules = tuple(
        ObservedRule(id=f"rule-{number}", priority=number, match=entry.match, action=actions[entry.index])
        for number, entry in enumerate(found.desired.rules.ordered, 1)
    )
    return replace(found, parts=replace(found.parts, listeners=(replace(listener(), rules=rules),)))


TRACES = {
    "by path": (0, Request("/cart/1"), "(rule 0 of the route), which forwards to Service/default/cart"),
    "by method and header": (80, Request("/", "PUT", {"x-beta": "YES"}), "forwards to Service/default/menu"),
    "another method": (
        80,
        Request("/", "GET", {"x-beta": "yes"}),
        "fits no rule, so the listener answers 404",
    ),
    "no header": (80, Request("/", "PUT"), "fits no rule"),
    "an invalid backend": (80, Request("/till"), "404 for want of a valid backend"),
    "another port": (81, Request(), "Nothing listens on port 81"),
}


@table(("port", "asked", "words"), TRACES)
def test_a_trace_names_the_rule_and_its_backends_or_the_reason_for_a_404(port, asked, words):
    observed, desired, said = Views(settled()).trace(port, asked)
    assert words in said[0]
    assert (observed and observed.action) == (desired and desired.action)


def test_a_trace_says_when_the_route_asks_for_something_else_or_no_client_can_reach_it():
    observed, desired, said = Views(serving(SHOP, links=[])).trace(80, Request("/till"))
    assert (observed.action, desired.action) == (forward("cart"), NOT_FOUND)
    assert "(not in the route)" in said[0]
    assert said[1].startswith("The route asks for something else.")
    assert said[2:] == [
        "Left out: Service/default/gone does not exist.",
        "The service is in no service network, so no client can reach it.",
    ]
