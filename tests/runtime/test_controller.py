"""When a key is reconciled, what is sent, and what is reported."""

from asyncio import sleep

import pytest
from prometheus_client import REGISTRY
from structlog.contextvars import get_contextvars

from netsteady.aws.access import AccessFailure
from netsteady.base.priority import current_priority
from netsteady.feed.interest import State
from netsteady.model.errors import AwsError, KubeError, Unavailable
from netsteady.model.objects import PAUSED, Meta
from netsteady.model.priority import Priority
from netsteady.model.resources import SERVICES
from netsteady.plan import Event, Plan, Problem, Ref, Write
from netsteady.plan.patches import guarded_patch
from netsteady.plan.refusals import Refusal
from netsteady.serve.gauges import MAX_PROBLEM_SERIES, service_gauges
from tests.runtime.rig import key, rig, simulated, stored, write

META = Meta("a", "default", "a", "1")
STATUS = Write(call=guarded_patch(SERVICES, META, {}, "status"), action="UpdateStatus", reason="")
BUSY = AwsError(500, "InternalFailure", "oops")


def actions(scene):
    return [what for _, what in scene.sent]


def series(scene, name):
    (family,) = (gauge for gauge in service_gauges(scene.manager) if gauge.name == name)
    return {tuple(sample.labels.values()): sample.value for sample in family.samples if sample.value}


def counter(name, **labels):
    """Gives how much the series has risen since."""

    def read():
        return REGISTRY.get_sample_value(name, labels) or 0

    before = read()
    return lambda: read() - before


@simulated
async def test_a_write_is_sent_once_recorded_and_followed_by_a_reconcile_that_finds_nothing():
    async with rig() as scene:
        applied = counter("netsteady_writes_total", target="aws", action="A", result="applied")
        settled = counter("controller_runtime_reconcile_total", controller="scripted", result="success")
        timed = counter("controller_runtime_reconcile_time_seconds_count", controller="scripted")
        scene.want("a", write("A"), write("B", waits_for="ever"), write("C", id="c", waits_for="ever"))
        await sleep(100)
        assert scene.reconciler.hooks == [("begin", "A"), ("A", "applied"), ("finished",), ("finished",)]
        assert (applied(), settled(), timed()) == (1, 1, 2)
        assert [
            (attempt.key, attempt.result) async for attempt in scene.runtime.journal.attempts(0, False)
        ] == [(key("a"), "applied")]
        assert series(scene, "netsteady_held_writes") == {("waiting",): 2}
        scene.want("a")
        await sleep(1)
        assert scene.runtime.journal.pending == {"scripted": {}}


@simulated
async def test_a_conclusive_reconcile_is_not_repeated_unless_it_had_problems():
    async with rig() as scene:
        scene.reconciler.conclusive = lambda key: True
        scene.want("a", write("A"))
        scene.want("b", write("B"), problems=(Problem("Wrong", "until B is applied"),))
        await sleep(100)
        assert (scene.reconciler.planned, scene.problems()) == ({"a": [0], "b": [0, 0]}, [])


@simulated
async def test_what_comes_after_a_held_write_is_held_and_the_rest_is_sent():
    async with rig() as scene:
        held, twin = write("A", id="a", waits_for="x"), write("Twin", id="a")
        scene.want("a", held, twin, write("B", id="b", after=("a",)), write("C", after=("b",)), write("D"))
        await sleep(100)
        assert actions(scene) == ["Twin", "D"]
        scene.want("a", held, write("E", params={"id": Ref("a", ("id",))}))
        await sleep(100)
        assert (series(scene, "netsteady_held_writes"), scene.problems()) == ({("waiting",): 2}, [])


@pytest.mark.parametrize("position", [0, 1])
@simulated
async def test_a_write_after_one_that_is_not_planned_fails_the_reconcile(position):
    async with rig() as scene:
        scene.want("a", *[write("A", id="a", waits_for="x")][:position], write("B", after=("typo",)))
        await sleep(100)
        (listed,) = scene.manager.problems()
        assert scene.sent == [] and "comes after 'typo'" in listed.problem.message


