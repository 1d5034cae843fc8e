"""What is made now answers as the Gateway API says. What was live keeps its answers until it is moved."""

import pytest

from netsteady_lattice.model import MATCHING, STILL_SERVING
from netsteady_sandbox.aws import Refusal

from .cases import HTTPS, ref, rule

LOGIN = {"type": "ExtensionRef", "extensionRef": {"group": "example.com", "kind": "Login", "name": "staff"}}
REWRITE = {"type": "URLRewrite"}


def inherit(world, *rules):
    """The route shop, with a service from the controller that we replace. Returns its one target."""
    cart = world.backend("cart")
    world.route("shop", *rules)
    group = world.plant_group("cart", "shop", cart)
    world.plant_service("shop", {one["matches"][0]["path"]["value"]: group for one in rules})
    world.start()
    assert world.lattice.writes() == []
    return {cart}


def move(world, value="gateway-api"):
    world.cluster.patch("HTTPRoute", "shop", {"metadata": {"annotations": {MATCHING: value}}})
    world.run(200)


def kept(world):
    return [one.what for one in world.plan("shop").differences if one.when == "kept"]


def whole(world, paths):
    return [path for path in paths if world.reached(path=f"{path}x") == 404]


def test_an_inherited_prefix_stays_plain_until_it_is_moved_and_then_never_goes_back(world):
    cart = inherit(world, rule("/cart", "cart"))
    assert (world.reached(path="/cartoon"), world.problems()) == (cart, set())
    assert "/cart" in kept(world)[0] and any("/cart" in text for _, text in world.cluster.events)
    seen = world.watch(path="/cart"), world.watch(path="/cart/1")
    move(world)
    move(world, None)
    assert (world.reached(path="/cartoon"), kept(world)) == (404, [])
    assert all(answer == cart for answers in seen for answer in answers)


def test_at_the_rule_quota_a_prefix_is_plain_and_no_rule_is_lost_or_loosened(world):
    cart, paths = {world.backend("cart")}, ["/a", "/b", "/c", "/d"]
    world.route("shop", *(rule(path, "cart") for path in paths))
    world.start()
    assert (whole(world, paths), world.problems()) == (paths, set())
    more = ["/longer", "/longest", *paths]
    world.route("shop", *(rule(path, "cart") for path in more))
    world.run(60)
    assert [world.reached(path=path) for path in more] == [cart] * 6
    assert (whole(world, more), world.problems()) == (paths, {("shop", "PlainPrefix")})
    world.lattice.quotas["rule"] = 20
    world.start(200, rule_quota=20)
    assert (whole(world, more), world.problems()) == (more, set())


@pytest.mark.parametrize(
    "staff", [rule("/staff", "cart", filters=[LOGIN]), rule("/staff", ref("cart", filters=[REWRITE]))]
)
@pytest.mark.parametrize("inherited", [False, True])
def test_a_filter_that_is_added_to_a_serving_rule_answers_500(world, staff, inherited):
    rules = rule("/staff", "cart"), rule("/", "cart")
    if inherited:
        cart = inherit(world, *rules)
    else:
        cart = {world.backend("cart")}
        world.route("shop", *rules)
        world.start()
    world.route("shop", staff, rules[1])
    world.run(1)
    assert (world.reached(path="/staff"), world.reached()) == (500, cart)
    world.start()
    assert (world.reached(path="/staff"), world.problems()) == (500, {("shop", "RuleDropped")})


def test_an_inherited_rule_goes_on_without_its_filter_through_other_edits_and_is_a_problem(world):
    cart = inherit(world, rule("/", "cart", filters=[REWRITE]))
    assert STILL_SERVING in world.cluster.get("HTTPRoute", "shop")["metadata"]["annotations"]
    world.route("shop", rule("/new", "cart", filters=[REWRITE]), rule("/", "cart", filters=[REWRITE]))
    world.start()
    assert (world.reached(), world.reached(path="/new")) == (cart, 500)
    assert ("shop", "MoreOpenThanWritten") in world.problems()
    world.route("shop", rule("/", "cart", filters=[REWRITE, LOGIN]))
    world.run(5)
    assert world.reached() == 500


def test_a_listener_that_demands_client_certificates_serves_only_what_it_served_before(world):
    world.gateway(HTTPS)
    cart = {world.backend("cart")}
    world.route("shop", rule("/", "cart"))
    world.start()
    world.stop()
    world.lattice.one("service")["tags"].pop("application-networking.k8s.aws/Matching")
    world.cluster.patch("Gateway", "town", {"spec": {"tls": {"frontend": {"default": {"validation": {}}}}}})
    world.route("till", rule("/", "cart"))
    world.start()
    assert (world.reached(port=443), world.reached("till", port=443)) == (cart, 404)
    expected = {("shop", "MoreOpenThanWritten"), ("till", "RouteNotAccepted"), ("town", "InvalidListener")}
    assert world.problems() == expected


def test_an_inherited_backend_with_no_grant_outlives_a_change_of_its_group(world):
    till = world.backend("till", "pay")
    world.route("shop", rule("/", ref("till", namespace="pay")))
    world.plant_service("shop", {"/": world.plant_group("till", "shop", till, ServiceNamespace="pay")})
    world.start()
    seen = world.watch()
    world.policy("TargetGroupPolicy", "till", "Service/till", "pay", protocolVersion="HTTP2")
    world.run(400)
    world.start()
    assert [group["config"]["protocolVersion"] for group in world.groups()] == ["HTTP2"]
    assert all(answer == {till} for answer in [*seen, world.reached()])


def test_a_route_is_not_programmed_while_its_change_is_held(world):
    world.backend("cart")
    world.route("shop", rule("/", "cart"))
    world.start()
    world.lattice.health[world.backend("till").partition(":")[0]] = "INITIAL"
    world.route("shop", rule("/", "till"))
    world.run(20)
    assert world.conditions("shop")["Programmed"] == "Pending"
    world.lattice.health.clear()
    world.run(20)
    assert "Programmed" not in world.conditions("shop")


def test_a_refusal_that_is_over_is_not_reported_while_a_change_is_held(world):
    def refuse(call):
        if call.operation == "ListRules":
            raise Refusal("AccessDenied")

    world.backend("cart")
    world.route("shop", rule("/", "cart"))
    world.start()
    world.lattice.health[world.backend("till").partition(":")[0]] = "INITIAL"
    world.lattice.before = refuse
    world.route("shop", rule("/", "till"))
    world.run(5)
    assert world.conditions("shop")["Programmed"] == "AwsRefused"
    world.lattice.before = lambda call: None
    world.run(30)
    assert world.conditions("shop")["Programmed"] == "Pending"
