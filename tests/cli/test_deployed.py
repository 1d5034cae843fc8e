"""`status`, `explain` and `writes` against running services."""

import base64
import json
import signal

from netsteady_sandbox.api import manifest
from netsteady_sandbox.certificates import Authority
from netsteady_sandbox.polling import eventually, settles
from netsteady_sandbox.process import Process
from netsteady_sandbox.product import NETSTEADY
from tests.cli import scenes
from tests.cli.kubelet import NODE, kubelet
from tests.cli.laptop import READ
from tests.cli.scenes import SCENES

HOME = "netsteady-system"
PAUSED = "netsteady.io/paused"
ON_CALL = (
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]},
    {"apiGroups": [""], "resources": ["pods/portforward"], "verbs": ["get", "create"]},
    {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["netsteady-oncall"], "verbs": ["get"]},
)


def deploy(cluster, product, folder, *labels, **more_flags):
    """Start these replicas and a gateway under mutual TLS, each with the pod that the chart would make."""
    authority = Authority()
    on_call = authority.issue("netsteady-oncall", folder / "oncall")
    data = {file.name: base64.b64encode(file.read_bytes()).decode() for file in on_call.iterdir()}
    cluster.apply(
        manifest("v1", "Namespace", HOME), manifest("v1", "Secret", "netsteady-oncall", HOME, data=data)
    )
    for label in (*labels, "gateway"):
        name = label.partition("-")[0]
        flags = (
            product.routes()
            if name == "gateway"
            else [f"--{flag}-namespace={HOME}" for flag in ("leader-election", "control")]
        )
        tls = f"--tls-dir={authority.issue(f'netsteady-{name}', folder / label)}"
        component = product.add(label, tls, *flags, *more_flags.get(name, ()))
        ports = [{"name": "grpc", "containerPort": int(component.address.rpartition(":")[2])}]
        labelled = {"labels": {"app.kubernetes.io/name": "netsteady", "app.kubernetes.io/component": name}}
        spec = {"nodeName": NODE, "containers": [{"name": name, "image": "netsteady", "ports": ports}]}
        cluster.apply(
            manifest("v1", "Pod", label, HOME, metadata=labelled, spec=spec, status={"phase": "Running"})
        )
    product.resume()
    return on_call


def annotate(cluster, key, value):
    kind, *_, name = key.split("/")
    cluster.patch(kind, name, {"metadata": {"annotations": {PAUSED: value}}})


def follow(laptop, log, *words):
    return Process([*NETSTEADY, "writes", "--follow", "-o", "json", *words], log, laptop.env).start()


def printed(follower):
    lines = follower.output().splitlines(keepends=True)
    return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]


def test_every_service_plans_a_paused_object_says_so_and_writes_once_it_is_released(
    cluster, aws, product, laptop, tmp_path
):
    for scene in SCENES.values():
        scene.build(cluster, aws)
        annotate(cluster, scene.key, "true")
    laptop.grant()
    with kubelet(cluster):
        deploy(cluster, product, tmp_path, *SCENES)
        laptop.grant(*ON_CALL, namespace=HOME)
        for service in SCENES:
            eventually(lambda: product[service].metric("netsteady_pending_writes"))  # noqa: B023
        product.settle(1)

        replicas = {replica["component"]: replica for replica in laptop.json("status", code=None)["replicas"]}
        assert replicas.pop("gateway")["feed"] == "feeds 4 of 4"
        for service, scene in SCENES.items():
            replica = replicas[service]
            assert replica["role"] == "leader"
            assert scene.key in replica["paused"]
            assert scene.key in [pending["key"] for pending in replica["pending"]]

            [answer] = laptop.json("explain", scene.typed)["answers"]
            assert answer["source"] == f"{HOME}/{service}, the leader of {service}"
            assert f"{scene.key} is paused, so it is planned but not written." in answer["explanation"]
            assert {write["held"] for write in answer["writes"]} == {f"{scene.key} is paused"}
        # The Role cannot read this pod, so the services are asked without knowing its gates.
        assert scenes.WEB_GATE in laptop.run("explain", "pod/web-0").stdout

        assert aws.writes() == ()
        paused = (
            "/targetgroupbindings/web",
            "/pods/web-0",
            "/httproutes/shop",
            "/spidercoordinators/",
            "/gpu-1",
        )
        assert [write for write in cluster.writes() if any(path in write for path in paused)] == []

        follower = follow(laptop, tmp_path / "writes.log")
        try:
            eventually(
                lambda: "Node/gpu-2" in [record["target"] for record in printed(follower)], what="history"
            )
            for scene in SCENES.values():
                annotate(cluster, scene.key, None)
            released = {(service, scene.key) for service, scene in SCENES.items()}
            eventually(
                lambda: released <= {(record["service"], record["key"]) for record in printed(follower)}
            )
        finally:
            code = follower.stop(signal.SIGINT)
    assert code == 130
    assert "Traceback" not in follower.output()
    assert all(record["reason"] for record in printed(follower))
    assert len({(record["replica"], record["sequence"]) for record in printed(follower)}) == len(
        printed(follower)
    )
    laptop.assert_only_read()


