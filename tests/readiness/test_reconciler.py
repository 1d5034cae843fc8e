"""What the bindings' reconciler reads, remembers and reports, on a simulated clock."""

import gc
import random
import statistics
import weakref
from asyncio import sleep

import pytest

from bench import readiness_gates
from netsteady.kube.lease import Term
from netsteady.model.errors import AwsError, KubeError, NotFound, Unavailable
from netsteady.model.keys import Key
from netsteady.plan import Harm
from netsteady.plan.removals import NO_PODS_SELECTED
from netsteady_readiness.model import FINALIZER, STANDBY

from .simulated import (
    DENIED,
    DEREGISTER,
    READ,
    REGISTER,
    World,
    calls,
    delete,
    problems,
    ready,
    seconds_until,
    simulate,
    simulated,
)


def asked(call):
    return len(call.params.get("Targets", ())) or "all"


@simulated
async def test_a_change_in_a_large_group_reads_only_a_few_targets_and_drift_is_still_found():
    world = World()
    app = world.app(healthy_after=3)
    app.add(*range(1, 251), serving=True)
    async with world.running():
        await sleep(1)
        app.group.register([{"Id": "10.9.9.9", "Port": 8080}])
        for number in (1, 2, 3):
            app.add(250 + number)
            await seconds_until(lambda n=number: app.is_open(250 + n), 5)
            app.remove(number)
        first, *later = map(asked, calls(world, READ))
        assert (first, max(later)) == ("all", 5)
        await seconds_until(lambda: app.group.live() == app.targets(*range(4, 254)), 335)


@pytest.mark.parametrize("seed", range(4))
@simulated
async def test_the_parts_that_are_kept_always_add_up_to_what_a_new_replica_would_want(seed):
    chance, world = random.Random(seed), World()
    app, nodes = world.app(healthy_after=1), world.app("nodes", target_type="instance", healthy_after=1)
    numbers = [1, 2, 101, 102, 201]

    def condition(number):
        conditions = [{"type": "ContainersReady", "status": chance.choice(["True", "False"])}]
        world.api.put(app.pod(number), status={"conditions": conditions})

    def node(number):
        world.node(*chance.choice([("node", "i-0000000f"), (f"n{number}", f"i-{number:08}")]), state())

    def state():
        return chance.choice(["True", "True", "False", "Unknown"])

    changes = [condition, node, app.add, lambda _: app.select(*chance.sample(numbers, 3))]
    app.add(*numbers)
    async with world.running():
        cache = world.manager.service.reconcilers[0]._cache
        for _ in range(60):
            chance.choice(changes)(chance.choice(numbers))
            for key in (app.key, nodes.key):
                binding = cache.bindings[key]
                kept = cache.desired(binding, {})
                cache.parts.release(key)
                cache.parts.keep(key)
                assert kept == cache.desired(binding, {})
            await sleep(0.1)


def test_gates_open_sooner_than_under_a_one_second_poll_on_half_its_reads():
    delay = readiness_gates.DELAYS["one interval, within 0.2 s"]
    ours, fixed = (readiness_gates.rollouts(poll, 10, delay, pods=6) for poll in (None, 1))
    assert statistics.mean(ours.waits) < 0.6 * statistics.mean(fixed.waits)
    assert ours.reads < 0.5 * fixed.reads


@pytest.mark.parametrize(("webhooks", "each"), [(False, 3), (True, 5)])
def test_a_new_binding_costs_a_read_a_write_and_one_more_read_and_its_admission_two_calls(webhooks, each):
    assert simulate(readiness_gates.fill(3, webhooks=webhooks, pods=2)).total() == 3 * each


@simulated
async def test_a_new_leader_does_not_poll_a_group_that_is_gone_and_lets_its_binding_go():
    world = World()
    app = world.app()
    async with world.running():
        await sleep(1)
        del world.elb.groups[app.group.arn]
        world.process.lead(Term(number=2, clean=True, inherited=True))
        world.elb.calls.clear()
        await sleep(60)
        assert len(calls(world, READ)) < 8
        delete(world, app)
        await seconds_until(lambda: app.key not in world.api.objects, 1)


