"""What the reconciler enqueues, reads and logs, on a simulated clock."""

import asyncio
from unittest import mock

import pytest
from structlog.testing import capture_logs

from netsteady.feed.interest import State
from netsteady.kube.lease import Term
from netsteady.model.errors import KubeError, Unavailable
from netsteady.model.priority import Priority
from netsteady.model.resources import NODES, SERVICE_CIDRS
from netsteady_ipam.controller import Ipam
from netsteady_ipam.model import CLUSTER_CIDRS, FINALIZER
from netsteady_ipam.plan.second_allocator import PAUSES, REPORTED_FOR
from tests.inprocess import service
from tests.runtime.rig import simulated

from .scene import deleted, node, pool, service_cidr, term

MANY, ONE_BLOCK = pool("p", 8, "10.0.0.0/16"), pool("p", 8, "10.0.0.0/24")
FIRST, SECOND = "10.0.0.0/24", "10.0.1.0/24"
TIMEOUT = KubeError(504, "Timeout", "no answer")
TRIES = "node_ipam_controller_multicidrset_allocation_tries_per_request_count"


def cidr(world, name):
    return world.objects[NODES.key(name)]["spec"].get("podCIDR")


def patched(world):
    return [name for name, _ in world.patches]


@simulated
async def test_each_change_reaches_the_keys_that_wait_for_it_at_one_write_each():
    async with service(Ipam) as world:
        await world.put(node("a"), node("b"), service_cidr("s", SECOND))
        await world.put(pool("p", 8, "10.0.0.0/23", finalizers=()))
        assert (cidr(world, "a"), cidr(world, "b")) == (FIRST, None)
        assert world.objects[CLUSTER_CIDRS.key("p")]["metadata"]["finalizers"] == [FINALIZER]
        await world.remove(service_cidr("s"))
        assert cidr(world, "b") == SECOND
        await world.put(node("c"))
        await world.remove(node("a"))
        assert cidr(world, "c") == FIRST
        assert (patched(world), world.reads, world.metric(TRIES)) == (["p", "a", "b", "c"], [], 3)

        await world.remove(MANY)
        await world.put(MANY)
        assert world.metric(TRIES) == 0
        await world.remove(MANY)
        await asyncio.sleep(60)
        assert world.problems() == []


@simulated
async def test_a_served_node_is_planned_once_and_goes_last_after_a_restart():
    async with service(Ipam) as world:
        (reconciler,) = world.manager.service.reconcilers
        await world.put(ONE_BLOCK)
        planned, plan = [], reconciler.plan
        reconciler.plan = lambda key: planned.append(key.name) or plan(key)
        await world.put(node("p"))
        await world.put(node("b"))
        assert planned == ["p", "b"]
        keys = NODES.key("p"), NODES.key("b"), NODES.key("gone"), CLUSTER_CIDRS.key("p")
        assert list(map(reconciler.priority, keys)) == [Priority.BACKGROUND] + 3 * [Priority.CHANGE]
        assert not reconciler.conclusive(CLUSTER_CIDRS.key("p"))


@simulated
async def test_a_block_in_doubt_is_freed_only_by_a_read_and_its_problem_ends_with_the_failures():
    async with service(Ipam) as world:
        world.errors = {"Node/a": TIMEOUT, "Node/b": KubeError(403, "Forbidden", "a webhook")}
        await world.put(ONE_BLOCK, node("a"), node("b"))
        await asyncio.sleep(20)
        assert set(patched(world)) == set(world.reads) == {"a"}
        assert world.problems() == [("a", "NodeWithoutCIDR"), ("b", "NodeWithoutCIDR")]
        assert not world.manager.service.may_release_lease()

        del world.objects[NODES.key("a")]
        await asyncio.sleep(40)
        assert (patched(world)[-1], world.metric(TRIES)) == ("b", 0)
        world.errors.clear()
        await asyncio.sleep(40)
        assert (cidr(world, "b"), world.problems()) == (FIRST, [])


@simulated
async def test_the_third_refusal_hands_the_block_to_the_next_node_at_once():
    async with service(Ipam) as world:
        world.errors["Node/a"] = KubeError(429, "TooManyRequests", "later", retry_after=10)
        await world.put(ONE_BLOCK, node("a"), node("b"))
        await asyncio.sleep(21)
        assert patched(world) == ["a", "a", "a", "b"]


