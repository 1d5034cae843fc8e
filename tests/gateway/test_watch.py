import asyncio
import contextlib
import itertools
import json

import pytest
from aiohttp import web

from netsteady.feed.interest import Scope, State
from netsteady.model.errors import KubeError
from netsteady.model.resources import Resource
from netsteady_gateway import watch as watch_module
from netsteady_gateway.view import MAX_OBJECT
from netsteady_gateway.watch import Watch
from tests.coroutines import until
from tests.gateway.scripted import CUT, HANG, failure, listing, refusal, scripted, thing

SCOPE = Scope(Resource("", "g", ("v2", "v1"), "things"))
PATHS = frozenset({("spec", "x"), ("status", "y")})


@contextlib.asynccontextmanager
async def watching(*replies, **options):
    async with scripted(*replies, **options) as (script, watches):
        with watches.subscribe(SCOPE, PATHS, lambda: None) as (watch, subscription):
            yield script, watch, subscription


def news(subscription):
    """By name: the value of spec.x, the reason why there is none, or None for an object that went."""
    taken = subscription.take()
    return {name: json.loads(v)["spec"].get("x") if isinstance(v, bytes) else v for (_, name), v in taken}


async def test_it_lists_in_consistent_pages_and_watches_from_the_lists_own_version():
    pages = listing("10", thing("a", "99", x=1), more="next"), listing("10", thing("b", "3", x=2))
    async with watching(*pages) as (script, _, subscription):
        await until(lambda: len(script.requests) == 3)
    first, second, third = script.requests
    assert (first, second) == ({"path": "/apis/g/v2/things", "limit": "500"}, first | {"continue": "next"})
    assert (third["resourceVersion"], third["allowWatchBookmarks"]) == ("10", "true")
    assert news(subscription) == {"a": 1, "b": 2}


@pytest.mark.parametrize("ending", [[], [CUT]], ids=["clean end", "cut line"])
async def test_it_resumes_from_the_last_event_or_bookmark_without_listing(ending):
    bookmark = "BOOKMARK", {"metadata": {"resourceVersion": "20"}}
    replies = listing("10"), [("ADDED", thing("a", "11", x=1)), *ending], [bookmark, *ending]
    async with watching(*replies) as (script, watch, subscription):
        await until(lambda: len(script.requests) == 4)
    assert script.calls == ["list", "watch 10", "watch 11", "watch 20"]
    assert (news(subscription), watch.state) == ({"a": 1}, State.SYNCED)


@pytest.mark.parametrize(
    "expiry",
    [
        lambda: refusal(410),
        lambda: [("ERROR", failure(410))],
        lambda: refusal(504, "Too large resource version"),
    ],
    ids=["as a status", "in the stream", "server behind us"],
)
async def test_after_expiry_it_lists_and_announces_only_the_differences(expiry):
    async with watching(listing("10", *(thing(name, x=1) for name in "abc"))) as (script, _, subscription):
        await until(lambda: news(subscription))
        script.then(expiry(), listing("50", thing("a", "40", x=1, unread=2), thing("b", "41", x=2)))
        await until(lambda: len(script.requests) == 4)
    assert script.calls == ["list", "watch 10", "list", "watch 50"]
    assert news(subscription) == {"b": 2, "c": None}


@pytest.mark.parametrize("code", [404, 410])
async def test_expiry_on_resuming_is_no_failure_but_expiry_of_a_new_list_is(code):
    replies = listing("10"), [("ADDED", thing("a", "11"))], refusal(code)
    async with watching(*replies) as (script, watch, _):
        await until(lambda: len(script.requests) == 4)
        assert (script.calls[-1], watch.state) == ("list", State.SYNCED)
        script.then(listing("20"), refusal(code))
        await until(lambda: len(script.requests) == 6)
        assert (script.times[5] - script.times[4] > 0.45, watch.state) == (True, State.STALE)


async def test_an_expired_page_token_drops_the_pages_and_starts_again():
    replies = listing("10", thing("ghost"), more="next"), refusal(410), listing("20", thing("a", x=1))
    async with watching(*replies) as (script, _, subscription):
        await until(lambda: len(script.requests) == 4)
    assert ("continue" in script.requests[2], news(subscription)) == (False, {"a": 1})


async def test_a_plain_text_429_is_obeyed_and_the_watch_is_stale_until_it_resumes():
    busy = web.Response(status=429, text="Too many requests", headers={"Retry-After": "2"})
    async with watching(listing("10", thing("a", x=1)), busy, [HANG]) as (script, watch, subscription):
        await until(lambda: watch.state is State.STALE and "Too many requests" in watch.detail)
        await until(lambda: watch.state is State.SYNCED)
    assert (script.calls, news(subscription)) == (["list", "watch 10", "watch 10"], {"a": 1})
    assert script.times[2] - script.times[1] > 1.9


async def test_watches_that_end_at_once_are_failures_and_back_off():
    async with watching(listing("10"), [], []) as (script, watch, _):
        await until(lambda: len(script.requests) == 4)
    pauses = [later - earlier for earlier, later in itertools.pairwise(script.times[1:])]
    assert (pauses[0] > 0.45, pauses[1] > 0.95, watch.state) == (True, True, State.STALE)


