"""Changes that users make every day, behind a load balancer that lags."""

import json

from tests.e2e.waiting import together, until
from tests.e2e.workloads import DRAIN_SECONDS, has_gate


def roll(app, front):
    """One whole rolling update, in which the real webhook gives each new pod its gate."""
    before = app.names()
    app.roll()
    finish(app, front, before)
    assert all(has_gate(pod, front.gate) for pod in app.pods())


def finish(app, front, before):
    """Until no request goes to a pod of `before`, which then cannot fail one by exiting."""
    front.await_answers(app)
    assert not app.names() & before


def binding_with_hook(run):
    app, front = run.space().behind_binding(sleep=DRAIN_SECONDS)
    with run.traffic(front):
        roll(app, front)


def route_with_hook(run):
    app, front = run.space().behind_route(sleep=DRAIN_SECONDS)
    with run.traffic(front):
        roll(app, front)


def unprotected(run):
    """The control. If this lost no request, the other scenarios' zeros would mean nothing."""
    served = both(run.space())
    with run.traffic(*fronts(served), may_fail=True):
        together(lambda served: roll(*served), served)
    assert run.failed, "no request failed, with neither a hook nor a drain delay"
    run.notes.append("the control, with no hook and no drain delay: it must lose requests")


def timeline(run):
    """`explain deploy/NAME` tells each pod's way in or out, from the logs of the services' real pods."""
    served = both(run.space(), replicas=1)
    yield

    def steps_of(app):
        explained = run.stage.shell(f"netsteady explain deploy/{app.name} -n {app.space.name} -o json")
        return {
            pod["pod"].rpartition("/")[2]: pod["steps"] for pod in json.loads(explained.stdout)["timeline"]
        }

    def check(app, front):
        front.await_answers(app)
        (old,) = app.names()
        roll(app, front)
        (new,) = app.names()
        until(lambda: "deregistered" in steps_of(app)[old], f"the deregistration of {old} in the timeline")
        steps = steps_of(app)
        assert steps.keys() == {old, new}, steps
        assert {"created", "containers ready", "registered", "gate open"} <= steps[new].keys(), steps
        assert "deregistered" not in steps[new], steps
        assert steps[new]["registered"] < steps[new]["gate open"] < steps[old]["deregistered"], steps

    together(lambda served: check(*served), served)


def both(space, **options):
    """An app behind a binding and another behind a route, each with its front."""
    return together(lambda start: start(**options), (space.behind_binding, space.behind_route))


def fronts(served):
    return [front for _, front in served]