@simulated
async def test_a_read_that_ends_a_doubt_hands_the_block_on_although_nothing_has_changed():
    async with service(Ipam) as world:
        world.errors["Node/a"] = TIMEOUT
        await world.put(ONE_BLOCK, node("a"), node("b"))
        world.store(node("a"))
        await asyncio.sleep(2)
        assert cidr(world, "b") == FIRST


@simulated
async def test_a_conflict_with_a_change_that_is_not_fed_is_tried_again():
    async with service(Ipam) as world:
        await world.put(node("a"))
        world.store(node("a"))
        await world.put(MANY)
        assert (patched(world), cidr(world, "a")) == (["a", "a"], FIRST)


@simulated
async def test_a_cluster_cidrs_write_is_not_taken_for_that_of_a_node_with_its_name():
    unfinalized = pool("p", 8, "10.0.0.0/16", finalizers=())
    async with service(Ipam) as world:
        world.errors["ClusterCIDR/p"] = TIMEOUT
        await world.put(unfinalized, node("p"))
        world.errors.clear()
        await asyncio.sleep(2)
        assert cidr(world, "p") == FIRST

    async with service(Ipam) as world:
        await world.lead(None)
        await world.put(unfinalized, node("p"))
        world.latency["Node/p"] = 5
        await world.lead(Term(2, clean=False))
        await world.set_state(State.SYNCED)
        assert world.metric("netsteady_ipam_unsettled_nodes") == 1


@pytest.mark.parametrize("landed", [False, True], ids=["by an annotation", "by a read"])
@simulated
async def test_after_a_crash_no_node_is_served_until_a_list_that_follows_the_fence(landed):
    async with service(Ipam) as world:
        await world.lead(None)
        await world.put(MANY, node("a"))
        if landed:
            world.store(node("a", FIRST))
        await world.lead(Term(2, clean=False))
        with capture_logs() as logs:
            await world.set_state(State.SYNCED)
        assert {log["log_level"] for log in logs} == {"info"}
        await world.put(node("b"))
        assert (patched(world), cidr(world, "b")) == (["a"], None)
        await world.set_state(State.SYNCED)
        assert cidr(world, "b") == SECOND


@simulated
async def test_a_standby_reports_neither_its_old_fence_nor_the_leaders_assignments():
    async with service(Ipam) as world:
        world.errors = dict.fromkeys(("Node/a", "Node/b"), TIMEOUT)
        await world.put(MANY, node("a"), node("b"))
        await world.put(node("b", "10.0.9.0/24"))
        assert ("b", "SecondWriter") in world.problems()
        await world.lead(None)
        assert world.problems() == []
        await world.put(node("a", "10.0.8.0/24"), node("c"))
        assert world.metric("netsteady_ipam_foreign_assignments_total") == 1

        await world.lead(Term(2, clean=False))
        assert world.metric("netsteady_ipam_waiting_nodes", reason="takeover") == 1
        await world.lead(None)
        assert world.metric("netsteady_ipam_waiting_nodes", reason="takeover") == 0


@simulated
async def test_a_second_allocator_delays_each_node_once_and_is_reported_until_it_falls_silent():
    async with service(Ipam) as world:
        await world.put(node("a"))
        world.store(node("a", FIRST))
        await world.put(MANY)
        assert (world.problems(), world.events[-1]) == ([("a", "SecondWriter")], "SecondWriter")
        await world.put(node("b"))
        await asyncio.sleep(PAUSES[0] - 1)
        assert cidr(world, "b") is None
        await asyncio.sleep(PAUSES[1])
        assert cidr(world, "b") == SECOND
        await asyncio.sleep(REPORTED_FOR)
        assert world.problems() == []


@simulated
async def test_a_freeze_names_each_node_that_it_keeps_waiting():
    async with service(Ipam) as world:
        world.runtime.hold_writes("frozen", "freeze")
        await world.put(MANY, node("a"))
        await asyncio.sleep(10)
        assert (world.patches, world.problems()) == ([], [("a", "NodeWithoutCIDR")])
        world.runtime.hold_writes("", "freeze")
        await asyncio.sleep(1)
        assert (cidr(world, "a"), world.problems()) == (FIRST, [])


