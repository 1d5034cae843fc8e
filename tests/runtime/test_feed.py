"""The store and the follower, with the test playing both the gateway and the API server."""

import asyncio
import contextlib
import time
import types

import pytest

from netsteady.feed import follower as follower_module
from netsteady.feed.follower import Follower
from netsteady.feed.interest import Scope, State
from netsteady.feed.projection import Projection, paths_of
from netsteady.feed.store import Store
from netsteady.model.errors import Unavailable
from netsteady.model.objects import PAUSED
from netsteady.model.resources import CONFIG_MAPS
from netsteady.v1 import feed_pb2 as pb
from tests.coroutines import running, turns, until
from tests.runtime.toy import Note, key, note

A = key("a")


def cut(whole):
    return Projection(paths_of(Note)).project(whole).value


class Server:
    def __init__(self):
        self.stored, self.reads, self.meanwhile = None, 0, lambda: None

    async def read(self, *_, **__):
        self.reads += 1
        answer, meanwhile, self.meanwhile = self.stored, self.meanwhile, lambda: None
        meanwhile()
        return answer


@pytest.fixture
def server():
    return Server()


@pytest.fixture
def store(server):
    return Store(Scope(CONFIG_MAPS), Note, server, optional=False)


def write(store, whole):
    with store.writing(A) as own:
        store.landed(own, whole)


async def test_a_slow_reply_does_not_hide_a_later_change_that_the_feed_has_brought(store):
    store.feed(A, cut(note("a", "1", want="old")))
    with store.writing(A) as own:
        store.feed(A, cut(note("a", "10", want="theirs")))
        store.landed(own, note("a", "9", want="ours"))
    assert store[A].data.want == "theirs"


async def test_a_changed_mapping_announces_both_sides_and_a_new_version_alone_nothing(store):
    by_want, changes = store.index(lambda obj: [obj.data.want]), []
    store.on_change(lambda change: changes.append([version.data.want for version in change.versions]))
    for whole in note("a", want="x"), note("a", "2", want="x"), note("a", "3", want="y"):
        store.feed(A, cut(whole))
    assert (list(by_want), by_want.keys("y")) == (["y"], {A})
    store.feed(A, None)
    assert (changes, list(by_want)) == ([["x"], ["x", "y"], ["y"]], [])


@pytest.mark.parametrize("bad", [cut(note("a", want=5)), "the gateway could not project it"])
async def test_an_object_that_does_not_decode_is_unknown_and_keeps_its_last_value(store, bad):
    store.feed(A, cut(note("a", want="x")))
    store.feed(A, bad)
    assert (store[A].data.want, list(store.unknown)) == ("x", [A])
    store.feed(A, cut(note("a", want="x")))
    assert store.unknown == {}


async def test_a_direct_read_of_an_undecodable_object_is_no_proof_of_absence(store, server):
    server.stored = note("a", want=5)
    with pytest.raises(Unavailable, match="cannot be decoded"):
        await store.read(A)


async def test_a_listener_that_raises_stops_no_other(store):
    seen = []
    store.on_change(lambda change: 1 / 0)
    store.on_change(lambda change: seen.append(change.key))
    store.feed(A, cut(note("a")))
    assert seen == [A]


async def test_our_own_write_stands_until_the_feed_agrees(store, server):
    store.feed(A, cut(note("a", want="1")))
    write(store, note("a", "3", want="3"))
    store.feed(A, cut(note("a", "2", want="2")))
    assert store[A].data.want == "3"
    store.feed(A, cut(note("a", "3", want="3")))
    store.feed(A, cut(note("a", "4", want="4")))
    assert (store[A].data.want, server.reads) == ("4", 0)


async def test_a_feed_that_skips_our_write_is_found_out_by_reading_again(store, server):
    store.feed(A, cut(note("a", want="1")))
    write(store, note("a", "2", want="2"))
    server.stored = note("a", "3", want="3")
    store.feed(A, cut(server.stored))
    async with running(store.check_overlays()):
        await until(lambda: store[A].data.want == "3")
    store.feed(A, None)
    assert A not in store


