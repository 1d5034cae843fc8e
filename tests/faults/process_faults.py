"""Faults of netsteady's own processes."""

import math
import signal
import threading
import time

from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws import Hangup
from netsteady_sandbox.polling import eventually
from tests.faults.scenes.base import PATIENCE
from tests.faults.wire_faults import held_patches, lagging

POD_WEBHOOKS = {"readiness": "/mutate-v1-pod", "lattice": "/mutate-pod"}
_SIDES = ("before", "after")
# The churn replaces an app, which causes its rarest writes, several times in this many steps.
_STEPS_WITHOUT_NEWS = 400


def leaders_paused(stage):
    leaders = stage.leaders()
    with stage.paused(*leaders):
        stage.await_successors(*leaders)
        time.sleep(0.5)


def gateway_paused(stage):
    """For longer than a service will wait."""
    with stage.paused(stage.busiest_gateway()):
        time.sleep(4.5)


def anything_paused(stage):
    with stage.paused(*stage.random.sample(list(stage.product.components), 3)):
        time.sleep(stage.random.uniform(0.2, 5))


def standbys_stalled(stage):
    """For longer than a gateway will keep changes for them."""
    with stage.paused(*stage.standbys()):
        time.sleep(40)


def anything_killed(stage):
    victims = stage.random.sample(list(stage.product.components), stage.random.randint(1, 4))
    stage.product.kill(*victims)
    time.sleep(stage.random.uniform(0, 2))
    stage.product.resume()


def _crash(stage, call, side, proceed):
    try:
        if side == "after":
            proceed()
    finally:
        stage.product[call.process].send(signal.SIGKILL)
    raise Hangup


def crash_at_every_kind_of_write(stage):
    """From a cold start, so as to catch the writes that are made only once."""
    choosing, news_at = threading.Lock(), 0

    def layer(call, proceed):
        nonlocal news_at
        with choosing:
            points = ((call.service, call.what, side) for side in _SIDES if call.is_write)
            if point := next((point for point in points if point not in stage.crash_points), None):
                stage.crash_points.add(point)
                news_at = stage.world.steps
        return _crash(stage, call, point[-1], proceed) if point else proceed()

    with stage.traffic.disturbed(layer):
        while stage.world.steps < news_at + _STEPS_WITHOUT_NEWS and not stage.traffic.violations:
            stage.product.resume(wait=False)
            time.sleep(0.2)
    time.sleep(0.2)  # for a last victim to die
    stage.product.resume()


def _crash_at_a_write(stage, side):
    crashed = {}

    def layer(call, proceed):
        chosen = call.is_write and crashed.setdefault(call.service, call) is call
        return _crash(stage, call, side, proceed) if chosen else proceed()

    def all_dead():
        victims = [stage.product[call.process] for call in crashed.copy().values()]
        return len(victims) == len(stage.services) and not any(victim.running for victim in victims)

    with stage.traffic.disturbed(layer):
        eventually(all_dead, PATIENCE, "a write from each service")
    stage.product.resume()


def crash_before_a_write(stage):
    _crash_at_a_write(stage, "before")


def crash_after_a_write(stage):
    _crash_at_a_write(stage, "after")


def crash_with_a_write_in_flight(stage):
    """It lands after the successor has begun."""
    with held_patches(stage):
        leaders = stage.leaders()
        stage.product.kill(*leaders)
        stage.await_successors(*leaders)
        stage.product.resume()


def rewound_cache(stage):
    """A leader's gateway dies, and the other, which feeds the standby, is seconds behind."""
    service = next(service for service in ("readiness", *stage.services) if service in stage.services)
    first, second = stage.replicas(service)
    standby = second if stage.leader(service) == first else first
    if (ahead := stage.gateway_of(stage.leader(service))) == stage.gateway_of(standby):
        # A replica follows whichever gateway reaches it first.
        stage.product.kill(standby)
        with stage.paused(ahead):
            stage.product.resume(standby)
    with lagging(stage, lambda request: 0 if request.client == ahead else math.inf):
        time.sleep(2)
        stage.product.kill(ahead)
        stage.product.resume()
        time.sleep(0.5)


def both_gateways_down(stage):
    """Meanwhile every replica, standbys too, must admit a pod and give it its gate."""
    cluster, hooks = stage.cluster, []
    for label, webhooks in stage.webhooks.items():
        only = {"name": f"{label}.sandbox.netsteady.io", "objectSelector": {"matchLabels": {"ask": label}}}
        hooks.append(webhooks.hook(POD_WEBHOOKS[label.partition("-")[0]], "v1", "pods", "CREATE", **only))
    webhooks.install(mutating=hooks)

    def gates(label, app):
        labels = {"labels": {"ask": label, **app.web.selector}}
        pod = manifest(
            "v1", "Pod", "newcomer", metadata=labels, spec={"containers": [{"name": "a", "image": "a"}]}
        )
        reply = cluster.http.post(
            cluster.path("Pod", namespace="default"), json=pod, params={"dryRun": "All"}
        )
        assert reply.ok, reply.text
        return [gate["conditionType"] for gate in reply.json()["spec"].get("readinessGates", ())]

    def all_gate(app):
        due = dict(zip(POD_WEBHOOKS, app.web.gates, strict=True))
        return all(gates(label, app) == [due[label.partition("-")[0]]] for label in stage.webhooks)

    with stage.world.lock:
        app = stage.world.apps.quiet
        eventually(lambda: all_gate(app), PATIENCE, "every cache knowing the app")
        stage.product.kill(*stage.gateways)
    for label in stage.webhooks:
        replica = stage.product[label]
        eventually(
            lambda replica=replica: not replica.fetch("/readyz").ok, PATIENCE, f"{label} losing its feed"
        )
        assert replica.fetch("/readyz?latched").ok, f"{label} would be taken out of its Service"
    assert all_gate(app), "a pod was admitted without its gate while the gateways were down"
    stage.product.resume()


def rolling_restart(stage):
    """As five Deployments do it: side by side, each one replica at a time."""
    for labels in zip(*map(stage.replicas, ("gateway", *stage.services)), strict=True):
        stop_cleanly(stage, *labels)
        stage.product.resume()


def stop_cleanly(stage, *labels):
    for label in labels:
        stage.product[label].send(signal.SIGTERM)
    for label in labels:
        code = stage.product[label].child.wait(PATIENCE)
        assert code == 0, f"{label} exited with {code} on SIGTERM"
