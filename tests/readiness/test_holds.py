"""Make before break, the brake and lagging reads, with the whole service on a simulated clock."""

from asyncio import sleep

import pytest

from netsteady.kube.lease import Term
from netsteady.model.errors import KubeError
from netsteady.model.keys import Key
from netsteady.writes.safeguards import Approval

from .simulated import (
    DENIED,
    DEREGISTER,
    NAMESPACE,
    REGISTER,
    World,
    calls,
    delete,
    problems,
    ready,
    seconds_until,
    simulated,
)


def blue_and_green(world, name="web"):
    """Pods 1 and 2 serve. Pods 3 and 4 run, but are not selected."""
    app = world.app(name)
    app.add(1, 2, serving=True)
    app.add(3, 4, gated=False)
    app.select(1, 2)
    return app


@simulated
async def test_after_a_selector_swap_the_old_pods_stay_until_requests_reach_the_new():
    world = World()
    app = blue_and_green(world)
    async with world.running():
        await sleep(1)
        app.select(3, 4)
        await sleep(200)
        assert app.group.live() == app.targets(1, 2, 3, 4)
        assert (problems(world), ready(world, app)[0]) == ([("web", "HandoverWaiting")], "True")
        app.group.set_health("healthy", *app.targets(3))
        assert 5 <= await seconds_until(lambda: app.group.live() == app.targets(1, 3, 4)) < 8
        app.group.set_health("unhealthy", *app.targets(4))
        assert 0 <= await seconds_until(lambda: app.group.live() == app.targets(3, 4)) < 8
        await sleep(1)
        assert problems(world) == []
    written = [(log["action"], log["pods"]) for log in world.logs if log["event"] == "write" and log["pods"]]
    assert [pods for action, pods in written if action == DEREGISTER] == [[str(app.pod(n))] for n in (2, 1)]
    assert (REGISTER, [str(app.pod(3)), str(app.pod(4))]) in written


@simulated
async def test_a_swap_made_while_no_replica_ran_is_held_too_and_no_longer_than_the_timeout():
    world = World("--handover-timeout=1m")
    app = blue_and_green(world)
    app.select(3, 4)
    async with world.running():
        assert 60 <= await seconds_until(lambda: app.group.live() == app.targets(3, 4)) < 66


@pytest.mark.parametrize("how", ["deleted", "terminating", "replaced"])
@simulated
async def test_a_held_pod_that_goes_is_deregistered_at_once(how):
    world = World()
    app = blue_and_green(world)
    world.elb.errors[REGISTER] = DENIED
    async with world.running():
        app.select(3, 4)
        await sleep(100.3)
        assert ("web", "AwsAccessDenied") in problems(world)
        if how == "deleted":
            app.remove(1)
        else:
            change = (
                {"uid": "another"} if how == "replaced" else {"deletionTimestamp": "2027-01-01T00:00:00Z"}
            )
            world.api.put(app.pod(1), metadata=change)
        assert await seconds_until(lambda: app.group.live() == app.targets(2)) < 0.2


@pytest.mark.parametrize("new_pod", ["is still starting", "has not reached the cache"])
@simulated
async def test_a_swap_is_held_though_no_new_pod_is_a_target_yet(new_pod):
    world = World()
    app = blue_and_green(world)
    world.api.put(app.pod(3), status={"conditions": []})
    async with world.running():
        app.select(3)
        if new_pod == "has not reached the cache":
            world.api.delete(app.pod(3))
        await sleep(100)
        assert app.group.live() == app.targets(1, 2)


@simulated
async def test_a_change_of_port_keeps_the_old_targets_and_closes_no_gate():
    world = World()
    app = blue_and_green(world)
    async with world.running():
        await sleep(1)
        old, app.port = app.targets(1, 2), 9090
        app.publish()
        await sleep(30)
        assert (app.group.live(), app.is_open(1)) == (old | app.targets(1, 2), True)
        app.group.set_health("healthy")
        await seconds_until(lambda: app.group.live() == app.targets(1, 2), 10)
    assert not [log for log in world.logs if log.get("action") == "CloseGate"]


