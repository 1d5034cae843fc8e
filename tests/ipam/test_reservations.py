"""What becomes of a block between choosing it and seeing it on the node."""

import pytest

from netsteady.model.keys import Key
from netsteady.plan import Result
from netsteady_ipam.model import FENCE_ANNOTATION

from .scene import Scene, deleted, node, pool, term

BLOCK = ["10.0.0.0/24"]
ONE_BLOCK = pool("p", 8, *BLOCK)
MANY = pool("p", 8, "10.0.0.0/16")


@pytest.mark.parametrize("result", [None, Result.APPLIED, Result.UNKNOWN])
def test_a_block_that_may_have_landed_goes_to_nobody_else(result):
    scene = Scene(ONE_BLOCK, node("a"))
    scene.send("a", result)
    scene.put(node("older", creationTimestamp="0"))
    assert scene.offered("older") == []
    assert not scene.allocator.settled


def test_a_patch_on_its_way_does_not_delay_the_next_node():
    scene = Scene(MANY, node("a"))
    scene.send("a")
    assert scene.join("b") == ["10.0.1.0/24"]


def test_after_a_success_a_copy_that_still_looks_waiting_is_read_again_not_patched():
    scene = Scene(MANY, node("a"))
    scene.send("a", Result.APPLIED)
    assert scene.allocator.prepare("a")
    scene.put(node("a", *BLOCK))
    assert scene.actions("a") == []
    assert scene.allocator.settled and not scene.allocator.prepare("a")


def test_a_reconcile_that_sees_its_patch_land_needs_no_other():
    scene = Scene(MANY, node("a"))
    scene.due()
    write = scene.send("a")
    assert not scene.allocator.conclusive("a")
    scene.put(node("a", *BLOCK))
    scene.allocator.written("a", write, Result.APPLIED, 0)
    assert scene.allocator.conclusive("a") and not scene.due()


def test_an_unknown_outcome_is_retried_with_the_same_blocks_whatever_has_changed():
    scene = Scene(MANY, node("a"))
    first = scene.send("a", Result.UNKNOWN)
    scene.put(deleted(MANY), pool("better", 8, "10.1.0.0/24"))
    assert scene.send("a", Result.REFUSED).call == first.call
    assert scene.send("a").call == first.call


def test_a_node_missing_from_the_mirror_keeps_its_blocks_until_a_read_agrees():
    scene = Scene(ONE_BLOCK, node("a"), node("b"))
    scene.send("a", Result.UNKNOWN)
    scene.remove("a")
    assert scene.offered("b") == []
    assert Key("Node", "", "a") in list(scene.allocator.keys())
    scene.plan("a")
    assert "b" in scene.due()
    assert scene.offered("b") == BLOCK


def test_blocks_are_free_again_once_a_read_shows_the_node_past_every_version_sent():
    zoned = pool("p", 8, *BLOCK, terms=[term("zone Exists")])
    scene = Scene(zoned, node("a", labels={"zone": ""}), node("b", labels={"zone": ""}))
    scene.send("a", Result.UNKNOWN)
    scene.put(node("a"))
    assert scene.offered("b") == []
    assert [scene.offered("a"), scene.offered("b")] == [[], BLOCK]


def test_a_namesake_does_not_inherit_a_reservation():
    scene = Scene(ONE_BLOCK, node("a"), node("b"))
    scene.send("a", Result.UNKNOWN)
    scene.put(node("a", uid="second", creationTimestamp="9"))
    assert [scene.offered("a"), scene.offered("b")] == [[], BLOCK]


def test_a_conflict_is_retried_with_the_same_blocks_and_the_new_version():
    scene = Scene(MANY, node("a"))
    write = scene.send("a")
    scene.join("b")
    scene.put(node("a", resourceVersion="99"))
    scene.allocator.written("a", write, Result.OUTDATED, 0)
    assert scene.offered("a") == BLOCK
    assert scene.send("a").call.body["metadata"]["resourceVersion"] == "99"