async def test_a_slow_read_cannot_undo_a_write_that_overtook_it(store, server):
    def write_meanwhile():
        server.stored = note("a", "2", want="2")
        write(store, server.stored)

    server.stored, server.meanwhile = note("a", want="1"), write_meanwhile
    assert ((await store.read(A)).data.want, server.reads) == ("2", 2)


async def test_a_refresh_outranks_what_we_learnt_before_it(store):
    write(store, note("a", want="ours"))
    store.refresh_asked()
    store.feed(A, cut(note("a", "9", want="listed")))
    store.state = State.SYNCED
    store.refresh_answered()
    assert store[A].data.want == "listed"


async def test_the_pause_annotation_is_seen_without_being_in_the_model(store):
    for text, paused in ("true", {A}), ("false", set()), ("True ", {A}):
        store.feed(A, cut(note("a", annotations={PAUSED: text})))
        assert store.paused == paused


class Gateway:
    def __init__(self, name):
        self.asked, self._outbox = [], asyncio.Queue()
        self._outbox.put_nowait(pb.FeedRequest(gateway=name, service="toy"))

    def __aiter__(self):
        return self

    async def __anext__(self):
        return await self._outbox.get()

    async def take(self, response):
        self.asked.append(response)

    def post(self, *names, more=False, interest=0, **status):
        changes = [pb.ObjectChange(namespace="default", name=name, value=cut(note(name))) for name in names]
        update = pb.Update(interest=interest, changes=changes, more=more, status=status or None)
        self._outbox.put_nowait(pb.FeedRequest(updates=[update]))

    async def send(self, *names, **options):
        self.post(*names, **options)
        await turns()

    async def beat(self):
        while True:
            await self.send()
            await asyncio.sleep(0.05)


@contextlib.asynccontextmanager
async def two_gateways(store):
    follower, first, second = Follower("toy", [store], lambda: None), Gateway("first"), Gateway("second")
    async with running(follower.serve(first, first.take), follower.serve(second, second.take)) as streams:
        await turns()
        await first.send("a", "b", state=pb.STATE_SYNCED)
        yield follower, first, second, streams[0]


async def test_one_gateway_is_followed_and_its_successors_replay_shows_what_went_meanwhile(store):
    async with two_gateways(store) as (follower, first, second, first_stream):
        assert (len(first.asked), second.asked, store.settled) == (1, [], True)
        first_stream.cancel()
        await turns()
        await second.send("b", more=True)
        assert (follower.gateway, store.settled, store.ever_settled, len(store)) == ("second", False, True, 2)
        await second.send("c", state=pb.STATE_SYNCED)
        assert (sorted(store.keys()), store.settled) == ([key("b"), key("c")], True)


@pytest.mark.parametrize("state", [pb.STATE_FORBIDDEN, pb.STATE_STALE, pb.STATE_NOT_SERVED])
async def test_a_new_gateway_that_cannot_list_deletes_nothing_until_it_can(store, state):
    async with two_gateways(store) as (_, _, second, first_stream):
        first_stream.cancel()
        await turns()
        await second.send(state=state)
        lost = state == pb.STATE_NOT_SERVED
        assert (len(store), store.known, store.lost, store.settled) == (2, False, lost, lost)
        await second.send("c", more=True)
        assert len(store) == (2 if lost else 3), "reconciles that are running must not see half a replay"
        await second.send("b", state=pb.STATE_SYNCED)
        assert (sorted(store.keys()), store.known, store.lost) == ([key("b"), key("c")], True, False)


async def test_an_assumed_absence_is_what_reads_and_lists_show(store, server):
    async def read_all(resource, decode, namespace, selectors):
        return [decode(note(name)) for name in "ab"]

    store.feed(A, cut(note("a")))
    server.stored, server.read_all = note("a"), read_all
    store.assume(A, None)
    store.assume(key("c"), note("c"))
    store.feed(A, cut(note("a", want="x")))
    assert (await store.read(A), server.reads, A in store) == (None, 0, False)
    assert [obj.metadata.name for obj in await store.read_all("default")] == ["b", "c"]
    store.state = State.NOT_SERVED
    assert not store.lost


