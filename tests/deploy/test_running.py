"""One installation of the whole chart, running under its own roles and certificates.

The tests share it, and none depends on another's having run.
"""

import base64
import json
import re
import shutil
import socket
import ssl

import pytest
from botocore.exceptions import ClientError

from netsteady_sandbox.api import Refused, manifest
from netsteady_sandbox.aws import Aws, throttled
from netsteady_sandbox.cluster import COMPONENTS, SERVICES, Cluster
from netsteady_sandbox.crds import KINDS
from netsteady_sandbox.demo.narrator import Narrator
from netsteady_sandbox.demo.stories import GATE, STORIES
from netsteady_sandbox.polling import eventually, settles
from netsteady_sandbox.product import Product
from tests.coordinator.objects import daemon_set
from tests.deploy.chart import CHART, NAMESPACE, ROOT, enable, install
from tests.deploy.kubelet import Kubelet
from tests.deploy.manual import blocks, shell
from tests.deploy.prometheus import Prometheus, grouping_labels, selectors
from tests.deploy.test_alerts import RULES

VALUES = {
    "onCall": {"subjects": [{"kind": "User", "name": "guest"}]},
    "readiness": {"extraArgs": ["--targetgroupbinding-requeue-duration=1s"]},
}


class Patient(Narrator):
    """Reads again when something in AWS vanishes between a story's listing it and describing it."""

    def expect(self, subject, read, expected):
        def read_or_error():
            try:
                return read()
            except ClientError as error:
                return error

        super().expect(subject, read_or_error, expected)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # The coordinator's story is about a cluster without Calico.
    kinds = [kind.name for kind in KINDS if kind.name != "IPPool"]
    with Cluster(tmp_path_factory.mktemp("deployed"), crds=kinds) as own:
        own.authorize()
        yield own
    shutil.rmtree(own.home / "etcd")


@pytest.fixture(scope="module")
def prometheus(cluster):
    process = Prometheus(cluster).start()
    yield process
    process.stop()


@pytest.fixture(scope="module")
def deployed(cluster, prometheus):
    """After the demo's four stories."""
    install(cluster, enable(), VALUES)
    with Aws() as aws, Kubelet(cluster, aws) as kubelet:
        kubelet.run()
        try:
            for story in STORIES:
                story.play(cluster, aws, Patient())
        finally:
            assert kubelet.forbidden() == []
        yield kubelet
        assert kubelet.forbidden() == []


def test_the_stories_are_played_by_the_service_accounts(cluster, deployed):
    writers = {line.split()[0] for line in cluster.writes() if "/token" not in line}
    assert writers == {
        f"system:serviceaccount:{NAMESPACE}:netsteady-{name}" for name in (*SERVICES, "issuer")
    }
    holders = {
        lease["spec"]["holderIdentity"].partition("_")[0] for lease in cluster.list("Lease", NAMESPACE)
    }
    assert holders == {f"netsteady-{name}" for name in SERVICES}
    assert deployed.forbidden() == []


def test_webhooks_have_certificates_for_the_names_of_their_services(deployed):
    assert len(deployed.webhook_hosts) == 2
    for host, (port, bundle) in deployed.webhook_hosts.items():
        context = ssl.create_default_context(cadata=base64.b64decode(bundle).decode())
        with (
            socket.create_connection(("127.0.0.1", port)) as raw,
            context.wrap_socket(raw, server_hostname=host) as tls,
        ):
            assert ("DNS", host) in tls.getpeercert()["subjectAltName"]