@simulated
async def test_nodes_are_served_from_the_last_values_of_cluster_cidrs_whose_crd_has_gone():
    async with service(Ipam) as world:
        await world.put(MANY)
        await world.set_state(State.NOT_SERVED, CLUSTER_CIDRS, SERVICE_CIDRS)
        await world.put(node("a"))
        world.problems()
        await asyncio.sleep(10)
        assert cidr(world, "a") == FIRST
        assert [reason for _, reason in world.problems()] == ["CrdNotServed"]


@pytest.mark.parametrize(
    "state", [State.FORBIDDEN, State.STALE, None], ids=["forbidden", "stale", "undecodable"]
)
@simulated
async def test_nodes_wait_while_service_cidrs_cannot_be_read(state):
    async with service(Ipam) as world:
        await world.put(MANY)
        if state:
            await world.set_state(state, SERVICE_CIDRS)
        else:
            await world.put(service_cidr("s") | {"spec": {"cidrs": 5}})
        await world.put(node("a"))
        world.problems()
        await asyncio.sleep(600)
        assert world.patches == []
        assert {"NodeWithoutCIDR", "ServiceCIDRsUnreadable"} <= {reason for _, reason in world.problems()}
        assert world.metric("netsteady_ipam_waiting_nodes", reason="service_cidrs") == 1
        await world.put(service_cidr("s", "10.96.0.0/12"))
        if state:
            await world.set_state(State.SYNCED, SERVICE_CIDRS)
        assert (cidr(world, "a"), world.problems()) == (FIRST, [])


@simulated
async def test_a_node_that_cannot_be_decoded_stops_assignments_and_a_cluster_cidr_only_its_own():
    async with service(Ipam) as world:
        broken = node("broken") | {"spec": {"podCIDRs": 5}}
        await world.put(MANY, pool("small", 8, "10.1.0.0/24"), node("served", FIRST))
        await world.put(pool("small", "eight", "10.1.0.0/24"), broken, node("a"), node("late", "10.0.7.0/24"))
        await asyncio.sleep(40)
        assert world.problems() == [
            ("a", "ReconcileFailed"),
            ("broken", "Undecodable"),
            ("small", "Undecodable"),
        ]
        with pytest.raises(Unavailable, match="Node/broken"):
            await world.manager.explain(NODES.key("a"))
        await world.remove(broken)
        await asyncio.sleep(40)
        assert cidr(world, "a") == SECOND


@simulated
async def test_explain_ranks_the_cluster_cidrs_and_sends_nothing():
    async with service(Ipam, "--dry-run") as world:
        await world.put(MANY, node("a"))
        plan = await world.manager.explain(NODES.key("a"))
        assert FIRST in plan.explanation[0] and "p selects it" in plan.explanation[-1]
        assert "256 of 256" in (await world.manager.explain(CLUSTER_CIDRS.key("p"))).explanation[0]
        await world.put(node("a", FIRST))
        assert (world.patches, world.problems()) == ([], [])


@simulated
async def test_an_oddity_is_logged_once_for_each_object():
    odd = pool("odd", 2, "10.1.0.0/16", terms=[term("zone Exists")])
    outside, unreadable = node("outside", "192.168.0.0/24"), node("unreadable", "nonsense")
    async with service(Ipam) as world:
        with capture_logs() as logs:
            await world.put(MANY, odd, outside, unreadable, node("inside", FIRST), node("plain", SECOND))
            await world.put(deleted(pool("going", 2, "10.2.0.0/16", finalizers=["example.com/keep"])))
            for obj in odd, outside, unreadable:
                await world.put(obj | {"metadata": obj["metadata"] | {"generation": 2, "labels": {"a": "b"}}})
            await world.remove(outside)
            await world.put(outside, node("inside", "192.168.1.0/24"))
            await world.put(pool("odd", 3, "10.1.0.0/16"))
            await world.remove(odd)
    assert "error" not in {log["log_level"] for log in logs}
    assert "perNodeHostBits is 3" in logs[-1]["cause"]
    said = [log.get("node") or log.get("cluster_cidr") for log in logs]
    assert sorted(filter(None, said)) == ["inside", "odd", "odd", "outside", "outside", "unreadable"]


@simulated
async def test_a_batch_of_changes_costs_one_look_at_the_waiting_nodes():
    async with service(Ipam) as world:
        (reconciler,) = world.manager.service.reconcilers
        await world.lead(None)
        with mock.patch.object(reconciler.allocator, "due", return_value=[]) as due:
            await world.put(MANY, *map(node, "abc"))
        assert due.call_count == 1
