"""No two nodes ever share an address, whatever lags, is lost, arrives late or crashes."""

import dataclasses
import random
from ipaddress import ip_network

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from netsteady.plan import Result
from netsteady_ipam.plan import node as nodes
from netsteady_ipam.plan.allocator import Allocator
from netsteady_ipam.plan.ledger import Ledger

from .scene import node, pool, term
from .simulation import Replica, Server, key_of

# Few blocks, in pools that overlap, so that any block let go too early is soon offered again.
POOLS = [
    pool("all", 8, "10.0.0.0/23"),
    pool("halves", 7, "10.0.0.0/24", terms=[term("zone In a")], finalizers=()),
    pool("dual", 8, "10.0.0.0/23", "fd00::/120", terms=[term("zone In b")]),
]
NAMES, ZONES, FATES = "vwxyz", [{}, {"zone": "a"}, {"zone": "b"}], [None, *Result]
LEAVING = {"deletionTimestamp": "now", "finalizers": ["example.com/drain"]}
EDITS = [{}, {"paused": True}, {"paused": False}, LEAVING, *({"labels": labels} for labels in ZONES)]
pools, names, zones = st.sampled_from(POOLS), st.sampled_from(NAMES), st.sampled_from(ZONES)
picks = st.integers(0, 5)
CLASH = "two nodes can have the same address"


def pick(options, number):
    """A list of one, or of none if there is nothing to choose from."""
    return options[number % len(options) :][:1] if options else []