@simulated
async def test_a_new_leader_opens_no_gate_on_the_strength_of_what_it_read_as_a_standby():
    world = World()
    app = world.app()
    app.add(1)
    app.group.register([{"Id": "10.0.0.1", "Port": 8080}])
    world.api.put(app.key, metadata={"finalizers": [FINALIZER]})
    async with world.running():
        await sleep(1)
        world.process.lead(None)
        world.process.service.term_began()
        await sleep(5)
        app.group.set_health("healthy")
        finding = await world.process.service.reconcilers[0].examine(app.key)
        world.process.lead(Term(number=2, clean=True, inherited=True))
        await world.process.service._account.elbv2.targets(finding.snapshot.binding.spec)  # as a webhook does
        assert await seconds_until(lambda: app.is_open(1), 12) > 9


@simulated
async def test_a_settled_group_is_read_once_a_drift_period_and_then_forgotten():
    world = World()
    app = world.app(healthy_after=1)
    app.add(1)
    async with world.running():
        await sleep(30)
        world.elb.calls.clear()
        await sleep(3000)
        assert 9 <= len(calls(world, READ)) == len(world.elb.calls) <= 11
        before = len(world.elb.calls)
        await seconds_until(lambda: len(world.elb.calls) > before)
        await sleep(60)
        app.remove(1)
        await sleep(0.5)
        assert [call.operation for call in world.elb.calls[before + 1 :]] == [READ, DEREGISTER]


@simulated
async def test_a_rollout_writes_without_reading_first_and_logs_its_timeline():
    world = World()
    app = world.app(healthy_after=2, drained_after=0.5)
    app.add(1, 2, serving=True)
    async with world.running():
        await sleep(1)
        app.add(3)
        await seconds_until(lambda: app.is_open(3))
        await sleep(100)
        world.elb.calls.clear()
        app.remove(1)
        await sleep(10)
        assert [call.operation for call in world.elb.calls] == [DEREGISTER, READ]
    changes = [(log["state"], log["pods"]) for log in world.logs if log["event"] == "target changed"]
    assert changes == [("healthy", [str(app.pod(3))]), ("drained", [str(app.pod(1))])]


@simulated
async def test_a_pod_that_has_gone_is_deregistered_while_ec2_hangs_and_a_new_one_follows_when_it_answers():
    world = World()
    world.elb.hung.add("ec2")
    app = world.app()
    app.add(1, 2, serving=True)
    app.add(3)
    async with world.running():
        await sleep(3.3)
        app.remove(1)
        assert await seconds_until(lambda: app.group.live() == app.targets(2)) < 0.3
        await sleep(3)
        world.elb.hung.clear()
        assert await seconds_until(lambda: app.group.live() == app.targets(2, 3)) < 1.3


@simulated
async def test_a_role_that_may_not_describe_subnets_or_groups_is_enough():
    world = World()
    world.elb.errors = dict.fromkeys(["DescribeSubnets", "DescribeTargetGroups"], DENIED)
    app = world.app(healthy_after=2)
    async with world.running():
        for number in (1, 2):
            app.add(number)
            await seconds_until(lambda n=number: app.is_open(n), 4)
            await sleep(700)
        assert problems(world) == []
    assert sum("VPC's ranges" in log["event"] for log in world.logs) == 1


@simulated
async def test_a_binding_that_does_not_state_its_protocol_gets_the_port_of_its_groups():
    world = World()
    app = world.app(target_type="instance", protocol="UDP")
    ports = [{"port": 80, "nodePort": 30001}, {"port": 80, "nodePort": 30002, "protocol": "UDP"}]
    world.api.put(app.service, spec={"ports": ports})
    async with world.running():
        await sleep(1)
        assert app.group.states().keys() == {"i-0000000f:30002"}
        assert [difference.when for difference in (await world.manager.explain(app.key)).differences] == [
            "switch",
            "rollback",
        ]


@pytest.mark.parametrize("marked", ["key", "service"])
@simulated
async def test_gates_open_on_a_standby_group_and_stay_open_when_a_listener_takes_it(marked):
    world = World("--drift-check-period=1s")
    app = world.app(_in_use=False)
    app.add(1)
    async with world.running():
        await sleep(5)
        assert not app.is_open(1)
        world.api.put(getattr(app, marked), metadata={"annotations": {STANDBY: "yes please"}})
        await sleep(5)
        assert (app.is_open(1), problems(world)) == (False, [("web", "SkippedBackend")])
        world.api.put(getattr(app, marked), metadata={"annotations": {STANDBY: "true"}})
        await seconds_until(lambda: app.is_open(1), 2)
        app.group.in_use = True
        app.add(2)
        await sleep(10)
        assert (app.is_open(1), app.is_open(2)) == (True, False)