@simulated
async def test_a_pod_that_could_serve_goes_only_on_a_new_read_of_the_others():
    world = World()
    app = world.app()
    app.add(*range(1, 61), serving=True)
    async with world.running():
        await sleep(10)
        app.group.set_health("initial", *app.targets(*range(2, 61)))
        app.select(*range(2, 61))
        await sleep(10)
        assert not calls(world, DEREGISTER)


@pytest.mark.parametrize(("bindings", "braked"), [(5, False), (6, True)])
@pytest.mark.parametrize("mistake", ["selector", "port", "label"])
@simulated
async def test_the_brake_holds_a_mistake_that_would_empty_many_groups(mistake, bindings, braked):
    world, braked = World(), braked or mistake == "selector"
    world.node("node", "i-0000000f", pool="edge")
    if mistake == "label":
        spec = {"nodeSelector": {"matchLabels": {"pool": "edge"}}}
        apps = [world.app(f"app-{n}", spec, target_type="instance", healthy_after=0) for n in range(bindings)]
    else:
        apps = [blue_and_green(world, f"app-{n}") for n in range(bindings)]
    async with world.running():
        await sleep(30)
        for app in apps:
            if mistake == "selector":
                app.select()
            elif mistake == "port":
                world.api.put(app.service, spec={"ports": [{"port": 81}]})
        world.node("node", "i-0000000f", pool="egde")
        await sleep(60)
        assert [bool(app.group.live()) for app in apps] == [braked] * bindings
        assert (("app-0", "BrakeEngaged") in problems(world)) == braked
        if braked and mistake != "label":
            apps[0].remove(1)
            assert await seconds_until(lambda: apps[0].group.live() == apps[0].targets(2)) < 0.2
        await sleep(3600)
        assert [bool(app.group.live()) for app in apps] == [braked] * bindings
        world.process.runtime.approve(Approval("now"))
        await seconds_until(lambda: not any(app.group.live() for app in apps), 2)


@simulated
async def test_deleting_bindings_or_services_is_never_braked():
    world = World()
    apps = [blue_and_green(world, f"app-{n}") for n in range(12)]
    async with world.running():
        await sleep(1)
        for app in apps[:6]:
            delete(world, app)
        for app in apps[6:]:
            world.api.delete(app.service)
        await seconds_until(lambda: not any(app.group.live() for app in apps), 3)


@simulated
async def test_no_gate_closes_when_the_load_balancer_fails_them_all():
    world = World("--drift-check-period=10s")
    app = world.app()
    app.add(*range(1, 9), serving=True)
    async with world.running():
        await sleep(1)
        app.group.set_health("unhealthy", reason="Target.Timeout")
        await sleep(120)
        assert all(map(app.is_open, range(1, 9)))
        assert problems(world) == [("web", "NoHealthyTarget")]
        app.group.set_health("healthy")
        await sleep(20)
        assert problems(world) == []


@pytest.mark.parametrize("pods", [1, 60], ids=["read whole", "read in part"])
@simulated
async def test_a_stale_read_neither_loses_a_returning_address_nor_opens_its_gate(pods):
    world = World()
    app = world.app()
    app.add(*range(1, pods + 1), serving=True)
    async with world.running():
        await sleep(1)
        world.elb.read_lag = 10
        app.remove(1)
        await sleep(2)
        app.add(1)
        assert await seconds_until(lambda: app.targets(1) <= app.group.live()) < 0.2
        await sleep(30)
        assert not app.is_open(1)
        app.group.set_health("healthy")
        assert await seconds_until(lambda: app.is_open(1)) < 1.2
        assert (len(calls(world, DEREGISTER)), len(calls(world, REGISTER))) == (1, 1)


@simulated
async def test_a_new_leader_does_not_settle_on_a_read_that_lacks_the_last_ones_write():
    world = World()
    app = world.app()
    app.add(1, gated=False, serving=True)
    async with world.running():
        await sleep(1)
        world.elb.read_lag = 10
        app.remove(1)
        await sleep(1)
    app.add(1, gated=False)
    async with world.running():
        world.process.lead(Term(2, clean=True, inherited=True))
        assert await seconds_until(app.group.live) < 11


@simulated
async def test_a_write_that_never_shows_is_made_again():
    world = World()
    app = world.app()
    async with world.running():
        world.elb.on_register = lambda group, _: (group.set_health("draining"), group.finish_draining())
        app.add(1, gated=False)
        await sleep(1)
        world.elb.on_register = lambda *_: None
        assert 18 < await seconds_until(app.group.live) < 22


