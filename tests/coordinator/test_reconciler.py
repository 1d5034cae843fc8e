"""What the reconciler enqueues, reads and remembers, on a simulated clock."""

import asyncio
from unittest import mock

from structlog.testing import capture_logs

from netsteady.feed.interest import State
from netsteady.kube.lease import Term
from netsteady.model.resources import CONFIG_MAPS
from netsteady_coordinator.controller import CoordinatorService
from netsteady_coordinator.model import CALICO_POOLS, CALICO_V3_POOLS, COORDINATORS, DAEMON_SETS
from tests.inprocess import service
from tests.runtime.rig import simulated

from . import objects as make
from .objects import NO_CALICO, NO_MANAGER, SERVICES, not_ready, synced

A, B = "10.1.0.0/16", "10.2.0.0/16"
OURS = COORDINATORS.key("default")
HELD = [("default", "CoordinatorStatusHeld")]


def coordinator(*flags):
    return service(CoordinatorService, f"--service-cidr={','.join(SERVICES)}", "--resync-period=1h", *flags)


def status(world):
    return world.objects[OURS].get("status")


def retyped(world, pod_cidr_type):
    return make.coordinator(pod_cidr_type, status=status(world))


@simulated
async def test_a_source_that_hangs_holds_only_the_answers_that_depend_on_it():
    async with coordinator() as world:
        await world.set_state(State.SYNCING, CALICO_POOLS)
        await world.put(make.calico_pool("a", A), make.coordinator("calico"))
        await asyncio.sleep(100)
        assert (status(world), world.problems()) == (None, [("default", "CoordinatorNotSynced")])
        await world.set_state(State.SYNCED, CALICO_POOLS)
        assert (status(world), world.problems()) == (synced(A), [])

        await world.set_state(State.SYNCING, CALICO_POOLS, CALICO_V3_POOLS, DAEMON_SETS)
        await world.put(make.kubeadm(podSubnet=B), retyped(world, "cluster"))
        assert status(world) == synced(B)


@simulated
async def test_a_new_leader_uses_no_source_before_its_list_has_come_in():
    async with coordinator() as world:
        await world.lead(None)
        await world.put(make.calico_pool("a", A), make.coordinator("calico"))
        await world.lead(Term(2, clean=True))
        await world.set_state(State.SYNCED, COORDINATORS)
        assert status(world) is None
        await world.set_state(State.SYNCED)
        assert status(world) == synced(A)


@simulated
async def test_pools_whose_api_answers_404_keep_their_ranges_until_they_are_seen_deleted():
    async with coordinator() as world:
        await world.put(make.calico_pool("a", A), make.coordinator("calico"))
        world.unserved = {CALICO_POOLS, CALICO_V3_POOLS}
        await world.set_state(State.NOT_SERVED, *world.unserved)
        await asyncio.sleep(100)
        assert status(world) == synced(A) and HELD[0] in world.problems()
        await world.remove(make.calico_pool("a", A))
        assert status(world) == not_ready(NO_CALICO)


@simulated
async def test_a_range_is_dropped_only_on_a_direct_read_that_is_answered():
    async with coordinator() as world:
        await world.put(make.calico_pool("a", A), make.coordinator("calico"))
        assert world.reads == []
        world.unserved = {CALICO_POOLS}
        await world.remove(make.calico_pool("a", A))
        assert (status(world), world.reads) == (synced(A), ["ippools"])
        world.runtime.notify()
        await asyncio.sleep(0.1)
        assert len(world.reads) == 1
        await asyncio.sleep(0.5)
        assert len(world.reads) == 2  # a failed read is tried again after a second

        # The API server has a pool that the cache lacks. No change tells when it has gone again.
        world.unserved, pool = set(), world.store(make.calico_pool("b", A))
        await asyncio.sleep(10)
        assert status(world) == synced(A)
        del world.objects[CALICO_POOLS.key(pool["metadata"]["name"])]
        await asyncio.sleep(6)
        assert status(world) == synced()
        world.reads.clear()
        (reconciler,) = world.manager.service.reconcilers
        assert (await reconciler.plan(OURS)).recheck_after is None


