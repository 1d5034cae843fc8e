"""Certificates and freezes through every way of applying the chart, against the real API server."""

import json
import subprocess
from dataclasses import replace

import pytest

from netsteady_cli import certs
from netsteady_cli.issuer import plan
from netsteady_sandbox.api import manifest
from netsteady_sandbox.polling import eventually
from tests.deploy.chart import (
    CHART,
    IN_THE_SANDBOX,
    NAMESPACE,
    REQUIRED,
    ROOT,
    WEBHOOKS,
    enable,
    helm,
    install,
    output,
    template,
)
from tests.deploy.kubelet import Kubelet, await_issuer, ca_bundles, issuer_process, secrets
from tests.deploy.manual import blocks, shell

RELEASED = "6445ea1"
VALUES = [REQUIRED, IN_THE_SANDBOX, enable("readiness", "lattice")]
CONTROL = "netsteady-readiness-control"
HOLDERS = ("gateway", "ipam")


def test_only_what_is_missing_is_made_and_the_ca_comes_first():
    made = plan({}, NAMESPACE, HOLDERS)
    assert list(made) == ["ca", *HOLDERS]
    assert plan(made, NAMESPACE, HOLDERS) == {}
    ((holder, secret),) = plan(made, NAMESPACE, (*HOLDERS, "oncall")).items()
    assert holder == "oncall"
    secret.certificate.verify_directly_issued_by(made["ca"].certificate)


def test_no_step_of_a_rotation_is_undone():
    added = certs.add_ca(plan({}, NAMESPACE, HOLDERS))
    renewed = certs.renew(added, certs.LIFETIME)
    dropped = certs.drop_old_ca(renewed)
    for step in (
        added,
        renewed,
        dropped,
        {**renewed, "ipam": dropped["ipam"]},
        {**renewed, "ca": dropped["ca"]},
    ):
        assert plan(step, NAMESPACE, HOLDERS) == {}


def test_a_lost_ca_is_replaced_and_every_certificate_stays_trusted():
    old = dict(plan({}, NAMESPACE, HOLDERS))
    lost = old.pop("ca")
    writes = plan(old, NAMESPACE, HOLDERS)
    both = lost.certificate, writes["ca"].certificate
    assert writes == {holder: replace(secret, trusted=both) for holder, secret in {**writes, **old}.items()}
    assert list(writes) == ["ca", *HOLDERS]


@pytest.fixture
def kubelet(cluster, aws):
    with Kubelet(cluster, aws) as kubelet:
        yield kubelet


@pytest.fixture
def released(tmp_path):
    archive = output(subprocess.run(["git", "archive", RELEASED, "k8s/chart"], cwd=ROOT, capture_output=True))
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    return tmp_path / "k8s/chart"


def apply(cluster, text, *flags):
    output(cluster.kubectl("apply", *flags, "-f", "-", stdin=text))


def frozen(cluster):
    return cluster.read("ConfigMap", CONTROL, NAMESPACE).get("data", {}).get("frozen")


def freeze(cluster):
    cluster.apply(manifest("v1", "ConfigMap", CONTROL, NAMESPACE))
    cluster.patch("ConfigMap", CONTROL, {"data": {"frozen": "why"}}, NAMESPACE)


def test_applying_again_changes_no_certificate_and_lifts_no_freeze(cluster, kubelet):
    cluster.apply(manifest("v1", "Namespace", NAMESPACE))
    apply(cluster, output(template(*VALUES)))
    # Two at once, as when their Deployment rolls.
    rival = issuer_process(cluster).start()
    try:
        kubelet.run_issuer()
    finally:
        rival.stop()
    made = secrets(cluster)
    ca = made["netsteady-ca"]["ca.crt"]
    assert {data["ca.crt"] for data in made.values()} == {ca}
    freeze(cluster)

    # With no issuer to repair it, a caBundle that was removed for a moment would stay removed.
    kubelet.stop_issuer()
    newer = output(template(*VALUES, {"image": {"tag": "newer"}}))
    for flags in ((), ("--server-side", "--force-conflicts")):
        apply(cluster, newer, *flags)
        assert (secrets(cluster), ca_bundles(cluster), frozen(cluster)) == (made, {ca}, "why")

    kubelet.run_issuer()
    cluster.delete(WEBHOOKS[1], "netsteady-readiness")
    cluster.delete("Secret", "netsteady-oncall", NAMESPACE)
    apply(cluster, newer)
    await_issuer(cluster)
    output(cluster.kubectl("replace", "-f", "-", stdin=newer))
    await_issuer(cluster)
    assert [name for name, data in secrets(cluster).items() if data != made[name]] == ["netsteady-oncall"]
    assert frozen(cluster) == "why"

    cluster.patch("Secret", "netsteady-gateway", {"data": {"tls.key": ""}}, NAMESPACE)
    cluster.delete("Secret", "netsteady-ca", NAMESPACE)
    await_issuer(cluster)
    eventually(lambda: "Secret netsteady-gateway must hold" in kubelet.issuer.output())
    assert secrets(cluster)["netsteady-readiness"]["tls.key"] == made["netsteady-readiness"]["tls.key"]
    assert kubelet.forbidden() == []


