"""What the chart renders, with no cluster."""

import base64
import importlib
import itertools
import json
import tomllib

import pytest
import yaml

from netsteady.base.flags import parse_settings
from netsteady_sandbox.api import documents
from netsteady_sandbox.certificates import Authority
from netsteady_sandbox.cluster import COMPONENTS, SERVICES
from tests.deploy.chart import (
    CHART,
    NAMESPACE,
    REQUIRED,
    ROOT,
    WEBHOOKS,
    by_component,
    component_of,
    deployments,
    enable,
    helm,
    of_kind,
    output,
    pod_specs,
    render,
    template,
)
from tests.deploy.permissions import granted

CA_BUNDLE = base64.b64encode(Authority().pem).decode()
SUBSETS = [subset for size in (1, 2, 3, 4) for subset in itertools.combinations(SERVICES, size)]


def settings_of(service, *values):
    """The rendered arguments, as the service's own parser reads them."""
    _, *flags = pod_specs(render(enable(service), *values))[service]["containers"][0]["args"]
    return parse_settings(importlib.import_module(f"netsteady_{service}.settings").Settings, flags, {})


def test_helm_finds_no_fault():
    assert "0 chart(s) failed" in output(helm("lint", "--strict", CHART, values=[REQUIRED, enable()]))


def test_the_chart_has_the_version_of_the_package():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert (chart["version"], chart["appVersion"]) == (version, version)


@pytest.mark.parametrize("services", SUBSETS, ids="+".join)
def test_any_subset_brings_only_its_own(services):
    objects = render(enable(*services))
    for kind in ("Deployment", "ServiceAccount", "PodDisruptionBudget", "ClusterRoleBinding"):
        assert by_component(objects, kind).keys() - {"issuer"} == {"gateway", *services}
    assert set(map(component_of, objects)) == {"gateway", "oncall", "issuer", *services}
    watched = {grant.resource for grant in granted(objects) if grant.component == "gateway"}
    mainstays = zip(SERVICES, ("targetgroupbindings", "httproutes", "ippools", "clustercidrs"), strict=True)
    assert tuple(service for service, resource in mainstays if resource in watched) == services


def test_the_gateway_only_watches_and_nobody_reads_secrets():
    objects = render(enable())
    assert {grant.verb for grant in granted(objects) if grant.component == "gateway"} == {"list", "watch"}
    assert not [grant for grant in granted(objects) if grant.resource == "secrets" or "*" in grant]
    rules = [rule for role in of_kind(objects, "Role", "ClusterRole") for rule in role["rules"]]
    assert all(rule["resourceNames"] for rule in rules if "configmaps" in rule["resources"])


@pytest.mark.parametrize("service", SERVICES)
def test_a_dry_run_can_write_nothing_and_has_no_webhook(service):
    dry = {service: {"dryRun": True}}
    objects = render(enable(), dry)
    writers = {grant.component for grant in granted(objects) if grant.verb not in ("get", "list", "watch")}
    assert writers == set(SERVICES) - {service}
    assert set(map(component_of, of_kind(objects, "Service", *WEBHOOKS))) == {"readiness", "lattice"} - {
        service
    }
    assert settings_of(service, dry).dry_run


def test_values_reach_the_services():
    aws = {"aws": {"region": "eu-west-1", "vpcId": "vpc-0a1b", "accountId": "012345678901"}}
    own = {"watchNamespace": "shop", "upstreamLease": "", "endpointSlices": False, "logLevel": "debug"}
    readiness = settings_of("readiness", aws, {"readiness": own | {"extraArgs": ["--sync-period=1h"]}})
    assert (readiness.region, readiness.vpc_id, readiness.namespace) == ("eu-west-1", "vpc-0a1b", "shop")
    assert (readiness.ignore_upstream, readiness.use_slices) == (True, False)
    assert (readiness.log_level, readiness.sync_period) == ("debug", 3600)

    lattice = settings_of("lattice", aws, {"lattice": {"defaultServiceNetwork": "town"}})
    assert (lattice.account, lattice.cluster_name, lattice.default_network) == (
        "012345678901",
        "sandbox",
        "town",
    )

    coordinator = settings_of("coordinator", {"coordinator": {"name": "1e3", "ciliumConfigMap": "cni/no"}})
    assert (coordinator.name, str(coordinator.cilium_config_map)) == ("1e3", "ConfigMap/cni/no")

    ranges = ["10.96.0.0/12", "fd00:96::/108"]
    ipam = settings_of("ipam", {"apiserver": "https://127.0.0.1:6443", "ipam": {"serviceCIDRs": ranges}})
    assert (list(map(str, ipam.service_ranges)), ipam.apiserver) == (ranges, "https://127.0.0.1:6443")


