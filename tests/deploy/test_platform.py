"""The values with which a platform team fits the chart to its own conventions."""

import shutil
from pathlib import Path

import pytest
import yaml

from netsteady_sandbox.api import documents
from netsteady_sandbox.cluster import COMPONENTS
from tests.deploy.chart import (
    CHART,
    REQUIRED,
    by_component,
    deployments,
    enable,
    helm,
    of_kind,
    output,
    pod_specs,
    render,
)

EVERYTHING = {
    "tls": {"source": "certManager"},
    "onCall": {"subjects": [{"kind": "Group", "name": "sre"}]},
    "monitoring": {name: {"enabled": True} for name in ("podMonitor", "prometheusRule", "dashboard")},
}


def test_the_values_of_the_first_release_mean_what_the_defaults_mean(tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(Path(__file__).with_name("values-0.1.0.yaml"), chart / "values.yaml")
    reused = output(helm("template", "netsteady", chart, values=[REQUIRED, enable(), EVERYTHING]))
    # Helm hands the chart an old default as if the user had set it.
    old_default = {"readiness": {"webhooks": {"podFailurePolicy": "Ignore"}}}
    assert documents(reused) == render(enable(), EVERYTHING, old_default)


def test_common_labels_are_on_everything_and_in_no_selector():
    options = {"onCall": {"readCluster": True}, "networkPolicy": {"cilium": True}}
    overrides = {"ipam": {"podLabels": {"team": "nodes"}}, "commonLabels": {"team": "net", "tier": "1"}}
    for source in ("chart", "certManager"):
        objects = render(enable(), EVERYTHING, options, overrides, {"tls": {"source": source}})
        assert {
            (obj["metadata"]["labels"]["team"], obj["metadata"]["labels"]["tier"]) for obj in objects
        } == {("net", "1")}
    for name, deployment in by_component(objects, "Deployment").items():
        spec = deployment["spec"]
        assert spec["template"]["metadata"]["labels"]["team"] == ("nodes" if name == "ipam" else "net")
        # As released: a Deployment's selector is immutable.
        assert spec["selector"]["matchLabels"] == {
            "app.kubernetes.io/name": "netsteady",
            "app.kubernetes.io/instance": "netsteady",
            "app.kubernetes.io/component": name,
        }


def test_as_a_subchart(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts/netsteady")
    dependency = {"name": "netsteady", "version": "*", "condition": "netsteady.enabled"}
    parent = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(yaml.safe_dump(parent))

    def rendered(**values):
        return documents(output(helm("template", "platform", tmp_path, values=[values])))

    assert rendered(netsteady={"enabled": False}) == []
    shared = {"imageRegistry": "mirror.test", "imagePullSecrets": ["a", {"name": "b"}], "other": 1}
    own = REQUIRED | enable() | {"enabled": True, "image": {"repository": "net/steady", "pullSecrets": ["a"]}}
    pods = pod_specs(rendered(netsteady=own, **{"global": shared}))
    assert pods.keys() == set(COMPONENTS)
    assert pods["ipam"]["containers"][0]["image"].startswith("mirror.test/net/steady:")
    assert pods["ipam"]["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]


@pytest.mark.parametrize("source", ["chart", "certManager"])
def test_disabled_it_renders_nothing_and_requires_nothing(source):
    off = {"enabled": False, "image": {"repository": ""}, "tls": {"source": source}}
    assert render(enable(), EVERYTHING, off) == []


@pytest.mark.parametrize("repository", ["old.test/net/steady", "old:5000/net/steady", "localhost/net/steady"])
def test_a_global_registry_replaces_the_repositorys(repository):
    values = {
        "global": {"imageRegistry": "mirror.test/cache/"},
        "image": {"repository": repository, "tag": "1"},
    }
    (container,) = pod_specs(render(enable("ipam"), values))["ipam"]["containers"]
    assert container["image"] == "mirror.test/cache/net/steady:1"


def test_an_existing_service_account_is_bound_and_not_created():
    accounts = {
        "readiness": {"serviceAccount": {"create": False, "name": "irsa"}},
        "lattice": {"serviceAccount": {"name": "renamed"}},
    }
    objects = render(enable("readiness", "lattice"), accounts)
    expected = {"gateway": "netsteady-gateway", "readiness": "irsa", "lattice": "renamed"}
    assert {name: pod["serviceAccountName"] for name, pod in pod_specs(objects).items()} == expected
    for kind in ("RoleBinding", "ClusterRoleBinding"):
        assert {
            name: binding["subjects"][0]["name"] for name, binding in by_component(objects, kind).items()
        } == expected | {"issuer": "netsteady-issuer"}
    created = {account["metadata"]["name"] for account in of_kind(objects, "ServiceAccount")}
    assert created == {"netsteady-gateway", "netsteady-issuer", "renamed"}


def test_a_spread_constraint_gets_the_components_selector_unless_it_has_one():
    zones = {"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    selective = zones | {"topologyKey": "rack", "labelSelector": {"matchLabels": {"a": "b"}}}
    objects = render(enable("ipam"), {"defaults": {"topologySpreadConstraints": [zones, selective]}})
    for deployment in deployments(objects).values():
        own = {"labelSelector": deployment["spec"]["selector"], "matchLabelKeys": ["pod-template-hash"]}
        assert deployment["spec"]["template"]["spec"]["topologySpreadConstraints"] == [zones | own, selective]


def test_security_contexts_can_be_replaced_and_the_certificate_stays_readable():
    assigned = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    pods = pod_specs(render(enable("ipam", podSecurityContext=assigned, securityContext={"runAsUser": 7})))
    assert pods["ipam"]["securityContext"] == assigned
    assert pods["ipam"]["containers"][0]["securityContext"] == {"runAsUser": 7}
    assert pods["gateway"]["securityContext"]["fsGroup"] == 65532
    modes = {name: pod["volumes"][0]["secret"]["defaultMode"] for name, pod in pods.items()}
    assert modes == {"gateway": 0o440, "ipam": 0o444}


def test_alerts_get_the_teams_labels_and_links():
    options = {"enabled": True, "alertLabels": {"team": "net"}, "runbookURL": "https://wiki.test/operate"}
    (rule,) = of_kind(render(enable("ipam"), {"monitoring": {"prometheusRule": options}}), "PrometheusRule")
    alerts = rule["spec"]["groups"][0]["rules"]
    assert {tuple(sorted(alert["labels"])) for alert in alerts} == {("severity", "team")}
    for alert in alerts:
        assert alert["annotations"]["runbook_url"] == f"https://wiki.test/operate#{alert['alert'].lower()}"


def test_on_cilium_the_api_server_and_the_host_network_are_let_in_by_identity():
    def allowed(*values, words=("--api-versions=cilium.io/v2/CiliumNetworkPolicy",)):
        text = output(
            helm("template", "netsteady", CHART, *words, values=[REQUIRED, enable("readiness"), *values])
        )
        return {
            (name, port["port"]): rule["fromEntities"]
            for name, policy in by_component(documents(text), "CiliumNetworkPolicy").items()
            for rule in policy["spec"]["ingress"]
            for port in rule["toPorts"][0]["ports"]
        }

    nodes = ["host", "remote-node"]
    always = {("readiness", "9411"): nodes, ("readiness", "9443"): ["kube-apiserver", *nodes]}
    assert allowed() == always | {("gateway", "9401"): nodes}
    assert allowed(enable("ipam")) == always | {("readiness", "9410"): nodes}
    assert allowed({"networkPolicy": {"cilium": True}}, words=()) == allowed()
    assert allowed(words=()) == allowed({"networkPolicy": {"cilium": False}}) == {}
    assert allowed({"networkPolicy": {"enabled": False}}) == {}
