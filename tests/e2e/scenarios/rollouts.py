"""Changes that users make every day, behind a load balancer that lags."""

from tests.e2e.waiting import together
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
        together(lambda each: roll(*each), served)
    assert run.failed, "no request failed, with neither a hook nor a drain delay"
    run.notes.append("the control, with no hook and no drain delay: it must lose requests")


def both(space, **options):
    """An app behind a binding and another behind a route, each with its front."""
    return together(lambda start: start(**options), (space.behind_binding, space.behind_route))


def fronts(served):
    return [front for _, front in served]
