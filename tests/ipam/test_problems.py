"""What keeps a node from a block, and which of those things are problems."""

import pytest

from netsteady.plan import Result
from netsteady_ipam.plan.matches import comparison

from .scene import Scene, deleted, node, pool, service_cidr, term

MANY, ONE_BLOCK = pool("p", 8, "10.0.0.0/16"), pool("p", 8, "10.0.0.0/24")
EAST = pool("east", 8, "10.1.0.0/16", terms=[term("zone In east")])
IN_EAST = node("a", "10.1.0.0/24", labels={"zone": "east"})
NO_CIDR = ["NodeWithoutCIDR"]

CASES = {
    "a node that is about to be served": ([MANY, node("a")], "a", []),
    "one whose new ClusterCIDR lacks the finalizer": (
        [pool("p", 8, "10.0.0.0/16", finalizers=()), node("a")],
        "a",
        [],
    ),
    "one that nothing selects": ([EAST, node("a")], "a", NO_CIDR),
    "one that finds all full": ([ONE_BLOCK, node("b", "10.0.0.0/24"), node("a")], "a", NO_CIDR),
    "one that is being deleted": ([deleted(node("a"))], "a", []),
    "one that is served outside every range": ([MANY, IN_EAST], "a", []),
    "two on one block": ([IN_EAST, node("b", "10.1.0.0/25")], "a", ["CIDROverlap"]),
    "one in a Service range": ([IN_EAST, service_cidr("s", "10.1.0.16/28")], "a", ["ServiceCIDROverlap"]),
    "a full ClusterCIDR": ([ONE_BLOCK, node("a", "10.0.0.0/24")], "p", []),
    "an invalid one": ([pool("p", 9, "10.0.0.0/24")], "p", ["InvalidClusterCIDR"]),
    "deleting one that no node uses": ([deleted(EAST)], "east", []),
    "deleting one that has a successor": ([deleted(EAST), MANY, IN_EAST], "east", []),
    "deleting the last for its nodes": ([deleted(EAST), IN_EAST], "east", ["NoReplacementClusterCIDR"]),
}


@pytest.mark.parametrize(("objects", "name", "expected"), CASES.values(), ids=list(CASES))
def test_problems(objects, name, expected):
    problems = Scene(*objects).plan(name).problems
    assert [problem.reason for problem in problems] == expected
    assert all(problem.remedy for problem in problems)


def test_a_successor_counts_only_while_it_selects_the_node():
    scene = Scene(deleted(EAST), IN_EAST, pool("next", 8, "10.2.0.0/16", terms=[term("zone Exists")]))
    assert scene.problems("east") == []
    scene.put(node("a", "10.1.0.0/24"))
    assert "east" in scene.due()
    assert scene.problems("east") == ["NoReplacementClusterCIDR"]
    scene.put(MANY)
    assert scene.problems("east") == []


def failing(scene):
    for _ in range(3):
        scene.send("a", Result.REFUSED)


def behind_another_node_at_a_takeover(scene):
    scene.put(node("b"))
    scene.allocator.begin_term(clean=False)
    scene.send("a", Result.APPLIED)


HELD = {
    "a freeze": lambda scene: setattr(scene, "hold", "frozen by ann"),
    "a paused ClusterCIDR": lambda scene: scene.put(pool("p", 8, "10.0.0.0/16", finalizers=()), paused=True),
    "patches that fail": failing,
    "a takeover": behind_another_node_at_a_takeover,
}


@pytest.mark.parametrize("cause", HELD.values(), ids=list(HELD))
def test_a_node_with_a_block_in_view_is_a_problem_in(cause):
    scene = Scene(MANY, node("a"))
    cause(scene)
    assert scene.problems("a") == NO_CIDR
    scene.put(node("a"), paused=True)
    assert scene.problems("a") == []


def test_a_node_that_is_being_deleted_leaves_the_last_block_to_a_younger_one():
    scene = Scene(ONE_BLOCK, deleted(node("leaving")), node("staying"))
    plan = scene.plan("leaving")
    assert (plan.writes, plan.events) == ((), ())
    assert "the node is being deleted" in comparison(scene.ledger, scene.ledger.nodes["leaving"])[0]
    assert scene.serve("staying") == ["10.0.0.0/24"]


def test_a_node_that_is_being_deleted_keeps_what_it_holds_and_gives_up_what_cannot_land():
    scene = Scene(pool("p", 8, "10.0.0.0/23"), deleted(node("holder", "10.0.0.0/24")), node("a"))
    scene.send("a", Result.UNKNOWN)
    scene.put(deleted(node("a")), node("b"))
    assert scene.offered("b") == []
    assert scene.actions("a") == []
    assert scene.offered("b") == ["10.0.1.0/24"]


def test_service_ranges_count_from_when_they_are_added_until_they_are_gone():
    scene = Scene(pool("p", 8, "10.0.0.0/23"), node("a"), services=["10.0.0.0/28"])
    assert scene.offered("a") == ["10.0.1.0/24"]
    scene.put(deleted(service_cidr("more", "10.0.0.0/23", "fd00::/112", "nonsense")))
    assert "a" in scene.due()
    assert scene.offered("a") == []
    scene.allocator.put_service_cidr("more", None)
    assert "a" in scene.due()
    assert scene.offered("a") == ["10.0.1.0/24"]


def test_a_new_service_range_voids_a_patch_in_doubt_and_names_the_nodes_inside():
    scene = Scene(MANY, node("a"), node("inside", "10.0.1.0/24"), node("outside", "10.0.7.0/24"))
    scene.send("a", Result.UNKNOWN)
    scene.due()
    scene.put(service_cidr("more", "10.0.0.0/23"))
    assert scene.due() == {"a", "inside", "p"}
    assert scene.actions("a") == ["FenceNode"]
    scene.put(node("a"))
    assert scene.offered("a") == ["10.0.2.0/24"]
    scene.allocator.put_service_cidr("more", None)
    assert "inside" in scene.due()
