"""What on-call does when something is wrong: `status`, `freeze`, `approve`, and the history afterwards."""

import contextlib
import json
import signal
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from netsteady.model.control import ControlData
from netsteady.v1.controller_pb2 import GetStatusResponse
from netsteady_cli.deployed import control
from netsteady_cli.deployed.replicas import Replica
from netsteady_cli.deployed.status_report import ObjectProblem
from netsteady_sandbox.api import manifest
from netsteady_sandbox.polling import eventually, settles, stays
from netsteady_sandbox.process import Process
from netsteady_sandbox.product import NETSTEADY
from tests.cli import scenes
from tests.cli.kubelet import kubelet
from tests.cli.scenes import SCENES
from tests.cli.test_deployed import HOME, deploy
from tests.deploy import chart

OURS = {"app.kubernetes.io/name": "netsteady"}


def on_call(cluster, laptop, *services):
    """The chart's own Role and control ConfigMaps, and nothing else."""
    installed = chart.render(chart.enable(*services))
    cluster.apply(*chart.of_kind(installed, "ConfigMap"))
    laptop.grant()
    laptop.grant(*chart.by_component(installed, "Role")["oncall"]["rules"], namespace=HOME)


def test_on_call_watches_a_problem_freezes_and_reads_the_history_after_a_crash(
    cluster, aws, product, laptop, tmp_path
):
    def cidr(name):
        return cluster.read("Node", name)["spec"].get("podCIDR")

    def logs(pod, previous):
        whole = "".join(f"{json.dumps(log)}\n" for log in product[pod].logs())
        return crashed if previous else whole.removeprefix(crashed)

    crashed = ""
    SCENES["ipam"].build(cluster, aws)
    with kubelet(cluster, logs):
        deploy(cluster, product, tmp_path, "ipam")
        on_call(cluster, laptop, "ipam")
        eventually(lambda: cidr("gpu-2") and product["ipam"].metric("netsteady_problems", name="plain"))
        watch = Process([*NETSTEADY, "status", "--watch"], tmp_path / "watch.log", laptop.env).start()
        try:
            eventually(lambda: "Node/plain  NodeWithoutCIDR, for " in watch.output())
            cluster.delete("Node", "plain")
            eventually(lambda: " - Node/plain: NodeWithoutCIDR: " in watch.output())

            wrong = laptop.run("freeze", "ipam", "-n", "default", code=1)
            assert f"use -n {HOME}" in wrong.stderr
            frozen = laptop.run("freeze", "ipam", "--reason=ticket \x1b[7").stdout
            assert "ipam is frozen: by guest at " in frozen and r"(ticket \x1b[7)" in frozen
            assert f"Confirmed by {HOME}/ipam." in frozen
            eventually(lambda: f" + ConfigMap/{HOME}/netsteady-ipam-control: Frozen: " in watch.output())
        finally:
            assert watch.stop(signal.SIGINT) == 130

        product.kill("ipam")
        crashed = logs("ipam", previous=False)
        restarted = {"name": "ipam", "restartCount": 1, "ready": True, "image": "a", "imageID": ""}
        cluster.patch(
            "Pod", "ipam", {"status": {"containerStatuses": [restarted]}}, HOME, subresource="status"
        )
        cluster.apply(scenes.node("gpu-3", "gpu"))
        labels = OURS | {"app.kubernetes.io/component": "lattice"}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        cluster.apply(
            manifest("apps/v1", "Deployment", "lattice", HOME, metadata={"labels": labels}, spec=spec)
        )
        product.resume("ipam")
        eventually(lambda: product["ipam"].metric("netsteady_pending_writes"), 60)
        stays(lambda: cidr("gpu-3"), None, 0.5)
        status = laptop.json("status", code=2)
        assert f"Deployment/{HOME}/lattice: it has no pod" in status["problems"]
        assert "Frozen" in [problem["reason"] for problem in status["replicas"][1]["listed"]]

        assert laptop.json("unfreeze", "ipam", "-n", HOME)["confirmed"] == [f"{HOME}/ipam"]
        settles(lambda: cidr("gpu-3"), "10.128.2.0/24")
        eventually(lambda: product["ipam"].logs(msg="write", target="Node/gpu-3"))
        history = laptop.run("writes", "--since=1h")
        assert history.stdout.index("Node/gpu-1") < history.stdout.index("AssignPodCIDRs Node/gpu-3")
        assert "any pod that it replaced took its log with it" in history.stderr
        [one] = (
            json.loads(line)
            for line in laptop.run("writes", "no/gpu-1", "-o", "json").stdout.splitlines()
            if "AssignPodCIDRs" in line
        )
        assert (one["target"], one["result"], one["traffic"]) == ("Node/gpu-1", "applied", True)


def test_a_freeze_that_no_replica_obeys_is_an_error_and_a_missing_configmap_is_made(cluster, product, laptop):
    product.start(ipam=["--control-namespace=kube-system"])
    laptop.env["KUBECONFIG"] = str(cluster.kubeconfig())
    assert "name its namespace with -n" in laptop.run("freeze", "ipam", code=1).stderr

    reach = f"--address={product['ipam'].address}", "--plaintext"
    ignored = laptop.run("freeze", "ipam", "-n", "default", *reach, code=1)
    assert "did not obey" in ignored.stderr and ignored.stdout == ""

    unseen = laptop.run("freeze", "readiness", "-n", "default")
    assert "still deregistered" in unseen.stdout and "no replica has confirmed it" in unseen.stderr
    assert laptop.run("freeze", "lattice", "coordinator", "-n", "default").stdout.count("is frozen") == 2
    partly = laptop.run("unfreeze", "lattice", "coordinator", "-n", "default", "--as=nobody", code=1)
    assert "lattice: the API server refused" in partly.stderr and "coordinator: " in partly.stderr
    made = cluster.read("ConfigMap", "netsteady-readiness-control")
    assert made["metadata"]["labels"] == {"app.kubernetes.io/managed-by": "Helm"}
    assert (
        laptop.json("freeze", "readiness", "-n", "default", "--reason=b")["frozen"] == made["data"]["frozen"]
    )


@pytest.mark.parametrize(
    ("reasons", "leading", "written", "words"),
    [
        (
            ["BrakeEngaged", "InvalidBackend"],
            True,
            True,
            "go ahead with 1 object.\n\nReleased\n  HTTPRoute/shop/a: ",
        ),
        (["InvalidBackend"], True, True, "lists no hold"),
        ([], False, True, "what this releases cannot be shown"),
    ],
)
async def test_approve_shows_what_it_releases_where_the_leader_can_say(
    reasons, leading, written, words, monkeypatch, capsys
):
    listed = [ObjectProblem("HTTPRoute/shop/a", reason, "held", "", datetime.now(UTC)) for reason in reasons]
    monkeypatch.setattr(control, "problems_of", AsyncMock(return_value=listed))
    replica = Replica("lattice", "a", status=GetStatusResponse(leading=leading))
    target = SimpleNamespace(
        service="lattice",
        namespace=HOME,
        finder=SimpleNamespace(replicas=lambda _: contextlib.nullcontext([replica])),
        read=AsyncMock(return_value=ControlData()),
        write=AsyncMock(),
    )

    await control._approve(target, SimpleNamespace(output="text", object=None))

    assert target.write.called is written
    assert words in "".join(capsys.readouterr())
