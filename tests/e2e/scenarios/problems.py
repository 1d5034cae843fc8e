"""Breaks the cluster, and sees `netsteady status` and a Prometheus alert name the object, and then go quiet.

Each breakage is a context manager: it gives the reason and the name that must be reported, and mends on exit.
"""

import contextlib
from contextlib import contextmanager
from functools import partial

from netsteady_sandbox.api import manifest
from netsteady_sandbox.cluster import COMPONENTS
from netsteady_sandbox.crds import CRD
from tests.e2e.apps import App
from tests.e2e.prometheus import Prometheus
from tests.e2e.release import NAMESPACE, REPLICAS
from tests.e2e.scenarios.installation import SPIDER_COORDINATOR, pool
from tests.e2e.scenarios.mistakes import many_routes
from tests.e2e.spaces import GATE_LABELS
from tests.e2e.waiting import equal, together, until

IMPATIENT = {"readiness": {"extraArgs": ["--gate-overdue-after=20s"]}}


def problems(run):
    run.need_own_nodes()  # Elsewhere kube-controller-manager gives every node a CIDR.
    routes, bound = together(
        lambda start: start(), (partial(many_routes, run.space("braked")), run.space("denied").behind_binding)
    )
    yield
    run.release.apply(IMPATIENT)
    run.release.await_pods()
    # The second lot would hide the first.
    lots = (
        (
            stuck_gate,
            invalid_backend,
            node_without_cidr,
            coordinator_not_synced,
            partial(brake, routes[0].app),
        ),
        (partial(denied_credentials, bound.app), missing_credentials, crd_not_served, freeze),
    )
    with Prometheus(run.stage, run.name) as prometheus:

        def alerts():
            return [
                (alert["labels"].get("reason"), alert["labels"].get("name")) for alert in prometheus.firing()
            ]

        def await_quiet():
            run.release.await_well()
            equal(lambda: [alert["labels"] for alert in prometheus.firing()], [], "no alert firing", pause=2)

        until(
            lambda: len(prometheus.query("up == 1")) == len(COMPONENTS) * REPLICAS,
            "every pod scraped",
            pause=2,
        )
        await_quiet()
        for lot in lots:
            with contextlib.ExitStack() as stack:
                expected = together(lambda breakage: stack.enter_context(breakage(run)), lot)
                _await_named(expected, alerts, "an alert")
                _await_named(expected, lambda: _reported(run), "status")
                assert run.release.status()[0] == 2
            await_quiet()
    run.notes.append(f"{sum(map(len, lots))} ways of breaking")


def _reported(run):
    return [(reason, key.rpartition("/")[2]) for reason, key in run.release.problems()]


def _await_named(expected, read, who):
    def named():
        found = read()
        missing = [problem for problem in expected if problem not in found]
        assert not missing, f"{missing} not among {found}"
        return True

    until(named, f"{who} names each object", pause=2)


@contextmanager
def stuck_gate(run):
    """The health check asks for a page that the pod does not have."""
    space = run.space("stuck", labels=GATE_LABELS)
    app = space.bind(App(space, "web", replicas=1, healthy=False)).app
    (pod,) = until(app.start().names, "the pod made")
    yield "GateOverdue", pod
    run.stage.shell(f"kubectl exec -n {space.name} {pod} -- touch /www/index.html")


@contextmanager
def invalid_backend(run):
    space = run.space("misspelt")
    space.gateway()
    space.apply_route("menu", "mneu")
    yield "InvalidBackend", "menu"
    App(space, "mneu", replicas=1).start(known=False)


@contextmanager
def node_without_cidr(run):
    run.api.apply(manifest("v1", "Node", "stray", metadata={"labels": {"stray": "yes"}}))
    yield "NodeWithoutCIDR", "stray"
    run.api.apply(pool("strays", "10.130.0.0/16", "stray"))
    until(lambda: run.api.read("Node", "stray")["spec"]["podCIDR"], "the node given a CIDR")
    run.api.delete("Node", "stray")


@contextmanager
def coordinator_not_synced(run):
    """It is told to read the ranges from kubeadm, which this cluster was not made by."""
    run.api.apply(manifest(*SPIDER_COORDINATOR, spec={"podCIDRType": "cluster"}))
    yield "CoordinatorNotSynced", "default"
    run.api.apply(manifest(*SPIDER_COORDINATOR, spec={"podCIDRType": "cilium"}))


@contextmanager
def brake(app, run):
    app.space.rename_listener("htpp")
    yield "BrakeEngaged", app.name
    app.space.rename_listener("http")


@contextmanager
def denied_credentials(app, run):
    with run.stage.aws.faults.deny("elasticloadbalancing", "RegisterTargets", key="readiness"):
        app.roll()
        yield "AwsAccessDenied", "readiness"


@contextmanager
def missing_credentials(run):
    variables = run.release.values(run.stage.options.image)["lattice"]["extraEnv"]
    keyless = [variable for variable in variables if "ACCESS_KEY" not in variable["name"]]
    run.release.apply(IMPATIENT | {"lattice": {"extraEnv": keyless}})
    yield "AwsCredentials", "lattice"
    run.release.apply()
    run.release.await_pods()


@contextmanager
def crd_not_served(run):
    name = run.stage.crds["SpiderCoordinator"]["metadata"]["name"]

    def serve(served):
        versions = [version | {"served": served} for version in run.api.read(CRD, name)["spec"]["versions"]]
        run.api.patch(CRD, name, {"spec": {"versions": versions}})

    serve(False)
    yield "CrdNotServed", name
    serve(True)


@contextmanager
def freeze(run):
    run.stage.shell(f"netsteady freeze ipam -n {NAMESPACE}", run.release.oncall)
    yield "Frozen", "netsteady-ipam-control"
    run.stage.shell(f"netsteady unfreeze ipam -n {NAMESPACE}", run.release.oncall)
