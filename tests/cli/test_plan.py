"""`plan` and `explain` with nothing deployed, against a real API server and the AWS stand-ins."""

import contextlib
import json
import os
import pty
import re
import subprocess
from types import SimpleNamespace
from unittest import mock

import pytest
import yaml

from netsteady.base.settings import ServiceSettings
from netsteady.controller.manager import Manager
from netsteady.controller.service import Reconciler
from netsteady.model.errors import Unavailable
from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady_sandbox.api import manifest
from netsteady_sandbox.audit import WRITE_VERBS
from netsteady_sandbox.aws import ACCOUNT, Refusal
from netsteady_sandbox.polling import eventually
from netsteady_sandbox.product import NETSTEADY
from tests.cli import scenes
from tests.cli.laptop import READ
from tests.cli.scenes import LATTICE_GATE, SCENES

BINDING, MISSPELT = "elbv2.k8s.aws/v1beta1", {"serviceRef": {"name": "wbe"}}
# An edit to each scene once it has settled, and words that the plan must then say of its effect.
EDITS = {
    "readiness": ([manifest(BINDING, "TargetGroupBinding", "web", spec=MISSPELT)], "wbe"),
    "lattice": ([scenes.route(cart="crat", menu="menu")], "404"),
    "coordinator": ([scenes.coordinator("none")], "none"),
    "ipam": (
        [scenes.node(f"gpu-{number}", "gpu") for number in (3, 4, 5)],
        "Node gpu-5 has no pod CIDR: every",
    ),
}
# A value that an earlier write returns, or the time in a new rule's name.
_REFERENCE = re.compile(r"<[^<>]+>|(?<=^k8s-)[0-9]{10}")
_UNFORESEEABLE = ("resourceVersion", "lastTransitionTime", "clientToken")


def agrees(planned, sent, uids):
    """Whether two bodies are equal, but for clocks, versions and the values that earlier writes return."""
    if isinstance(planned, dict) and isinstance(sent, dict):
        names = (planned.keys() | sent.keys()) - {*_UNFORESEEABLE, *(() if uids else ["uid"])}
        return all(
            name in planned and name in sent and agrees(planned[name], sent[name], uids) for name in names
        )
    if isinstance(planned, list) and isinstance(sent, list):
        return len(planned) == len(sent) and all(
            agrees(*pair, uids) for pair in zip(planned, sent, strict=True)
        )
    if isinstance(planned, str) and isinstance(sent, str):
        return bool(re.fullmatch(".+".join(map(re.escape, _REFERENCE.split(planned))), sent))
    return planned == sent


class Witness:
    """The writes that the API server's audit log and the AWS stand-ins have seen, Events apart."""

    def __init__(self, cluster, aws, service):
        self.cluster, self.aws, self.service = cluster, aws, service
        self.earlier = []

    def writes(self):
        to_kubernetes = [
            (request.name or request.body["metadata"]["name"], request.body)
            for request in self.cluster.audit.read()
            if request.user == self.service and request.verb in WRITE_VERBS and request.resource != "events"
            if request.code < 300
        ]
        to_aws = [(call.operation, call.params) for call in self.aws.calls if call.mutates and not call.error]
        return to_kubernetes + to_aws

    def assert_saw_exactly(self, plan, product, uids=True):
        eventually(
            lambda: len(self.writes()) >= len(self.earlier) + len(plan["writes"]), what="the planned writes"
        )
        product.settle(1)
        sent = self.writes()
        for write in self.earlier:
            sent.remove(write)
        self.earlier += sent
        unsent = []
        for write in plan["writes"]:
            name = write["action"] if write["system"] == "aws" else write["target"].rpartition("/")[2]
            match = next(
                (
                    request
                    for request in sent
                    if request[0] == name and agrees(write["body"], request[1], uids)
                ),
                None,
            )
            if match:
                sent.remove(match)
            else:
                unsent.append((name, write["body"]))
        # A route that the plan calls Pending is told so no longer, once what it waits for has happened.
        if "Pending" in str([write["body"] for write in plan["writes"]]):
            assert "'parents'" in str(sent[-1]) and "Pending" not in str(sent.pop())
        assert not unsent and not sent, f"planned and not sent: {unsent}\nsent and not planned: {sent}"


