"""The webhooks, called by a real API server."""

import http.client
import ssl
from contextlib import closing

import pytest
import requests

from netsteady_readiness.model import INJECT_LABEL
from netsteady_sandbox.api import Refused
from netsteady_sandbox.aws import OTHER_ACCOUNT
from netsteady_sandbox.certificates import Authority
from netsteady_sandbox.polling import eventually, settles
from netsteady_sandbox.webhooks import Webhooks

from .scene import BINDING, GATE, READY, binding_manifest, pod_manifest

BINDING_PATH = "elbv2-k8s-aws-v1beta1-targetgroupbinding"


def post(cluster, hooks, path, **body):
    with requests.Session() as session:
        session.trust_env = False
        return session.post(hooks.url + path, verify=str(cluster.ca), timeout=30, **body)


def status_for_announcing(hooks, length, authority):
    """No body follows the headers, so a server that waited for it would never answer."""
    trust = ssl.create_default_context(cadata=authority.pem.decode())
    with closing(http.client.HTTPSConnection("127.0.0.1", hooks.port, timeout=30, context=trust)) as link:
        link.request("POST", "/mutate-v1-pod", headers={"Content-Length": str(length)})
        return link.getresponse().status


def review(pod):
    return {"request": {"uid": "1", "operation": "CREATE", "namespace": "default", "object": pod}}


def test_bindings_are_completed_and_checked_and_new_pods_get_their_gates(scene, cluster, aws, product):
    hooks = Webhooks(cluster)
    cluster.patch("Namespace", "default", {"metadata": {"labels": {INJECT_LABEL: "enabled"}}})
    scene.start(*hooks.flags)
    bindings = ("elbv2.k8s.aws/v1beta1", "targetgroupbindings", "CREATE", "UPDATE")
    hooks.install(
        mutating=[
            hooks.hook("/mutate-v1-pod", "v1", "pods", "CREATE"),
            hooks.hook(f"/mutate-{BINDING_PATH}", *bindings),
        ],
        validating=[hooks.hook(f"/validate-{BINDING_PATH}", *bindings)],
    )
    group = aws.elb.create_group("web")
    spec = cluster.apply(binding_manifest("web", targetGroupName="web"))["spec"]
    filled = {"targetGroupARN": group.arn, "targetType": "ip", "ipAddressType": "ipv4", "vpcID": aws.elb.vpc}
    assert filled.items() <= spec.items()
    foreign = aws.elb.create_group("foreign", account=OTHER_ACCOUNT)
    assumed = binding_manifest(
        "foreign", "other", targetGroupARN=foreign.arn, iamRoleArnToAssume=aws.sts.add_role("binder")
    )
    assert cluster.apply(assumed)["spec"]["vpcID"] == foreign.vpc
    settles(scene.ready, READY)

    with pytest.raises(Refused, match="TargetGroupNotFound"):
        cluster.apply(binding_manifest("new", targetGroupName="missing"))
    with pytest.raises(Refused, match="is already bound to"):
        cluster.apply(binding_manifest("new", targetGroupARN=group.arn))
    theirs = aws.elb.create_group("theirs")
    theirs.tags["elbv2.k8s.aws/cluster"] = "staging"
    with pytest.raises(Refused, match="tagged for the cluster staging"):
        cluster.apply(binding_manifest("theirs", "other", targetGroupARN=theirs.arn))
    cluster.apply(
        binding_manifest("theirs", "other", targetGroupARN=theirs.arn, multiClusterTargetGroup=True)
    )
    with pytest.raises(Refused, match=r"immutable fields: spec\.targetGroupName"):
        cluster.patch(BINDING, "web", {"spec": {"targetGroupName": "other"}})
    assert (
        scene.readiness.metric(
            "awslbc_webhook_mutation_failure_total", webhook_name=f"/mutate-{BINDING_PATH}"
        )
        == 1
    )
    assert (
        scene.readiness.metric(
            "awslbc_webhook_validation_failure_total", error_category="checkImmutableFields"
        )
        == 1
    )

    product.kill("gateway")
    asked = len(scene.calls("DescribeTargetGroups"))
    nameless = pod_manifest("", generateName="web-")
    assert cluster.apply(nameless)["spec"]["readinessGates"] == [{"conditionType": GATE + "web"}]
    assert len(scene.calls("DescribeTargetGroups")) == asked

    def answer():
        return post(cluster, hooks, "/mutate-v1-pod", json=review(nameless)).json()["response"]

    product.add("readiness", "--leader-elect=false", *hooks.flags).start()
    # With no feed it does not know the namespace's label, and leaves the pod to the hook's failure policy.
    settles(lambda: post(cluster, hooks, "/mutate-v1-pod", json=review(nameless)).status_code, 503)
    product.add(
        "readiness", "--leader-elect=false", "--enable-pod-readiness-gate-inject=false", *hooks.flags
    ).start()
    assert eventually(answer) == {"uid": "1", "allowed": True, "warnings": []}


def test_bad_requests_get_a_4xx_and_a_rotated_certificate_is_served_at_once(scene, cluster):
    hooks, rotated = Webhooks(cluster), Authority("rotated")
    scene.start(*hooks.flags)
    for path in ("/mutate-v1-pod", f"/mutate-{BINDING_PATH}", f"/validate-{BINDING_PATH}"):
        for body in ({"data": b"{"}, {"json": {}}, {"json": review({"metadata": 7})}, {"json": review(None)}):
            assert post(cluster, hooks, path, **body).status_code == 400
    assert status_for_announcing(hooks, 8 << 20, cluster.authority) == 413

    (hooks.folder / "tls.key").write_text("half written")
    assert status_for_announcing(hooks, 0, cluster.authority) == 400
    rotated.issue("webhook", hooks.folder)
    assert status_for_announcing(hooks, 0, rotated) == 400
    with pytest.raises(ssl.SSLCertVerificationError):
        status_for_announcing(hooks, 0, cluster.authority)
