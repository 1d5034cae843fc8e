"""What both load-balancing services say of serving and of departures, in the search's estates."""

from asyncio import get_running_loop, sleep
from dataclasses import replace

import pytest

from netsteady.controller.events import History
from netsteady.model.keys import Key
from netsteady.model.objects import Meta
from netsteady.model.resources import SERVICES
from netsteady.plan import Event, Problem
from netsteady.plan.serving import Standing
from netsteady.writes.safeguards import INHERITED, Approval
from tests.search.balancers import Balancers
from tests.search.estate import deployment, pod
from tests.search.routes import Routes
from tests.search.runner import serving
from tests.world import merged, now, simulated

ESTATES = {"readiness": Balancers, "lattice": Routes}
APPS = {"readiness": ("web", "web"), "lattice": ("menu", "shop")}  # the Service, and what it is behind
both = pytest.mark.parametrize("service", APPS)


def listed(estate, reason):
    return [
        str(entry.problem) for entry in estate.process.manager.problems() if entry.problem.reason == reason
    ]


def events(estate, reason):
    return [(e["type"], e["message"]) for e in estate.api.recorded if e.get("reason") == reason]


def pods_of(app):
    return [Key("Pod", "default", f"{app}-{number}") for number in range(4)]


@both
@simulated
async def test_a_mistyped_selector_is_not_serving_once_approved_and_the_label_is_named(service):
    estate, (app, owner) = await serving(ESTATES[service]), APPS[service]
    original = estate.manifests[Key("Service", "default", app)]
    estate.apply(merged(original, {"spec": {"selector": {"app": app + "x"}}}))
    await sleep(100)
    assert (len(listed(estate, "BrakeEngaged")), listed(estate, "NotServing")) == (1, [])
    estate.process.runtime.approve(Approval("now"))
    await sleep(40)
    (said,) = listed(estate, "NotServing")
    assert f"the pods of Deployment/{app} have app={app}" in said
    assert events(estate, "ServingChanged")[-1][0] == "Warning"
    estate.apply(original)
    for _ in range(24):
        await sleep(5)
        estate.tick()
    assert (estate.process.problems(), events(estate, "ServingChanged")[-1][0]) == ([], "Normal")
    wanted = estate.process.metric("netsteady_wanted_targets", name=owner)
    assert estate.process.metric("netsteady_healthy_targets", name=owner) == wanted >= 4


@pytest.mark.parametrize(("mended", "latest"), [(True, "Normal"), (False, "Warning")])
@both
@simulated
async def test_a_new_leader_ends_its_predecessors_warning_only_if_it_is_over(service, mended, latest):
    estate, (app, _) = await serving(ESTATES[service]), APPS[service]
    for key in pods_of(app):
        estate.delete(key)
    await sleep(60)
    assert events(estate, "ServingChanged")[-1][0] == "Warning"
    if mended:
        estate.apply(deployment(app, 0))
    estate.new_leader()
    await sleep(90)
    assert {kind for kind, _ in events(estate, "ServingChanged")} == {"Warning", latest}
    assert bool(estate.process.runtime.safeguards.warned) is not mended


@simulated
async def test_a_recovery_during_a_freeze_is_announced_once_the_freeze_ends():
    estate = await serving(Balancers)
    for key in pods_of("web"):
        estate.delete(key)
    await sleep(60)
    estate.process.runtime.hold_writes("frozen", "a test")
    estate.apply(deployment("web", 0))
    await sleep(60)
    assert (listed(estate, "NotServing"), events(estate, "ServingChanged")[-1][0]) == ([], "Warning")
    estate.process.runtime.hold_writes("", "a test")
    await sleep(5)
    assert events(estate, "ServingChanged")[-1][0] == "Normal"