@pytest.mark.parametrize("service", SCENES)
def test_what_plan_prints_is_exactly_what_the_service_then_writes(service, cluster, aws, product, laptop):
    scene, witness = SCENES[service], Witness(cluster, aws, service)
    scene.build(cluster, aws)

    plan = laptop.plan(service, code=2)
    [answer] = laptop.json("explain", scene.typed, *laptop.flags(service))["answers"]

    assert product.writes() == ()
    assert any(write["traffic"] for write in plan["writes"])
    assert all(write["reason"] and write["changes"] for write in plan["writes"])
    if service in ("readiness", "lattice"):
        assumed = plan["assumptions"]
        assert assumed["AWS identity"].startswith(f"arn:aws:iam::{ACCOUNT}:")
        assert {"sandbox", aws.elb.vpc} <= set(assumed.values())
    assert (answer["key"], answer["source"]) == (scene.key, "local")
    assert answer["explanation"]
    assert {write["action"] for write in plan["writes"] if write["key"] == scene.key} <= {
        write["action"] for write in answer["writes"]
    }

    product.start(**{service: []})
    witness.assert_saw_exactly(plan, product)

    manifests, effect = EDITS[service]
    text = yaml.safe_dump_all(manifests)
    edited = laptop.plan(service, "-f", "-", stdin=text, code=2)

    assert effect in " ".join(sentence for effect in edited["effects"] for sentence in effect["after"])
    assert all(write["fromManifests"] for write in edited["writes"])

    applied = cluster.kubectl("apply", "-f", "-", stdin=text)
    assert applied.returncode == 0, applied.stderr
    witness.assert_saw_exactly(edited, product, uids=service != "ipam")  # its nodes are new
    laptop.assert_only_read()


def test_an_edit_is_planned_from_the_same_reads_as_the_live_objects(cluster, aws, product, laptop):
    SCENES["lattice"].build(cluster, aws)
    product.start(lattice=[])
    eventually(lambda: "CreateServiceNetworkServiceAssociation" in aws.lattice.writes())
    product.kill()
    before = len(aws.calls)

    laptop.plan("lattice", "-f", "-", stdin=yaml.safe_dump_all(EDITS["lattice"][0]), code=2)

    calls = [f"{call.operation} {call.params}" for call in aws.calls[before:]]
    assert any(call.startswith("GetRule") for call in calls)
    assert sorted(calls) == sorted(set(calls))


def test_the_exit_code_tells_nothing_from_bookkeeping_from_traffic(cluster, laptop):
    assert laptop.run("plan", "ipam").stdout.endswith("Nothing to write.\n")

    cluster.apply(scenes.pool("gpu", "10.128.0.0/22", "gpu"))
    shown = laptop.run("plan", "--fail-on=traffic", "ipam", "--dry-run=false").stdout
    assert "Bookkeeping\n  AddFinalizer ClusterCIDR/gpu\n" in shown
    assert "\x1b" not in shown

    cluster.apply(scenes.node("gpu-1", "gpu"))
    flags = "--fail-on=traffic", "--service-cluster-ip-range=10.128.0.0/24"
    shown = laptop.run("plan", "ipam", *flags, code=2).stdout
    assert "Writes that can move traffic\n  AssignPodCIDRs Node/gpu-1\n" in shown
    assert "    + spec.podCIDR: 10.128.1.0/24\n" in shown
    laptop.assert_only_read()


def test_a_read_that_aws_refuses_is_an_error_and_what_aws_said_stays_text(cluster, aws, laptop):
    SCENES["readiness"].build(cluster, aws)

    def refuse(call, proceed):
        if call.operation == "DescribeTargetHealth":
            raise Refusal("AccessDenied", "not \x9b2J[bold]you\u202e", 403)
        return proceed()

    aws.intercept = refuse
    shown = laptop.run("plan", "readiness", *laptop.flags("readiness"), "--fail-on=traffic", code=1).stdout

    assert "Could not be planned\n  AWS DescribeTargetHealth: " in shown
    assert r"AccessDenied: not \x9b2J[bold]you\u202e" in shown
    assert "Nothing to write" not in shown


async def test_a_pass_that_fails_is_reported_and_costs_no_other_key_its_plan():
    good, bad, late = (Key("Node", "", name) for name in ("good", "bad", "late"))

    class Picky(Reconciler):
        def keys(self):
            return [bad, good]

        async def plan(self, key):
            if key == bad:
                raise Unavailable("no data")
            self.enqueue(late, after=1)  # every time, as churn would
            return Plan(explanation=(key.name,))

    service = mock.Mock(return_value=SimpleNamespace(reconcilers=[Picky("picky", needs=())], term_began=None))
    preview = await Manager(service, ServiceSettings(dry_run=True), kube=None).plan_all(lambda _: None)

    assert preview.failures == {("picky", bad): "no data"}
    assert preview.plans.keys() == {("picky", good), ("picky", late)}