def test_a_safeguard_gets_a_flag_only_when_its_value_is_set_and_zero_counts():
    def flags(**values):
        return set(pod_specs(render(enable("readiness", **values)))["readiness"]["containers"][0]["args"])

    added = flags(brakeHold=0, handoverTimeout="1m30s", drainDelay="15s", besideUpstream=True) - flags()
    assert added == {
        "--brake-hold=0",
        "--handover-timeout=1m30s",
        "--drain-delay=15s",
        "--beside-upstream=true",
    }


def test_a_drain_delay_is_refused_where_pods_cannot_have_a_sleep_hook():
    values = [REQUIRED, enable("lattice", drainDelay="15s")]
    assert output(helm("template", "netsteady", CHART, "--kube-version=1.30.0-eks-1", values=values))
    assert (
        "needs the preStop sleep"
        in helm("template", "n", CHART, "--kube-version=1.29.4", values=values).stderr
    )


@pytest.mark.parametrize("service", SERVICES)
def test_the_chart_and_the_service_agree_on_the_lease_and_ports(service):
    rendered = settings_of(service)
    for name in ("lease_name", "listen", "metrics_listen"):
        assert getattr(rendered, name) == getattr(type(rendered), name)


def test_a_lease_is_granted_only_where_it_is_kept():
    roles = of_kind(render(enable("ipam", leaseNamespace="old")), "Role", "ClusterRole")
    found = [
        (role["metadata"].get("namespace"), rule["verbs"], rule.get("resourceNames"))
        for role in roles
        for rule in role["rules"]
        if component_of(role) == "ipam" and rule["resources"] == ["leases"]
    ]
    assert found == [("old", ["create"], None), ("old", ["get", "update"], ["node-ipam-controller"])]


def test_readiness_may_touch_config_maps_only_where_it_is_told():
    roles = of_kind(render(enable("readiness", multiClusterNamespaces=["shop"])), "Role", "ClusterRole")
    allowed = [role for role in roles if any(grant.resource == "configmaps" for grant in granted([role]))]
    assert [role["metadata"].get("namespace") for role in allowed if component_of(role) == "readiness"] == [
        "shop"
    ]


def test_a_watched_namespace_narrows_the_roles_and_the_webhooks():
    objects = render(enable("readiness", watchNamespace="shop"))
    everywhere = {grant.resource for grant in granted(of_kind(objects, "ClusterRole"))}
    assert everywhere == {"nodes", "namespaces", "customresourcedefinitions"}
    hooks = [hook for configuration in of_kind(objects, *WEBHOOKS) for hook in configuration["webhooks"]]
    selected = [hook["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"] for hook in hooks]
    assert selected == ["shop"] * 5


def test_beside_upstream_only_the_pod_webhook_is_installed():
    objects = render(enable("readiness", besideUpstream=True))
    hooks = [
        hook["name"] for configuration in of_kind(objects, *WEBHOOKS) for hook in configuration["webhooks"]
    ]
    assert hooks == [f"{prefix}mpod.elbv2.k8s.aws" for prefix in ("", "unlabelled.", "system.")]
    assert "kube-system" not in {role["metadata"]["namespace"] for role in of_kind(objects, "Role")}


