"""The work queue, the AWS budget, back-off, and the limits on Events."""

import asyncio

from netsteady.aws.budget import Bucket, Limit
from netsteady.base.backoff import Backoff
from netsteady.base.priority import CurrentPriority
from netsteady.controller.events import History
from netsteady.controller.workqueue import WorkQueue
from netsteady.model.keys import Key
from netsteady.model.objects import Meta
from netsteady.model.priority import Priority
from netsteady.model.resources import PODS
from netsteady.plan import Event
from tests.coroutines import running, turns, until

A, B, C = (Key("Node", "", name) for name in "abc")


def new_queue(background_slots=9):
    queue = WorkQueue("test", background_slots=background_slots, max_backoff=1)
    queue.accepting = True
    return queue


async def ready(queue):
    """The keys that workers could take now."""
    taken = []

    async def take():
        while True:
            taken.append((await queue.get())[0])

    async with running(take()):
        await turns()
    return taken


async def test_a_key_waits_once_and_runs_again_if_it_changes_while_running():
    queue = new_queue()
    for key in A, B, A:
        queue.add(key)
    assert await ready(queue) == [A, B]
    queue.add(A)
    assert await ready(queue) == []
    queue.done(A)
    queue.done(B)
    assert await ready(queue) == [A]


async def test_urgent_keys_go_first_and_a_waiting_key_is_promoted_but_never_demoted():
    queue = new_queue()
    queue.add(A, Priority.BACKGROUND)
    queue.add(B, Priority.CHANGE)
    queue.add(C, Priority.POLL)
    queue.add(C, Priority.URGENT)
    queue.add(B, Priority.BACKGROUND)
    assert await ready(queue) == [C, B, A]


async def test_background_work_leaves_workers_free_and_is_hurried_by_a_change():
    queue = new_queue(background_slots=1)
    queue.add(A, Priority.BACKGROUND)
    queue.add(B, Priority.BACKGROUND)
    _, priority = await queue.get()
    queue.add(C)
    assert await ready(queue) == [C]
    queue.add(A, Priority.URGENT)
    assert priority.priority is Priority.URGENT
    assert await ready(queue) == [B]


async def test_the_earliest_timer_wins_and_a_change_does_not_wait_for_it():
    queue = new_queue()
    queue.add(A, after=0.01)
    queue.add(A, after=3600)
    queue.add(B, after=3600)
    queue.add(B)
    assert [(await queue.get())[0] for _ in "ab"] == [B, A]


async def test_a_closed_queue_holds_nothing():
    queue = new_queue()
    queue.add(A)
    queue.close()
    queue.add(B)
    assert (len(queue), await ready(queue)) == (0, [])


def test_failures_back_off_per_key_from_5_ms_to_the_cap():
    queue = new_queue()
    delays = [queue.back_off(A, failed=True) for _ in range(2000)]
    assert (delays[:3], delays[-1], queue.back_off(B, failed=True)) == ([0.005, 0.01, 0.02], 1, 0.005)
    queue.forget(A)
    assert queue.back_off(A, failed=True) == 0.005


def test_back_off_doubles_with_jitter_obeys_retry_after_and_resets_after_two_quiet_minutes(monkeypatch):
    now = 1000
    monkeypatch.setattr("time.monotonic", lambda: now)
    backoff = Backoff(1, 4)
    assert all(base <= backoff.next() <= 2 * base for base in (1, 2, 4, 4))
    assert backoff.next(at_least=32) == 32
    now += 121
    assert backoff.next() <= 2


async def test_tokens_go_to_the_most_urgent_waiter():
    bucket, order = Bucket(Limit("s", "", rate=20, burst=1)), []

    async def take(priority):
        await bucket.take(CurrentPriority(priority))
        order.append(priority)

    await bucket.take(CurrentPriority(Priority.URGENT))
    await asyncio.gather(*map(take, reversed(Priority)))
    assert order == list(Priority)


async def test_background_calls_leave_a_reserve_for_urgent_ones():
    bucket = Bucket(Limit("s", "", rate=0.001, burst=9))
    async with running(*(bucket.take(CurrentPriority(Priority.BACKGROUND)) for _ in range(9))) as background:
        await turns()
        assert sum(task.done() for task in background) == 7
        async with running(*(bucket.take(CurrentPriority(Priority.URGENT)) for _ in range(3))) as urgent:
            await until(lambda: sum(task.done() for task in urgent) == 2)


def event(message):
    return Event(PODS, Meta("a"), "Warning", "Failed", message)


def test_an_object_gets_25_events_at_once_and_then_one_in_five_minutes():
    history = History()
    counts = [admitted[0].count for _ in range(30) if (admitted := history.admit(event("same"), 1))]
    assert counts == list(range(1, 26))
    assert [bool(history.admit(event("same"), now)) for now in (299, 302, 303)] == [False, True, False]


def test_similar_events_are_merged_after_ten_in_ten_minutes():
    history = History()
    admitted = [history.admit(event(str(number)), 1) for number in range(12)]
    assert len({id(series) for series, _ in admitted}) == 11
    assert (admitted[-1][0].count, admitted[-1][1]) == (2, "(combined from similar events): 11")
    assert history.admit(event("later"), 700)[1] == "later"
