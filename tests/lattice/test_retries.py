"""When a reconciler looks again, and what it remembers of refusals."""

import time
from unittest import mock

import pytest

from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.plan import Outcome, Plan, Result
from netsteady_lattice.aws.inventory import Inventory
from netsteady_lattice.reconcilers import base

from .cases import US, aws_write

SHOP = Key("HTTPRoute", "default", "shop")


class Waiting(base.AwsReconciler):
    def keys(self):
        return ()

    async def plan(self, key):
        return Plan(recheck_after=self.poll(key))


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = time.monotonic() + 1

        def monotonic(self):
            return self.now

    monkeypatch.setattr(base, "time", clock := Clock())
    monkeypatch.setattr("netsteady.controller.refusals.time", clock)
    return clock


async def test_a_wait_is_looked_at_soon_then_every_ten_seconds_then_every_minute_without_end(clock):
    reconciler, pauses = Waiting("waiting", Inventory(mock.Mock(), US), needs=()), []
    for _ in range(80):
        reconciler.finished(SHOP, plan := await reconciler.plan(SHOP))
        pauses.append(plan.recheck_after)
        clock.now += plan.recheck_after
    assert (pauses[0], pauses[8], pauses[-1], pauses) == (1, 10, 60, sorted(pauses))


def test_a_refusal_waits_for_time_or_a_change_and_a_conflict_stands_only_if_it_lasts(clock):
    reconciler, create = Waiting("refused", Inventory(mock.Mock(), US), needs=()), aws_write("CreateRule")

    def fail(status, code):
        reconciler.written(SHOP, Plan(), create, Outcome(Result.REFUSED, error=AwsError(status, code, "no")))
        return reconciler.refusal_memory.of(SHOP).get(("CreateRule", "subject"))

    assert fail(429, "ThrottlingException") is fail(500, "InternalServerException") is None
    assert [fail(409, "ConflictException").standing for _ in range(3)] == [False, False, True]
    assert not fail(400, "ValidationException").due
    reconciler.enqueue_change(SHOP)
    assert reconciler.refusal_memory.of(SHOP)["CreateRule", "subject"].due
    reconciler.finished(SHOP, Plan())
    assert reconciler.refusal_memory.of(SHOP) == {}
