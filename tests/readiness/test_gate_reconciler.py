"""The reconciler of pods' conditions, on a simulated clock."""

from asyncio import sleep

import pytest
from prometheus_client import REGISTRY

from netsteady.model.errors import KubeError
from netsteady_readiness.cache.progress import DesiredConditions
from netsteady_readiness.model import GATE_PREFIX
from netsteady_readiness.plan.pod_gate import OPEN, DesiredCondition

from .builders import binding, pod
from .simulated import NAMESPACE, World, delete, problems, seconds_until, simulated

FAST = "--orphaned-gate-grace-period=4s", "--gate-overdue-after=8s"
ERRORS = "awslbc_controller_reconcile_errors_total"


def metric(name, /, **labels):
    return REGISTRY.get_sample_value(name, labels) or 0


def waits(part):
    return metric(f"awslbc_readiness_gate_ready_seconds_{part}", namespace=NAMESPACE, name="web")


def patch_errors():
    return metric(
        ERRORS, controller="targetGroupBinding", error_category="update_target_health_pod_condition_error"
    )


def set_gate(world, app, status):
    conditions = [
        {"type": "ContainersReady", "status": "True"},
        {"type": GATE_PREFIX + app.name, "status": status},
    ]
    world.api.put(app.pod(1), status={"conditions": conditions})


@pytest.mark.parametrize("when", ["before the start", "before the pod", "after the pod", "abandoned"])
@simulated
async def test_a_gate_that_no_binding_will_set_is_released_after_the_grace_period(when):
    world = World(*FAST)
    app = world.app()
    if when.startswith("before"):
        world.api.delete(app.key)
    if when != "before the pod":
        app.add(1)
        world.api.put(app.pod(1), status={"conditions": []})
    async with world.running():
        await sleep(0.2)
        if when == "before the pod":
            app.add(1)
        elif when == "after the pod":
            world.api.remove(app.key)
        elif when == "abandoned":
            world.api.put(
                app.key, metadata={"deletionTimestamp": "2027-01-01T00:00:00Z", "finalizers": ["other"]}
            )
        await sleep(2)
        world.api.put(app.pod(1), metadata={"deletionTimestamp": "2027-01-01T00:00:00Z"})  # restarts no clock
        before = waits("count")
        assert 1.7 < await seconds_until(lambda: app.is_open(1), 5) < 2.2
        assert waits("count") == before


@pytest.mark.parametrize("restart", ["a new pod of the same name", "a new term"])
@simulated
async def test_the_grace_period_begins_again(restart):
    world = World(*FAST)
    app = world.app()
    world.api.delete(app.key)
    app.add(1)
    async with world.running():
        await sleep(3)
        if restart == "a new term":
            world.manager.service.term_began()
        else:
            world.api.put(app.pod(1), metadata={"uid": "another"})
        assert await seconds_until(lambda: app.is_open(1), 9) > 3.9


@pytest.mark.parametrize("trouble", ["is late", "does not decode"])
@simulated
async def test_no_gate_is_released_for_a_binding_that_exists(trouble):
    world = World(*FAST)
    app = world.app(spec={"targetType": 7} if trouble == "does not decode" else {})
    app.add(1)
    async with world.running():
        await sleep(0.5)
        if trouble == "is late":
            world.manager.runtime.stores[0].feed(app.key, None)
        await sleep(6)
        assert not app.is_open(1)
        assert not world.manager.service.reconcilers[1].is_gone(app.key)


@simulated
async def test_a_wait_is_timed_once_and_is_a_problem_while_it_is_overdue():
    world = World(*FAST)
    app = world.app(healthy_after=10)
    async with world.running():
        await sleep(0.2)
        before = waits("count"), waits("sum")
        app.add(1)
        assert await seconds_until(lambda: problems(world), 9) > 7
        assert problems(world) == [("web-1", "GateOverdue")]
        await seconds_until(lambda: app.is_open(1), 4)
        await sleep(0.2)
        assert (waits("count"), problems(world)) == (before[0] + 1, [])
        assert 10 < waits("sum") - before[1] < 12
        world.api.delete(app.service)  # which releases a gate that is open already
        await sleep(0.5)
        assert (app.gate(1)["message"], waits("count")) == ("Service shop/web does not exist", before[0] + 1)


@pytest.mark.parametrize("created", ["before the start", "later"])
@simulated
async def test_a_pod_that_is_no_target_is_released_after_the_grace_period(created):
    world = World(*FAST)
    app = world.app()
    for _ in range(created == "before the start"):
        app.add(1)
        app.select()
    async with world.running():
        await sleep(0.2)
        for _ in range(created == "later"):
            app.add(1)
            app.select()
        assert await seconds_until(lambda: app.is_open(1), 5) > 3.5
        assert app.gate(1)["message"] == "Service/shop/web does not select the pod"


