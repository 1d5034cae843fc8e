import asyncio

from netsteady.model.objects import LifecycleMeta
from netsteady.model.resources import NODES
from netsteady.plan import AwsCall, Outcome, Ref, Result, Write, payload
from netsteady.plan.patches import add_finalizer, condition, guarded_patch, merge_conditions
from netsteady.writes.applier import Applier


def aws(name, after=(), **params):
    return Write(call=AwsCall("s", name, params), action=name, reason="", id=name, after=after)


async def apply(writes, outcomes, parallel=8):
    sent, results, under_way = [], {}, []

    async def send(write):
        sent.append(write)
        under_way.append(write)
        assert len(under_way) <= parallel
        await asyncio.sleep(0)
        under_way.remove(write)
        return outcomes.get(write.action, Outcome(Result.APPLIED))

    await Applier(send, lambda n, _, outcome: results.update({n: outcome.result}), parallel).run(writes)
    return sent, [results[n] for n in range(len(writes))]


async def test_a_failure_skips_only_what_depends_on_it():
    writes = [aws("a"), aws("b", ("a",)), aws("c", id=Ref("b", ("id",))), aws("d"), aws("e", ("d",))]
    _, results = await apply(writes, {"a": Outcome(Result.REFUSED)}, parallel=1)
    assert results == ["refused", "skipped", "skipped", "applied", "applied"]


async def test_a_write_that_comes_after_one_that_is_not_there_is_not_sent():
    assert await apply([aws("a", ("typo",))], {}) == ([], ["skipped"])
    _, results = await apply([aws("a"), aws("b", ("a", "typo")), aws("c", ("d",)), aws("d")], {})
    assert results == ["applied", "skipped", "skipped", "applied"]


async def test_a_write_is_given_what_an_earlier_one_returned():
    writes = [aws("a"), aws("b", groups=[{"id": Ref("a", ("group", "id"))}])]
    sent, _ = await apply(writes, {"a": Outcome(Result.APPLIED, {"group": {"id": "tg-1"}})})
    assert payload(sent[1]) == {"groups": [{"id": "tg-1"}]}


META = LifecycleMeta("a", uid="u", resource_version="1")
TO_ONE_OBJECT = [
    add_finalizer(NODES, META, "f", ""),
    *(Write(call=guarded_patch(NODES, META, {}), action=action, reason="") for action in "bc"),
]


async def test_writes_to_one_object_follow_each_others_versions():
    replies = {"AddFinalizer": "2", "b": "3", "c": "4"}
    outcomes = {a: Outcome(Result.APPLIED, {"metadata": {"resourceVersion": v}}) for a, v in replies.items()}
    sent, _ = await apply(TO_ONE_OBJECT, outcomes)
    assert [payload(write)["metadata"]["resourceVersion"] for write in sent] == ["1", "2", "3"]


async def test_once_an_object_is_found_changed_nothing_more_is_sent_to_it():
    _, results = await apply(TO_ONE_OBJECT, {"AddFinalizer": Outcome(Result.OUTDATED)})
    assert results == ["outdated", "skipped", "skipped"]


def test_a_transition_time_moves_only_with_its_status():
    stored = [{"type": "Other"}, condition("Ready", True, "A", "", 1) | {"lastTransitionTime": "then"}]
    assert merge_conditions(stored, [condition("Ready", True, "A", "", 1)], "now") == stored
    times = [
        merge_conditions(stored, [condition("Ready", holds, "B", "", 2)], "now") for holds in (True, False)
    ]
    assert [merged[1]["lastTransitionTime"] for merged in times] == ["then", "now"]
