"""Things that happen to netsteady itself while its users' Deployments roll."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.deploy.manual import blocks
from tests.e2e.release import LEASES, NAMESPACE
from tests.e2e.scenarios.rollouts import both, finish, fronts
from tests.e2e.waiting import equal, together, until
from tests.e2e.workloads import await_clean_up, has_gate

# A preStop sleep that outlasts a Lease which is not released, and then the lag.
LONG_SLEEP = 30


@contextlib.contextmanager
def rolling(run, served):
    """One rollout follows another, under traffic, from before the block until after it.

    Gives a list that fills with the pods which those rollouts made.
    """
    done, made = threading.Event(), []

    def keep_rolling(app):
        while not done.is_set():
            app.roll()
            app.await_rollout()
            made.extend(app.pods())

    before = {app.name: app.names() for app, _ in served}
    with run.traffic(*fronts(served)), ThreadPoolExecutor() as pool:
        rollouts = [pool.submit(keep_rolling, app) for app, _ in served]
        try:
            until(lambda: all(app.names() - before[app.name] for app, _ in served), "the rollouts under way")
            yield made
        finally:
            done.set()
        for rollout in rollouts:
            rollout.result()
        together(lambda served: finish(*served, before[served[0].name]), served)


def leader_killed(run):
    """First the leaders' containers, with SIGKILL. Then their successors' pods are deleted by force."""
    run.need_own_nodes()
    spaces = {run.space(): {"sleep": LONG_SLEEP, "surge": 2}, run.space("probes"): {"replicas": 1}}
    served, probes = together(lambda space: both(space, **spaces[space]), spaces)
    yield
    probe_of = dict(zip(LEASES, (app for app, _ in probes), strict=True))
    with rolling(run, served):
        waits = together(lambda service: _kill_and_time(run, service, probe_of[service]), LEASES)
        run.release.await_pods()
        for service in LEASES:
            run.api.delete("Pod", run.release.leader(service)["metadata"]["name"], NAMESPACE)
    run.release.await_pods()
    run.notes.append(
        "from SIGKILL to the next write: "
        + ", ".join(f"{s} {w:.1f} s" for s, w in zip(LEASES, waits, strict=True))
    )


def _kill_and_time(run, service, probe):
    """Seconds until the deregistration of a pod that is deleted just after the leader dies."""
    leader, (pod,) = run.release.leader(service), probe.pods()
    node = run.stage.nodes[leader["spec"]["nodeName"]]
    node.kill_container(leader["status"]["containerStatuses"][0]["containerID"])
    killed = time.monotonic()
    run.api.delete("Pod", pod["metadata"]["name"], probe.space.name, grace=30)

    def deregistrations():
        return [
            call.time - killed
            for call in run.stage.aws.calls
            if (call.key, call.operation) == (service, "DeregisterTargets")
            and call.time > killed
            and repr(pod["status"]["podIP"]) in str(call.params)
        ]

    return until(deregistrations, f"a write by {service}'s next leader")[0]


def ca_replaced(run):
    """By the steps of docs/operate.md. Every pod that is made meanwhile must get its gate."""
    served, old = both(run.space(), sleep=LONG_SLEEP), run.release.secret("ca")["ca.crt"]
    with rolling(run, served) as made:
        for step in blocks("operate.md", "Replace the CA"):
            run.stage.shell(step)
            _await_secrets_in_pods(run)
    assert old.strip() not in run.release.secret("gateway")["ca.crt"]
    assert made and all(any(has_gate(pod, front.gate) for front in fronts(served)) for pod in made)
    run.release.await_well()  # With the new on-call certificate, which the old CA did not sign.


def _await_secrets_in_pods(run):
    """In place of the docs' five minutes. A change to a pod makes its kubelet look at once."""

    def await_in(pod):
        name, secret = (
            pod["metadata"]["name"],
            run.release.secret(pod["metadata"]["labels"]["app.kubernetes.io/component"]),
        )

        def mounted():
            run.api.patch("Pod", name, {"metadata": {"annotations": {"nudged": str(time.time())}}}, NAMESPACE)
            time.sleep(1)
            files = "/etc/netsteady/tls/{ca,tls}.crt"
            return run.stage.shell(f"kubectl exec -n {NAMESPACE} {name} -- cat {files}").stdout

        equal(mounted, secret["ca.crt"] + secret["tls.crt"], f"the new Secret in {name}")

    together(await_in, run.release.pods())


def upgrade(run):
    """From the released chart and image, which set up what the new ones then take over."""
    stage, release = run.stage, run.release
    await_clean_up(stage)
    stage.shell(f"helm uninstall netsteady -n {NAMESPACE}")
    equal(lambda: len(release.pods()), 0, "netsteady's pods gone")
    release.apply_released()
    release.await_pods()
    # While Lattice's reads lag, the release takes most of a minute over a new route.
    lag, stage.aws.lattice.read_lag = stage.aws.lattice.read_lag, 0
    served = both(run.space(), sleep=LONG_SLEEP, surge=2)
    stage.aws.lattice.read_lag = lag
    since = len(stage.aws.calls)
    with rolling(run, served):
        release.apply()
        release.await_pods()
    assert {pod["spec"]["containers"][0]["image"] for pod in release.pods()} == {stage.options.image}
    others = [write for write in stage.aws.writes(since) if not write.endswith("egisterTargets")]
    assert not others, f"the upgrade rewrote what the release had made: {others}"
    release.await_well()
