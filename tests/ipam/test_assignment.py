"""Which blocks a node gets, and when it waits."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsteady_ipam.plan.node import why_waiting

from .scene import Scene, deleted, node, pool, term

V4 = pool("p", 8, "10.0.0.0/16")
ONE_BLOCK = pool("p", 8, "10.0.0.0/24")

FIRST_BLOCKS = {
    "one size serves both families": ([pool("p", 8, "10.0.0.0/16", "fd00::/64")], "10.0.0.0/24 fd00::/120"),
    "host bits in a range are masked": ([pool("p", 8, "10.1.2.3/16")], "10.1.0.0/24"),
    "a held block is taken": ([V4, node("x", "10.0.0.0/24")], "10.0.1.0/24"),
    "a narrower CIDR takes its block": ([V4, node("x", "10.0.0.128/25")], "10.0.1.0/24"),
    "a wider CIDR takes all it touches": ([V4, node("x", "10.0.0.0/22")], "10.0.4.0/24"),
    "an odd spelling is still taken": ([V4, node("x", "::ffff:010.0.0.9/120")], "10.0.1.0/24"),
    "podCIDR alone counts": ([V4, node("x") | {"spec": {"podCIDR": "10.0.0.0/24"}}], "10.0.1.0/24"),
    "a bad entry hides no other": ([V4, node("x", "junk", "10.0.0.0/24")], "10.0.1.0/24"),
    "a CIDR binds a later pool": ([node("x", "10.0.0.0/24"), V4], "10.0.1.0/24"),
    "the families move independently": (
        [pool("p", 8, "10.0.0.0/16", "fd00::/64"), node("x", "fd00::/119")],
        "10.0.0.0/24 fd00::200/120",
    ),
    "a vast taken span is jumped": ([pool("p", 8, "fd00::/8"), node("x", "fd00::/9")], "fd80::/120"),
    "IPv6 that would be read as IPv4 is never given": (
        [pool("p", 8, "::fffe:0:0/95"), node("x", "::fffe:0:0/96")],
        "",
    ),
    "a pool being deleted supplies nothing": ([deleted(V4)], ""),
}


@pytest.mark.parametrize(("objects", "expected"), FIRST_BLOCKS.values(), ids=list(FIRST_BLOCKS))
def test_first_blocks(objects, expected):
    assert Scene(*objects).join("a") == expected.split()


def test_assignment_is_one_patch_for_one_version_of_one_node():
    scene = Scene(pool("p", 8, "10.0.0.0/16", "FD00:0::/64"), node("a", uid="u", resourceVersion="7"))
    (write,) = scene.plan("a").writes
    assert write.call.body == {
        "metadata": {"uid": "u", "resourceVersion": "7"},
        "spec": {"podCIDR": "10.0.0.0/24", "podCIDRs": ["10.0.0.0/24", "fd00::/120"]},
    }
    assert write.traffic


@pytest.mark.parametrize("held", ["10.0.9.0/24", "10.0.8.0/21", "192.168.0.0/24", "junk"])
def test_a_node_that_holds_anything_is_left_alone(held):
    plan = Scene(pool("p", 8, "10.0.0.0/16", "fd00::/64"), node("a", held)).plan("a")
    assert (plan.writes, plan.events, plan.remedies) == ((), (), ())
    assert held in plan.explanation[0]


def test_touching_a_service_range_rules_out_the_whole_block():
    assert Scene(V4, services=["10.0.0.255/32", "10.0.1.0/25"]).join("a") == ["10.0.2.0/24"]


def test_pools_over_the_same_addresses_share_them_out():
    scene = Scene(pool("half", 7, "10.4.0.0/16", terms=[term("half Exists")]), pool("all", 8, "10.4.0.0/16"))
    assert scene.join("a", {"half": ""}) == ["10.4.0.0/25"]
    assert scene.join("b") == ["10.4.1.0/24"]
    assert scene.join("c", {"half": ""}) == ["10.4.0.128/25"]


def test_when_one_family_is_full_the_other_gives_nothing():
    scene = Scene(pool("dual", 8, "10.0.0.0/24", "fd00::/120"), node("x", "fd00::/120"))
    scene.put(pool("single", 8, "10.0.0.0/16"))
    assert scene.join("a") == ["10.0.0.0/24"]


def test_a_freed_block_is_reused_last_until_a_restart_or_a_new_pool():
    objects = pool("p", 8, "10.0.0.0/22"), node("b", "10.0.1.0/24"), node("c", "10.0.2.0/24")
    scene = Scene(objects[0])
    for name in "abc":
        scene.join(name)
    scene.remove("a")
    assert [scene.join(name) for name in "de"] == [["10.0.3.0/24"], ["10.0.0.0/24"]]
    assert Scene(*objects).join("d") == ["10.0.0.0/24"]

    scene.remove("d", "e")
    scene.put(pool("p", 8, "10.0.0.0/22", uid="another"))
    assert scene.join("f") == ["10.0.0.0/24"]


def test_nodes_are_served_by_age_then_name_whichever_pass_runs_first():
    ages = {"young": "2", "b": "1", "a": "1"}
    scene = Scene(pool("p", 8, "10.0.0.0/23"), *(node(n, creationTimestamp=t) for n, t in ages.items()))
    assert [scene.serve(name) for name in ages] == [[], ["10.0.1.0/24"], ["10.0.0.0/24"]]


def test_serving_out_of_turn_leaves_no_hole():
    scene = Scene(V4, node("a"), node("b"))
    assert scene.serve("b") == ["10.0.1.0/24"]
    scene.put(node("unrelated", "192.168.0.0/24"))
    assert [scene.serve("a"), scene.join("c")] == [["10.0.0.0/24"], ["10.0.2.0/24"]]


def test_a_node_that_cannot_be_served_says_why_and_delays_nobody():
    scene = Scene(pool("p", 8, "10.0.0.0/24", terms=[term("zone Exists")]), node("stray"))
    assert scene.join("a", {"zone": ""}) == ["10.0.0.0/24"]
    assert scene.join("late", {"zone": ""}) == []
    messages = [(e.type, e.message) for name in ("stray", "late") for e in scene.plan(name).events]
    assert messages == [
        ("Normal", "Node stray status is now: CIDRNotAvailable (no ClusterCIDR in service selects it)"),
        ("Normal", "Node late status is now: CIDRNotAvailable (every ClusterCIDR that selects it is full)"),
    ]


ROOM = {
    "a node goes": lambda scene: scene.remove("a"),
    "a pool arrives": lambda scene: scene.put(pool("more", 8, "10.1.0.0/24")),
    "its labels change": lambda scene: scene.put(node("b", labels={"gpu": ""})),
}


@pytest.mark.parametrize("make_room", ROOM.values(), ids=list(ROOM))
def test_room_wakes_just_the_node_that_can_use_it(make_room):
    scene = Scene(ONE_BLOCK, pool("gpu", 8, "10.2.0.0/24", terms=[term("gpu Exists")]))
    assert [bool(scene.join(name)) for name in "abcd"] == [True, False, False, False]
    scene.due()
    scene.plan("b"), scene.plan("c"), scene.plan("d")
    make_room(scene)
    assert "b" in scene.due()
    assert scene.serve("b")
    assert scene.due().isdisjoint("cd")


def test_relabelling_a_served_node_frees_and_changes_nothing():
    scene = Scene(pool("p", 8, "10.0.0.0/24", terms=[term("zone Exists")]))
    scene.put(node("a", *scene.join("a", {"zone": ""})))
    assert scene.actions("a") == []
    assert scene.join("b", {"zone": ""}) == []


def test_a_node_made_again_under_its_name_inherits_nothing():
    scene = Scene(pool("p", 8, "10.0.0.0/23"))
    scene.join("a")
    scene.put(node("a", uid="second"))
    assert [scene.serve("a"), scene.join("b")] == [["10.0.1.0/24"], ["10.0.0.0/24"]]


def test_overlapping_nodes_are_both_reported_and_neither_is_changed():
    scene = Scene(V4, node("wide", "10.0.0.0/23"), node("apart", "10.0.2.0/24"))
    scene.due()
    scene.put(node("twin", "10.0.1.0/24"))
    assert scene.due() == scene.ledger.overlapping() == {"wide", "twin"}
    for name, other in ("wide", "twin"), ("twin", "wide"):
        (event,) = scene.plan(name).events
        assert (event.type, event.reason, scene.actions(name)) == ("Warning", "CIDROverlap", [])
        assert f"overlaps Node {other}" in event.message
    scene.remove("wide")
    assert [scene.plan("twin").events, scene.join("a"), scene.join("b")] == [
        (),
        ["10.0.0.0/24"],
        ["10.0.3.0/24"],
    ]


def test_a_paused_node_takes_no_block_from_a_younger_one():
    scene = Scene(ONE_BLOCK)
    scene.put(node("paused"), paused=True)
    assert why_waiting(scene.ledger, scene.allocator.fence, scene.ledger.nodes["paused"]) == "paused"
    assert "netsteady.io/paused" in scene.plan("paused").remedies[-1]
    assert scene.join("a") == ["10.0.0.0/24"]


def test_a_settled_cluster_keeps_nothing_of_what_has_gone():
    scene = Scene(V4)
    scene.join("a"), scene.plan("a"), scene.put(node("b")), scene.plan("b")
    scene.remove("a", "b", "p")
    assert scene.allocator.keys() == []
    assert not (scene.ledger.cursors or scene.ledger.reservations or scene.ledger.ownership.holders("p"))
    assert scene.ledger.ownership.totals(("uid-p", Scene(V4).ledger.pools["p"].ranges[0])) == (0, 0)


@given(st.data(), st.lists(st.sampled_from("xyz"), min_size=1, max_size=9))
def test_a_dry_plan_is_what_live_passes_go_on_to_do_in_any_order(data, groups):
    objects = [
        pool("x", 8, "10.0.0.0/23", terms=[term("group In x")]),
        pool("xy", 7, "10.0.1.0/24", "fd00::/119", terms=[term("group In x y")]),
        pool("rest", 8, "10.0.0.0/22"),
        *(node(f"n{n}", labels={"group": g}, creationTimestamp=f"{n}") for n, g in enumerate(groups)),
    ]
    names = [f"n{n}" for n in range(len(groups))]
    dry, live = Scene(*objects), Scene(*data.draw(st.permutations(objects)))
    foreseen = {name: dry.offered(name) for name in names}
    assert not dry.ledger.reservations and not dry.ledger.cursors
    assert {name: live.serve(name) for name in data.draw(st.permutations(names))} == foreseen