@pytest.mark.parametrize("service", ["readiness", "lattice"])
def test_a_pod_meets_one_webhook_which_refuses_it_only_where_gates_were_asked_for(service):
    def met(configuration, namespace, label):
        def matches(key, operator, values):
            value = namespace if key == "kubernetes.io/metadata.name" else label
            return (value in values) == (operator == "In")

        return [
            (hook["failurePolicy"], hook["timeoutSeconds"], hook["reinvocationPolicy"])
            for hook in configuration["webhooks"]
            if hook["rules"][0]["resources"] == ["pods"]
            and all(matches(**term) for term in hook["namespaceSelector"]["matchExpressions"])
        ]

    (default,) = of_kind(render(enable(service)), WEBHOOKS[0])
    fails_open = [("Ignore", 3, "IfNeeded")]
    assert met(default, "shop", "enabled") == [("Fail", 10, "IfNeeded")]
    assert met(default, "shop", None) == met(default, "shop", "other") == fails_open
    assert met(default, "kube-system", "enabled") == met(default, NAMESPACE, "enabled") == fails_open
    assert met(default, "shop", "disabled") == []
    assert met(default, "kube-system", None) == met(default, NAMESPACE, None) == []

    (lenient,) = of_kind(render(enable(service, webhooks={"podFailurePolicy": "Ignore"})), WEBHOOKS[0])
    assert met(lenient, "shop", "enabled") == [("Ignore", 10, "IfNeeded")]


def test_ipam_takes_the_gateway_and_the_issuer_to_where_there_is_no_pod_network():
    objects = render(enable())
    for name, deployment in by_component(objects, "Deployment").items():
        pod, early = deployment["spec"]["template"]["spec"], name in ("gateway", "ipam", "issuer")
        tolerated = {toleration["key"] for toleration in pod.get("tolerations", ())}
        assert pod.get("hostNetwork", False) == early
        assert (pod.get("dnsPolicy") == "Default") == early
        assert ("node.kubernetes.io/not-ready" in tolerated) == early
    for name, deployment in deployments(objects).items():
        surge = deployment["spec"]["strategy"]["rollingUpdate"]["maxSurge"]
        assert surge == (0 if name in ("gateway", "ipam") else 1)
    assert not any("hostNetwork" in pod for pod in pod_specs(render(enable(hostNetwork=False))).values())


def test_a_components_own_value_replaces_the_default_even_with_nothing():
    role = {"eks.amazonaws.com/role-arn": "arn:aws:iam::123456789012:role/lattice"}
    own = {"replicas": 0, "priorityClassName": "", "resources": {}, "serviceAccountAnnotations": role}
    objects = render(enable("lattice", **own), {"defaults": {"replicas": 3}})
    gateway, lattice = (by_component(objects, "Deployment")[name]["spec"] for name in ("gateway", "lattice"))
    assert (gateway["replicas"], lattice["replicas"]) == (3, 0)
    assert {name: "priorityClassName" in pod for name, pod in pod_specs(objects).items()} == {
        "gateway": True,
        "lattice": False,
    }
    assert "resources" not in lattice["template"]["spec"]["containers"][0]
    accounts = by_component(objects, "ServiceAccount")
    assert [accounts[name]["metadata"].get("annotations") for name in ("gateway", "lattice")] == [None, role]


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ({"tag": "1.0"}, "netsteady:1.0"),
        ({"tag": "1.0", "digest": f"sha256:{'0' * 64}"}, "netsteady@sha256:"),
    ],
)
def test_image(image, expected):
    pod = pod_specs(render(enable("ipam"), {"image": image}))["ipam"]
    assert pod["containers"][0]["image"].startswith(expected)


def test_network_policies_let_in_the_gateway_wherever_it_is():
    def sources(*values):
        policies = by_component(render(enable("readiness"), *values), "NetworkPolicy")
        return {
            (name, rule["ports"][0]["port"]): rule.get("from", "anyone")
            for name, policy in policies.items()
            for rule in policy["spec"]["ingress"]
        }

    gateway = by_component(render(enable("readiness")), "Deployment")["gateway"]["spec"]["selector"]
    others = {("readiness", 9411): "anyone", ("readiness", 9443): "anyone"}
    assert sources() == others | {
        ("gateway", 9401): "anyone",
        ("readiness", 9410): [{"podSelector": gateway}],
    }
    assert sources(enable("ipam")) == others | {("readiness", 9410): "anyone"}
    nodes = [{"ipBlock": {"cidr": "10.0.0.0/16"}}]
    assert sources(enable("ipam"), {"networkPolicy": {"grpcFrom": nodes}})["readiness", 9410] == nodes
    assert sources({"networkPolicy": {"enabled": False}}) == {}