class Cluster(RuleBasedStateMachine):
    """Two replicas, of which one leads. A deposed or dead leader's requests stay on the network."""

    sabotaged = False

    def __init__(self):
        super().__init__()
        self.server, self.network = Server(), []
        self.leader, self.standby = Replica(self.server), Replica(self.server)
        self.leader.lead(clean=True)
        self.in_trouble = False

    @initialize(first=st.lists(zones, min_size=2, max_size=4))
    def populate(self, first):
        for initial in POOLS:
            self.create_pool(initial)
        for name, labels in zip("zyxw", first, strict=False):
            self.create_node(name, labels)

    @rule(name=names, labels=zones)
    def create_node(self, name, labels):
        """In place of any node of that name, so that the feed never shows the name as absent."""
        self.server.store(key_of(node(name)), node(name, labels=labels))

    @rule(name=names)
    def delete_node(self, name):
        self.server.store(key_of(node(name)), None)

    @rule(name=names, edit=st.sampled_from(EDITS))
    def edit_node(self, name, edit):
        """An empty edit is a heartbeat."""
        self.server.edit(key_of(node(name)), **edit)

    @rule(desired=pools)
    def create_pool(self, desired):
        if key_of(desired) not in self.server.objects:
            self.server.store(key_of(desired), desired)

    @rule(doomed=pools, by_force=st.booleans())
    def delete_pool(self, doomed, by_force):
        self.server.edit(key_of(doomed), deletionTimestamp="now", **({"finalizers": []} if by_force else {}))

    @rule(steps=st.integers(1, 9))
    def feed(self, steps):
        self.leader.feed(steps)
        self.standby.feed(steps // 2)

    @rule(behind=st.integers(1, 9))
    def change_gateway(self, behind):
        self.leader.change_gateway(behind)

    @rule(start=picks, reconciles=st.integers(1, 8), fate=st.sampled_from(FATES))
    def work(self, start, reconciles, fate):
        self.pass_barrier()
        for _ in range(reconciles):
            for key in pick(self.leader.runnable(), start):
                for request in self.leader.run(key):
                    self.network.append(request)
                    self.no_two_nodes_can_share_an_address()
                    self._meet(request, fate)

    @rule(number=picks, fate=st.sampled_from(Result))
    def resolve(self, number, fate):
        for request in pick(self.network, number):
            self._meet(request, fate)

    @rule(crash=st.booleans())
    def lose_the_lease(self, crash):
        self._hand_over(Replica(self.server) if crash else self.leader, clean=False)

    @rule()
    def shut_down(self):
        for request in self.network:
            if request.sender is self.leader and request.awaited:
                request.answer(Result.UNKNOWN)
        self._hand_over(Replica(self.server), clean=self.leader.allocator.settled)

    @rule(storm=st.integers(0, 2**32))
    def weather(self, storm):
        """Many steps for the price of one draw. Some overlaps take a dozen in just the right order."""
        dice = random.Random(storm)
        any_of, up_to = dice.choice, dice.randint
        odds = [
            (12, lambda: self.work(up_to(0, 5), up_to(1, 4), any_of(FATES))),
            (4, lambda: self.resolve(up_to(0, 5), any_of(list(Result)))),
            (4, lambda: self.feed(up_to(1, 9))),
            (4, lambda: self.create_node(any_of(NAMES), any_of(ZONES))),
            (1, lambda: self.delete_node(any_of(NAMES))),
            (3, lambda: self.edit_node(any_of(NAMES), any_of(EDITS))),
            (1, lambda: self.create_pool(any_of(POOLS))),
            (1, lambda: self.change_gateway(up_to(1, 9))),
            (0.3, lambda: self.lose_the_lease(any_of([False, True]))),
            (0.3, self.shut_down),
        ]
        for _, step in dice.choices(odds, [weight for weight, _ in odds], k=100):
            step()
            self.no_two_nodes_can_share_an_address()

    @invariant()
    def no_two_nodes_can_share_an_address(self):
        clashes = self.server.clashes([request.write for request in self.network if request.result is None])
        self.in_trouble |= bool(clashes)
        assert not clashes, CLASH

    @invariant()
    def no_lag_or_predecessor_is_taken_for_a_second_allocator(self):
        assert self.sabotaged or self.leader.allocator.ledger.second_allocator.witness is None

    def teardown(self):
        """After calm, nothing is left reserved, and a new process would find nothing to do."""
        if self.in_trouble:
            return
        for _ in range(30):
            for request in list(self.network):
                self._meet(request, Result.APPLIED)
            self.leader.refresh()
            if not self.leader.runnable():
                break
            self.work(0, 20, None)
        else:
            raise AssertionError("the reconciles never end")
        assert self.leader.allocator.settled and not self.leader.allocator.ledger.reservations
        self._assert_no_block_is_left_for_a_waiting_node()
        newcomer = Replica(self.server)
        newcomer.refresh()
        assert [request for key in newcomer.runnable() for request in newcomer.run(key)] == []

    def pass_barrier(self):
        if not self.leader.fresh:
            self.leader.refresh()

    def _hand_over(self, standby, clean):
        self.leader, self.standby = self.standby, standby
        self.leader.lead(clean)

    def _meet(self, request, fate):
        """APPLIED: it arrives and is answered. OUTDATED: it arrives, and the answer is still to come.
        UNKNOWN: the sender stops waiting. REFUSED, SKIPPED: it is turned away, or never leaves."""
        if request.result is None and fate in (Result.APPLIED, Result.OUTDATED):
            request.result = self.server.patch(request.write)
        elif request.result is None and fate in (Result.REFUSED, Result.SKIPPED):
            request.result = fate
        if request.awaited and fate not in (None, Result.OUTDATED):
            request.answer(Result.UNKNOWN if fate is Result.UNKNOWN else request.result)
        if request.result and not request.awaited:
            self.network.remove(request)

    def _assert_no_block_is_left_for_a_waiting_node(self):
        everything = self.server.objects
        found = [obj for key, obj in everything.items() if key.kind == "Node"]
        catch_all = everything.get(key_of(POOLS[0]))
        due = [obj for obj in found if not any(map(obj["metadata"].get, ("paused", "deletionTimestamp")))]
        waiting = any(not obj["spec"]["podCIDRs"] for obj in due)
        if waiting and catch_all and "deletionTimestamp" not in catch_all["metadata"]:
            held = [ip_network(cidr) for obj in found for cidr in obj["spec"]["podCIDRs"]]
            for block in ip_network(catch_all["spec"]["ipv4"]).subnets():
                assert any(map(block.overlaps, held))


def explore(examples, **options):
    machine = seed(1)(lambda: Cluster())
    limits = settings(max_examples=examples, stateful_step_count=30, report_multiple_bugs=False, **options)
    run_state_machine_as_test(machine, settings=limits)


def test_no_history_makes_two_nodes_overlap_and_every_history_settles():
    explore(150)


def mistaking(actual, taken_for):
    settle = Ledger.settle
    return lambda self, name, version, result: settle(
        self, name, version, taken_for if result is actual else result
    )


def forgetting_doubt_on_refusal(self, name, version, result, settle=Ledger.settle):
    if result is Result.REFUSED and name in self.reservations:
        self.reservations[name].unsettled.clear()
    settle(self, name, version, result)


def trusting_any_read(self, name, version, confirm=Ledger.confirm):
    confirm(self, name, "a version that was never sent")


def never_fencing(self, clean, begin_term=Allocator.begin_term):
    begin_term(self, clean=True)


def naming_no_version(resource, meta, body, guarded=nodes.guarded_patch):
    call = guarded(resource, meta, body)
    return dataclasses.replace(call, body=call.body | {"metadata": Unguarded(call.body["metadata"])})


class Unguarded(dict):
    """Metadata whose resourceVersion the allocator can still look up, but the server does not see."""

    def __init__(self, metadata):
        super().__init__(metadata)
        self._version = self.pop("resourceVersion")

    def __missing__(self, _):
        return self._version


SAFEGUARDS = {
    "reserving before sending": (Ledger, "reserve", lambda self, name: None),
    "keeping a reservation after success": (Ledger, "settle", mistaking(Result.APPLIED, Result.SKIPPED)),
    "keeping it after an unknown outcome": (Ledger, "settle", mistaking(Result.UNKNOWN, Result.REFUSED)),
    "keeping it when only the retry is refused": (Ledger, "settle", forgetting_doubt_on_refusal),
    "keeping it until the node's version has moved": (Ledger, "confirm", trusting_any_read),
    "naming the version in each patch": (nodes, "guarded_patch", naming_no_version),
    "voiding a predecessor's patches": (Allocator, "begin_term", never_fencing),
    "keeping the Lease while a patch could land": (Allocator, "settled", True),
    "the freshness barrier": (Cluster, "pass_barrier", lambda self: None),
}


@pytest.mark.parametrize("sabotage", SAFEGUARDS.values(), ids=list(SAFEGUARDS))
def test_the_machine_finds_an_overlap_without(sabotage, monkeypatch):
    monkeypatch.setattr(*sabotage)
    monkeypatch.setattr(Cluster, "sabotaged", True)
    monkeypatch.setattr(Cluster, "teardown", lambda self: None)
    with pytest.raises(AssertionError, match=CLASH):
        explore(3000, phases=[Phase.generate])
