"""Things that happen to netsteady itself while its users' Deployments roll."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from netsteady_sandbox.polling import stays
from tests.deploy.manual import blocks
from tests.e2e.apps import OTHER_PORT, PORT, App, has_gate
from tests.e2e.release import LEASES, NAMESPACE, REPLICAS
from tests.e2e.scenarios.mistakes import with_inside
from tests.e2e.scenarios.rollouts import roll
from tests.e2e.spaces import GATE_LABELS, await_clean_up, serving
from tests.e2e.waiting import equal, together, until

# A preStop sleep that outlasts a Lease which is not released, and then Lattice's lag.
LONG_SLEEP = 75


@contextlib.contextmanager
def rolling(fronts):
    """One rollout follows another, from before the block until after it. Each new pod must get its gate."""
    done = threading.Event()

    def keep_rolling(front):
        roll(front)
        while not done.is_set():
            roll(front)

    before = [(front.app, front.app.names()) for front in fronts]
    with ThreadPoolExecutor() as pool:
        rollouts = [pool.submit(keep_rolling, front) for front in fronts]
        try:
            until(lambda: all(app.names() - names for app, names in before), "the rollouts under way")
            yield
        finally:
            done.set()
        for rollout in rollouts:
            rollout.result()


def second_apply(run):
    """As Argo CD or a pipeline would, twice: the chart is rendered with no cluster, and applied."""
    fronts = run.space().behind_both()
    yield
    authority = run.release.secret("gateway")["ca.crt"]
    with run.traffic(*fronts), rolling(fronts):
        for _ in range(2):
            run.stage.shell(
                f"helm template netsteady k8s/chart -n {NAMESPACE} -f values.yaml | kubectl apply -f -"
            )
            time.sleep(10)
        assert run.release.secret("gateway")["ca.crt"] == authority


def readiness_down(run):
    """In a labelled namespace a rollout waits, since its pods are refused, until readiness is back."""
    front = run.space(labels=GATE_LABELS).behind_binding()
    yield
    app, before = front.app, front.app.names()

    def scale(replicas):
        run.stage.shell(f"kubectl scale -n {NAMESPACE} deploy/netsteady-readiness --replicas={replicas}")

    def refusals():
        return [event for event in run.api.list("Event", app.space.name) if event["reason"] == "FailedCreate"]

    with run.traffic(front):
        try:
            scale(0)
            equal(lambda: len(run.release.pods("readiness")), 0, "readiness's pods gone")
            app.roll()
            until(refusals, "a new pod refused")
            stays(app.names, before, 3)
        finally:
            scale(REPLICAS)
        run.release.await_pods()
        app.await_rollout()
        assert not app.names() & before and all(has_gate(pod, front.gate) for pod in app.pods())


def leader_killed(run):
    """First the leaders' containers, with SIGKILL. Then their successors' pods are deleted by force."""
    run.need_own_nodes()
    spaces = {
        run.space(labels=GATE_LABELS): {"sleep": LONG_SLEEP, "surge": 2},
        run.space("probes"): {"replicas": 1},
    }
    fronts, probes = together(lambda space: space.behind_both(**spaces[space]), spaces)
    yield
    probe_of = dict(zip(LEASES, (front.app for front in probes), strict=True))
    with run.traffic(*fronts):
        with rolling(fronts):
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
    (pod,) = probe.pods()
    run.release.kill_leader(service)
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


def port_change(run):
    """A Service and its security-group rule move to another port, and the leader dies meanwhile."""
    run.need_own_nodes()
    space, balancer = run.space(), run.stage.aws.ec2.add_security_group("balancer")

    def networking(port):
        return {"ingress": [{"from": [{"securityGroup": {"groupID": balancer}}], "ports": [{"port": port}]}]}

    app = App(space, "web")
    front = serving(space.bind(app, source=balancer, networking=networking(PORT)))
    front.group.drained_after = 300  # as in AWS by default; the old rule goes once its targets have drained
    fronts = with_inside(run, [front])
    yield

    def ports():
        return {int(name.rpartition(":")[2]) for name in front.group.live()}

    with run.traffic(*fronts):
        space.patch("Service", app.name, {"ports": [{"name": "http", "port": 80, "targetPort": OTHER_PORT}]})
        equal(ports, {PORT, OTHER_PORT}, "the new port registered")
        space.patch("TargetGroupBinding", app.name, {"networking": networking(OTHER_PORT)})
        address = app.pods()[0]["status"]["podIP"]
        until(lambda: run.stage.aws.ec2.admits(address, OTHER_PORT, balancer), "the new rule", pause=0.1)
        run.release.kill_leader("readiness")
        equal(ports, {OTHER_PORT}, "the old port deregistered")
        run.release.await_pods()


def node_cut_off(run):
    """A node loses the API server, while its pods go on serving."""
    fronts = run.space().behind_both()
    everywhere = with_inside(run, fronts)
    yield
    run.await_earlier()
    run.release.spread()
    # Callers in the cluster use the first node, whose kube-proxy is to go on working.
    node = list(run.stage.nodes.values())[-1]

    def ready():
        conditions = run.api.read("Node", node.name)["status"]["conditions"]
        return next(condition["status"] for condition in conditions if condition["type"] == "Ready")

    with run.traffic(*everywhere):
        since = len(run.stage.aws.calls)
        with node.dropping("tcp dport 6443"):
            equal(ready, "Unknown", f"{node.name} unreachable")
            until(lambda: all(len(front.app.ready()) == 1 for front in fronts), "its pods not Ready")
            time.sleep(15)
        equal(ready, "True", f"{node.name} Ready")
        run.release.await_pods()
        addresses = [repr(pod["status"]["podIP"]) for front in fronts for pod in front.app.pods()]
        removals = [
            call.params for call in run.stage.aws.calls[since:] if call.operation == "DeregisterTargets"
        ]
        assert not [address for address in addresses if address in str(removals)], removals


def ca_replaced(run):
    """By the steps of docs/operate.md. Every pod that is made meanwhile must get its gate."""
    fronts, old = run.space().behind_both(replicas=1), run.release.secret("ca")["ca.crt"]
    yield
    with run.traffic(*fronts):
        with rolling(fronts):
            for step in blocks("operate.md", "Replace the CA"):
                run.stage.shell(step)
                _await_secrets_in_pods(run)
        assert old.strip() not in run.release.secret("gateway")["ca.crt"]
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
    """From the released chart and image, which set up what the new ones then take over, and back."""
    stage, release = run.stage, run.release
    run.await_earlier()
    await_clean_up(stage)
    stage.shell(f"helm uninstall netsteady -n {NAMESPACE}")
    equal(lambda: len(stage.pods(NAMESPACE)), 0, "netsteady's pods gone")
    stage.shell(f"kubectl delete secrets,configmaps --all -n {NAMESPACE}")
    release.apply_released()
    release.await_pods()
    authority = release.secret("gateway")["ca.crt"]
    # The release gates only labelled namespaces, and has no drain delay.
    fronts = run.space(labels=GATE_LABELS).behind_both(sleep=LONG_SLEEP, surge=2)
    since = len(stage.aws.calls)

    def await_image(image):
        release.await_pods()
        assert {pod["spec"]["containers"][0]["image"] for pod in release.pods()} == {image}
        assert release.secret("gateway")["ca.crt"] == authority

    with run.traffic(*fronts), rolling(fronts):
        release.apply()
        await_image(stage.options.image)
        release.await_well()
        stage.shell(f"helm rollback netsteady -n {NAMESPACE}")
        await_image(stage.options.released_image)
    others = [write for write in stage.aws.writes(since) if not write.endswith("egisterTargets")]
    assert not others, f"the upgrade or the rollback rewrote what the release had made: {others}"
