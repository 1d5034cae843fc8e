"""The runtime around a toy service, against the real API server."""

import asyncio
import contextlib
import json
import time

import pytest

from netsteady.kube.lease import HOLDS, RELEASED_AT, Term
from netsteady.model.errors import NotFound, Unavailable
from netsteady.model.keys import Key
from netsteady.model.objects import PAUSED
from netsteady.serve.controller_api import describe_plan
from netsteady_gateway.local import feed_locally
from netsteady_sandbox.api import manifest
from tests.coroutines import until
from tests.runtime.toy import LATER, key, toy

ELECTED = {"leader_elect": True, "lease_duration": 6, "renew_deadline": 4, "retry_period": 0.2}


def put(cluster, name, annotations=None, **data):
    cluster.apply(manifest("v1", "ConfigMap", name, data=data, metadata={"annotations": annotations or {}}))


def have(cluster, name):
    return cluster.read("ConfigMap", name)["data"].get("have")


def codes(cluster, resource="configmaps"):
    return [write.rpartition(" ")[2] for write in cluster.writes() if f"/{resource}" in write]


async def idle(manager):
    queue = manager.controllers[0].queue
    await until(lambda: queue.accepting and not queue and not queue.running_for())
    await asyncio.sleep(0.3)


async def test_a_key_that_always_fails_blocks_no_other_and_shows_why(cluster):
    put(cluster, "bad", want="crash")
    put(cluster, "good", want="x")
    async with toy(cluster) as manager:
        await until(
            lambda: have(cluster, "good") == "x" and manager.service.copier.planned.count(key("bad")) > 3
        )
        assert "a bug" in manager.runtime.journal.pending["toy"][key("bad")].error
    assert codes(cluster) == ["200"]


async def test_a_version_aged_by_a_suppressed_change_costs_one_conflict_and_a_read(cluster):
    put(cluster, "a", want="x")
    async with toy(cluster) as manager:
        manager.runtime.hold_writes("testing", "test")
        await idle(manager)
        put(cluster, "a", unread="changed")
        await idle(manager)
        assert (manager.service.copier.planned, manager.runtime.journal.pending_writes()) == ([key("a")], 1)
        manager.runtime.hold_writes("", "test")
        await until(lambda: have(cluster, "a") == "x")
        await idle(manager)
        assert manager.runtime.journal.pending_writes() == 0
    assert codes(cluster) == ["409", "200"]


async def test_a_dry_run_plans_and_sends_no_patch_event_or_lease(cluster):
    put(cluster, "a", want="x")
    put(cluster, "b", want="nonsense")
    async with toy(cluster, dry_run=True, leader_elect=True) as manager:
        await idle(manager)
        (write,) = describe_plan(manager.runtime, key("a"), await manager.explain(key("a"))).writes
        assert (write.target, write.held, write.system) == ("ConfigMap/default/a", "dry run", "kubernetes")
        assert manager.runtime.journal.pending_writes() == 1
    assert (cluster.writes(), cluster.list("Lease", "default")) == ((), [])


async def test_a_paused_object_is_planned_and_is_written_only_once_released(cluster):
    put(cluster, "a", {PAUSED: "true"}, want="x")
    async with toy(cluster) as manager:
        await idle(manager)
        plan = describe_plan(manager.runtime, key("a"), await manager.explain(key("a")))
        assert (plan.writes[0].held, cluster.writes()) == ("ConfigMap/default/a is paused", ())
        put(cluster, "a", {PAUSED: None})
        await until(lambda: have(cluster, "a") == "x")


async def test_a_standing_event_goes_out_when_it_begins_and_a_repeat_raises_its_count(cluster):
    put(cluster, "a", want="nonsense")
    async with toy(cluster) as manager:
        for data in {"have": "1"}, {"have": "2"}, {"want": "2"}, {"want": "nonsense"}:
            await idle(manager)
            put(cluster, "a", **data)
        await until(lambda: [event["count"] for event in cluster.events("ConfigMap", "a")] == [2])
    assert codes(cluster, "events") == ["201", "200"]


async def test_plan_requests_tell_unsynced_absent_and_malformed_apart(cluster):
    fed = asyncio.Event()

    async def late_feed(runtime):
        await fed.wait()
        await feed_locally(runtime)

    async with toy(cluster, late_feed) as manager:
        with pytest.raises(Unavailable, match="no gateway"):
            await manager.explain(key("a"))
        fed.set()
        await idle(manager)
        with pytest.raises(NotFound):
            await manager.explain(key("a"))
        for wrong, words in (
            (Key("Node", "", "a"), "plans ConfigMap"),
            (Key("ConfigMap", "", "a"), "NAMESPACE"),
        ):
            with pytest.raises(ValueError, match=words):
                await manager.explain(wrong)