@simulated
async def test_a_gate_past_its_time_names_its_pod_until_it_opens():
    world = World()
    app = world.app()
    async with world.running():
        app.add(1)
        assert 30 < await seconds_until(lambda: problems(world) == [("web", "NotServing")]) < 35
        assert 265 < await seconds_until(lambda: ("web-1", "GateOverdue") in problems(world)) < 272
        app.group.set_health("healthy")
        await seconds_until(lambda: not problems(world), 5)


@simulated
async def test_a_shadow_beside_a_settled_controller_has_nothing_pending_and_sees_what_it_does():
    world = World("--dry-run")
    app = world.app()
    app.add(1, serving=True)
    world.api.put(app.key, metadata={"finalizers": [FINALIZER]}, status={"observedGeneration": 1})
    async with world.running():
        for number in (2, 3):
            await sleep(5)
            assert not any(world.manager.runtime.journal.pending.values())
            app.add(number, serving=True)
        app.select()
        await sleep(5)
        (write,) = (await world.manager.explain(app.key)).writes
        assert write.harm == Harm(write.harm.what, NO_PODS_SELECTED, at_once=True)
        world.elb.calls.clear()
        await sleep(150)
        assert len(calls(world, READ)) == 10


@pytest.mark.parametrize("deleted", [False, True])
@simulated
async def test_a_pod_that_the_cache_lacks_is_looked_up_before_the_last_healthy_target_goes(deleted):
    world = World()
    app = world.app(healthy_after=30)
    async with world.running():
        world.api.late, app.listed_ready = {"Pod"}, True
        app.add(1, gated=False)
        await sleep(60)
        app.add(2, gated=False)
        app.select(2)
        if deleted:
            app.remove(1)
        await sleep(2)
        assert set(app.group.live()) == (app.targets(2) if deleted else app.targets(1, 2))
        await sleep(40)
        assert set(app.group.live()) == app.targets(2)


@simulated
async def test_an_outage_reaches_the_status_after_a_minute_and_work_resumes_within_the_retry_interval():
    world = World()
    app = world.app(healthy_after=1)
    app.add(1, gated=False, serving=True)
    async with world.running():
        await sleep(100)
        world.elb.errors[READ] = AwsError(503, "Unavailable", "later")
        app.add(2, gated=False)
        assert 60 < await seconds_until(lambda: ready(world, app) == ("False", "FailedReconcile")) < 80
        await sleep(600)
        world.elb.errors.clear()
        assert await seconds_until(lambda: ready(world, app)[0] == "True") < 16
        assert app.group.live() == app.targets(1, 2)
        await sleep(400)
        world.elb.errors[READ] = AwsError(503, "Unavailable", "later")
        app.remove(1)
        await sleep(30)
        assert ready(world, app)[0] == "True"


@simulated
async def test_another_writer_of_the_status_hastens_no_retry_even_while_a_call_is_under_way():
    world = World()
    app = world.app(healthy_after=1)
    app.add(1, gated=False, serving=True)
    async with world.running():
        await sleep(100)
        world.elb.errors[DEREGISTER] = DENIED
        delete(world, app)
        await sleep(300)
        before = len(calls(world, DEREGISTER))
        for number in range(3000):
            denied = {"type": "Ready", "status": "False", "message": f"request {number}"}
            world.api.put(app.key, status={"conditions": [denied]})
            await sleep(0.02)
        assert 3 <= len(calls(world, DEREGISTER)) - before <= 5


@simulated
async def test_a_refused_target_is_retried_each_interval_and_at_once_after_an_edit():
    world = World()
    app = world.app()
    app.group.refused.add("10.0.0.2")
    app.add(1, 2)
    async with world.running():
        await sleep(1)
        assert (app.group.live(), app.gate(2)["reason"]) == (app.targets(1), "InvalidTarget")
        world.elb.calls.clear()
        await sleep(65)
        assert len(calls(world, REGISTER)) == 4
        app.group.refused.clear()
        world.api.put(app.key, metadata={"generation": 2})
        assert await seconds_until(lambda: app.group.live() == app.targets(1, 2)) < 0.3


