"""What a route costs in AWS calls while it is created or held, and that no write rests on an old read."""

from collections import Counter

import pytest

from .cases import AT, rule

SWEEP = ("ListServices", "ListTargetGroups")  # every 30 s, whatever the routes do
BLUE, GREEN = "10.9.0.1:8080", "10.9.0.2:8080"


def calls(world, seconds):
    mark = len(world.lattice.log)
    world.run(seconds)
    return Counter(call.operation for call in world.lattice.log[mark:])


def besides_sweeps(world, seconds):
    counted = calls(world, seconds)
    assert all(counted.pop(operation, 0) <= seconds // 30 + 1 for operation in SWEEP)
    return counted


@pytest.fixture
def shop(world):
    """The route shop sends everything to blue. green's pod is ready, and never passes AWS's check."""
    for name, target in (("blue", BLUE), ("green", GREEN)):
        world.backend(name)
        world.endpoints(name, world.pod(f"{name}-1", target.partition(":")[0]))
    world.lattice.health["10.9.0.2"] = "UNHEALTHY"
    world.route("shop", rule("/", "blue"), rule("/a", "blue"))
    world.start(30)
    return world


def stall(world):
    world.route("shop", rule("/", "green"), rule("/a", "green"))
    world.run(30)


def test_routes_that_are_created_together_cost_13_calls_each(world):
    world.start(1)
    for number in range(40):
        world.backend(f"app-{number}")
        world.route(f"app-{number}", rule("/", f"app-{number}"))
    counted = calls(world, 90)
    assert counted["CreateServiceNetworkServiceAssociation"] == 40
    assert counted.total() <= 13 * 40, counted


def test_a_stalled_handover_reads_only_the_new_groups_health_and_less_and_less_often(shop):
    stall(shop)
    mark, early = len(shop.lattice.log), besides_sweeps(shop, 200)
    read = {
        call.params["targetGroupIdentifier"] for call in shop.lattice.log[mark:] if call.operation in early
    }
    assert (set(early), read) == ({"ListTargets"}, {shop.groups(ServiceName="green")[0]["id"]})
    assert early.total() <= 20
    assert besides_sweeps(shop, 200).total() < early.total()
    shop.lattice.health.clear()
    shop.run(65)
    assert shop.reached() == {GREEN}


def pause(world):
    world.cluster.patch("HTTPRoute", "shop", {"metadata": {"annotations": {"netsteady.io/paused": "true"}}})
    world.route("shop", rule("/", "green"))


def mistype_the_selector(world):
    world.endpoints("blue")


def take_the_name(world):
    world.route("copy", rule("/", "blue"), notes={"service-name-override": "shop-default"})


def take_the_hostname(world):
    for name in ("first", "second"):
        world.route(name, rule("/", "blue"), hostnames=["shop.example.com"])


def break_the_auth_policy(world):
    world.policy("IAMAuthPolicy", "broken", "HTTPRoute/closed", policy="not JSON")
    world.route("closed", rule("/", "blue"))


@pytest.mark.parametrize(
    "hold", [pause, mistype_the_selector, take_the_name, take_the_hostname, break_the_auth_policy]
)
def test_a_hold_that_only_the_cluster_can_end_costs_no_calls(shop, hold):
    hold(shop)
    shop.run(60)
    assert shop.problems() or any(write.traffic for write in shop.plan("shop").writes)
    assert (besides_sweeps(shop, 200), shop.reached()) == ({}, {BLUE})


def test_the_writes_that_end_a_hold_are_planned_from_new_reads(shop):
    stall(shop)
    service = shop.lattice.one("service")
    service["tags"][AT + "ManagedBy"] = "123456789012/west/vpc-west"
    shop.lattice.health.clear()
    assert (shop.run(70), shop.reached()) == ([], {BLUE})


def test_a_new_service_that_another_cluster_has_taken_joins_no_network(world):
    def take_over(call):
        if call.operation == "CreateRule":
            world.lattice.one("service")["tags"][AT + "ManagedBy"] = "123456789012/west/vpc-west"

    world.lattice.after_write = take_over
    world.backend("blue")
    world.route("shop", rule("/", "blue"))
    world.start(60)
    assert world.lattice.writes()[-1] == "CreateRule"


@pytest.mark.parametrize("nudged", [True, False])
def test_drift_in_a_held_route_is_mended_after_any_edit_or_by_the_drift_check(shop, nudged):
    stall(shop)
    shop.lattice.rules("shop-default")[0]["action"] = {"fixedResponse": {"statusCode": 500}}
    if nudged:
        shop.cluster.patch("HTTPRoute", "shop", {"metadata": {"annotations": {"nudge": "1"}}})
    assert "UpdateRule" in shop.run(5 if nudged else 720)