@pytest.mark.parametrize(
    "tls", [{"source": "chart"}, {"source": "certManager"}, {"source": "existing", "caBundle": CA_BUNDLE}]
)
def test_the_chart_gives_the_same_bytes_twice_and_nothing_that_an_apply_must_not_replace(tls):
    first, second = (output(template(enable(), {"tls": tls})) for _ in range(2))
    assert first == second
    assert of_kind(documents(first), "Secret", "ConfigMap", "Job") == []
    assert ("caBundle" in first) == (tls["source"] == "existing")
    assert ("netsteady-issuer" in first) == (tls["source"] == "chart")


def test_the_issuer_goes_where_the_gateway_may_but_need_not_avoid_its_pods():
    nodes = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}}
    gateway = {"affinity": nodes | {"podAntiAffinity": {}}, "nodeSelector": {"pool": "system"}}
    objects = render(enable("ipam"), {"gateway": gateway, "apiserver": "https://127.0.0.1:6443"})
    pod = by_component(objects, "Deployment")["issuer"]["spec"]["template"]["spec"]
    assert (pod["affinity"], pod["nodeSelector"]) == (nodes, {"pool": "system"})
    assert "--apiserver=https://127.0.0.1:6443" in pod["containers"][0]["args"]
    assert "issuer" not in by_component(objects, "ClusterRole")


def test_cert_manager_is_asked_for_every_certificate_that_is_mounted_or_trusted():
    objects = render(enable(), {"tls": {"source": "certManager"}})
    certificates = {
        certificate["metadata"]["name"]: certificate["spec"]
        for certificate in of_kind(objects, "Certificate")
    }
    issuers = {issuer["metadata"]["name"] for issuer in of_kind(objects, "Issuer")}
    assert {certificate["issuerRef"]["name"] for certificate in certificates.values()} == issuers
    assert {certificate["secretName"] for certificate in certificates.values()} == {
        f"netsteady-{name}" for name in (*COMPONENTS, "oncall", "ca")
    }
    for configuration in of_kind(objects, *WEBHOOKS):
        source = configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
        client = configuration["webhooks"][0]["clientConfig"]
        names = certificates[source.removeprefix(f"{NAMESPACE}/")]["dnsNames"]
        assert "{name}.{namespace}.svc".format(**client["service"]) in names
        assert "caBundle" not in client


def test_an_issuer_of_the_users_replaces_the_charts():
    issuer = {"name": "vault", "kind": "ClusterIssuer"}
    objects = render(enable("ipam"), {"tls": {"source": "certManager", "issuerRef": issuer}})
    assert [obj["spec"]["issuerRef"] for obj in of_kind(objects, "Certificate", "Issuer")] == [issuer] * 3


def test_two_releases_share_no_name_outside_their_namespaces():
    def outside(release):
        objects = render(enable(), release=release)
        beyond = (obj for obj in objects if obj["metadata"].get("namespace") != NAMESPACE)
        return {(obj["kind"], obj["metadata"]["name"]) for obj in beyond}

    assert outside("netsteady").isdisjoint(outside("shadow"))


def test_monitoring_objects_carry_the_files_unchanged():
    wanted = {"enabled": True, "labels": {"release": "prometheus"}}
    objects = render(
        enable(), {"monitoring": dict.fromkeys(("podMonitor", "prometheusRule", "dashboard"), wanted)}
    )
    (monitor,), (rule,) = of_kind(objects, "PodMonitor"), of_kind(objects, "PrometheusRule")
    dashboard = by_component(objects, "ConfigMap")["dashboard"]
    assert rule["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    assert json.loads(dashboard["data"]["netsteady.json"]) == json.loads(
        (CHART / "files/dashboard.json").read_text()
    )
    assert {obj["metadata"]["labels"]["release"] for obj in (monitor, rule, dashboard)} == {"prometheus"}
    for deployment in deployments(objects).values():
        pod = deployment["spec"]["template"]
        ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
        assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        scraped = ports[monitor["spec"]["podMetricsEndpoints"][0]["port"]]
        assert pod["metadata"]["annotations"]["prometheus.io/port"] == str(scraped)


