"""What a route costs in AWS calls while it is created or held, and that no write rests on an old read."""

import pytest

from .cases import AT, rule, table
from .holds import BLUE, CLUSTER_HOLDS, GREEN, SWEEP, serve_shop, stall


def besides_sweeps(world, seconds):
    counted = world.calls(seconds)
    assert all(counted.pop(operation, 0) <= seconds // 30 + 1 for operation in SWEEP)
    return counted


@pytest.fixture
def shop(world):
    serve_shop(world)
    return world


def test_routes_that_are_created_together_cost_13_calls_each(world):
    world.start(1)
    for number in range(40):
        world.backend(f"app-{number}")
        world.route(f"app-{number}", rule("/", f"app-{number}"))
    counted = world.calls(90)
    assert counted["CreateServiceNetworkServiceAssociation"] == 40
    assert counted.total() <= 13 * 40, counted


def test_a_stalled_handover_reads_only_the_new_groups_health_and_less_and_less_often(shop):
    stall(shop)
    shop.run(30)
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


@table("hold", CLUSTER_HOLDS)
def test_a_hold_that_only_the_cluster_can_end_costs_no_calls(shop, hold):
    hold(shop)
    shop.run(60)
    assert shop.problems() or any(write.traffic for write in shop.plan("shop").writes)
    assert (besides_sweeps(shop, 200), shop.reached()) == ({}, {BLUE})


def test_the_writes_that_end_a_hold_are_planned_from_new_reads(shop):
    stall(shop)
    shop.run(30)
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
    shop.run(30)
    shop.lattice.rules("shop-default")[0]["action"] = {"fixedResponse": {"statusCode": 500}}
    if nudged:
        shop.cluster.patch("HTTPRoute", "shop", {"metadata": {"annotations": {"nudge": "1"}}})
    assert "UpdateRule" in shop.run(5 if nudged else 720)
