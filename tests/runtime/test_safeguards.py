"""What holds a write back: handovers, the brake, a freeze, a second writer, an unconfirmed absence."""

import math
from asyncio import sleep
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from netsteady.controller.holds import find_holds
from netsteady.feed.interest import State
from netsteady.model.errors import AwsError, KubeError
from netsteady.model.keys import Key
from netsteady.model.objects import PAUSED
from netsteady.plan import Harm, Plan, Wait
from netsteady.plan.refusals import Refusal
from netsteady.serve.controller_api import describe_plan
from netsteady.writes.repeats import Repeats
from netsteady.writes.safeguards import Safeguards
from netsteady.writes.waits import Waits
from tests.runtime.rig import key, rig, simulated, stored, write

WAIT = Wait("swap", "a healthy target", 300)
TYPO = Harm("requests would get a 404", "the listener was renamed", limit=600)
FOR_GOOD = replace(TYPO, limit=math.inf)


async def explained(scene, name):
    return describe_plan(scene.runtime, key(name), await scene.manager.explain(key(name)))


def break_routes(scene, numbers, harm=TYPO):
    for number in numbers:
        scene.want(f"r{number}", write("Delete", f"listener{number}", harm=harm))


def times(scene):
    return [at for at, _ in scene.sent]


def new_leader(scene, holds):
    scene.runtime.safeguards.restore(holds)
    for plan in scene.reconciler.plans:
        scene.reconciler.enqueue(plan)


@simulated
async def test_a_wait_says_for_how_long_becomes_a_problem_and_ends_at_its_limit():
    async with rig() as scene:
        scene.want("a", write("Add"), write("Remove", wait=WAIT))
        await sleep(100)
        (held,) = (await explained(scene, "a")).writes
        assert held.held == "waits for a healthy target, for up to 5m"
        assert scene.servers.events == [("Normal", "HandoverWaiting")]
        await sleep(100)
        assert scene.problems() == [("a", "HandoverWaiting")]
        await sleep(200)
        assert (scene.sent, scene.problems()) == ([(0, "Add"), (300, "Remove")], [])
        assert scene.runtime.safeguards.dump() == ""


@simulated
async def test_a_write_waits_though_the_one_that_it_comes_after_goes():
    async with rig() as scene:
        writes = write("Add", id="add"), write("Remove", after=("add",), waits_for="draining")
        scene.want("a", *writes)
        await sleep(1)
        assert scene.sent == [(0, "Add")]
        assert [hold and hold.reason for hold in find_holds(scene.runtime, key("a"), writes)] == [
            None,
            "waits for draining",
        ]


@simulated
async def test_a_wait_that_has_run_out_is_not_reported_as_waiting():
    async with rig() as scene:
        scene.servers.errors["Remove"] = AwsError(403, "AccessDenied", "no")
        scene.want("a", write("Remove", wait=WAIT))
        await sleep(400)
        assert scene.sent and ("a", "HandoverWaiting") not in scene.problems()


@simulated
async def test_the_brake_waits_to_count_keys_whose_plans_a_new_list_made_stale():
    async with rig() as scene:
        plan = scene.reconciler.plan

        async def slowly(planned):
            await sleep(0 if planned == key("r0") else 1)
            return await plan(planned)

        scene.reconciler.plan = slowly
        break_routes(scene, range(6))
        await sleep(0.5)
        scene.runtime.feed.epoch += 1
        await sleep(60)
        assert (scene.sent, {reason for _, reason in scene.problems()}) == ([], {"BrakeEngaged"})


def test_keys_that_wait_for_nothing_take_no_memory():
    waits = Waits()
    for desired in [WAIT], []:
        waits.observe("scripted", key("a"), key("a"), desired, now=0)
    assert vars(waits) == vars(Waits())


def test_a_lease_without_holds_is_no_cause_for_a_warning():
    with capture_logs() as lines:
        Safeguards(600, "approve").restore("")
    assert lines == []