@simulated
async def test_a_deregistration_whose_reply_was_lost_is_not_settled_by_a_stale_read():
    world = World()
    app = world.app()
    app.add(1, gated=False, serving=True)
    async with world.running():
        await sleep(1)
        world.elb.read_lag, world.elb.lost_replies = 5, {DEREGISTER}
        app.remove(1)
        await sleep(0.5)
        app.add(1, gated=False)
        assert await seconds_until(app.group.live) < 20  # the call's retries take up to 15 s


@simulated
async def test_a_registration_whose_reply_was_lost_is_undone_before_the_binding_goes():
    world = World()
    app = world.app()
    async with world.running():
        await sleep(1)
        world.elb.read_lag, world.elb.lost_replies = 5, {REGISTER}
        app.add(1, gated=False)
        await sleep(0.5)
        delete(world, app)
        await seconds_until(lambda: app.key not in world.api.objects, 30)
        assert app.group.live() == set()


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("first", ["ledger", "role"])
@simulated
async def test_a_shared_binding_leaks_nothing_when_its_namespace_takes_the_ledger_first(first, restart):
    world = World()
    app = world.app(spec={"multiClusterTargetGroup": True})
    app.group.register([{"Id": "10.9.9.9", "Port": 8080}])
    app.add(1, 2)

    def lose_the_ledger():
        world.api.delete(Key("ConfigMap", NAMESPACE, "aws-lbc-targets-web"))
        if first == "role":
            world.api.errors["ConfigMap"] = KubeError(403, "Forbidden", "no Role")

    async with world.running():
        await seconds_until(lambda: len(app.group.live()) == 3)
        lose_the_ledger()
        if not restart:
            app.remove(1, 2)
            await seconds_until(lambda: len(app.group.live()) == 1, 1)
    delete(world, app)
    async with world.running():
        await seconds_until(lambda: app.key not in world.api.objects, 30)
    assert app.group.live() == {"10.9.9.9:8080"}


@simulated
async def test_a_target_under_a_zonal_shift_is_no_replacement():
    world = World()
    app = blue_and_green(world)
    async with world.running():
        await sleep(1)
        app.select(3, 4)
        await sleep(5)
        app.group.shift(*app.targets(3, 4))
        app.group.set_health("healthy")
        await sleep(100)
        assert app.group.live() == app.targets(1, 2, 3, 4)


@pytest.mark.parametrize("restart", [False, True])
@simulated
async def test_a_new_binding_with_a_mistyped_service_keeps_the_targets_that_it_found(restart):
    world = World()
    app = world.app(spec={"serviceRef": {"name": "wbe", "port": 80}})
    app.group.register([{"Id": "10.9.9.9", "Port": 8080}])
    app.group.set_health("healthy")
    for _ in range(1 + restart):
        async with world.running():
            await sleep(100)
            assert (app.group.live(), ("web", "BrakeEngaged") in problems(world)) == ({"10.9.9.9:8080"}, True)


@simulated
async def test_a_role_that_sts_does_not_answer_for_delays_no_other_binding():
    world = World()
    app = world.app()
    app.add(1, 2, serving=True)
    async with world.running():
        await sleep(1)
        world.elb.hung.add("AssumeRole")
        for number in range(20):
            world.app(f"far-{number}", {"iamRoleArnToAssume": f"arn:aws:iam::210987654321:role/r{number}"})
        await sleep(1)
        app.remove(1)
        assert await seconds_until(lambda: app.group.live() == app.targets(2)) < 0.5


@simulated
async def test_beside_upstream_its_finalizer_goes_first_and_ours_waits_for_the_targets():
    world = World("--beside-upstream")
    app = world.app()
    app.add(1, serving=True)
    async with world.running():
        await sleep(1)
        world.elb.errors[DEREGISTER] = DENIED
        world.api.delete(app.key)
        await sleep(1)
        assert world.api.objects[app.key]["metadata"]["finalizers"] == ["netsteady.io/resources"]
        world.elb.errors.clear()
        await seconds_until(lambda: app.key not in world.api.objects, 20)
        assert app.group.live() == set()