async def with_a_lasting_problem():
    """An estate, and a function that reports how many of the troubled binding's targets are healthy."""
    estate = await serving(Balancers)
    owner, reporter = Key("TargetGroupBinding", "default", "web"), estate.process.service._serving

    async def report(healthy):
        service = Key("Service", "default", "web")
        reporter.report(owner, Standing(service=service, desired=4, healthy=healthy, served=True))
        await sleep(1.5)

    estate.process.runtime.problems.report("a test", owner, [Problem("Wrong", "for good")])
    return estate, report


def counts(estate):
    return [message.partition(" targets")[0] for _, message in events(estate, "ServingChanged")]


@simulated
async def test_counts_that_churn_are_spaced_but_their_end_is_told_at_once():
    estate, report = await with_a_lasting_problem()
    for healthy in 1, 2, 3, 4:
        await report(healthy)
    assert counts(estate) == ["1 of 4", "4 of 4"]
    await sleep(60)
    assert counts(estate) == ["1 of 4", "4 of 4"]


@simulated
async def test_a_dip_that_was_never_told_causes_no_event_when_it_ends():
    estate, report = await with_a_lasting_problem()
    for healthy in 4, 3, 4:
        await report(healthy)
    await sleep(60)
    assert counts(estate) == ["4 of 4"]


@simulated
async def test_an_inherited_warning_is_forgotten_if_its_object_has_gone():
    estate = await serving(Balancers)
    warned = estate.process.runtime.safeguards.warned
    warned[Key("TargetGroupBinding", "default", "deleted")] = INHERITED
    await sleep(60)
    assert (warned, events(estate, "ServingChanged")) == ({}, [])


@pytest.mark.parametrize(("replicas", "cause"), [(0, None), (4, "has created no pod")])
@both
@simulated
async def test_a_workload_without_pods_is_not_serving_unless_it_is_scaled_to_zero(service, replicas, cause):
    estate, (app, _) = await serving(ESTATES[service]), APPS[service]
    estate.apply(deployment(app, replicas))
    for key in pods_of(app):
        estate.delete(key)
    await sleep(59)
    assert [cause in said for said in listed(estate, "NotServing")] == ([True] if cause else [])


@pytest.mark.parametrize("refused", [False, True])
@both
@simulated
async def test_each_departure_is_measured_and_one_that_ended_first_is_a_warning(service, refused):
    estate, (app, _) = await serving(ESTATES[service]), APPS[service]
    if refused:
        estate.world.account.hung.add("DeregisterTargets")
        get_running_loop().call_later(40, estate.world.account.hung.clear)
    estate.delete(pods_of(app)[0])
    await sleep(90)
    (margin,) = (log["margin"] for log in get_running_loop().logs if log["event"] == "departure")
    assert -25 < margin < -9 if refused else 29 < margin <= 30
    assert len(events(estate, "PodEndedFirst")) == refused


@both
@simulated
async def test_a_pod_that_the_webhook_missed_is_a_problem_but_an_older_one_is_not(service):
    estate, (app, owner) = await serving(ESTATES[service], ["--webhook-cert-dir=/certs"]), APPS[service]
    before = estate.process.metric("netsteady_unprotected_pods", name=owner)
    estate.apply(merged(pod(f"{app}-5", "10.0.1.5", app=app), {"metadata": {"creationTimestamp": now()}}))
    await sleep(5)
    (said,) = listed(estate, "PodsUnprotected")
    assert f"not reached when {app}-5 started" in said
    assert estate.process.metric("netsteady_unprotected_pods", name=owner) == before + 1


def test_a_change_of_serving_is_not_dropped_with_the_other_events_of_a_busy_object():
    history, noise = History(), Event(SERVICES, Meta("web"), "Normal", "DeploySucceed", "")
    assert [bool(history.admit(noise, 1)) for _ in range(30)][-1] is False
    changes = [replace(noise, reason="ServingChanged", message=str(n), is_state=True) for n in range(30)]
    assert [history.admit(event, 1)[1] for event in changes] == [event.message for event in changes]