@simulated
async def test_failures_back_off_are_listed_once_they_last_and_a_success_ends_both():
    async with rig() as scene:
        errors = counter("controller_runtime_reconcile_errors_total", controller="scripted")
        unknown = counter("netsteady_writes_total", target="aws", action="A", result="unknown")
        scene.servers.errors["A"] = BUSY
        scene.want("a", write("A"))
        await sleep(25)
        assert scene.problems() == []
        await sleep(75)
        assert [at for at, _ in scene.sent][-4:] == [10, 20, 41, 82]
        assert errors() == unknown() == len(scene.sent)
        assert scene.problems() == [("a", "ReconcileFailed")]
        assert scene.runtime.journal.pending["scripted"][key("a")].error == "InternalFailure: oops"

        scene.want("a")
        await sleep(1)
        assert scene.problems() == []
        scene.sent.clear()
        scene.want("a", write("A"))
        await sleep(1)
        assert len(scene.sent) > 5


@simulated
async def test_a_run_of_successes_does_not_lengthen_the_back_off_of_the_next_failure():
    async with rig() as scene:

        async def always_more():
            return Plan((write("A", params={"n": len(scene.sent)}),))

        scene.script("a", always_more)
        await sleep(60)
        assert 50 < len(scene.sent) < 80
        scene.sent.clear()
        scene.servers.errors["A"] = BUSY
        await sleep(2)
        assert len(scene.sent) > 5


@pytest.mark.parametrize("copes", [False, True])
@simulated
async def test_retry_after_is_obeyed_and_a_failure_that_the_reconciler_copes_with_is_no_error(copes):
    async with rig() as scene:
        scene.reconciler.copes, scene.servers.errors["A"] = copes, AwsError(429, "Throttling", "", 20)
        scene.want("a", write("A"))
        await sleep(50)
        assert ([at for at, _ in scene.sent], bool(scene.problems())) == ([0, 20, 40], not copes)


@simulated
async def test_a_denial_is_listed_at_once():
    async with rig() as scene:
        scene.servers.errors["A"] = AwsError(403, "AccessDenied", "no")
        scene.want("a", write("A"))
        await sleep(0.1)
        assert scene.problems() == [("a", "AwsAccessDenied")]
        assert scene.reconciler.hooks[1] == ("A", "refused")


@pytest.mark.parametrize(
    ("fault", "words", "metric"),
    [
        (Unavailable("not yet"), "not yet", "errors"),
        (KeyError("bug"), "internal error: KeyError('bug')", "panics"),
        (None, "planning took too long", "timeouts"),
    ],
)
@simulated
async def test_a_plan_that_fails_keeps_its_last_problems_and_blocks_no_other_key(fault, words, metric):
    async def broken():
        await sleep(0 if fault else 10_000)
        raise fault

    async with rig() as scene:
        count = counter(f"controller_runtime_reconcile_{metric}_total", controller="scripted")
        scene.want("a", problems=(Problem("Wrong", "still"),))
        await sleep(1)
        scene.script("a", broken)
        scene.want("b", write("B"))
        await sleep(400)
        assert [problem.problem.message for problem in scene.manager.problems()] == ["still", words]
        assert scene.sent == [(1, "B")] and count()


@simulated
async def test_a_conflict_is_no_error_until_it_keeps_coming():
    async with rig() as scene:
        errors = counter("controller_runtime_reconcile_errors_total", controller="scripted")
        outdated = counter(
            "netsteady_writes_total", target="kubernetes", action="UpdateStatus", result="outdated"
        )
        scene.servers.objects[key("a")] = stored("a")
        scene.servers.errors["status"] = KubeError(409, "Conflict", "changed")
        scene.want("a", STATUS)
        await sleep(100)
        assert (errors(), outdated()) == (len(scene.sent) - 5, len(scene.sent))
        assert scene.problems() == [("a", "ReconcileFailed")]


