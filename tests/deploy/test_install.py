"""The chart against the real API server, with the commands of the install and operate pages."""

import base64
import itertools
import re

import pytest
import yaml

from netsteady_sandbox.api import checked, manifest
from netsteady_sandbox.cluster import SERVICES, kubernetes_version
from netsteady_sandbox.polling import eventually, settles
from tests.deploy.chart import (
    IN_THE_SANDBOX,
    NAMESPACE,
    REQUIRED,
    WEBHOOKS,
    enable,
    helm,
    install,
    of_kind,
    output,
    render,
)
from tests.deploy.kubelet import Kubelet, ca_bundles, secrets
from tests.deploy.manual import blocks, shell

ENFORCE = "pod-security.kubernetes.io/enforce"
POOL = manifest(
    "networking.x-k8s.io/v1", "ClusterCIDR", "all", spec={"ipv4": "10.128.0.0/16", "perNodeHostBits": 8}
)


@pytest.fixture
def follow(cluster, tmp_path):
    def run(script):
        # No kubelet runs, so no Deployment ever becomes available.
        return shell(script.replace(" --wait", ""), tmp_path, cluster.kubeconfig())

    return run


@pytest.fixture
def kubelet(cluster, aws):
    with Kubelet(cluster, aws) as kubelet:
        yield kubelet
        assert kubelet.forbidden() == []


def test_only_the_host_network_keeps_a_pod_from_the_restricted_profile(cluster):
    if kubernetes_version() < (1, 23):
        pytest.skip("no Pod Security admission")
    cluster.apply(manifest("v1", "Namespace", NAMESPACE, metadata={"labels": {ENFORCE: "restricted"}}))

    def refusals(*values):
        for deployment in of_kind(render(*values), "Deployment"):
            name = deployment["metadata"]["name"]
            pod = manifest("v1", "Pod", name, **deployment["spec"]["template"])
            options = {"dryRun": "All", "fieldValidation": "Strict"}
            reply = cluster.http.post(cluster.path("Pod", "", NAMESPACE), json=pod, params=options)
            if not reply.ok:
                yield (
                    name,
                    reply.json()["message"].partition('"restricted:latest": ')[2].partition(" uses")[0],
                )

    assert dict(refusals(enable(hostNetwork=False))) == {}
    assert dict(refusals(enable())) == {
        f"netsteady-{name}": f'host namespaces (hostNetwork=true), hostPort (container "{name}"'
        for name in ("gateway", "ipam")
    } | {"netsteady-issuer": "host namespaces (hostNetwork=true)"}


def test_install_upgrade_and_uninstall_as_the_docs_say(cluster, follow, kubelet, tmp_path):
    (tmp_path / "values.yaml").write_text(blocks("install.md", "Install the chart", "yaml")[0])
    follow(blocks("install.md", "Make the namespace")[0])
    follow(blocks("install.md", "Install the chart")[0])
    kubelet.run_issuer()
    kubelet.stop_issuer()
    first = secrets(cluster)
    assert ca_bundles(cluster) == {first["netsteady-ca"]["ca.crt"]}

    (tmp_path / "values.yaml").write_text(yaml.safe_dump(REQUIRED | enable()))
    follow(blocks("operate.md", "Upgrade")[0])
    kubelet.run_issuer()
    kubelet.stop_issuer()
    second = secrets(cluster)
    assert first.items() < second.items()
    assert (
        {data["ca.crt"] for data in second.values()}
        == ca_bundles(cluster)
        == {first["netsteady-ca"]["ca.crt"]}
    )

    follow(blocks("operate.md", "Uninstall")[0])
    for kind in ("Deployment", "Role", "ClusterRole", "ClusterRoleBinding", *WEBHOOKS):
        assert not [obj for obj in cluster.list(kind) if "netsteady" in obj["metadata"]["name"]]
    assert secrets(cluster) == second