def test_a_secret_that_cannot_be_written_keeps_a_new_ca_from_nothing_else(cluster, kubelet):
    install(cluster, *VALUES)
    kubelet.run_issuer()
    old = ca_bundles(cluster)
    cluster.patch("Secret", "netsteady-gateway", {"immutable": True}, NAMESPACE)
    cluster.delete("Secret", "netsteady-ca", NAMESPACE)
    eventually(lambda: ca_bundles(cluster).isdisjoint(old))
    eventually(lambda: {secrets(cluster)["netsteady-readiness"]["ca.crt"]} == ca_bundles(cluster))
    assert {secrets(cluster)["netsteady-gateway"]["ca.crt"]} == old


def test_the_issuer_reaches_no_other_secret_or_webhook(cluster):
    install(cluster, *VALUES)
    kubeconfig = cluster.service_account_kubeconfig("netsteady-issuer", NAMESPACE)
    secret = f"echo '{json.dumps(manifest('v1', 'Secret', 'other'))}' | kubectl"
    for command in (
        "kubectl get secrets",
        "kubectl get secret sh.helm.release.v1.netsteady.v1",
        f"{secret} create -f -",
        f"{secret} apply --server-side -f -",
        "kubectl patch mutatingwebhookconfiguration other -p {}",
    ):
        script = f"! {command} -n {NAMESPACE} 2>&1"
        assert "forbidden" in shell(script, cluster.home, kubeconfig)


def test_an_upgrade_from_the_last_release_keeps_the_ca_and_a_freeze_and_rolls_back(
    cluster, kubelet, released
):
    output(helm("install", "--create-namespace", "netsteady", released, values=VALUES, cluster=cluster))
    made = secrets(cluster)
    intact = made, {made["netsteady-ca"]["ca.crt"]}

    def run(*words, values=()):
        output(helm(*words, values=values, cluster=cluster))
        assert (secrets(cluster), ca_bundles(cluster)) == intact

    # No issuer runs, so what Helm removed would stay removed.
    run("upgrade", "netsteady", CHART, "--reuse-values")
    freeze(cluster)
    run("rollback", "netsteady", "1")
    run("upgrade", "netsteady", CHART, values=VALUES)
    run("upgrade", "netsteady", CHART, "--force-replace", "--server-side=false", values=VALUES)
    run("rollback", "netsteady", "--force-replace", "--server-side=false")
    assert frozen(cluster) == "why"

    install(cluster, *VALUES, enable("ipam"))
    kubelet.run_issuer()
    now = secrets(cluster)
    assert now.pop("netsteady-ipam")["ca.crt"] == made["netsteady-ca"]["ca.crt"]
    assert now == made


def test_the_last_release_is_upgraded_by_kubectl_as_the_docs_say(cluster, released):
    cluster.apply(manifest("v1", "Namespace", NAMESPACE))
    apply(cluster, output(helm("template", "netsteady", released, values=VALUES)))
    made = secrets(cluster)
    freeze(cluster)
    shell(blocks("operate.md", "From 0.2 without Helm")[0], cluster.home, cluster.kubeconfig())
    apply(cluster, output(template(*VALUES)))
    bundles = {
        hook["clientConfig"].get("caBundle")
        for kind in WEBHOOKS
        for configuration in cluster.list(kind)
        for hook in configuration["webhooks"]
        # The webhooks that are new fail open until the issuer has started.
        if not hook["name"].startswith(("unlabelled.", "system."))
    }
    assert (secrets(cluster), bundles, frozen(cluster)) == (made, {made["netsteady-ca"]["ca.crt"]}, "why")