@pytest.mark.parametrize(
    ("operation", "reason"), [(REGISTER, "AwsAccessDenied"), (DEREGISTER, "FailedReconcile")]
)
@simulated
async def test_a_refused_write_is_reported_until_it_goes_through(operation, reason):
    world = World()
    app = world.app()
    app.add(1, 2, serving=True)
    async with world.running():
        await sleep(1)
        world.elb.errors[operation] = (
            DENIED if operation == REGISTER else AwsError(400, "InvalidTarget", "no")
        )
        app.remove(1)
        app.add(3, gated=False)
        await sleep(20)
        denied = {("readiness", reason)} if operation == REGISTER else set()
        assert (set(problems(world)), ready(world, app)[0]) == ({("web", reason), *denied}, "False")
        world.elb.errors.clear()
        await seconds_until(lambda: ready(world, app)[0] == "True", 16)
        await sleep(1)
        assert (app.group.live(), problems(world)) == (app.targets(2, 3), [])


@simulated
async def test_a_group_that_vanishes_under_a_write_is_reported_and_does_not_hold_up_deletion():
    world = World()
    app = world.app()
    app.add(1, serving=True)
    async with world.running():
        await sleep(1)
        del world.elb.groups[app.group.arn]
        app.add(2)
        await seconds_until(lambda: ready(world, app) == ("False", "FailedReconcile"), 1)
        assert len(calls(world, REGISTER)) == 1
        delete(world, app)
        await seconds_until(lambda: app.key not in world.api.objects, 1)
        await sleep(0.1)
        with pytest.raises(NotFound):
            await world.manager.service.reconcilers[0].examine(app.key)


@simulated
async def test_nothing_is_removed_or_released_for_a_service_that_is_only_missing_from_the_cache():
    world = World()
    app = world.app()
    app.add(1, serving=True)
    app.add(2)
    async with world.running():
        await sleep(1)
        world.api.errors["Service"] = KubeError(503, "Unavailable", "later")
        world.manager.runtime.stores[1].feed(app.service, None)
        await sleep(30)
        world.api.errors.clear()
        await sleep(30)
        assert (calls(world, DEREGISTER), app.is_open(2), ready(world, app)[0]) == ([], False, "True")


@simulated
async def test_a_binding_that_stops_decoding_is_left_alone():
    world = World()
    app = world.app()
    app.add(1, serving=True)
    async with world.running():
        await sleep(1)
        world.api.put(app.key, spec={"targetType": 7})
        app.remove(1)
        await sleep(30)
        assert app.group.live() == app.targets(1)
        with pytest.raises(Unavailable):
            await world.manager.service.reconcilers[0].examine(app.key)


@simulated
async def test_an_instance_goes_at_once_with_its_node_though_no_other_is_healthy():
    world = World()
    app = world.app(target_type="instance")
    async with world.running():
        await sleep(1)
        app.group.set_health("healthy")
        world.node("new", "i-00000001")
        world.node("node", "i-0000000f", "False")
        await sleep(100.3)
        assert len(app.group.live()) == 2
        world.api.delete(Key("Node", "", "node"))
        assert await seconds_until(lambda: app.group.live() == {"i-00000001:30080"}) < 0.2


def test_gates_open_while_a_burst_of_registrations_waits_for_the_budget():
    outcome = simulate(readiness_gates.crowd(None, bindings=80, rolling=80, interval=2))
    assert max(outcome.waits) < 16


@pytest.mark.parametrize("operation", [READ, REGISTER])
@simulated
async def test_a_call_that_fails_for_an_hour_leaves_no_chain_of_errors_in_memory(operation):
    raised = []

    class Denials(dict):
        def get(self, name):
            if name != operation:
                return None
            raised.append(weakref.ref(error := AwsError(403, "AccessDenied", "not authorized")))
            return error

    world = World()
    world.elb.errors = Denials()
    world.app().add(1, gated=False)
    async with world.running():
        await sleep(3600)
        gc.collect()
        assert len(raised) > 10
        assert sum(reference() is not None for reference in raised) <= 1