def test_the_commands_find_the_leader_and_follow_it_through_a_failover(
    cluster, aws, product, laptop, tmp_path
):
    SCENES["ipam"].build(cluster, aws)
    laptop.grant()
    with kubelet(cluster):
        on_call = deploy(cluster, product, tmp_path, "ipam", "ipam-2")
        laptop.grant(*ON_CALL, namespace=HOME)
        settles(lambda: cluster.read("Node", "gpu-2")["spec"].get("podCIDR"), "10.128.1.0/24")
        leader, standby = sorted(("ipam", "ipam-2"), key=lambda label: not product[label].logs(msg="leading"))

        rows = [line.split() for line in laptop.run("status", "-n", HOME, code=None).stdout.splitlines()]
        assert ["ipam", leader, "leader"] in [row[:3] for row in rows]
        assert ["ipam", standby, "standby"] in [row[:3] for row in rows]
        assert ["gpu", "10.128.0.0/22", "[##########..........]", "50%", "2", "of", "4", "serving"] in rows
        assert laptop.run("get", "pools", "gpu").stdout.splitlines()[-1].split()[:2] == [
            "gpu",
            "10.128.0.0/22",
        ]
        assert f"Answered by {HOME}/{leader}, the leader" in laptop.run("explain", "node/plain").stdout

        follower = follow(laptop, tmp_path / "writes.log", "ipam")
        try:
            eventually(lambda: printed(follower))
            product[leader].stop(signal.SIGTERM)
            cluster.apply(scenes.node("gpu-3", "gpu"))
            last = eventually(
                lambda: [record for record in printed(follower) if record["target"] == "Node/gpu-3"]
            )
            assert last[0]["replica"] == f"{HOME}/{standby}"
        finally:
            follower.stop()

        status = laptop.json("status", code=2)
        [gone] = [replica for replica in status["replicas"] if replica["role"] == "unreachable"]
        assert gone["name"] == f"{HOME}/{leader}"
        assert "connection refused" in gone["problems"][0] and f"on node {NODE}" in gone["problems"][0]

        # A kubeconfig that may read the cluster, but not reach the pods, still gets an answer.
        laptop.grant(
            {"apiGroups": ["", "networking.x-k8s.io"], "resources": ["nodes", "clustercidrs"], "verbs": READ}
        )
        laptop.grant(ON_CALL[0], ON_CALL[2], namespace=HOME)
        fallback = laptop.run("explain", "node/plain")
        assert "Planned here with ipam" in fallback.stdout
        assert "pods/portforward" in fallback.stderr

    laptop.env["KUBECONFIG"] = str(tmp_path / "absent")
    direct = laptop.run("writes", f"--address={product[standby].address}", f"--tls-dir={on_call}").stdout
    assert "ipam applied AssignPodCIDRs Node/gpu-3: the node has no pod CIDR" in direct
    stranger = Authority().issue("netsteady-oncall", tmp_path / "stranger")
    refused = laptop.run(
        "status", f"--address=ipam={product[standby].address}", f"--tls-dir={stranger}", code=1
    )
    assert "no answer to GetStatus: its certificate is not from the CA" in refused.stdout
    laptop.assert_only_read()