@simulated
async def test_the_grace_runs_from_when_the_range_went_and_again_for_a_new_leader_or_object():
    config = make.kubeadm(podSubnet=A)

    async def lasts(seconds):
        await asyncio.sleep(seconds)
        return status(world) == synced(A)

    async with coordinator() as world:
        await world.put(config, make.coordinator("cluster"))
        await asyncio.sleep(100)
        await world.remove(config)
        await world.put(make.config_map("kube-proxy", {"config.conf": "mode: ipvs"}))
        assert await lasts(20) and world.problems() == HELD
        await world.lead(Term(2, clean=True))
        await world.set_state(State.SYNCED)
        assert await lasts(20)
        await world.put(make.coordinator("cluster", metadata={"uid": "another"}, status=synced(A)))
        assert await lasts(20)
        await world.put(make.config_map("kube-proxy", {}))
        assert await lasts(8)
        await asyncio.sleep(2)
        assert (status(world), world.events) == (not_ready(NO_MANAGER), ["ClusterNotReady"])


@simulated
async def test_auto_follows_a_daemon_set_only_in_a_namespace_where_cnis_run():
    async with coordinator() as world:
        await world.put(make.cilium("cluster-pool", A), make.calico_pool("a", B), make.coordinator("auto"))
        await world.put(make.daemon_set("calico-node", "tenant"))
        assert (status(world), world.problems()) == (synced(A), [("default", "AmbiguousCNI")])
        await world.put(make.daemon_set("calico-node", "calico-system"))
        assert (status(world), world.problems()) == (synced(B), [])
        assert "a DaemonSet runs calico" in (await world.manager.explain(OURS)).explanation[1]


@simulated
async def test_a_cni_directory_that_hangs_holds_only_auto_and_is_read_by_one_thread():
    with mock.patch(
        "asyncio.to_thread", side_effect=lambda *_: asyncio.sleep(3000), new_callable=mock.Mock
    ) as read:
        async with coordinator("--cni-conf-dir=net.d") as world:
            await world.put(make.coordinator("auto", status=synced(A)))
            await asyncio.sleep(60)
            assert (status(world), world.problems()) == (synced(A), HELD)
            await world.put(retyped(world, "none"))
            await asyncio.sleep(5)
            assert (status(world), world.events, read.call_count) == (synced(), ["PodCIDRTypeChanged"], 1)


@simulated
async def test_only_our_object_is_written_and_only_while_it_can_be_decoded():
    async with coordinator() as world:
        other = make.coordinator("none", "other")
        await world.put(other)
        assert world.problems() == [("default", "CoordinatorNotSynced")]
        await world.put(make.coordinator("none"))
        assert world.problems() == [("other", "ExtraCoordinator")]
        assert "left alone" in (await world.manager.explain(COORDINATORS.key("other"))).explanation[0]
        await world.put(make.coordinator(5, status=synced(A)), make.cilium("eni"))
        await asyncio.sleep(40)
        assert (len(world.patches), world.problems()) == (1, [("default", "Undecodable")])


@simulated
async def test_each_trouble_is_logged_when_it_begins_and_a_slow_source_is_none():
    async with coordinator() as world:
        await world.put(make.kubeadm(podSubnet=A), make.coordinator("cluster"))
        with capture_logs() as logs:
            await world.set_state(State.SYNCING, CONFIG_MAPS)
            await world.set_state(State.FORBIDDEN, CONFIG_MAPS)
            await asyncio.sleep(10)
            await world.set_state(State.SYNCED)
            await world.put(make.kubeadm(podSubnet="nonsense"), make.coordinator("none", "other"))
            await world.put(make.config_map("kube-proxy", {}))
            await world.remove(make.coordinator("cluster"))
    warnings = (log for log in logs if log["log_level"] == "warning")
    assert [
        (warning["event"], warning.get("source"))
        for warning in warnings
        if warning.get("source") in (None, "kubeadm")
    ] == [
        ("source cannot be read", "kubeadm"),
        ("stored status is kept", None),
        ("invalid input passed over", "kubeadm"),
        ("the cluster needs attention", None),
        ("NotReady is put off", None),
        ("there is no status to keep", None),
    ]
