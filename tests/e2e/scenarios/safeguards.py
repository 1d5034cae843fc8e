"""Changes of backend, and what operators do, which must cost no request."""

from netsteady_sandbox.polling import stays
from tests.e2e.apps import App
from tests.e2e.release import LEASES, NAMESPACE
from tests.e2e.spaces import rules_to
from tests.e2e.waiting import together, until


def selector_swap(run):
    """Blue-green: each Service's selector moves to pods that no load balancer has checked yet."""
    space = run.space()
    green = App(space, "green").start(known=False)
    fronts = space.behind_both(replicas=1)
    green.await_rollout()
    with run.traffic(*fronts) as clients:
        for front in fronts:
            space.patch("Service", front.app.name, {"selector": green.labels})
            front.app = green
        _await_first_answers(clients, green)


def backend_change(run):
    space = run.space()
    green = App(space, "green").start(known=False)
    front = space.behind_route("blue", replicas=1)
    green.await_rollout()
    with run.traffic(front) as clients:
        space.patch("HTTPRoute", front.app.name, {"rules": rules_to(green.name)})
        front.app = green
        _await_first_answers(clients, green)


def _await_first_answers(clients, app):
    names = app.names()
    until(lambda: all(names & client.answers.keys() for client in clients), f"answers from {app.name}")


def node_drain(run):
    """Of the node on which readiness's leader runs, so that netsteady is evicted along with the workloads."""
    fronts = run.space().behind_both()
    yield
    run.await_earlier()
    node = run.release.leader("readiness")["spec"]["nodeName"]

    def on_node(front):
        return [pod for pod in front.app.pods() if pod["spec"].get("nodeName") == node]

    assert all(map(on_node, fronts)), f"not every app has a pod on {node}"
    with run.traffic(*fronts):
        try:
            run.stage.shell(
                f"kubectl drain {node} --ignore-daemonsets --delete-emptydir-data --force --timeout=400s"
            )
        finally:
            run.stage.shell(f"kubectl uncordon {node}")
        assert not any(map(on_node, fronts))
        run.release.await_pods()


def rollout_in_freeze(run):
    """The rollout waits, with its old pods serving, and goes on when the freeze ends."""
    fronts = run.space().behind_both(replicas=1)
    yield
    run.await_earlier()
    apps = [front.app for front in fronts]
    before = [app.names() for app in apps]

    def command(verb):
        together(
            lambda service: run.stage.shell(f"netsteady {verb} {service} -n {NAMESPACE}", run.release.oncall),
            LEASES,
        )

    def new_pods_run():
        return all(sum(pod["status"]["phase"] == "Running" for pod in app.pods()) == 2 for app in apps)

    with run.traffic(*fronts):
        try:
            command("freeze")
            until(
                lambda: all(run.release.metric(service, "netsteady_frozen") for service in LEASES),
                "both leaders frozen",
            )
            since = len(run.stage.aws.calls)
            for app in apps:
                app.roll()
            until(new_pods_run, "a new pod of each app running")
            stays(lambda: [app.ready() for app in apps], before, 6)
            # Other scenarios' pods go meanwhile, and a freeze does not keep those registered.
            assert set(run.stage.aws.writes(since)) <= {"DeregisterTargets"}
        finally:
            command("unfreeze")