def test_an_upgrade_keeps_a_freeze_and_outlives_a_namespace_that_it_granted_in(cluster):
    def frozen():
        return cluster.read("ConfigMap", "netsteady-readiness-control", NAMESPACE)["data"]["frozen"]

    names = ["gone", "going", "stays"]
    values = enable("readiness", multiClusterNamespaces=names)
    cluster.apply(*(manifest("v1", "Namespace", name) for name in names))
    install(cluster, values)
    cluster.apply(
        manifest("v1", "ConfigMap", "netsteady-readiness-control", NAMESPACE, data={"frozen": "why"})
    )
    for name in ("gone", "going"):
        cluster.delete("Namespace", name)
        for kind in ("Role", "RoleBinding"):
            cluster.delete(kind, "netsteady-readiness", name)
    finalized = cluster.read("Namespace", "gone") | {"spec": {"finalizers": []}}
    checked(cluster.http.put(f"{cluster.path('Namespace', 'gone')}/finalize", json=finalized))

    notes = install(cluster, values, {"commonLabels": {"team": "net"}})
    assert re.findall(r"WARNING: the namespace (\w+)", notes) == ["gone", "going"]
    assert cluster.get("Role", "netsteady-readiness", "stays")
    assert frozen() == "why"
    install(cluster, enable("readiness"))
    output(helm("rollback", "netsteady", cluster=cluster))
    output(helm("uninstall", "netsteady", cluster=cluster))
    install(cluster, enable("readiness"))
    assert frozen() == "why"


def test_existing_secrets_as_the_docs_say(cluster, follow, kubelet, tmp_path):
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(REQUIRED | IN_THE_SANDBOX | enable("readiness")))
    follow(blocks("install.md", "Make the namespace")[0])
    follow(blocks("install.md", "Certificates")[0])
    made = secrets(cluster)
    follow(blocks("install.md", "Install the chart")[0])
    kubelet.run()
    assert secrets(cluster) == made
    assert_webhooks_answer(cluster)


def assert_webhooks_answer(cluster):
    def answer():
        spec = {"serviceRef": {"name": "web", "port": 80}}
        binding = manifest("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", "web", spec=spec)
        url = cluster.path("TargetGroupBinding", "", "default")
        return cluster.http.post(url, json=binding, params={"dryRun": "All"}).text

    assert "must provide either" in answer()


def test_replacing_the_ca_under_running_processes_loses_no_work(cluster, follow, kubelet, tmp_path):
    values = REQUIRED | IN_THE_SANDBOX | enable("ipam", "readiness")
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    install(cluster, values)
    cluster.apply(POOL)
    kubelet.run()
    old_ca, numbers = secrets(cluster)["netsteady-ca"]["tls.crt"], itertools.count()

    def assert_all_is_well():
        # Open connections would hide a handshake that no longer works.
        kubelet.kill("gateway")
        name = cluster.apply(manifest("v1", "Node", f"node-{next(numbers)}"))["metadata"]["name"]
        kubelet.resume("gateway")
        eventually(lambda: cluster.read("Node", name)["spec"]["podCIDR"], what=f"a CIDR for {name}")
        assert_webhooks_answer(cluster)

    for step in blocks("operate.md", "Replace the CA"):
        if upgrades := "helm upgrade" in step:
            # helm cannot merge its Service into a hook that has been given a URL.
            for kind in WEBHOOKS:
                cluster.delete(kind, "netsteady-readiness")
        follow(step)
        if upgrades:
            kubelet.point_webhooks_at_loopback()
        # Kubelets bring a Secret to each pod in their own time.
        for labels in (("ipam", "readiness"), ("gateway",)):
            for label in labels:
                kubelet.sync_secrets(label)
            assert_all_is_well()

    now = secrets(cluster)
    assert (
        {data["ca.crt"] for data in now.values()} == ca_bundles(cluster) == {now["netsteady-ca"]["tls.crt"]}
    )
    assert base64.b64decode(old_ca) not in base64.b64decode(now["netsteady-ca"]["ca.crt"])
    assert [len(kubelet[name].logs(msg="started")) for name in ("ipam", "readiness")] == [1, 1]


def test_a_dry_run_plans_under_its_read_only_roles(cluster, aws, kubelet):
    install(cluster, enable(dryRun=True))
    spec = {
        "serviceRef": {"name": "web", "port": 80},
        "targetType": "ip",
        "targetGroupARN": aws.elb.create_group("web").arn,
    }
    controller = {"controllerName": "application-networking.k8s.aws/gateway-api-controller"}
    cluster.apply(
        POOL,
        manifest("v1", "Node", "worker"),
        manifest("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", "web", spec=spec),
        manifest("gateway.networking.k8s.io/v1", "GatewayClass", "lattice", spec=controller),
        manifest(
            "spiderpool.spidernet.io/v2beta1", "SpiderCoordinator", "default", spec={"podCIDRType": "none"}
        ),
    )
    kubelet.run()
    settles(
        lambda: tuple(name for name in SERVICES if kubelet[name].metric("netsteady_pending_writes")), SERVICES
    )
    assert [write for write in kubelet.writes() if "netsteady-issuer patch" not in write] == []
