"""Pods that come and go, with no label, annotation or hook unless a scenario says so."""

import json

from netsteady_sandbox.api import checked
from netsteady_sandbox.aws.elb import HealthCheck
from tests.e2e.apps import App, has_gate
from tests.e2e.spaces import DRAIN_DELAY, GATE_LABELS, serving
from tests.e2e.waiting import together, until


def roll(front, **pod_spec):
    """One whole rolling update, in which the real webhook gives each new pod its gate."""
    app, before = front.app, front.app.uids()
    app.roll(**pod_spec)
    app.await_rollout()
    assert not app.uids() & before
    assert not front.gate or all(has_gate(pod, front.gate) for pod in app.pods()), f"{front.name}: no gate"


def _roll_under_traffic(run, *fronts, may_fail=False):
    with run.traffic(*fronts, may_fail=may_fail):
        together(roll, fronts)


def binding_rollout(run):
    _roll_under_traffic(run, run.space().behind_binding())


def route_rollout(run):
    _roll_under_traffic(run, run.space().behind_route())


def own_short_sleep(run):
    _roll_under_traffic(run, *run.space().behind_both(sleep=2, replicas=1))


def behind_both_services(run):
    """One pod needs the longer of two delays."""
    space = run.space()
    app = App(space, "web", replicas=1)
    binding, route = space.bind(app), space.route(app)
    until(lambda: run.api.read("TargetGroupBinding", app.name, space.name)["status"], "the binding seen")
    serving(route)
    with run.traffic(binding.await_answers(), route):
        roll(binding)
        assert all(has_gate(pod, route.gate) for pod in app.pods())


def statefulset_rollout(run):
    _roll_under_traffic(run, *run.space().behind_both(kind="StatefulSet"))


def scale_in(run):
    space = run.space()
    fronts = space.behind_both()
    with run.traffic(*fronts):
        for front in fronts:
            space.patch("Deployment", front.app.name, {"replicas": 1})


def eviction(run):
    space = run.space()
    fronts = space.behind_both()
    with run.traffic(*fronts):
        for name in (min(front.app.names()) for front in fronts):
            request = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            checked(run.api.http.post(f"{run.api.path('Pod', name, space.name)}/eviction", json=request))


def local_instances(run):
    """An `instance` binding with externalTrafficPolicy: Local, whose one pod moves to the other node."""
    run.need_own_nodes()
    move_to_the_other_node(run, behind_local_nodes(run, run.space(), "NodePort", "HTTP"))


def behind_local_nodes(run, space, service_type, protocol):
    """The health check is the one that aws-load-balancer-controller would set for such a Service."""
    app = App(space, "nodes", replicas=1, service={"type": service_type, "externalTrafficPolicy": "Local"})
    port = run.api.read("Service", app.name, space.name)["spec"].get("healthCheckNodePort", 0)
    check = HealthCheck(
        interval=5, timeout=2, healthy_threshold=2, port=port, path="/healthz" if port else "/"
    )
    return serving(space.bind(app, protocol, "instance", check))


def move_to_the_other_node(run, front):
    (other,) = run.stage.nodes.keys() - {front.app.pods()[0]["spec"]["nodeName"]}
    with run.traffic(front):
        roll(front, nodeSelector={"kubernetes.io/hostname": other})


def unprotected(run):
    """The control. If this lost no request, the other scenarios' zeros would mean nothing."""
    space = run.space(labels=GATE_LABELS, annotations={DRAIN_DELAY: "0"})
    _roll_under_traffic(run, *space.behind_both(replicas=1), may_fail=True)
    assert run.failed, "no request failed, with neither a hook nor a drain delay"
    run.notes.append("the control, with the drain delay off: it must lose requests")


def timeline(run):
    """`explain deploy/NAME` tells each pod's way in or out, from the logs of the services' real pods."""
    fronts = run.space().behind_both(replicas=1)
    yield

    def steps_of(app):
        command = f"netsteady explain deploy/{app.name} -n {app.space.name} -o json --request-timeout=30s"
        explained = run.stage.shell(command)
        return {
            pod["pod"].rpartition("/")[2]: pod["steps"] for pod in json.loads(explained.stdout)["timeline"]
        }

    def check(front):
        app = front.app
        (old,) = app.names()
        roll(front)
        (new,) = app.names()
        until(lambda: "deregistered" in steps_of(app)[old], f"the deregistration of {old} in the timeline")
        steps = steps_of(app)
        assert steps.keys() == {old, new}, steps
        assert {"created", "containers ready", "registered", "gate open"} <= steps[new].keys(), steps
        assert "deregistered" not in steps[new], steps
        assert steps[new]["registered"] < steps[new]["gate open"] < steps[old]["deregistered"], steps

    together(check, fronts)