KEY_TOO = base64.b64encode(b"-----BEGIN CERTIFICATE-----\n-----BEGIN EC PRIVATE KEY-----").decode()
BAD_VALUES = [
    ({"image": {"repository": ""}}, "image.repository"),
    ({"image": {"repository": "netsteady:1.0"}}, "image.repository"),
    ({"image": {"tag": 1.0}}, "image.tag"),
    ({name: {"enabled": False} for name in SERVICES}, "ipam.enabled"),
    ({"clusterName": ""}, "clusterName"),
    ({"ipam": {"dryrun": True}}, "dryrun"),
    ({"ipam": {"dryRun": "false"}}, "ipam.dryRun"),
    ({"ipam": {"dryRun": None}}, "dryRun"),
    ({"ipma": {"enabled": True}}, "ipma"),
    ({"defaults": {"replica": 1}}, "replica"),
    ({"lattice": {"replicas": -1}}, "lattice.replicas"),
    ({"lattice": {"resources": {"limits": {"memory": "1GB"}}}}, "lattice.resources.limits.memory"),
    ({"aws": {"accountId": 123456789012}}, "aws.accountId"),
    ({"apiserver": "127.0.0.1:6443"}, "apiserver"),
    ({"ipam": {"serviceCIDRs": ["10.96.0.0"]}}, "ipam.serviceCIDRs"),
    ({"ipam": {"ports": {"grpc": 9400}}}, "gateway.ports.grpc and ipam.ports.grpc"),
    ({"lattice": {"ports": {"webhook": 9421}}}, "lattice.ports.metrics and lattice.ports.webhook"),
    ({"ipam": {"extraArgs": ["--dry-run"]}}, "ipam.extraArgs cannot hold --dry-run"),
    ({"ipam": {"extraArgs": ["--log-level", "debug"]}}, "ipam.extraArgs"),
    ({"gateway": {"podLabels": {"netsteady.io/service": "ipam"}}}, "gateway.podLabels"),
    ({"ipam": {"podLabels": {"app.kubernetes.io/name": "x"}}}, "ipam.podLabels"),
    ({"coordinator": {"ciliumConfigMap": "cilium-config"}}, "coordinator.ciliumConfigMap"),
    ({"readiness": {"multiClusterNamespaces": [""]}}, "readiness.multiClusterNamespaces"),
    ({"commonLabels": {"app.kubernetes.io/name": "x"}}, "commonLabels"),
    ({"ipam": {"serviceAccount": {"name": "netsteady-gateway"}}}, "gateway.serviceAccount and ipam"),
    ({"ipam": {"serviceAccount": {"create": False}, "serviceAccountAnnotations": {"a": "b"}}}, "no effect"),
    ({"readiness": {"besideUpstream": True, "watchNamespace": "shop"}}, "readiness.besideUpstream"),
    ({"readiness": {"drainDelay": 15}}, "readiness.drainDelay is 15, but must be a duration with a unit"),
    ({"lattice": {"handoverTimeout": "5 minutes"}}, "lattice.handoverTimeout"),
    ({"ipam": {"drainDelay": "15s"}}, "drainDelay"),
    ({"ipam": {"extraArgs": ["--control-namespace=other"]}}, "cannot hold --control-namespace"),
    ({"monitoring": {"prometheusRule": {"alertLabels": {"my-team": "a"}}}}, "my-team"),
    ({"tls": {"source": "none"}}, "tls.source"),
    ({"tls": {"source": "existing"}}, "tls.caBundle is required"),
    ({"tls": {"source": "existing", "caBundle": Authority().pem.decode()}}, "tls.caBundle must be"),
    ({"tls": {"source": "existing", "caBundle": KEY_TOO}}, "tls.caBundle must be"),
    ({"tls": {"caBundle": CA_BUNDLE}}, "tls.caBundle is only"),
    ({"tls": {"issuerRef": {"name": "vault"}}}, "tls.issuerRef"),
    ({"onCall": {"subjects": [{"kind": "ServiceAccount", "name": "bot"}]}}, "onCall.subjects"),
]


@pytest.mark.parametrize(("values", "named"), BAD_VALUES, ids=[named for _, named in BAD_VALUES])
def test_a_bad_value_is_named(values, named):
    result = template(enable(), values)
    assert result.returncode
    assert named in result.stderr.replace("/", ".")  # the schema's errors give a JSON pointer