async def test_a_plan_made_before_a_refresh_is_thrown_away(cluster):
    async with toy(cluster) as manager:
        copier = manager.service.copier
        await idle(manager)
        copier.may_return.clear()
        put(cluster, "a", want="old")
        await until(lambda: copier.planned)
        put(cluster, "a", want="new")
        manager.runtime.refresh()
        await until(lambda: copier.notes.fresh)
        copier.may_return.set()
        await until(lambda: have(cluster, "a") == "new")
    assert codes(cluster) == ["200"]


async def test_only_the_leader_writes_and_a_clean_exit_hands_over_cleanly(cluster):
    async with contextlib.AsyncExitStack() as later, toy(cluster, **ELECTED) as first:
        assert await until(lambda: first.runtime.term) == Term(1, clean=True)
        second = await later.enter_async_context(toy(cluster, **ELECTED))
        put(cluster, "a", want="x")
        await until(lambda: have(cluster, "a") == "x" and not second.runtime.problem())
        assert (second.runtime.term, second.service.copier.planned) == (None, [])
        await later.aclose()
        assert cluster.read("Lease", "toy")["spec"]["holderIdentity"] == first.runtime.elector.identity
    assert cluster.read("Lease", "toy")["spec"]["holderIdentity"] == ""
    async with toy(cluster, **ELECTED) as third:
        assert (await until(lambda: third.runtime.term)).clean
        assert RELEASED_AT not in cluster.read("Lease", "toy")["metadata"].get("annotations", {})
    assert codes(cluster) == ["200"]


async def test_the_start_of_a_wait_reaches_the_next_leader_on_the_lease(cluster):
    def stored():
        return cluster.read("Lease", "toy")["metadata"].get("annotations", {}).get(HOLDS)

    put(cluster, "a", want="later")
    async with toy(cluster, **ELECTED) as first:
        await until(lambda: first.runtime.journal.pending_writes() and stored())
        written = json.loads(stored())["at"]
        moment = time.time() + 1
        left = first.runtime.safeguards.waits.left(key("a"), LATER, moment)
    async with toy(cluster, **ELECTED) as second:
        inherited = await until(lambda: second.runtime.safeguards.waits.left(key("a"), LATER, moment))
        # Only the time without a leader is added.
        assert left <= inherited + 1e-3 and inherited < left + time.time() - written
        put(cluster, "a", want="x")
        await until(lambda: not stored())


async def test_a_freeze_that_was_set_before_the_start_lets_no_write_through(cluster):
    put(cluster, "a", want="x")
    put(cluster, "netsteady-toy-control", frozen="for a test")
    async with toy(cluster, control_namespace="default") as manager:
        await until(manager.runtime.journal.pending_writes)
        assert cluster.writes() == ()
        put(cluster, "netsteady-toy-control", frozen=None)
        await until(lambda: have(cluster, "a") == "x")


def hand_lease_to(cluster, holder, renewed, seconds=1, annotations=None):
    spec = {
        "holderIdentity": holder,
        "leaseDurationSeconds": seconds,
        "renewTime": f"{renewed}T00:00:00.000000Z",
    }
    meta = {"annotations": annotations or {}}
    cluster.apply(manifest("coordination.k8s.io/v1", "Lease", "toy", spec=spec, metadata=meta))


async def test_a_lease_expires_by_our_own_clock_and_never_by_the_time_written_in_it(cluster):
    hand_lease_to(cluster, "other", "2001-01-01", seconds=3600)
    async with toy(cluster, **ELECTED) as manager:
        await until(lambda: manager.runtime.elector.holder == "other")
        await asyncio.sleep(0.5)
        assert manager.runtime.term is None
        hand_lease_to(cluster, "other", "2099-01-01")
        assert await until(lambda: manager.runtime.term) == Term(1, clean=False, inherited=True)


async def test_another_programs_release_is_not_taken_for_a_clean_one(cluster):
    hand_lease_to(cluster, "", "2020-01-02", annotations={RELEASED_AT: "2020-01-01T00:00:00.000000Z"})
    async with toy(cluster, **ELECTED) as manager:
        assert not (await until(lambda: manager.runtime.term)).clean


async def test_a_leader_that_loses_the_lease_sends_nothing_that_it_had_planned(cluster):
    async with toy(cluster, **ELECTED) as manager:
        copier = manager.service.copier
        await idle(manager)
        copier.may_return.clear()
        put(cluster, "a", want="x")
        await until(lambda: copier.planned)
        hand_lease_to(cluster, "other", "2020-01-01", seconds=3600)
        await until(lambda: not manager.runtime.term)
        copier.may_return.set()
        await asyncio.sleep(0.5)
    assert (cluster.writes(), cluster.read("Lease", "toy")["spec"]["holderIdentity"]) == ((), "other")


async def test_a_leader_past_its_renew_deadline_knows_without_asking(cluster, monkeypatch):
    async with toy(cluster, **ELECTED) as manager:
        await until(lambda: manager.runtime.term)
        later = time.monotonic() + ELECTED["renew_deadline"]
        with monkeypatch.context() as paused:
            paused.setattr("time.monotonic", lambda: later)
            assert manager.runtime.term is None