@simulated
async def test_a_wait_that_ended_begins_anew():
    async with rig() as scene:
        for writes in [write("Remove", wait=WAIT)], [], [write("Remove", wait=WAIT)]:
            scene.want("a", *writes)
            await sleep(100)
        await sleep(1000)
        assert times(scene) == [500]


@pytest.mark.parametrize(("garbled", "sent_at"), [(False, 300), (True, 500)])
@simulated
async def test_a_new_leader_carries_on_a_wait(garbled, sent_at):
    async with rig() as scene:
        scene.want("a", write("Remove", wait=WAIT))
        await sleep(200)
        new_leader(scene, "{" if garbled else scene.runtime.safeguards.dump())
        await sleep(1000)
        assert times(scene) == [sent_at]


@simulated
async def test_inherited_holds_are_passed_on_until_it_is_clear_that_nothing_wants_them():
    async with rig() as scene:
        holds = '{"waits":{"scripted Service/default/a":{"swap":1.0}},"brakes":{"x":[1.0,""]}}'
        new_leader(scene, holds)
        assert '"waits":{"scripted Service/default/a":{"swap":1.0}}' in scene.runtime.safeguards.dump()
        await sleep(1000)
        assert scene.runtime.safeguards.dump() == ""


@simulated
async def test_a_freeze_holds_everything_and_no_wait_or_brake_runs_down_meanwhile():
    async with rig() as scene:
        scene.control(frozen="by the on-call")
        scene.want("a", write("Add"), write("Remove", wait=WAIT))
        await sleep(1)
        assert scene.problems() == [("netsteady-rig-control", "Frozen")]
        assert [write.held for write in (await explained(scene, "a")).writes] == [
            "rig is frozen: by the on-call",
            "waits for a healthy target, for up to 5m",
        ]
        break_routes(scene, range(6))
        break_routes(scene, [9], Harm("404", "a cause that hits only one"))
        await sleep(999)
        scene.control()
        await sleep(1000)
        assert (times(scene), scene.problems()) == ([1000, 1000, 1300, *[1600] * 6], [])


@simulated
async def test_a_wait_does_not_run_down_while_its_object_is_paused():
    async with rig() as scene:
        scene.want("a", write("Remove", wait=WAIT))
        scene.store.feed(key("a"), stored("a", metadata={"annotations": {PAUSED: "true"}}))
        await sleep(1000)
        scene.store.feed(key("a"), stored("a"))
        await sleep(1000)
        assert times(scene) == [1300]


@simulated
async def test_each_source_lifts_only_its_own_hold():
    async with rig() as scene:
        scene.control(frozen="x")
        assert scene.runtime.hold_writes("y", "test") and not scene.runtime.hold_writes("y", "test")
        scene.control()
        assert scene.runtime.hold == "y"


@simulated
async def test_a_control_object_that_cannot_be_read_stops_nothing_and_is_a_problem():
    async with rig() as scene:
        scene.runtime.stores[-1].state = State.FORBIDDEN
        scene.want("a", write("Add"))
        scene.problems()
        await sleep(31)
        assert (times(scene), scene.problems()) == ([0], [("netsteady-rig-control", "ControlUnreadable")])


BRAKES = {
    "five objects go at once": (5, TYPO, {}, [0] * 5),
    "six wait, the first ones too": (6, TYPO, {}, [600] * 6),
    "an object's own edit is not braked": (9, Harm("gone"), {}, [0] * 9),
    "a hold of 0 is off": (9, TYPO, {"brake_hold": 0}, [0] * 9),
}


@pytest.mark.parametrize(("count", "harm", "options", "expected"), BRAKES.values(), ids=list(BRAKES))
@simulated
async def test_the_brake(count, harm, options, expected):
    async with rig(**options) as scene:
        break_routes(scene, range(count), harm)
        await sleep(1000)
        assert (times(scene), scene.problems(), scene.runtime.safeguards.dump()) == (expected, [], "")
        scene.want("other")
        await sleep(700)
        scene.want("other")
        await sleep(1)
        assert scene.runtime.safeguards.brake.causes == {}