@pytest.mark.parametrize(
    ("error", "found", "result"),
    [
        (KubeError(404, "NotFound", ""), None, "outdated"),
        (KubeError(404, "NotFound", ""), stored("a", metadata={"uid": "successor"}), "outdated"),
        (KubeError(404, "NotFound", "there is no /status"), stored("a"), "refused"),
        (KubeError(422, "Invalid", "metadata.uid: immutable"), None, "outdated"),
        (KubeError(422, "Invalid", "spec"), None, "refused"),
        (KubeError(403, "Forbidden", "metadata.uid"), None, "refused"),
        (KubeError(409, "Conflict", ""), KubeError(500, "Down", ""), "refused"),
        (KubeError(504, "Timeout", ""), None, "unknown"),
    ],
)
@simulated
async def test_what_a_failed_patch_means(error, found, result):
    async with rig() as scene:
        scene.servers.errors["status"], scene.servers.objects[key("a")] = error, found
        scene.want("a", STATUS)
        await sleep(0.1)
        assert scene.reconciler.hooks[1] == ("UpdateStatus", result)


@simulated
async def test_the_reply_to_a_patch_shows_in_the_cache_at_once():
    async with rig() as scene:
        call = guarded_patch(SERVICES, META, {"metadata": {"name": "as patched"}})
        scene.want("a", Write(call=call, action="Patch", reason=""))
        await sleep(0.1)
        assert scene.store[key("a")].metadata.name == "as patched"


def pause(scene):
    scene.store.feed(key("a"), stored("a", metadata={"annotations": {PAUSED: "true"}}))


def go_stale(scene):
    scene.store.state = State.STALE


def refresh(scene):
    scene.runtime.refresh()
    scene.synced()
    scene.reconciler.plans[key("a")] = Plan()


STOPS = {
    "a freeze": lambda scene: scene.control(frozen="now"),
    "a pause": pause,
    "a cache that goes stale": go_stale,
    "a refresh, even one that is answered": refresh,
    "a refresh that is not answered": lambda scene: scene.runtime.refresh(),
    "the loss of the Lease": lambda scene: scene.lead(None),
    "the loss of the feed": lambda scene: setattr(scene.runtime.feed, "following", False),
    "a shutdown": lambda scene: setattr(scene.runtime, "stopping", True),
}


@pytest.mark.parametrize("planned", [write("A"), STATUS], ids=["aws", "kubernetes"])
@pytest.mark.parametrize("stop", STOPS.values(), ids=list(STOPS))
@simulated
async def test_a_write_that_is_waiting_to_go_out_is_called_off_by(stop, planned):
    async with rig() as scene:
        scene.servers.latency = 2
        scene.want("a", planned)
        await sleep(1)
        assert scene.manager.controllers[0].steps.applying == 1
        stop(scene)
        await sleep(100)
        assert (scene.sent, scene.reconciler.hooks[1][1]) == ([], "skipped")
        assert (
            scene.manager.controllers[0].steps.applying,
            [a async for a in scene.runtime.journal.attempts(0, False)],
        ) == (0, [])


@simulated
async def test_a_plan_that_a_refresh_overtook_is_made_again_and_never_begun():
    async def slow():
        await sleep(2)
        return Plan((write("A"),))

    async with rig() as scene:
        scene.script("a", slow)
        await sleep(1)
        refresh(scene)
        await sleep(10)
        assert (scene.reconciler.hooks, scene.reconciler.planned["a"]) == ([("finished",)], [0, 2])


@pytest.mark.parametrize("store", [0, -1], ids=["one that it needs", "the control object's"])
@simulated
async def test_no_reconcile_starts_while_a_cache_is_syncing(store):
    async with rig() as scene:
        scene.runtime.stores[store].state = State.SYNCING
        scene.want("a", write("A"))
        await sleep(10)
        assert not scene.reconciler.planned
        scene.synced()
        await sleep(1)
        assert (scene.reconciler.planned["a"][0], scene.sent) == (10, [(10, "A")])


@simulated
async def test_pausing_an_owner_or_a_target_holds_a_write_until_it_is_lifted():
    async with rig() as scene:
        pause(scene)
        scene.want("b", write("A", owners=(key("a"),)), STATUS, write("B"))
        await sleep(10)
        assert series(scene, "netsteady_held_writes") == {("paused",): 2}
        scene.store.feed(key("a"), stored("a"))
        await sleep(1)
        assert sorted(scene.sent) == [(0, "B"), (10, "A"), (10, "status")]