def test_webhooks_are_called_for_what_they_select(cluster, deployed):
    def gates(**labels):
        pod = manifest(
            "v1",
            "Pod",
            "new",
            metadata={"labels": labels},
            spec={"containers": [{"name": "a", "image": "a"}]},
        )
        reply = cluster.http.post(cluster.path("Pod", "", "default"), json=pod, params={"dryRun": "All"})
        return [gate["conditionType"] for gate in reply.json()["spec"].get("readinessGates", ())]

    def label(value):
        script = blocks("install.md", "Readiness gates")[0].replace("shop", "default")
        shell(script.replace("=enabled", f"={value}"), cluster.home, cluster.kubeconfig())

    label("disabled")
    settles(lambda: gates(app="web") + gates(app="menu"), [])
    label("enabled")
    settles(lambda: gates(app="web"), [GATE])
    settles(lambda: gates(app="menu"), ["application-networking.k8s.aws/pod-readiness-gate"])
    assert gates(app="web", **{"app.kubernetes.io/name": "netsteady"}) == []

    assert cluster.read("TargetGroupBinding", "web")["spec"]["vpcID"] == deployed.aws.elb.vpc
    with pytest.raises(Refused, match="immutable"):
        cluster.patch("TargetGroupBinding", "web", {"spec": {"targetType": "instance"}})


def test_coordinator_may_confirm_which_cni_runs_before_it_drops_a_range(cluster, deployed):
    def serves(cidr):
        cluster.patch("ConfigMap", "cilium-config", {"data": {"cluster-pool-ipv4-cidr": cidr}}, "kube-system")
        settles(lambda: cluster.read("SpiderCoordinator", "default")["status"]["overlayPodCIDR"], [cidr])

    def lists_daemon_sets_for_a_change():
        serves("10.245.0.0/16")
        serves("10.244.0.0/16")
        return any(
            "netsteady-coordinator" in line for line in cluster.requests("list") if "daemonsets" in line
        )

    cluster.apply(daemon_set("cilium", status={"desiredNumberScheduled": 1}))
    cluster.patch("SpiderCoordinator", "default", {"spec": {"podCIDRType": "auto"}})
    # The DaemonSet may reach its cache after the first change.
    eventually(lists_daemon_sets_for_a_change)
    assert deployed.forbidden() == []


def on_loopback(script, product):
    """The docs' default ports, as this run's."""
    return re.sub(r"127\.0\.0\.1:94(\d)0", lambda port: product[COMPONENTS[int(port[1])]].address, script)


def test_the_api_page_works_for_on_call_with_tls(cluster, deployed, tmp_path):
    _forward, prepare = blocks("api.md", "With TLS")
    shell(prepare, tmp_path, cluster.kubeconfig("guest"))
    call, page = prepare.splitlines()[-1], (ROOT / "docs/api.md").read_text()
    lines = re.findall(r"^call .*", page, re.MULTILINE)
    for line in lines:
        assert shell(on_loopback(f"{call}\n{line}", deployed), tmp_path, cluster.kubeconfig("guest"))

    protos = (ROOT / "protos/netsteady/v1").glob("*.proto")
    methods = {method for proto in protos for method in re.findall(r"rpc (\w+)", proto.read_text())}
    assert methods - {line.rpartition("/")[2] for line in lines} == {"Feed"}

    feed = f"{call}\n! call -d '{{}}' 127.0.0.1:9440 netsteady.v1.FeedService/Feed 2>&1"
    assert "PermissionDenied" in shell(on_loopback(feed, deployed), tmp_path, cluster.kubeconfig("guest"))


def test_the_api_page_works_without_tls(cluster, deployed, tmp_path):
    start, ask = blocks("api.md", "Without TLS")
    with Product(cluster, deployed.aws) as plain:
        # The page's processes, on free ports, with a user that is no component's.
        for line in start.splitlines():
            _, name, *flags = line.removesuffix(" &").split()
            kept = (flag for flag in flags if "127.0.0.1" not in flag)
            plain.add(name, *kept, *plain.routes(), f"--kubeconfig={cluster.kubeconfig('peer')}")
        plain.resume()
        assert "10.128.0.0/24" in shell(on_loopback(ask, plain), tmp_path, cluster.kubeconfig("guest"))


def test_on_call_can_do_nothing_more(cluster, deployed):
    def status(method, kind, name=""):
        headers = {"Authorization": f"Bearer {cluster.tokens['guest']}"}
        return cluster.http.request(method, cluster.path(kind, name, NAMESPACE), headers=headers).status_code

    assert status("GET", "Pod") == status("GET", "Lease", "netsteady-readiness") == 200
    assert {status("GET", "Secret", name) for name in ("", "netsteady-gateway", "netsteady-ca")} == {403}
    assert status("DELETE", "Pod", "netsteady-ipam") == 403
    assert status("GET", "ConfigMap") == status("DELETE", "ConfigMap", "netsteady-ipam-control") == 403