async def test_a_half_open_watch_is_given_up_at_our_own_deadline(monkeypatch):
    monkeypatch.setattr(watch_module, "WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(watch_module, "DEADLINE_SLACK", 0.2)
    async with watching(listing("10"), [HANG], [("ADDED", thing("a", x=1)), HANG]) as (_, _, subscription):
        assert await until(lambda: news(subscription)) == {"a": 1}


async def test_objects_keep_their_values_while_they_are_forbidden_or_not_served():
    async with watching(listing("10", thing("a", x=1)), refusal(403)) as (script, watch, subscription):
        await until(lambda: watch.state is State.FORBIDDEN)
        assert news(subscription) == {"a": 1}
        script.then(refusal(404), refusal(404), refusal(404))
        await until(lambda: watch.state is State.NOT_SERVED)
        assert news(subscription) == {}
        script.then(refusal(404), listing("30", thing("b", x=2)), [HANG])
        await until(lambda: watch.state is State.SYNCED)
    assert (watch.version, news(subscription)) == ("v1", {"a": None, "b": 2})


def test_an_api_server_that_is_down_is_tried_again_soon_however_long_it_has_been():
    watch = Watch(SCOPE, None)
    refused, failed = KubeError(0, "Unreachable", ""), KubeError(500, "InternalError", "")
    assert [watch._delay_after(failed) for _ in range(10)][-1] >= 15
    assert max(watch._delay_after(refused) for _ in range(100)) <= 1.5
    assert watch._delay_after(failed) <= 1, "as from a server that is still starting"
    assert watch._delay_after(KubeError(503, "ServiceUnavailable", "", retry_after=7)) == 7


async def test_the_next_page_is_asked_for_while_one_is_still_arriving():
    second_asked = asyncio.Event()

    async def slowly():
        yield b'{"kind":"ThingList","apiVersion":"g/v2","metadata":{"continue":"next"},"items":['
        await second_asked.wait()
        yield json.dumps(thing("a", x=1)).encode() + b"]}"

    async with watching(web.Response(body=slowly()), listing("10", thing("b", x=2))) as (
        script,
        watch,
        follower,
    ):
        await until(lambda: len(script.requests) == 2)
        assert (script.requests[1]["continue"], watch.state) == ("next", State.SYNCING)
        second_asked.set()
        await until(lambda: watch.state is State.SYNCED)
    assert (news(follower), watch.resource_version) == ({"a": 1, "b": 2}, "10")


async def test_credentials_are_read_again_after_a_401():
    tokens = itertools.chain(["old"], itertools.repeat("new"))
    async with watching(refusal(401), refusal(401), token=lambda: next(tokens)) as (script, _, _):
        await until(lambda: len(script.requests) == 3)
    assert (script.tokens[0], script.tokens[2]) == ("old", "new")


async def test_a_mistyped_or_oversized_object_costs_only_itself():
    items = thing("a", x=1), thing("b") | {"spec": "text"}, thing("c", x="x" * MAX_OBJECT)
    events = [("ADDED", thing("d") | {"status": 5}), ("ADDED", thing("e", "12", x=2)), HANG]
    async with watching(listing("10", *items), events) as (_, watch, subscription):
        await until(lambda: watch.resource_version == "12")
    found = news(subscription)
    assert (found["a"], found["e"]) == (1, 2)
    assert ("$.spec" in found["b"], "3 MiB" in found["c"], "$.status" in found["d"]) == (True, True, True)


async def test_a_refresh_is_answered_only_by_a_list_begun_after_it_and_several_share_one():
    async with watching() as (script, watch, subscription):
        await until(lambda: script.requests)
        watch.refresh(subscription, 1)
        watch.refresh(subscription, 2)
        script.then(listing("10"))
        await until(lambda: len(script.requests) == 2)
        assert subscription.refresh_answered == 0
        script.then(listing("20"), [HANG])
        await until(lambda: len(script.requests) == 3)
        assert (script.calls, subscription.refresh_answered) == (["list", "list", "watch 20"], 2)
        await asyncio.sleep(0.1)
        script.then(listing("30"))
        watch.refresh(subscription, 3)
        await until(lambda: subscription.refresh_answered == 3)


async def test_one_watch_serves_all_who_want_it_relists_for_new_fields_and_ends_with_the_last():
    async with scripted(listing("10", thing("a", x=1, z=2)), [HANG]) as (script, watches):
        with watches.subscribe(SCOPE, PATHS, lambda: None) as (watch, first):
            await until(lambda: len(script.requests) == 2 and news(first))
            with watches.subscribe(SCOPE, PATHS, lambda: None) as (_, same):
                assert (watch.state_of(same), news(same)) == (State.SYNCED, {"a": 1})
            with watches.subscribe(SCOPE, frozenset({("spec", "z")}), lambda: None) as (_, other):
                assert (watch.state_of(other), len(list(watches))) == (State.SYNCING, 1)
                script.then(listing("10", thing("a", x=1, z=2)))
                await until(lambda: watch.state_of(other) is State.SYNCED)
                assert (json.loads(other.take()[0][1])["spec"], news(first)) == ({"z": 2}, {})
        assert list(watches) == []
