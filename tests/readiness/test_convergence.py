"""The planner against a model of a target group, with refusals, quotas and crashes."""

from dataclasses import dataclass, field

from hypothesis import given
from hypothesis import strategies as st

from netsteady_readiness.plan.binding.failures import ROOM, Failures
from netsteady_readiness.plan.binding.planner import decide
from netsteady_readiness.plan.group import DRAINING

from .builders import HEALTHY, binding, ledger, refused, sendable, snapshot, targets_of

NUMBERS = st.frozensets(st.integers(1, 40))
FOREIGN = frozenset({200, 201})


def number_of(name):
    return int(name.split(":")[0].rpartition(".")[2])


@dataclass
class World:
    group: dict
    shared: bool = False
    bad: frozenset = frozenset()
    quota: int = 1000
    recorded: set | None = None
    status: dict = field(default_factory=dict)
    failures: Failures = field(default_factory=Failures)
    status_writes: int = 0

    @property
    def live(self):
        return {number for number, health in self.group.items() if health == HEALTHY}

    def one_pass(self, desired, crash_after=None):
        """Returns whether it sent anything."""
        of = binding(multiClusterTargetGroup=self.shared, status=self.status)
        recorded = None if self.recorded is None else ledger(*self.recorded)
        decision = decide(snapshot(desired, self.group, of=of, ledger=recorded, failures=self.failures))
        writes, failed = sendable(decision.plan), set()
        for write in writes[:crash_after]:
            if failed & set(write.after) or not self._apply(write):
                failed.add(write.id)
            assert not self.shared or self.live - FOREIGN <= (self.recorded or set())
        kept = {*decision.added.names, *([ROOM.target] if decision.added.names else [])}
        self.failures = Failures(
            {item: r for item, r in self.failures.refusals.items() if item.target in kept}
        )
        return bool(writes)

    def settle(self, desired):
        assert any(not self.one_pass(desired) for _ in range(60))

    def _apply(self, write):
        if write.action == "UpdateStatus":
            self.status = self.status | write.call.body["status"]
            self.status_writes += 1
        elif write.action.endswith("Ledger"):
            self.recorded = set(map(number_of, filter(None, write.call.body["data"]["targets"].split(","))))
        elif write.action == "DeregisterTargets":
            self.group |= dict.fromkeys(map(number_of, targets_of(write)), DRAINING)
        else:
            return self._register(targets_of(write))
        return True

    def _register(self, names):
        numbers = set(map(number_of, names))
        over = len(self.group.keys() | numbers) > max(self.quota, len(self.group))
        if code := "InvalidTarget" if numbers & self.bad else "TooManyTargets" if over else "":
            self.failures = refused(self.failures, numbers, code)
            return False
        self.group |= dict.fromkeys(numbers, HEALTHY)
        return True


@given(desired=NUMBERS, present=NUMBERS, bad=NUMBERS)
def test_every_acceptable_target_gets_in_and_the_refused_ones_cost_one_status_write(desired, present, bad):
    world = World(dict.fromkeys(present, HEALTHY), bad=bad)
    world.settle(desired)
    assert world.live == desired - (bad - present)
    writes = 2 if present and not desired else 1  # a new binding notes that it keeps what it found
    assert world.status_writes == writes

    world.failures = Failures()
    world.settle(desired)
    assert world.status_writes == writes


@given(desired=NUMBERS, quota=st.integers(0, 40), bad=NUMBERS)
def test_a_group_is_filled_exactly_to_its_quota(desired, quota, bad):
    world = World({}, quota=quota, bad=bad)
    world.settle(desired)
    assert len(world.live) == min(quota, len(desired - bad))


@given(history=st.lists(st.tuples(NUMBERS, st.integers(0, 4)), max_size=6), desired=NUMBERS)
def test_whatever_crashes_came_before_a_shared_group_ends_with_the_wanted_and_the_foreign(history, desired):
    world = World(dict.fromkeys(FOREIGN, HEALTHY), shared=True)
    for earlier, crash_after in history:
        world.one_pass(earlier, crash_after)
        world.failures = Failures()
    world.settle(desired)
    assert (world.live, world.recorded) == (desired | FOREIGN, desired)
