"""The pod readiness gate and its webhook, against a real API server and the Lattice stand-in."""

import signal

from netsteady_lattice.model.pods import GATE, INJECT_LABEL
from netsteady_sandbox.api import manifest
from netsteady_sandbox.polling import eventually, stays
from netsteady_sandbox.webhooks import Webhooks

from .cases import HTTP, TLS, ref, rule
from .scene import LATTICE_API, Scene, becomes

READY = {"type": "ContainersReady", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}


def test_backends_pods_are_gated_and_pass_together_once_their_targets_are_healthy(product, cluster):
    scene, webhooks = Scene(product, HTTP, TLS), Webhooks(cluster)
    lattice = scene.lattice
    for namespace in ("default", "other"):
        cluster.apply(manifest("v1", "Namespace", namespace, metadata={"labels": {INJECT_LABEL: "enabled"}}))
    gated = dict.fromkeys(("cart", "tls", "exported"), True)
    gated |= dict.fromkeys(("private", "rejected", "conflicted", "idle"), False)
    for name, namespace in (*((name, "default") for name in gated), ("ungranted", "other")):
        scene.apply(
            "Service", name, "v1", namespace, spec={"ports": [{"port": 80}], "selector": {"app": name}}
        )
    scene.route("shop", rule([], "cart"))
    scene.route("twin", rule([], "conflicted"), notes={"service-name-override": "shop-default"})
    scene.route("reaching", rule([], ref("ungranted", namespace="other")))
    scene.route("secure", {"backendRefs": [ref("tls")]}, kind="TLSRoute", hostnames=["secure.example.com"])
    scene.route("calls", rule([], "rejected"), kind="GRPCRoute")  # no listener takes gRPC
    scene.apply("ServiceExport", "exported", LATTICE_API, notes={"federation": "amazon-vpc-lattice"})
    scene.apply("ServiceExport", "private", LATTICE_API)
    product.start(lattice=webhooks.flags)
    webhooks.install([webhooks.hook("/mutate-pod", "v1", "pods", "CREATE")])
    scene.reports("twin", Accepted="Conflicted")

    def create(name, app, namespace="default"):
        spec = {"containers": [{"name": "app", "image": "unused"}]}
        metadata = {"labels": {"app": app}} | ({} if name else {"generateName": "probe-"})
        return cluster.apply(manifest("v1", "Pod", name, namespace, metadata=metadata, spec=spec))

    eventually(lambda: create("", "cart")["spec"]["readinessGates"] == [{"conditionType": GATE}])
    assert {app: "readinessGates" in create(app, app)["spec"] for app in gated} == gated
    for app in ("ungranted", "cart"):
        assert "readinessGates" not in create(app, app, "other")["spec"]

    def conditions(name):
        found = cluster.read("Pod", name)["status"].get("conditions", ())
        return {condition["type"]: condition.get("reason") for condition in found}

    addresses, endpoints = {f"web-{n}": f"10.9.0.{n}" for n in (1, 2, 3)}, []
    for name, address in addresses.items():
        reference = {"kind": "Pod", "name": name, "uid": create(name, "cart")["metadata"]["uid"]}
        cluster.patch("Pod", name, {"status": {"conditions": [READY]}}, subresource="status")
        endpoints.append({"addresses": [address], "conditions": {"ready": False}, "targetRef": reference})
        lattice.health[address] = "INITIAL"
    labels = {"labels": {"kubernetes.io/service-name": "cart"}}
    body = {"addressType": "IPv4", "ports": [{"port": 8080}], "endpoints": endpoints}
    cluster.apply(manifest("discovery.k8s.io/v1", "EndpointSlice", "cart", metadata=labels, **body))
    waiting = {"ContainersReady": None, GATE: "Initial"}
    becomes(lambda: [conditions(name) for name in addresses], [waiting] * 3)
    service = product["lattice"]
    assert service.metric("netsteady_lattice_waiting_gates") == 3
    assert service.metric("netsteady_lattice_oldest_waiting_gate_timestamp_seconds") == 1767225600
    assert "10.9.0.1:8080 is INITIAL" in service.plan("Pod/default/web-1").explanation[0]
    product.settle(1)

    # In the middle of the next poll, and unseen by the service, a new pod takes the name of web-3.
    def replace_pod(call):
        if call.operation == "ListTargets" and lattice.health and "cart" in group_name(call):
            product["gateway"].send(signal.SIGSTOP)
            cluster.delete("Pod", "web-3")
            create("web-3", "cart")
            lattice.health.clear()

    def group_name(call):
        return lattice.one("targetgroup", id=call.params["targetGroupIdentifier"])["name"]

    lattice.before = replace_pod
    becomes(lambda: lattice.health, {})
    stays(lambda: conditions("web-3"), {})
    product["gateway"].send(signal.SIGCONT)
    opened = {"ContainersReady": None, GATE: "Healthy"}
    becomes(lambda: [conditions(name) for name in addresses], [opened, opened, {}])
    becomes(lambda: service.metric("netsteady_lattice_waiting_gates"), 0)


def test_a_gate_that_no_service_lists_is_released_once_a_direct_read_confirms_that(product):
    cluster = Scene(product).cluster
    spec = {"containers": [{"name": "web", "image": "web"}], "readinessGates": [{"conditionType": GATE}]}
    cluster.apply(
        manifest("v1", "Pod", "stray", spec=spec, status={"phase": "Running", "conditions": [READY]})
    )
    product.start(lattice=["--orphaned-gate-grace-period=1s"])

    def reasons():
        return [
            c["reason"] for c in cluster.read("Pod", "stray")["status"]["conditions"] if c["type"] == GATE
        ]

    becomes(reasons, ["Released"])
    sent = [(r.verb, r.resource) for r in cluster.audit.read() if r.user == "lattice"]
    assert sent.index(("list", "endpointslices")) < sent.index(("patch", "pods/status"))