@pytest.fixture(scope="module")
def scraped(cluster, deployed, prometheus):
    """Once every pod is scraped, and AWS has throttled a call, which has no series until then."""
    settles(
        lambda: sorted(series["component"] for series in prometheus.query("netsteady_build_info")),
        sorted(COMPONENTS),
        60,
    )

    def throttle_once(call, proceed):
        deployed.aws.intercept = lambda call, proceed: proceed()
        raise throttled(call)

    deployed.aws.intercept = throttle_once
    cluster.patch("EndpointSlice", "web", {"ports": [{"name": "http", "port": 8081}]})
    return prometheus


@pytest.fixture
def frozen(cluster, scraped):
    """On-call has frozen ipam, and a node waits for it."""

    def freeze(note):
        command = "freeze" if note else "unfreeze"
        shell(f"netsteady {command} ipam -n {NAMESPACE}", cluster.home, cluster.kubeconfig("guest"))
        eventually(
            lambda: bool(scraped.query("netsteady_frozen == 1")) == bool(note), what="the freeze scraped"
        )

    freeze("by a test")
    cluster.apply(manifest("v1", "Node", "gpu-9", metadata={"labels": {"gpu": "yes"}}))
    yield
    cluster.delete("Node", "gpu-9")
    freeze("")


def test_every_panel_has_data(scraped, frozen):
    panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    targets = [target for panel in panels for target in panel.get("targets", ())]
    assert targets
    for target in targets:
        query = target["expr"].replace("$component", ".+").replace("$__rate_interval", "1m")
        query = query.removesuffix(" > 0")  # which only keeps idle series out of a legend
        assert_names_real_series(scraped, query)
        found = eventually(lambda query=query: scraped.query(query), what=query)
        legend = set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))
        eventually(
            lambda legend=legend, query=query: legend <= set().union(*scraped.query(query)),
            what=f"{legend} in {found}",
        )


def test_every_alert_names_real_series_and_only_what_is_wrong_is_raised(scraped, frozen):
    for rule in RULES.values():
        assert_names_real_series(scraped, rule["expr"])
    (group,) = scraped.get("rules")["groups"]
    assert {rule["name"]: rule["health"] for rule in group["rules"]} == dict.fromkeys(RULES, "ok")

    def raised():
        alerts = {
            alert["labels"]["alertname"]: alert["annotations"]["summary"]
            for alert in scraped.get("alerts")["alerts"]
        }
        # The throttled call is a large share of the few that were made, and its target never turns healthy.
        for incidental in (
            "NetsteadyAWSThrottling",
            "NetsteadyProblem",
            "NetsteadyWritesNotSettling",
            "NetsteadyHandoverWaiting",
            "NetsteadyNodeWaiting",
        ):
            alerts.pop(incidental, None)
        return alerts

    expected = {
        "NetsteadyFrozen": "ipam is frozen by ConfigMap netsteady-ipam-control and makes no writes.",
        "NetsteadyInvalidBackend": "HTTPRoute default/shop has an invalid backendRef, so requests may fail.",
    }
    settles(raised, expected)


def assert_names_real_series(prometheus, query):
    named = selectors(query)
    assert named, query
    for metric in named:
        eventually(lambda metric=metric: prometheus.query(metric), what=metric)
    eventually(
        lambda: (
            grouping_labels(query) <= set().union(*(s for metric in named for s in prometheus.query(metric)))
        ),
        what=f"labels of {query}",
    )


def test_only_problems_name_a_pod_or_a_node(scraped):
    eventually(lambda: scraped.query("node_ipam_controller_multicidrset_usage_cidrs > 0"))
    values = {
        text
        for series in scraped.query('{job="netsteady", __name__!="netsteady_problems"}')
        for text in series.values()
    }
    assert not [text for text in values if re.search(r"web-0|gpu-\d|worker$|10\.0\.\d\.\d", text)]