@simulated
async def test_a_standby_holds_no_work_and_a_new_term_remembers_nothing_of_the_last():
    async with rig() as scene:
        events = (Event(SERVICES, META, "Normal", "Standing", ""),)
        scene.want(
            "a", write("A", waits_for="x"), events=events, problems=(Problem("Wrong", ""),), recheck_after=5
        )
        scene.reconciler.refusal_memory.refused(key("a"), "item", Refusal("Code", ""), 1)
        await sleep(1)
        scene.lead(None)
        await sleep(1)
        scene.reconciler.enqueue(key("b"))
        await sleep(9)
        assert (scene.runtime.journal.pending_writes(), scene.problems(), len(scene.reconciler.queue)) == (
            0,
            [],
            0,
        )
        assert not scene.reconciler.queue.accepting and key("a") not in scene.reconciler.refusal_memory
        scene.lead(2)
        await sleep(1)
        assert (scene.reconciler.planned, len(scene.servers.events)) == ({"a": [0, 11]}, 2)


@simulated
async def test_every_key_is_reconciled_at_each_resync_and_when_its_api_changes_but_not_for_other_news():
    async with rig(resync=100) as scene:
        scene.want("a")
        await sleep(10)
        scene.runtime.notify()
        await sleep(10)
        scene.store.version = "v2"
        scene.runtime.notify()
        await sleep(110)
        *before, resync = scene.reconciler.planned["a"]
        assert before == [0, 20] and 100 <= resync <= 120


@simulated
async def test_a_preview_lists_problems_and_sends_nothing():
    async with rig() as scene:
        plan = scene.reconciler.plans[key("a")] = Plan((write("A"),), problems=(Problem("Wrong", ""),))
        assert await scene.manager.controllers[0].preview(key("a")) == plan
        assert (scene.problems(), scene.reconciler.hooks, scene.sent) == (
            [("a", "Wrong")],
            [("finished",)],
            [],
        )


@simulated
async def test_a_plan_is_rechecked_when_it_asks_to_be():
    async with rig() as scene:
        scene.want("a", recheck_after=7, recheck_priority=Priority.POLL)
        await sleep(20)
        assert scene.reconciler.planned["a"] == [0, 7, 14]


@simulated
async def test_an_event_goes_out_when_its_condition_begins_or_when_its_writes_have_been_applied():
    def event(reason, *after):
        return Event(SERVICES, META, "Normal", reason, "", after)

    async with rig() as scene:
        events = event("Standing"), event("Done", "a"), event("Held", "b"), event("Unplanned", "c")

        async def plan():
            first = () if scene.sent else (write("A", id="a"),)
            return Plan((*first, write("B", id="b", waits_for="x")), events=events, recheck_after=1)

        scene.script("a", plan)
        await sleep(10)
        assert [reason for _, reason in scene.servers.events] == ["Standing", "Done"]


@pytest.mark.parametrize("stop", ["a freeze", "a pause"])
@simulated
async def test_no_event_is_lost_to(stop):
    async with rig() as scene:
        scene.want("a", events=(Event(SERVICES, META, "Normal", "Standing", ""),))
        STOPS[stop](scene)
        await sleep(10)
        assert scene.servers.events == []
        scene.control()
        scene.script("a", scene.reconciler.plans[key("a")])
        await sleep(1)
        assert scene.servers.events == [("Normal", "Standing")]


@simulated
async def test_a_dry_run_sends_nothing_and_counts_what_it_would():
    async with rig(dry_run=True) as scene:
        scene.want("a", write("A"))
        await sleep(100)
        assert (scene.sent, series(scene, "netsteady_held_writes")) == ([], {("dry_run",): 1})


@simulated
async def test_a_problem_is_listed_after_its_grace_and_keeps_its_age_while_its_reason_stays():
    async with rig() as scene:
        scene.want("a", problems=(Problem("Slow", "1", about=key("pod"), grace=10),))
        await sleep(8)
        assert scene.problems() == []
        scene.want("a", problems=(Problem("Slow", "2", about=key("pod"), grace=10),))
        await sleep(3)
        assert series(scene, "netsteady_problems") == {("Service", "default", "pod", "Slow"): 1}
        scene.want("a")
        await sleep(1)
        assert scene.problems() == []


