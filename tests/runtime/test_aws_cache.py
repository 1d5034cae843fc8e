"""Cached AWS reads, and our writes over reads that lag."""

import asyncio
import math
import types

import pytest

from netsteady.aws.cache import NO_ANSWER_YET, CachedRead, CachedReads
from netsteady.aws.expectations import Expectations
from netsteady.base.priority import CurrentPriority, current_priority, set_priority
from netsteady.model.errors import AwsError
from netsteady.model.priority import Priority


class Source:
    """Answers with the number of the call, once it is let through."""

    def __init__(self, open_=True):
        self.calls, self.error, self.gate, self.called = 0, None, asyncio.Event(), asyncio.Event()
        if open_:
            self.gate.set()

    async def read(self):
        self.calls += 1
        self.priority = current_priority()
        self.called.set()
        await self.gate.wait()
        if self.error:
            raise self.error
        return self.calls


async def test_callers_share_a_read_until_it_is_too_old_for_one_of_them():
    cached = CachedRead(Source().read)
    assert await asyncio.gather(cached.get(60), cached.get(60)) == [1, 1]
    assert [await cached.get(math.inf), await cached.get(0), await cached.get(60)] == [1, 2, 2]


async def test_a_read_that_began_before_an_invalidation_is_made_again():
    source = Source(open_=False)
    cached = CachedRead(source.read)
    asking = asyncio.create_task(cached.get(60))
    await source.called.wait()
    cached.invalidate()
    source.gate.set()
    assert await asking == 2


async def test_a_failure_is_not_kept_and_leaves_the_last_value():
    source = Source()
    cached = CachedRead(source.read)
    await cached.get(60)
    source.error = AwsError(500, "InternalFailure", "")
    with pytest.raises(AwsError, match="InternalFailure"):
        await cached.get(0)
    source.error = None
    assert (cached.last, await cached.get(0)) == (1, 3)


async def test_an_impatient_caller_goes_on_and_is_told_when_the_answer_comes():
    source, told = Source(open_=False), asyncio.Event()
    cached = CachedRead(source.read)
    with pytest.raises(AwsError) as caught:
        await cached.get(60, timeout=0, then=told.set)
    assert (caught.value.code, caught.value.transient) == (NO_ANSWER_YET, True)
    source.gate.set()
    await told.wait()
    assert await cached.get(60, timeout=0) == 1


async def test_an_urgent_caller_hurries_the_background_read_that_it_joins():
    source = Source(open_=False)
    cached = CachedRead(source.read)
    for priority in (Priority.BACKGROUND, Priority.URGENT):
        set_priority(CurrentPriority(priority))
        with pytest.raises(AwsError):
            await cached.get(60, timeout=0)
    assert (source.calls, source.priority.priority) == (1, Priority.URGENT)


async def test_only_missing_keys_are_read_and_batches_outlive_a_later_failure():
    asked = []

    async def read(keys):
        asked.append("".join(keys))
        if "!" in keys:
            raise AwsError(500, "InternalFailure", "")
        return {key: key.upper() for key in keys if key != "x"}

    cached = CachedReads(read, max_age=60, batch=2)
    with pytest.raises(AwsError):
        await cached.get("ab!")
    assert await cached.get("abcx") == {"a": "A", "b": "B", "c": "C"}
    await cached.get("cx")
    await cached.get("a", fresh=True)
    assert asked == ["ab", "!", "cx", "x", "a"]


async def test_a_value_that_a_write_put_beats_the_read_under_way():
    async def read(keys):
        cached.put("a", "written")
        return {"a": "read"}

    cached = CachedReads(read, max_age=60)
    assert (await cached.get("a"), cached.peek("a")) == ({"a": "written"}, "written")


def register(before=None):
    return lambda e: e.expect("t", "initial", lambda found: found not in (None, "draining"), before=before)


def deregister(e):
    e.expect("t", "draining", lambda found: found in (None, "draining"), before="healthy")


def delete(e):
    e.expect("t", None, before="healthy")


# Each step is a time and a write, or a time, what a read shows, what is believed, and whether it is pending.
STORIES = {
    "a write stands in until a read shows it": [
        (0, register()),
        (1, None, "initial", True),
        (2, "healthy", "healthy", False),
    ],
    "a deleted item stays gone while AWS lists it": [(0, delete), (9, "healthy", None, True)],
    "reads are believed after the bound": [(0, register()), (31, None, None, False)],
    "a read that began before the write confirms nothing": [(5, register()), (4, "healthy", "initial", True)],
    "a replica that is behind makes it pending again": [
        (0, deregister),
        (1, "draining", "draining", False),
        (2, "healthy", "draining", True),
    ],
    "drift long after a confirmed write is believed": [
        (0, register()),
        (1, "initial", "initial", False),
        (6, None, None, False),
    ],
    "health from before a deregistration does not confirm the return": [
        (0, deregister),
        (1, register("draining")),
        (20, "healthy", "initial", True),
        (21, "draining", "initial", True),
        (22, "healthy", "healthy", False),
    ],
    "nor does it after three writes": [
        (0, register()),
        (1, deregister),
        (2, register("draining")),
        (3, "healthy", "initial", True),
        (4, "initial", "initial", False),
    ],
}


@pytest.mark.parametrize("steps", STORIES.values(), ids=list(STORIES))
def test_expectations(steps, monkeypatch):
    now = 0
    monkeypatch.setattr("netsteady.aws.expectations.time", types.SimpleNamespace(monotonic=lambda: now))
    expectations = Expectations(bound=30, linger=5)
    for now, *step in steps:
        if callable(step[0]):
            step[0](expectations)
            continue
        read, believed, pending = step
        shown = expectations.overlay({"other": "healthy"} | ({"t": read} if read else {}), now)
        assert (shown.pop("other"), shown.get("t"), "t" in expectations.pending) == (
            "healthy",
            believed,
            pending,
        )
    now += 60
    assert not expectations
