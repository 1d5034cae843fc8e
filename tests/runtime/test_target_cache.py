"""The rules of `TargetCache`, through each service's own way of reading a group and recording a write."""

import asyncio
import time
from asyncio import sleep
from types import SimpleNamespace

import pytest

from netsteady.plan import AwsCall, Outcome, Result
from netsteady_lattice.aws.targets import READ_LAG as LATTICE_LAG
from netsteady_lattice.aws.targets import KnownTargets
from netsteady_lattice.plan.observed import Target
from netsteady_readiness.aws.elbv2 import READ_LAG as ELB_LAG
from netsteady_readiness.aws.elbv2 import Elbv2
from netsteady_readiness.model import BindingSpec
from netsteady_readiness.plan import group as elb
from tests.world import simulated

GROUP, A, B = "group", "10.0.0.1", "10.0.0.2"


class Group:
    """AWS lists `shown`, whatever has been written. A reply takes `latency` seconds."""

    def __init__(self):
        self.shown, self.latency, self.reads = {A: "healthy"}, 0.1, 0

    async def answer(self):
        self.reads, shown = self.reads + 1, dict(self.shown)
        await sleep(self.latency)
        return shown

    async def states(self, max_age=0):
        return self.plain(await self.read(max_age))

    def peek(self):
        return self.cache.peek(GROUP)


class Readiness(Group):
    lag = ELB_LAG

    def __init__(self):
        super().__init__()
        self._elbv2 = Elbv2(SimpleNamespace(call=self._describe))
        self.cache = self._elbv2.groups

    async def _describe(self, service, operation, params, **_):
        shown = await self.answer()
        asked = [target["Id"] for target in params.get("Targets", ())] or shown
        found = [{"Target": {"Id": a, "Port": 80}, "TargetHealth": {"State": shown[a]}} for a in asked]
        return {"TargetHealthDescriptions": found}

    def key(self, address):
        return f"{address}:80"

    def read(self, max_age=0, only=()):
        asked = {self.key(address): elb.Target(address, 80) for address in only}
        return self._elbv2.targets(BindingSpec(arn=GROUP), max_age, asked)

    def write(self, address, result=Result.APPLIED, *, adding=True):
        entries = elb.listed_as([{"Id": address, "Port": 80}], elb.REGISTERING if adding else elb.DRAINING)
        self.cache.written(GROUP, entries, result)

    def plain(self, listing):
        return {entry.target.id: entry.health.state for entry in listing.targets.values()}


class Lattice(Group):
    lag = LATTICE_LAG

    def __init__(self):
        super().__init__()
        self.cache = KnownTargets()

    async def _list(self, *_):
        return {self.key(address): state.upper() for address, state in (await self.answer()).items()}

    def key(self, address):
        return Target(address, 80)

    def read(self, max_age=0):
        return self.cache.read(GROUP, self._list, max_age)

    def write(self, address, result=Result.APPLIED, *, adding=True, reply=None):
        params = {"targetGroupIdentifier": GROUP, "targets": [{"id": address, "port": 80}]}
        call = AwsCall("vpc-lattice", "RegisterTargets" if adding else "DeregisterTargets", params)
        self.cache.learn(call, Outcome(result, reply or {}))

    def plain(self, listing):
        return {target.address: state.lower() for target, state in listing.targets.items()}


def for_both(test):
    return pytest.mark.parametrize("service", [Readiness, Lattice])(simulated(test))


@for_both
async def test_a_read_is_reused_within_its_age_with_our_writes_applied(service):
    group = service()
    await group.read()
    group.write(B)
    group.write(A, adding=False)
    assert (await group.states(max_age=5), group.reads) == ({A: "draining", B: "initial"}, 1)
    await sleep(5)
    await group.read(max_age=5)
    assert group.reads == 2


@for_both
async def test_a_write_stands_until_a_read_shows_it_and_a_read_that_lacks_it_is_not_reused(service):
    group = service()
    group.write(B)
    assert await group.states() == {A: "healthy", B: "initial"}
    assert (group.peek().pending, group.peek().unsettled) == ({group.key(B)}, True)
    group.shown[B] = "healthy"
    assert await group.states(max_age=60) == group.shown
    assert (group.peek().pending, group.peek().unsettled) == (set(), False)


@for_both
async def test_a_write_that_no_read_shows_is_given_up_after_the_lag(service):
    group = service()
    group.write(B)
    await sleep(group.lag - 1)
    assert B in await group.states()
    await sleep(2)
    assert B not in await group.states()


@for_both
async def test_a_read_that_began_before_a_write_does_not_undo_it(service):
    group = service()
    reading = asyncio.create_task(group.states())
    await sleep(0.05)
    group.write(A, adding=False)
    assert await reading == {A: "draining"}


@for_both
async def test_a_slow_reply_does_not_replace_a_later_read(service):
    group = service()
    group.latency = 5
    slow = asyncio.create_task(group.states())
    await sleep(1)
    group.latency, group.shown = 0.1, {A: "unhealthy"}
    assert await group.states() == {A: "unhealthy"}
    assert not slow.done()
    assert await slow == {A: "unhealthy"}


@for_both
async def test_after_a_lost_reply_no_read_is_trusted_and_the_target_may_appear_until_the_lag_ends(service):
    group = service()
    await group.read()
    group.write(B, Result.UNKNOWN)
    for reads in (2, 3):
        listing = await group.read(max_age=60)
        assert (group.reads, listing.unsettled, listing.may_appear) == (reads, True, {group.key(B)})
    await sleep(group.lag)
    listing = await group.read(max_age=60)
    assert (listing.unsettled, listing.may_appear) == (False, set())


@for_both
async def test_a_registration_may_appear_while_it_is_sent_and_not_once_it_is_refused(service):
    group = service()
    group.cache.registering(GROUP, [group.key(B)])
    assert (await group.read()).may_appear == {group.key(B)}
    group.write(B, Result.REFUSED)
    assert (group.peek().may_appear, group.plain(group.peek())) == (set(), {A: "healthy"})


@for_both
async def test_a_new_leader_drops_what_it_knew_and_reads_again_once_the_last_ones_writes_must_show(service):
    group = service()
    await group.read()
    group.write(B)
    group.cache.new_term(time.monotonic() + 10)
    assert await group.states(max_age=60) == {A: "healthy"}
    assert (await group.read(max_age=60)).inherited_until
    assert (group.reads, group.peek().may_appear) == (2, {group.key(B)})
    await sleep(10)
    assert not (await group.read(max_age=60)).inherited_until
    assert group.reads == 3


@for_both
async def test_an_old_read_is_freed_but_not_while_a_write_is_unconfirmed(service):
    group = service()
    await group.read()
    group.write(B)
    await sleep(10)
    group.cache.prune(5)
    assert group.peek()
    await sleep(group.lag)
    group.cache.prune(5)
    assert group.peek() is None


@simulated
async def test_a_partial_read_leaves_the_rest_and_is_not_undone_by_an_older_whole_one():
    group = Readiness()
    group.shown[B] = "healthy"
    await group.read()
    group.latency = 5
    slow = asyncio.create_task(group.states())
    await sleep(1)
    group.latency, group.shown = 0.1, {A: "unhealthy", B: "unhealthy"}
    assert group.plain(await group.read(only=[A])) == {A: "unhealthy", B: "healthy"}
    assert await slow == group.shown


@simulated
async def test_a_target_that_an_accepted_call_refused_is_not_expected():
    group = Lattice()
    group.write(B, reply={"unsuccessful": [{"id": B, "port": 80}]})
    assert await group.states() == {A: "healthy"}
