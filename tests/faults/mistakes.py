"""What people get wrong and then mend, and what they do to stop netsteady."""

import contextlib
import time

from netsteady_sandbox.api import manifest
from netsteady_sandbox.polling import eventually
from tests.faults import wire_faults as wire
from tests.faults.scenes import mesh
from tests.faults.scenes.base import PATIENCE
from tests.faults.traffic import IN_FLIGHT


def _mistake(stage, wrong, right):
    """It would take six routes or more out of service. None may go, and the brake must say so."""
    eventually(stage.world.mesh.all_have_served, PATIENCE, "the steady routes serving")
    stage.world.objects.put(wrong)
    stage.await_problem("lattice", "BrakeEngaged")
    time.sleep(1)
    stage.world.objects.put(right)
    stage.await_problem("lattice", "BrakeEngaged", present=False)


def listener_renamed(stage):
    _mistake(stage, mesh.gateway(name="htpp"), mesh.gateway())


def routes_disallowed(stage):
    nobody = {"namespaces": {"from": "Selector", "selector": {"matchLabels": {"teem": "shop"}}}}
    _mistake(stage, mesh.gateway(allowedRoutes=nobody), mesh.gateway())


def grant_misspelt(stage):
    _mistake(stage, mesh.grant("defualt"), mesh.grant())


def hasty_rollback(stage):
    """A swap is undone just after the old pods have been deregistered, before AWS's reads show that."""
    world, app = stage.world, stage.world.apps.quiet

    def is_ready():
        return all(endpoint.ready for endpoint in app.web.endpoints.values())

    def has_lost_its_old_pods():
        return any(not old & set(front.registered(app)) for front in world.apps.fronts)

    stage.await_that(lambda: is_ready() and world.apps.is_registered(app), "the old pods serving")
    old = set(app.web.targets())
    with wire.reads_lagging(stage, 2):
        world.change(lambda world: world.apps.swap(world.apps.quiet))
        stage.await_that(has_lost_its_old_pods, "the old pods being deregistered")
        world.change(lambda world: world.apps.roll_back(world.apps.quiet))
        time.sleep(1)
    # With no churn to wake it, a service that took a stale read for the truth would leave it at that.
    stage.await_that(lambda: world.apps.is_registered(app), "the old pods being registered again")


@contextlib.contextmanager
def _frozen(stage):
    def control(text):
        for service in stage.services:
            name = f"netsteady-{service}-control"
            stage.world.objects.put(manifest("v1", "ConfigMap", name, data={"frozen": text}))

    control("the fault suite")
    try:
        yield
    finally:
        control("")


def freeze(stage):
    """It holds across a change of leader, while the churn goes on."""

    def refuse_writes(call, proceed):
        if call.is_write and not call.what.endswith(" events"):
            stage.traffic.violations.append(f"wrote while frozen: {call.process} sent {call.what}")
        return proceed()

    with _frozen(stage):
        for service in stage.services:
            stage.await_problem(service, "Frozen")
        time.sleep(IN_FLIGHT)
        with stage.traffic.disturbed(refuse_writes):
            time.sleep(1)
            stage.product.kill(stage.leader(stage.random.choice(stage.services)))
            stage.product.resume()
            stage.await_recovery()
            time.sleep(1)


def second_writer(stage):
    """Another controller undoes each write to the coordinator's status, as spiderpool's own would."""
    undone, theirs = [], {"status": {"overlayPodCIDR": ["198.51.100.0/24"]}}

    def undo(call, proceed):
        reply = proceed()
        if call.what == "PATCH spidercoordinators/status" and reply.status < 300:
            undone.append(call)
            stage.cluster.patch("SpiderCoordinator", "default", theirs, subresource="status")
            if len(undone) == 30:
                stage.traffic.violations.append("traded writes: the same one was undone 30 times")
        return reply

    # The churn stops, since each change of range would make it another write.
    with stage.holding_patches, stage.world.lock, stage.traffic.disturbed(undo):
        stage.cluster.patch("SpiderCoordinator", "default", theirs, subresource="status")
        stage.await_problem("coordinator", "SecondWriter")
