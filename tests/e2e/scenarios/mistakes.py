"""Mistakes that must cost no request, through the load balancer or through a Service."""

import dataclasses
import time

from tests.e2e.apps import App
from tests.e2e.scenarios.rollouts import roll
from tests.e2e.waiting import together, until

ROUTES = 6  # the fewest that engage the brake
DWELL = 15  # how long a mistake is left after `status` has named it


def await_problems(run, space, names):
    """Until `status` lists a problem for each of these bindings or routes, and then a while."""
    keys = {f"{space.name}/{name}" for name in names}

    def named():
        return keys <= {key.partition("/")[2] for _, key in run.release.problems()}

    until(named, f"status names {', '.join(sorted(keys))}", pause=5)
    time.sleep(DWELL)


def with_inside(run, fronts):
    run.need_own_nodes()
    return [*fronts, *(front.app.inside() for front in fronts)]


def many_routes(space):
    """The fronts of six routes that lead to one app. The first is named after the app."""
    app = App(space, "api", replicas=1)
    names = [app.name, *(f"route-{number}" for number in range(1, ROUTES))]
    routes = together(lambda name: space.route(app, name), names)
    app.start()
    return together(lambda front: front.await_answers(), routes)


def listener_typo(run):
    """The listener that six routes name is renamed."""
    space = run.space()
    with run.traffic(*many_routes(space), rate=1):
        space.rename_listener("htpp")
        await_problems(run, space, ["api"])
        space.rename_listener("http")


def selector_typo(run):
    """Kubernetes empties the mistyped Service itself, so callers in the cluster use a second one."""
    space = run.space()
    fronts = space.behind_both(replicas=1)
    apps = [front.app for front in fronts]
    with run.traffic(*with_inside(run, fronts)):
        for app in apps:
            space.patch("Service", app.name, {"selector": {"app": app.name[::-1]}})
        await_problems(run, space, [app.name for app in apps])
        for app in apps:
            space.patch("Service", app.name, {"selector": app.labels})


def health_check_typo(run):
    """Every target turns unhealthy, so the load balancers fail open. The pods must stay in their Services."""
    space = run.space()
    binding, route = fronts = space.behind_both()
    together(roll, fronts)  # The first pods of a group that had no healthy target got no gate.
    check = binding.group.health_check

    def set_path(path):
        binding.group.health_check = dataclasses.replace(check, path=path)
        target = {"group": "", "kind": "Service", "name": route.app.name}
        spec = {"targetRef": target, "healthCheck": {"path": path}}
        space.apply("application-networking.k8s.aws/v1alpha1", "TargetGroupPolicy", "checks", spec=spec)

    with run.traffic(*with_inside(run, fronts)):
        set_path("/helthz")
        until(lambda: set(binding.group.states().values()) == {"unhealthy"}, "every target unhealthy")
        # AWS tells nobody, and a settled group is read only every five minutes. A new pod has it read now.
        space.patch("Deployment", binding.app.name, {"replicas": 3})
        await_problems(run, space, [front.app.name for front in fronts])
        set_path("/")


def swap_to_unhealthy(run):
    """Each Service's selector moves to pods that never pass a health check."""
    space = run.space()
    sick = App(space, "sick", replicas=1, healthy=False).start(known=False)
    fronts = space.behind_both(replicas=1)
    sick.await_rollout()
    with run.traffic(*with_inside(run, fronts)) as clients:
        for front in fronts:
            space.patch("Service", front.app.name, {"selector": sick.labels})
        await_problems(run, space, [front.app.name for front in fronts])
        for front in fronts:
            space.patch("Service", front.app.name, {"selector": front.app.labels})
    assert not any(sick.names() & client.answers.keys() for client in clients)