@simulated
async def test_the_problems_metric_is_capped_and_a_flood_of_one_reason_hides_no_other():
    async with rig() as scene:
        flood = (Problem("Flood", "", about=key(f"n{number}")) for number in range(MAX_PROBLEM_SERIES + 5))
        scene.want("a", problems=tuple(flood))
        await sleep(1)
        scene.want("z", problems=(Problem("Rare", ""),))
        await sleep(1)
        shown = series(scene, "netsteady_problems")
        assert len(shown) == MAX_PROBLEM_SERIES and ("Service", "default", "z", "Rare") in shown
        assert series(scene, "netsteady_problems_omitted") == {(): 6}


@simulated
async def test_a_missing_crd_an_undecodable_object_and_a_hold_are_problems():
    async with rig() as scene:
        scene.store.state = State.NOT_SERVED
        scene.store.feed(key("bad"), "expected a string")
        scene.runtime.hold_writes("the old controller is running", "test")
        assert sorted(reason for _, reason in scene.problems()) == [
            "CrdNotServed",
            "Undecodable",
            "WritesHeld",
        ]


@simulated
async def test_credentials_are_checked_from_the_start_and_their_failures_are_problems_of_the_service():
    async with rig() as scene:
        await sleep(100)
        assert scene.servers.checks == 2
        scene.servers.failing = [
            AccessFailure("sts", "GetCallerIdentity", None, AwsError(403, "InvalidClientTokenId", "")),
            AccessFailure("ec2", "DescribeVpcs", None, AwsError(403, "UnauthorizedOperation", "")),
        ]
        assert scene.problems() == [("rig", "AwsCredentials"), ("rig", "AwsAccessDenied")]


@simulated
async def test_a_key_that_has_waited_gets_a_turn_under_steady_urgent_work():
    async with rig() as scene:

        def churning(name):
            async def plan():
                await sleep(0.1)
                scene.reconciler.enqueue(key(name), Priority.URGENT)
                return Plan()

            return plan

        for name in "abcd":
            scene.script(name, churning(name))
        await sleep(1)
        for number in range(100):
            scene.reconciler.enqueue(key(f"poll{number}"), Priority.POLL)
        await sleep(5)
        polls = sum(name.startswith("poll") for name in scene.reconciler.planned)
        assert scene.reconciler.planned["poll0"] == [2] and 20 < polls < 40


@simulated
async def test_a_reconciles_log_lines_and_aws_calls_carry_its_key_and_priority():
    seen = []

    async def plan():
        seen.append((get_contextvars()["name"], current_priority().priority))
        return Plan()

    async with rig() as scene:
        scene.script("a", plan)
        scene.reconciler.enqueue(key("a"), Priority.URGENT)
        await sleep(1)
        assert seen == [("a", Priority.URGENT)]


@simulated
async def test_a_plan_is_made_again_if_another_began_to_write_while_it_waited_for_the_feed():
    async with rig() as scene:
        pauses = [1]
        scene.runtime.feed.catch_up = lambda: sleep(pauses.pop() if pauses else 0)
        scene.want("a", write("A"))
        await sleep(0.1)
        scene.want("b", write("B"))
        await sleep(5)
        assert (actions(scene), scene.reconciler.planned["a"][:2]) == (["B", "A"], [0, 1])


@simulated
async def test_conflicts_are_no_error_while_other_writes_get_through():
    async with rig() as scene:
        scene.servers.objects[key("a")] = stored("a")
        scene.servers.errors["status"] = KubeError(409, "Conflict", "changed")

        async def plan():
            return Plan((STATUS, write("Tag", subject=f"group{len(scene.sent)}")))

        scene.script("a", plan)
        await sleep(20)
        assert (len(scene.sent) > 20, scene.problems()) == (True, [])


@simulated
async def test_a_reconcile_that_asks_for_a_recheck_is_counted_apart():
    async with rig() as scene:
        later = counter("controller_runtime_reconcile_total", controller="scripted", result="requeue_after")
        scene.want("a", recheck_after=60)
        scene.want("b")
        await sleep(1)
        assert later() == 1