@simulated
async def test_the_brake_holds_only_its_cause_says_so_and_mending_it_costs_nothing():
    async with rig() as scene:
        break_routes(scene, range(8))
        break_routes(scene, [9], Harm("404", "another cause"))
        scene.want("r0", write("Delete", harm=TYPO), write("Tag"))
        await sleep(100)
        assert sorted(scene.sent) == [(0, "Delete"), (0, "Tag")]
        assert sorted(scene.problems()) == [(f"r{number}", "BrakeEngaged") for number in range(8)]
        assert scene.servers.events == [("Warning", "BrakeEngaged")] * 8
        plan = await explained(scene, "r1")
        assert plan.writes[0].held == "the brake holds it, because the listener was renamed, for up to 10m"
        assert "netsteady approve rig Service/default/r1 -n default" in plan.remedies[0]
        for number in range(8):
            scene.want(f"r{number}")
        await sleep(1000)
        assert (len(scene.sent), scene.problems()) == (2, [])


@simulated
async def test_an_approval_releases_what_is_held_then_and_nothing_later():
    async with rig() as scene:
        scene.control(approved="earlier")
        break_routes(scene, range(6))
        await sleep(10)
        scene.control()  # somebody deletes the ConfigMap
        await sleep(10)
        scene.control(approved="now")
        await sleep(10)
        break_routes(scene, range(6, 12))
        await sleep(1000)
        assert times(scene) == [20] * 6 + [630] * 6


@pytest.mark.parametrize(("gap", "held"), [(10, True), (700, False)])
@simulated
async def test_a_trickle_adds_up_within_the_hold(gap, held):
    async with rig() as scene:
        break_routes(scene, range(4))
        await sleep(gap)
        break_routes(scene, range(4, 8))
        await sleep(1000)
        assert times(scene) == [0] * 4 + [gap + 600 * held] * 4


@pytest.mark.parametrize(("slowness", "sent_at"), [(3, 3), (200, 30)])
@simulated
async def test_a_removal_waits_for_the_keys_that_were_queued_with_it_but_not_for_long(slowness, sent_at):
    async def slow():
        await sleep(slowness)
        return Plan()

    async with rig() as scene:
        scene.script("slow", slow)
        break_routes(scene, [0])
        await sleep(1)
        assert "counting" in (await explained(scene, "r0")).writes[0].held
        await sleep(100)
        assert times(scene) == [sent_at]


@simulated
async def test_a_brake_that_is_off_counts_nothing():
    async with rig(brake_hold=0) as scene:
        scene.script("slow", lambda: sleep(20, Plan()))
        break_routes(scene, [0])
        await sleep(1)
        assert times(scene) == [0]


@simulated
async def test_a_lone_removal_needs_no_second_plan():
    async with rig() as scene:
        break_routes(scene, [0])
        await sleep(100)
        assert scene.reconciler.hooks[0] == ("begin", "Delete") and len(scene.reconciler.planned["r0"]) == 2


@simulated
async def test_a_new_leader_carries_on_a_brake():
    async with rig() as scene:
        break_routes(scene, range(6))
        await sleep(200)
        scene.want("r0")
        new_leader(scene, scene.runtime.safeguards.dump())
        await sleep(1000)
        assert times(scene) == [600] * 5


@simulated
async def test_a_new_term_forgets_a_brake_that_another_leader_has_since_ended():
    async with rig() as scene:
        break_routes(scene, range(6))
        await sleep(200)
        new_leader(scene, "")
        await sleep(1000)
        assert times(scene) == [800] * 6