async def test_changes_that_belong_together_appear_together(store):
    async with two_gateways(store) as (_, first, _, _):
        await first.send("c", more=True)
        assert len(store) == 2
        await first.send("d")
        assert len(store) == 4


async def test_a_writer_is_not_fresh_until_its_latest_refresh_is_answered_by_each_new_gateway(store):
    async with two_gateways(store) as (follower, first, second, first_stream):
        follower.refresh()
        follower.refresh()
        await first.send(state=pb.STATE_SYNCED, refreshed=1)
        assert not store.fresh
        await first.send(state=pb.STATE_SYNCED, refreshed=2)
        assert store.fresh
        first_stream.cancel()
        await turns()
        await second.send(state=pb.STATE_SYNCED)
        assert (second.asked[0].refresh, store.fresh) == (3, False)


async def test_a_process_that_was_paused_knows_at_once_that_its_feed_is_old(store, monkeypatch):
    async with two_gateways(store) as (follower, _, _, _):
        assert follower.following
        later = time.monotonic() + 60
        monkeypatch.setattr("time.monotonic", lambda: later)
        assert not follower.following


async def test_a_silent_gateway_is_left_for_one_that_speaks(store, monkeypatch):
    monkeypatch.setattr(follower_module, "SILENCE", 1)
    async with two_gateways(store) as (follower, _, second, _), running(follower.run(), second.beat()):
        await until(lambda: follower.gateway == "second")


async def test_a_gateway_whose_watch_is_stale_is_left_for_another(store):
    async with two_gateways(store) as (follower, first, second, _):
        await first.send(state=pb.STATE_STALE)
        async with running(follower.run(), first.beat(), second.beat()):
            await until(lambda: follower.gateway == "second")


@pytest.mark.parametrize("others_work", [True, False])
async def test_a_kind_that_fails_at_every_gateway_is_tried_once_at_each_unless_all_kinds_fail(
    server, others_work, monkeypatch
):
    monkeypatch.setattr(follower_module, "_TICK", 0)
    monkeypatch.setattr(follower_module, "SILENCE", 600)
    monkeypatch.setattr(follower_module.Backoff, "next", lambda self: 0)
    stores = [Store(Scope(CONFIG_MAPS), Note, server, optional=False) for _ in range(2)]
    follower, followed = Follower("toy", stores, lambda: None), []

    async def gateway(name):
        async def answer(response):
            followed.append(name)
            stream.post(state=pb.STATE_STALE)
            stream.post(interest=1, state=pb.STATE_SYNCED if others_work else pb.STATE_STALE)

        while True:
            await follower.serve(stream := Gateway(name), answer)

    async with running(gateway("first"), gateway("second"), follower.run()):
        for _ in range(50):
            await turns()
    assert followed == ["first", "second"] if others_work else len(followed) > 4


async def test_a_loop_that_was_busy_keeps_its_feed(store, monkeypatch):
    skew, clock = 0, time.monotonic
    monkeypatch.setattr(follower_module, "time", types.SimpleNamespace(monotonic=lambda: clock() + skew))
    monkeypatch.setattr(follower_module, "_TICK", 0)
    monkeypatch.setattr(follower_module, "_CATCH_UP", 30)
    async with two_gateways(store) as (follower, first, _, _), running(follower.run()):
        await turns()
        epoch, skew = follower.epoch, 60
        catching_up = asyncio.create_task(follower.catch_up())
        await turns()
        assert (follower.following, catching_up.done()) == (False, False)
        await first.send()
        await catching_up
        assert (follower.following, follower.gateway, follower.epoch) == (True, "first", epoch)


async def test_a_gateway_that_dialled_the_wrong_service_is_told(store):
    gateway = Gateway("g")
    with pytest.raises(ValueError, match="this is other, not toy"):
        await Follower("other", [store], lambda: None).serve(gateway, gateway.take)