@pytest.mark.parametrize("change", ["paused", "pool deleted", "taken by another writer"])
def test_a_reservation_that_cannot_land_is_given_up_when_it_no_longer_suits(change):
    scene = Scene(MANY, node("a"))
    scene.send("a", Result.OUTDATED)
    obj = {"paused": node("a"), "pool deleted": deleted(MANY)}.get(change, node("other", *BLOCK))
    scene.put(obj, paused=change == "paused")
    assert not scene.ledger.reservations


@pytest.mark.parametrize("result", [Result.REFUSED, Result.SKIPPED])
def test_a_patch_that_had_no_effect_costs_no_block(result):
    scene = Scene(MANY, node("a"))
    scene.send("a", result)
    assert scene.allocator.settled
    assert scene.allocator.prepare("a") == (result is Result.REFUSED)
    assert scene.serve("a") == BLOCK


def test_a_node_refused_three_times_is_reported_and_stands_aside():
    scene = Scene(ONE_BLOCK, node("a"), node("b"))
    for _ in range(3):
        assert (scene.plan("a").events, scene.offered("b")) == ((), [])
        scene.send("a", Result.REFUSED)
    assert "b" in scene.due()
    assert scene.serve("b") == BLOCK
    scene.put(pool("more", 8, "10.1.0.0/24"))
    (event,) = scene.plan("a").events
    assert (event.type, event.reason) == ("Normal", "CIDRAssignmentFailed")
    assert event.message.startswith("Node a status is now: CIDRAssignmentFailed")


def test_a_doubtful_patch_is_voided_when_another_writer_has_used_its_blocks():
    scene = Scene(MANY, node("a"))
    scene.send("a", Result.UNKNOWN)
    scene.put(node("other", *BLOCK))
    assert scene.send("a", Result.APPLIED).action == "FenceNode"
    scene.put(node("a"))
    assert scene.serve("a") == ["10.0.1.0/24"]


def test_after_a_crash_every_waiting_node_gets_a_new_version_before_any_gets_a_block():
    scene = Scene(MANY, node("a", uid="u", resourceVersion="7"), node("b"), node("served", "10.0.9.0/24"))
    scene.put(deleted(pool("old", 8, "10.1.0.0/16")))
    scene.allocator.begin_term(clean=False)
    assert not scene.allocator.settled
    fence = scene.send("a", Result.APPLIED)
    meta = {"annotations": {FENCE_ANNOTATION: "7"}, "uid": "u", "resourceVersion": "7"}
    assert fence.call.body == {"metadata": meta}

    scene.put(node("newcomer"))
    for result in Result.UNKNOWN, Result.OUTDATED, Result.REFUSED, Result.APPLIED:
        scene.due()
        assert [scene.actions(name) for name in ("a", "newcomer", "served", "old")] == [[]] * 4
        assert not scene.allocator.settled
        assert scene.send("b", result).action == "FenceNode"
    assert scene.allocator.settled
    assert scene.due() >= {"a", "newcomer", "old"}
    assert scene.actions("newcomer") == ["AssignPodCIDRs"]


def test_a_node_that_is_paused_served_or_gone_does_not_hold_up_a_takeover():
    scene = Scene(MANY, node("gone"), node("landed"), node("paused later"))
    scene.put(node("paused"), paused=True)
    scene.allocator.begin_term(clean=False)
    scene.plan("paused")
    scene.remove("gone"), scene.put(node("landed", *BLOCK)), scene.put(node("paused later"), paused=True)
    for name in "gone", "landed", "paused later":
        assert not scene.allocator.settled
        scene.plan(name)
    assert scene.join("a") == ["10.0.1.0/24"]


def test_an_annotation_from_an_earlier_term_does_not_count_for_this_one():
    scene = Scene(MANY, node("a"))
    scene.allocator.begin_term(clean=False)
    old = scene.send("a")
    scene.allocator.begin_term(clean=False)
    scene.plan("p")
    scene.allocator.written("a", old, Result.APPLIED, 0)
    assert scene.actions("a") == ["FenceNode"]


def test_a_clean_handover_costs_no_write():
    scene = Scene(MANY, node("a"))
    scene.allocator.begin_term(clean=True)
    assert scene.actions("a") == ["AssignPodCIDRs"]