@simulated
async def test_with_no_timeout_only_an_approval_ends_a_hold_and_it_may_name_one_object():
    async with rig() as scene:
        break_routes(scene, range(6), FOR_GOOD)
        break_routes(scene, [7], Harm("404", "a selector", at_once=True))
        scene.want("a", write("Remove", wait=replace(WAIT, limit=math.inf)))
        await sleep(10_000)
        scene.control(approved="1", approvedObject=f"1 {key('a')}")
        await sleep(100)
        assert scene.sent == [(10_000, "Remove")]
        scene.control(approved="2", approvedObject=f"1 {key('a')}")
        await sleep(1)
        assert (times(scene)[1:], scene.problems()) == ([10_100] * 7, [])


@simulated
async def test_a_brake_that_format_2_stored_holds_what_is_left_of_its_objects():
    async with rig() as scene:
        new_leader(scene, '{"brakes":{"the listener was renamed":[1.0,""]}}')
        break_routes(scene, [0], FOR_GOOD)
        await sleep(5000)
        assert (scene.sent, scene.problems()) == ([], [("r0", "BrakeEngaged")])


@simulated
async def test_a_timeout_does_not_run_while_nobody_leads():
    async with rig() as scene:
        scene.want("a", write("Remove", wait=WAIT))
        await sleep(200)
        stored_holds = scene.runtime.safeguards.dump()
        scene.want("a")
        await sleep(500)
        scene.want("a", write("Remove", wait=WAIT))
        new_leader(scene, stored_holds)
        await sleep(1000)
        assert times(scene) == [800]


@pytest.mark.parametrize(("control", "sent"), [({"deregistersWhile": "x"}, ["Deregister"]), ({}, [])])
@simulated
async def test_a_freeze_lets_departures_pass_unless_it_is_of_all_writes(control, sent):
    async with rig() as scene:
        scene.control(frozen="x", **control)
        scene.want("a", write("Register"), write("Deregister", departed=True))
        await sleep(10)
        assert [what for _, what in scene.sent] == sent


@simulated
async def test_a_departure_that_comes_after_a_frozen_write_is_held_with_it_and_not_retried():
    async with rig() as scene:
        scene.control(frozen="x", deregistersWhile="x")
        await sleep(1)
        scene.want("a", write("Record", id="record"), write("Deregister", departed=True, after=("record",)))
        await sleep(60)
        assert (scene.sent, scene.reconciler.planned["a"]) == ([], [1])
        assert [write.held for write in (await explained(scene, "a")).writes] == ["rig is frozen: x"] * 2


def test_the_memory_of_repeated_writes_is_bounded():
    repeats = Repeats()
    for _ in range(5):
        repeats.applied(key("a"), [write("Set", f"target{number}") for number in range(4097)], now=0)
    assert "target0" not in repeats.contested(0)


@simulated
async def test_a_write_that_keeps_being_undone_is_slowed_and_reported_until_that_stops():
    async with rig() as scene:
        scene.reconciler.undone = True

        async def plan():
            return Plan((write("Set", params={"list": [{"lastTransitionTime": len(scene.sent), "v": 1}]}),))

        scene.script("a", plan)
        await sleep(200)
        assert times(scene) == [0, 0, 0, 0, 1, 3, 7, 15, 31, 63, 123, 183]
        assert (scene.problems(), scene.servers.events) == (
            [("a", "SecondWriter")],
            [("Warning", "SecondWriter")],
        )
        assert "keeps undoing it" in (await explained(scene, "a")).writes[0].held

        scene.reconciler.undone = False
        scene.want("a", write("Set", params={"v": 2}), write("Set", "another target"))
        await sleep(1)
        assert (times(scene)[-2:], scene.problems()) == ([200, 200], [])


@simulated
async def test_a_second_writer_that_has_stopped_is_forgotten():
    async with rig() as scene:
        for _ in range(4):
            scene.want("a", write("Set"))
            await sleep(10)
        assert scene.problems() == [("a", "SecondWriter")]
        await sleep(60)
        assert scene.problems() == []


