import asyncio
import contextlib
import json

import pytest

from netsteady.feed.wire import interest_to_wire
from netsteady.v1 import feed_pb2 as pb
from netsteady_gateway import session as session_module
from netsteady_gateway.session import BATCH_BYTES, Session
from tests.coroutines import running, until
from tests.gateway.scripted import HANG, listing, refusal, scripted, thing
from tests.gateway.test_watch import PATHS, SCOPE

INTEREST = interest_to_wire(SCOPE, PATHS)


class Service:
    def __init__(self, *interests):
        self.messages, self.reading, self._interests = [], asyncio.Event(), interests
        self.reading.set()

    async def responses(self):
        yield pb.FeedResponse(interests=self._interests, refresh=7)
        await asyncio.Event().wait()

    async def receive(self, message):
        await self.reading.wait()
        self.messages.append(message)

    @property
    def updates(self):
        return [update for message in self.messages for update in message.updates]

    @property
    def synced(self):
        return any(update.status.state == pb.STATE_SYNCED for update in self.updates)


@contextlib.asynccontextmanager
async def feeding(service, *replies):
    async with scripted(*replies) as (script, watches):
        session = Session("g", "s", watches)
        async with running(session.run(service.responses(), service.receive)):
            yield script, watches, session


async def test_a_replay_comes_in_bounded_batches_with_its_status_behind_the_keys():
    service = Service(INTEREST)
    async with feeding(service, listing("10", *(thing(str(n), x="x" * 5000) for n in range(200)))) as (
        script,
        *_,
    ):
        await until(lambda: service.synced)
    *earlier, last = [update for update in service.updates if update.changes]
    assert len(earlier) >= 3 and all(update.more and not update.HasField("status") for update in earlier)
    assert (last.more, last.status.refreshed, script.calls.count("list")) == (False, 7, 1)
    assert sum(len(update.changes) for update in service.updates) == 200
    assert max(message.ByteSize() for message in service.messages) < BATCH_BYTES + 6000


async def test_a_slow_service_gets_each_keys_last_value_and_never_holds_up_the_watch():
    service = Service(INTEREST)
    async with feeding(service, listing("0")) as (script, watches, session):
        await until(lambda: service.synced)
        service.reading.clear()
        script.then([*(("MODIFIED", thing("ab"[n % 2], str(n), x=n)) for n in range(1, 1001)), HANG])
        await until(lambda: next(iter(watches)).resource_version == "1000")
        assert session.waiting_keys <= 2
        service.reading.set()

        def values():
            return [json.loads(change.value)["spec"]["x"] for u in service.updates for change in u.changes]

        await until(lambda: {999, 1000} <= set(values()))
    assert len(values()) <= 4


async def test_a_service_that_stops_reading_is_dropped_and_its_watches_with_it(monkeypatch):
    monkeypatch.setattr(session_module, "STALLED", 0.1)
    service = Service(INTEREST)
    with pytest.RaisesGroup(TimeoutError, flatten_subgroups=True):
        async with feeding(service, listing("0")) as (_, watches, _):
            await until(lambda: service.synced)
            service.reading.clear()
            await asyncio.Event().wait()
    assert list(watches) == []


FROM_A_LATER_RELEASE = pb.Interest.FromString(INTEREST.SerializeToString() + b"\x98\x06\x01")
NOT_UNDERSTOOD = {
    "upgrade the gateway": FROM_A_LATER_RELEASE,
    "a plural": pb.Interest(plural="..", versions=["v1"]),
    "not legal": pb.Interest(plural="a", versions=["v1"], labels=[pb.LabelRequirement(key="a,b")]),
    "metadata": pb.Interest(plural="a", versions=["v1"], fields=[pb.FieldPath(keys=["metadata"])]),
}


@pytest.mark.parametrize("words", NOT_UNDERSTOOD)
async def test_an_interest_that_is_not_understood_is_refused_and_the_others_are_served(words):
    service = Service(NOT_UNDERSTOOD[words], INTEREST)
    async with feeding(service, listing("0")):
        await until(lambda: service.synced)
    (refused,) = (update.status for update in service.updates if update.interest == 0)
    assert refused.state == pb.STATE_STALE and words in refused.detail


async def test_a_kind_that_is_not_served_is_replayed_to_a_new_service_only_once_it_is_again():
    old, new = Service(INTEREST), Service(INTEREST)
    last_events = [("DELETED", thing("a", "11"))]

    def held(service):
        latest = {change.name: change.value for update in service.updates for change in update.changes}
        return sorted(name for name, value in latest.items() if value)

    def told(service):
        return service.updates and service.updates[-1].status.state == pb.STATE_NOT_SERVED

    async with feeding(old, listing("10", thing("a"), thing("b"))) as (script, watches, _):
        await until(lambda: old.synced)
        script.then(last_events, *(refusal(404) for _ in range(3)))
        await until(lambda: told(old))
        async with running(Session("g", "s", watches).run(new.responses(), new.receive)):
            await until(lambda: told(new))
            assert (held(old), held(new)) == (["b"], [])
            script.then(listing("20", thing("b"), thing("c")), [HANG])
            await until(lambda: held(old) == held(new) == ["b", "c"])