def test_a_terminal_gets_progress_and_colour(cluster, aws, laptop):
    SCENES["ipam"].build(cluster, aws)
    screen, device = pty.openpty()
    env = laptop.env | {"TERM": "xterm", "NO_COLOR": ""}
    with subprocess.Popen([*NETSTEADY, "plan", "ipam"], env=env, stdout=device, stderr=device) as child:
        os.close(device)
        shown = b""
        with open(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):  # Linux ends with EIO
            while data := reader.read(1 << 16):
                shown += data

    assert child.returncode == 2
    assert b"Planning: " in shown
    assert b"\x1b[32m  + spec.podCIDR: 10.128.0.0/24" in shown


def test_a_missing_permission_is_named_and_not_taken_for_an_empty_cluster(laptop):
    laptop.grant({"apiGroups": [""], "resources": ["nodes"], "verbs": READ})

    refused = laptop.run("plan", "ipam", code=1)

    assert "must list and watch clustercidrs.networking.x-k8s.io" in refused.stderr
    assert refused.stdout == ""


def test_manifests_take_the_given_namespace_and_a_mistake_is_named_with_its_line(cluster, laptop, tmp_path):
    cluster.apply(scenes.coordinator("cilium"))
    cilium = {"ipam": "cluster-pool", "cluster-pool-ipv4-cidr": "10.9.0.0/16"}
    config = manifest("v1", "ConfigMap", "cilium-config", data=cilium)
    (tmp_path / "a.json").write_text(json.dumps(config))
    (tmp_path / "b.yaml").write_text("apiVersion: example.com/v1\nkind: Widget")

    plan = laptop.plan("coordinator", "-n", "kube-system", "-f", tmp_path, code=2)

    assert plan["writes"][0]["body"]["status"]["overlayPodCIDR"] == ["10.9.0.0/16"]
    assert "ConfigMap/kube-system/cilium-config is new, with the server's defaults." in plan["manifests"]
    assert "Left out, since coordinator does not read them: 1 Widget.example.com." in plan["manifests"]

    text = "# nodes\n---\napiVersion: v1\nkind: Node\nmetadata: {name: a, lables: {}}\n"
    refused = laptop.run("plan", "ipam", "-f", "-", stdin=text, code=1)
    assert refused.stderr == "netsteady: stdin:3: Node/a is not valid: there is no field metadata.lables\n"

    refused = laptop.run("plan", "ipam", "-f", "-", stdin=text.replace("Node", "node"), code=1)
    assert "stdin:3: the cluster serves no node in v1; did you mean Node?" in refused.stderr


def test_a_deployment_is_explained_by_its_pods_that_are_not_ready(cluster, aws, laptop):
    SCENES["readiness"].build(cluster, aws)
    labels, spec = {"app": "web"}, {"nodeName": "worker", "containers": [{"name": "web", "image": "web"}]}
    crashing = {"name": "web", "ready": False, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    status = {"containerStatuses": [crashing | {"image": "web", "imageID": "", "restartCount": 3}]}
    SCENES["lattice"].build(cluster, aws)
    cluster.apply(
        scenes.endpoints("cart", scenes.gated_pod(cluster, "cart-0", "cart", "10.0.2.1", LATTICE_GATE))
    )
    template = {"metadata": {"labels": labels}, "spec": spec}
    cluster.apply(
        manifest(
            "apps/v1", "Deployment", "web", spec={"selector": {"matchLabels": labels}, "template": template}
        ),
        manifest("v1", "Pod", "web-1", metadata={"labels": labels}, spec=spec, status=status),
    )

    shown = laptop.run("explain", "deploy", "web", *laptop.flags("readiness")).stdout

    workload, first, second, source, timeline = shown.split("\n\n")
    assert "has 2 pods, 0 of them Ready" in workload
    assert "Its container web is waiting (CrashLoopBackOff)." in first + second
    assert scenes.WEB_GATE in first + second
    assert source.startswith("Planned here with readiness")
    assert re.search(r"web-1 +\d\d:\d\d:\d\d", timeline) and "Only the pods' own times" in timeline
    [answer] = laptop.json("explain", "pod/cart-0")["answers"]
    assert answer["service"] == "lattice"
    assert answer["explanation"]
    assert laptop.run("explain", "node/absent", code=1).stderr == "netsteady: Node/absent does not exist\n"
    laptop.assert_only_read()
