"""Changes and mistakes that must cost no request, in workloads that have no hook of their own."""

from netsteady_sandbox.polling import stays
from tests.e2e.release import LEASES, NAMESPACE, is_ready
from tests.e2e.scenarios.rollouts import both, finish, fronts, roll
from tests.e2e.stage import LAG
from tests.e2e.waiting import together, until
from tests.e2e.workloads import App, outlast_the_lag, rules_to

ROUTES = 8


def binding_rollout(run):
    app, front = run.space(drain=True).behind_binding()
    with run.traffic(front):
        roll(app, front)


def route_rollout(run):
    app, front = run.space(drain=True).behind_route()
    with run.traffic(front):
        roll(app, front)


def selector_swap(run):
    """Blue-green: each Service's selector moves to pods that no load balancer has checked yet."""
    space = run.space(drain=True)
    green = App(space, "green").start()
    served = both(space)
    green.await_rollout()
    with run.traffic(*fronts(served)):
        for app, _ in served:
            space.patch("Service", app.name, {"selector": {"app": green.name}})
        together(lambda front: front.await_answers(green), fronts(served))


def backend_change(run):
    space = run.space(drain=True)
    green = App(space, "green").start()
    blue, front = space.behind_route("blue")
    green.await_rollout()
    with run.traffic(front):
        space.patch("HTTPRoute", blue.name, {"rules": rules_to(green.name)})
        front.await_answers(green)


def many_routes(space):
    """An app, and the fronts of eight routes that lead to it. The first is named after the app."""
    app = App(space, "api", replicas=1)
    space.gateway()
    names = [app.name, *(f"route-{number}" for number in range(1, ROUTES))]
    routes = together(lambda name: space.route(name, app.name), names)
    app.start(routes[0].gate)
    together(lambda front: front.await_answers(app), routes)
    return app, routes


def listener_typo(run):
    """The listener that eight routes name is renamed by mistake, and a while later is named as before."""
    space = run.space(drain=True)
    _, routes = many_routes(space)

    def braked():
        return "BrakeEngaged" in str(run.release.status())

    with run.traffic(*routes, rate=2):
        space.rename_listener("htpp")
        until(braked, "status shows the brake", pause=2)
        outlast_the_lag()
        space.rename_listener("http")
        until(lambda: not braked(), "status no longer shows the brake", pause=2)


def node_drain(run):
    """Of the node on which readiness's leader runs, so that netsteady is evicted along with the workloads."""
    served = both(run.space(drain=True))
    yield
    node = run.release.leader("readiness")["spec"]["nodeName"]
    evicted = {
        app.name: {pod["metadata"]["name"] for pod in app.pods() if pod["spec"]["nodeName"] == node}
        for app, _ in served
    }
    assert all(evicted.values()), f"not every app has a pod on {node}"
    try:
        with run.traffic(*fronts(served)):
            run.stage.shell(
                f"kubectl drain {node} --ignore-daemonsets --delete-emptydir-data --force --timeout=400s"
            )
            together(lambda served: finish(*served, evicted[served[0].name]), served)
    finally:
        run.stage.shell(f"kubectl uncordon {node}")
    run.release.await_pods()


def rollout_in_freeze(run):
    """The rollout waits, with its old pods serving, and goes on when the freeze ends."""
    served = both(run.space(drain=True), surge=2)
    yield
    before = {app.name: app.names() for app, _ in served}

    def command(verb):
        together(
            lambda service: run.stage.shell(f"netsteady {verb} {service} -n {NAMESPACE}", run.release.oncall),
            LEASES,
        )

    def ready():
        return {
            app.name: {pod["metadata"]["name"] for pod in app.pods() if is_ready(pod)} for app, _ in served
        }

    def new_pods_run():
        return all(
            sum(pod["status"]["phase"] == "Running" for pod in app.pods()) > len(before[app.name])
            for app, _ in served
        )

    with run.traffic(*fronts(served)):
        try:
            command("freeze")
            until(
                lambda: all(run.release.metric(service, "netsteady_frozen") for service in LEASES),
                "both leaders frozen",
            )
            since = len(run.stage.aws.calls)
            for app, _ in served:
                app.roll()
            until(new_pods_run, "a new pod of each app running")
            stays(ready, before, LAG + 1)
            assert not run.stage.aws.writes(since)
        finally:
            command("unfreeze")
        together(lambda served: finish(*served, before[served[0].name]), served)