@simulated
async def test_a_condition_that_somebody_changes_is_put_back_and_our_own_patch_wakes_no_binding():
    world = World()
    app = world.app()
    app.add(1)
    async with world.running():
        await sleep(0.5)
        woken = []
        bindings = world.manager.service.reconcilers[0]
        bindings.enqueue = lambda key, usual=bindings.enqueue: (woken.append(key), usual(key))
        set_gate(world, app, "Unknown")
        assert await seconds_until(lambda: app.gate(1)["status"] == "False") < 0.2
        app.group.set_health("healthy")
        await seconds_until(lambda: app.is_open(1), 2)
        assert woken == [app.key]
        await sleep(2)
        set_gate(world, app, "False")
        await seconds_until(lambda: app.is_open(1), 2)


@simulated
async def test_a_pod_created_while_its_service_is_missing_is_released_at_once():
    world = World()
    app = world.app()
    world.api.delete(app.service)
    async with world.running():
        await sleep(0.5)
        world.api.put(app.pod(1), spec={"readinessGates": [{"conditionType": GATE_PREFIX + "web"}]})
        world.api.put(app.pod(1), status={"conditions": []})
        await seconds_until(lambda: app.is_open(1), 0.3)


@simulated
async def test_a_refused_patch_is_counted_and_retried_and_holds_the_finalizer():
    world = World()
    app = world.app()
    app.add(1)
    async with world.running():
        await sleep(0.5)
        before, world.api.errors["Pod"] = patch_errors(), KubeError(403, "Forbidden", "no")
        delete(world, app)
        await sleep(1)
        assert (patch_errors() > before, app.key in world.api.objects) == (True, True)
        failed = metric("controller_runtime_reconcile_errors_total", controller="readinessGate")
        await sleep(2)
        assert metric("controller_runtime_reconcile_errors_total", controller="readinessGate") > failed
        world.api.errors.clear()
        await seconds_until(lambda: app.key not in world.api.objects, 5)
        assert app.is_open(1)


@simulated
async def test_a_pod_that_does_not_decode_is_not_patched():
    world = World(*FAST)
    app = world.app()
    world.api.delete(app.key)
    app.add(1)
    async with world.running():
        await sleep(1)
        world.api.put(app.pod(1), spec={"nodeName": 7})
        await sleep(5)
        assert app.gate(1) == {}


@simulated
async def test_a_pod_is_explained_with_the_time_left_for_its_binding_to_appear():
    world = World(*FAST)
    app = world.app()
    world.api.delete(app.key)
    app.add(1)
    async with world.running():
        await sleep(1)
        assert "released in 3 s" in (await world.manager.explain(app.pod(1))).explanation[-1]


@simulated
async def test_only_a_patch_that_opens_a_gate_of_a_binding_is_timed_and_only_a_refused_one_is_an_error():
    world = World(*FAST)
    app = world.app()
    app.add(1, 2, 3)
    async with world.running():
        await sleep(0.3)
        counted, errors = waits("count"), patch_errors()
        del world.api.objects[app.pod(3)]  # which the cache has yet to hear of
        app.group.set_health("unhealthy", reason="Target.Timeout")
        await seconds_until(lambda: app.gate(1)["reason"] == "Target.Timeout", 2)
        assert (waits("count"), patch_errors()) == (counted, errors)

        world.api.errors["Pod"] = KubeError(403, "Forbidden", "no")
        app.group.set_health("healthy", *app.targets(1))
        await seconds_until(lambda: patch_errors() > errors, 2)
        assert waits("count") == counted
        world.api.remove(app.key)
        world.api.errors.clear()
        await seconds_until(lambda: app.is_open(2), 5)
        assert waits("count") == 0


@simulated
async def test_nothing_is_kept_for_a_pod_that_has_gone():
    world = World(*FAST)
    app = world.app()
    world.api.delete(app.key)
    app.add(1)
    async with world.running():
        await sleep(0.5)
        gates = world.manager.service.reconcilers[1]
        gates.queue.close()  # as on losing the Lease, after which no reconcile tidies up
        app.remove(1)
        assert gates._orphaned == {}


def test_only_a_condition_that_changed_wakes_its_pod():
    conditions, woken = DesiredConditions(), []
    conditions.on_change = woken.append
    for asked in ({pod().key: DesiredCondition("uid-1", OPEN, "it is healthy")},) * 2 + ({},):
        conditions.publish(binding().key, asked, releasing=False)
    assert (woken, conditions._by_binding) == ([pod().key] * 2, {})


@simulated
async def test_a_new_pod_without_a_binding_is_released_even_before_its_containers_start():
    world = World("--orphaned-gate-grace-period=100ms")
    app = world.app()
    world.api.delete(app.key)
    async with world.running():
        await sleep(0.2)
        gates = [{"conditionType": GATE_PREFIX + "web"}]
        world.api.put(app.pod(1), spec={"readinessGates": gates}, status={"conditions": []})
        await seconds_until(lambda: app.is_open(1), 0.3)


@simulated
async def test_a_patch_that_is_undone_at_once_is_made_again():
    world = World()
    app = world.app()
    app.add(1)
    before = world.api.objects[app.pod(1)]["status"]
    async with world.running():
        await seconds_until(lambda: app.gate(1), 0.5)
        world.api.put(app.pod(1), status=before)
        await seconds_until(lambda: app.gate(1), 0.3)
