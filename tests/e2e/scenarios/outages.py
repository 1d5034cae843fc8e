"""What users or the next rollout would suffer from reaches on-call, an alert and the team, with its cause."""

import contextlib
import json
import time

from netsteady_sandbox.api import manifest
from tests.e2e.apps import App
from tests.e2e.prometheus import Prometheus
from tests.e2e.scenarios.rollouts import roll
from tests.e2e.spaces import serving
from tests.e2e.waiting import together, until

RBAC = "rbac.authorization.k8s.io"


def outages(run):
    run.need_own_nodes()
    space, (first, last) = run.space(), run.stage.nodes.values()
    team = _team(run, space)

    def start(name, front, node):
        app = App(space, name, replicas=1)
        app.template["spec"]["nodeSelector"] = {"kubernetes.io/hostname": node.name}
        return serving(front(app))

    mistyped, broken, missed, stranded = together(
        lambda place: start(*place),
        (
            ("mistyped", space.route, first),
            ("broken", space.route, first),
            ("missed", space.bind, first),
            ("stranded", space.bind, last),
        ),
    )
    yield
    run.await_earlier()
    run.release.spread()
    with Prometheus(run.stage, run.name) as prometheus:
        watch = _Watch(run, space, prometheus, team)

        def mistype():
            space.patch("Service", "mistyped", {"selector": {"app": "mistpyed"}})
            return watch.until_told(mistyped, "no longer selects the pods")

        def break_image():
            space.patch("Deployment", "broken", {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}})
            broken.app.roll(containers=[{"name": "web", "image": "absent", "imagePullPolicy": "Never"}])
            return watch.until_told(broken, "ErrImageNeverPull")

        def block_webhooks():
            with contextlib.ExitStack() as stack:
                for node in (first, last):
                    stack.enter_context(node.dropping("tcp dport 9443"))
                missed.gate = ""
                roll(missed)
            return watch.until_told(missed, "webhook")

        seconds = together(lambda cause: cause(), (mistype, break_image, block_webhooks))
        with last.dropping(""):
            seconds.append(watch.until_told(stranded, last.name))
    run.release.await_pods()
    names = "selector", "image", "webhook", "dead node"
    run.notes.append(
        "told after: " + ", ".join(f"{n} {s:.0f} s" for n, s in zip(names, seconds, strict=True))
    )


def _team(run, space):
    """The kubeconfig of somebody who may read this namespace, and nothing else."""
    resources = {
        "": ["services", "pods", "events"],
        "discovery.k8s.io": ["endpointslices"],
        "elbv2.k8s.aws": ["targetgroupbindings"],
        "gateway.networking.k8s.io": ["*"],
        "application-networking.k8s.aws": ["*"],
    }
    rules = [
        {"apiGroups": [g], "resources": names, "verbs": ["get", "list"]} for g, names in resources.items()
    ]
    run.api.apply(
        manifest("v1", "ServiceAccount", "team", space.name),
        manifest(f"{RBAC}/v1", "Role", "team", space.name, rules=rules),
        manifest(
            f"{RBAC}/v1",
            "RoleBinding",
            "team",
            space.name,
            roleRef={"apiGroup": RBAC, "kind": "Role", "name": "team"},
            subjects=[{"kind": "ServiceAccount", "name": "team", "namespace": space.name}],
        ),
    )
    return run.stage.kubeconfig_of("team", space.name)


class _Watch:
    def __init__(self, run, space, prometheus, team):
        self._run, self._space, self._prometheus, self._team = run, space, prometheus, team

    def until_told(self, front, cause):
        """Seconds until an alert names the object, and `status` and `get` name the cause too."""
        name, began = front.app.name, time.monotonic()

        def alert():
            labels = (alert["labels"] for alert in self._prometheus.firing())
            return (self._space.name, name) in {
                (at.get("exported_namespace"), at.get("name")) for at in labels
            }

        def status():
            listed = [
                problem
                for replica in self._run.release.status()[1]["replicas"]
                for problem in replica["listed"]
                if problem["key"].endswith(f"/{self._space.name}/{name}")
            ]
            assert cause in json.dumps(listed), listed
            return True

        def get():
            shown = self._run.stage.shell(f"netsteady get all {name} -n {self._space.name}", self._team, (2,))
            assert cause in shown.stdout, shown.stdout
            return True

        for told in (alert, status, get):
            until(told, f"{told.__name__} tells of {name}", timeout=120)
        return time.monotonic() - began