@pytest.mark.parametrize(("actions", "gap"), [("ABABABAB", 1), ("AAAAAAAA", 1000)], ids=["flapping", "rare"])
@simulated
async def test_repeats_that_show_no_second_writer(actions, gap):
    async with rig() as scene:
        for action in actions:
            scene.want("a", write(action))
            await sleep(0.1)
            assert scene.problems() == []
            await sleep(gap)


@simulated
async def test_a_write_that_aws_partly_refuses_shows_no_second_writer():
    async with rig() as scene:
        scene.reconciler.undone = True
        scene.reconciler.refusal_memory.refused(key("a"), "10.0.0.1", Refusal("Invalid", ""), 1)
        scene.want("a", write("Register"))
        await sleep(10)
        assert len(scene.sent) > 10 and scene.problems() == []


@simulated
async def test_taking_out_a_pod_that_has_gone_never_backs_off():
    async with rig() as scene:
        scene.reconciler.undone = True
        scene.want("a", write("Deregister", departed=True))
        await sleep(20)
        assert len(scene.sent) > 20


GONE, NONE_FITS = key("gone"), Key("Service", "default", "")
ABSENCES = {
    "a confirmed absence": (GONE, {}, State.SYNCED, ""),
    "a kind that is not served": (GONE, {}, State.NOT_SERVED, "services to be served"),
    "a read that fails": (
        GONE,
        {GONE: KubeError(500, "Down", "")},
        State.SYNCED,
        "the API server to confirm",
    ),
    "a kind that is not watched": (Key("Node", "", "n"), {}, State.SYNCED, "a watch"),
    "a list that the cache agrees with": (
        NONE_FITS,
        {1: stored("a", metadata={"resourceVersion": "9"}), 2: stored("b", metadata={"namespace": "other"})},
        State.SYNCED,
        "",
    ),
    "a list that shows more": (NONE_FITS, {1: stored("late")}, State.SYNCED, "late to reach the cache"),
}


@pytest.mark.parametrize(("absent", "objects", "state", "waits"), ABSENCES.values(), ids=list(ABSENCES))
@simulated
async def test_a_write_that_rests_on(absent, objects, state, waits):
    async with rig() as scene:
        scene.servers.objects, scene.store.state = objects, state
        scene.want("a", write("Remove", rests_on=(absent,)), write("Tag"))
        await sleep(72)
        assert [what for _, what in scene.sent] == (["Tag"] if waits else ["Remove", "Tag"])
        assert (("a", "AbsenceUnconfirmed") in scene.problems()) == bool(waits)
        if waits:
            assert waits in (await explained(scene, "a")).writes[0].held
            assert scene.reconciler.planned["a"][-2] == 70


@simulated
async def test_an_unconfirmed_absence_lifts_no_other_writes_wait():
    async with rig() as scene:
        scene.store.state = State.NOT_SERVED
        scene.want("a", write("Remove", rests_on=(GONE,)), write("Revoke", waits_for="draining"))
        await sleep(1)
        assert scene.sent == []


@simulated
async def test_an_unconfirmed_absence_does_not_put_off_an_earlier_recheck():
    async with rig() as scene:
        scene.store.state = State.NOT_SERVED
        scene.want("a", write("Remove", rests_on=(GONE,)), recheck_after=2)
        await sleep(5)
        assert scene.reconciler.planned["a"] == [0, 2, 4]


@simulated
async def test_an_object_that_was_only_late_is_planned_with():
    async with rig() as scene:

        async def plan():
            return Plan() if GONE in scene.store else Plan((write("Remove", rests_on=(GONE,)),))

        scene.servers.objects[GONE] = stored("gone")
        scene.script("a", plan)
        await sleep(1)
        assert (scene.sent, scene.reconciler.planned["a"], scene.servers.reads) == ([], [0, 0], [GONE])


@simulated
async def test_a_write_that_waits_anyway_costs_no_read():
    async with rig() as scene:
        scene.want("a", write("Remove", rests_on=(GONE,), waits_for="draining"))
        await sleep(1)
        assert scene.servers.reads == []
