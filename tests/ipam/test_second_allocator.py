"""Telling another allocator's assignments from our own, and what each node then waits for."""

import pytest

from netsteady.plan import Result
from netsteady_ipam.plan.node import Wait, why_waiting
from netsteady_ipam.plan.second_allocator import LONGEST_WAIT, REPORTED_FOR

from .scene import Scene, node, pool, term

MANY = pool("p", 8, "10.0.0.0/16")
OURS, THEIRS, ELSEWHERE = "10.0.0.0/24", "10.0.9.0/24", "192.168.0.0/24"
PAUSE = 10


def noticed(scene):
    return scene.ledger.second_allocator.problem(scene.now) is not None


def beaten(scene=None, name="a", block=THEIRS):
    """The other allocator serves a node that we were about to."""
    scene = scene or Scene(MANY)
    scene.put(node(name))
    scene.plan(name)
    scene.put(node(name, block))
    return scene


@pytest.mark.parametrize(
    ("earlier", "block", "result", "foreign"),
    [
        (None, OURS, Result.APPLIED, False),
        (None, OURS, Result.UNKNOWN, False),
        (Result.UNKNOWN, OURS, Result.OUTDATED, False),
        (None, OURS, Result.OUTDATED, True),  # a second ipam chooses the very same block
        (Result.OUTDATED, OURS, Result.OUTDATED, True),
        (None, THEIRS, Result.OUTDATED, True),
        (Result.UNKNOWN, THEIRS, Result.UNKNOWN, True),
    ],
)
def test_cidrs_are_ours_only_if_a_patch_of_ours_can_have_set_them(earlier, block, result, foreign):
    scene = Scene(MANY, node("a"))
    if earlier:
        scene.send("a", earlier)
    write = scene.send("a")
    scene.put(node("a", block))
    scene.allocator.written("a", write, result, 0)
    assert (noticed(scene), scene.ledger.second_allocator.assignments) == (foreign, foreign)
    if foreign:
        assert "a" in scene.due()
        assert [(event.type, event.reason) for event in scene.plan("a").events] == [
            ("Warning", "SecondWriter")
        ]


@pytest.mark.parametrize(("block", "foreign"), [(THEIRS, True), (ELSEWHERE, False)])
def test_serving_a_node_that_we_do_not_select_matters_only_inside_our_ranges(block, foreign):
    scene = Scene(pool("p", 8, "10.0.0.0/16", terms=[term("zone Exists")]))
    assert noticed(beaten(scene, block=block)) == foreign


def test_serving_a_node_of_ours_matters_wherever_the_block_is():
    assert noticed(beaten(block=ELSEWHERE))


EXPECTED = {
    "a dry run": lambda scene: setattr(scene, "dry_run", True),
    "a freeze": lambda scene: setattr(scene, "hold", "frozen"),
    "a paused node": lambda scene: scene.put(node("a"), paused=True),
    "a takeover": lambda scene: scene.allocator.begin_term(clean=False),
}


@pytest.mark.parametrize("circumstance", EXPECTED.values(), ids=list(EXPECTED))
def test_it_is_no_surprise_in(circumstance):
    scene = Scene(MANY, node("a"))
    scene.plan("a")
    circumstance(scene)
    scene.plan("a")
    scene.put(node("a", THEIRS))
    assert not noticed(scene)


def test_a_node_that_is_created_with_cidrs_shows_nothing():
    scene = Scene(MANY, node("a"), node("restored", "10.0.8.0/24"))
    scene.plan("a")
    scene.put(node("a", THEIRS, uid="another"))
    assert not noticed(scene)


def test_a_new_node_is_left_to_the_other_and_then_served():
    scene = beaten()
    scene.now = 100
    scene.put(node("b"))
    plan = scene.plan("b")
    assert plan.writes[0].waits_for == "the other allocator to serve it, until 1970-01-01T00:01:50Z"
    assert plan.recheck_after == PAUSE
    assert why_waiting(scene.ledger, scene.allocator.fence, scene.ledger.nodes["b"]) is Wait.SECOND_ALLOCATOR
    scene.now += PAUSE
    assert scene.serve("b") == [OURS]
    assert noticed(scene)


def test_a_busy_other_puts_a_node_off_for_no_longer_than_the_bound():
    scene = beaten(Scene(MANY, node("ignored")))
    for scene.now in range(0, LONGEST_WAIT, 5):
        beaten(scene, f"n{scene.now}", f"10.1.{scene.now}.0/24")
        assert scene.actions("ignored") == []
    scene.now = LONGEST_WAIT
    assert scene.actions("ignored") == ["AssignPodCIDRs"]
    assert scene.ledger.second_allocator.problem(scene.now).about.name == "a"


def test_the_problem_ends_with_silence_and_the_deferring_only_once_a_node_went_unserved():
    scene = beaten()
    scene.remove("a")
    assert noticed(scene)
    scene.now = REPORTED_FOR
    scene.put(node("b"))
    assert (noticed(scene), scene.actions("b")) == (False, [])
    scene.now += PAUSE
    scene.serve("b")
    assert scene.join("c")


def test_two_installs_that_have_noticed_each_other_give_no_block_twice():
    """Their cursors differ, so the first would give `y` the block that the second gives `x`."""
    first, second = installs = Scene(MANY), Scene(MANY)
    second.ledger.second_allocator.pause = 2 * PAUSE
    second.join("gone")
    second.remove("gone")
    for rival in installs:
        beaten(rival)
        rival.put(node("x"), node("y"))
    assert first.offered("y") == second.offered("x")

    sent = []
    for now in range(3 * PAUSE):
        first.now = second.now = now
        due = [(install, name) for install in installs for name in "xy" if install.actions(name)]
        for install, name in due:
            sent.append((install, *install.serve(name)))
            (second if install is first else first).put(node(name, sent[-1][1]))
    assert sent == [(first, "10.0.0.0/24"), (first, "10.0.1.0/24")]
