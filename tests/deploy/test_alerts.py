"""The alert rules, against made-up series with promtool. test_running.py checks that real ones exist."""

import json
import re
import subprocess
from typing import NamedTuple

import pytest
import yaml

from netsteady_sandbox.programs import program
from tests.deploy.chart import CHART, ROOT

RULE_FILE = CHART / "files/alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(RULE_FILE.read_text())["groups"][0]["rules"]}
MINUTES = 180


class Case(NamedTuple):
    """Series are `"name labels": values`, of replica a unless they say otherwise; a number is constant."""

    component: str
    firing: dict
    labels: dict
    summary: str
    quiet: list  # each a change to `firing` after which nothing at all may fire
    minute: int = 45


DRY_RUN = {"netsteady_dry_run": 1}
HEALTHY_AGAIN = "1x39 0x140"


def problem(component, reason, key, summary, namespace="exported_namespace", in_a_dry_run=False):
    """A listed problem fires, and stops once it is no longer listed."""
    kind, *scope, name = key.split("/")
    labels = {"kind": kind, "name": name, "reason": reason} | dict(zip([namespace], scope, strict=False))
    series = " ".join(["netsteady_problems", *(f"{label}={text}" for label, text in labels.items())])
    firing, quiet = {series: 1}, [{series: "1x43 stale"}]
    if in_a_dry_run:
        firing |= DRY_RUN
    else:
        quiet.append(DRY_RUN)
    return Case(component, firing, labels | {"component": component}, summary, quiet)


CASES = {
    "NetsteadyNotServing": problem(
        "readiness",
        "NotServing",
        "TargetGroupBinding/shop/web",
        "TargetGroupBinding shop/web has no backend that serves, so its requests fail.",
    ),
    "NetsteadyNoHealthyTarget": problem(
        "readiness",
        "NoHealthyTarget",
        "TargetGroupBinding/shop/web",
        "TargetGroupBinding shop/web has no healthy target, so its load balancer sends to all of them.",
    ),
    "NetsteadyPodsUnprotected": problem(
        "readiness",
        "PodsUnprotected",
        "TargetGroupBinding/shop/web",
        "TargetGroupBinding shop/web has pods that the webhook missed, which may lose requests as they go.",
    ),
    "NetsteadyBrakeEngaged": problem(
        "lattice",
        "BrakeEngaged",
        "HTTPRoute/shop/cart",
        "lattice holds back a change that would take HTTPRoute shop/cart out of service. "
        "Fix the cause or approve it.",
    ),
    "NetsteadyFrozen": problem(
        "ipam",
        "Frozen",
        "ConfigMap/ns/netsteady-ipam-control",
        "ipam is frozen by ConfigMap netsteady-ipam-control and makes no writes.",
    ),
    "NetsteadyHandoverWaiting": problem(
        "readiness",
        "HandoverWaiting",
        "TargetGroupBinding/shop/web",
        "TargetGroupBinding shop/web still uses its old targets, because the new ones are not healthy.",
    ),
    "NetsteadySecondWriter": problem(
        "ipam", "SecondWriter", "Node/gpu-1", "Something keeps undoing ipam's writes for Node gpu-1."
    ),
    "NetsteadyAWSCredentials": problem(
        "lattice",
        "AwsCredentials",
        "Controller/lattice",
        "lattice has no valid AWS credentials (Controller lattice).",
        in_a_dry_run=True,
    ),
    "NetsteadyAWSAccessDenied": problem(
        "readiness",
        "AwsAccessDenied",
        "TargetGroupBinding/shop/web",
        "AWS denies readiness's calls for TargetGroupBinding shop/web.",
        in_a_dry_run=True,
    ),
    "NetsteadyRequiredCRDMissing": problem(
        "ipam",
        "CrdNotServed",
        "CustomResourceDefinition/clustercidrs.networking.x-k8s.io",
        "ipam needs the CRD clustercidrs.networking.x-k8s.io, which the API server does not serve.",
        in_a_dry_run=True,
    ),
    "NetsteadyGateStuck": problem(
        "readiness",
        "GateOverdue",
        "Pod/shop/web-0",
        "Pod shop/web-0 is not Ready, because readiness cannot open its readiness gate.",
    ),
    "NetsteadyGateStuck with honor_labels": problem(
        "lattice",
        "GateOverdue",
        "Pod/shop/web-0",
        "Pod shop/web-0 is not Ready, because lattice cannot open its readiness gate.",
        namespace="namespace",
    ),
    "NetsteadyInvalidBackend": problem(
        "lattice",
        "InvalidBackend",
        "HTTPRoute/shop/cart",
        "HTTPRoute shop/cart has an invalid backendRef, so requests may fail.",
    ),
    "NetsteadyNodeWaiting": problem("ipam", "NodeWithoutCIDR", "Node/gpu-1", "Node gpu-1 has no pod CIDR."),
    "NetsteadyCoordinatorNotReady": problem(
        "coordinator",
        "CoordinatorNotSynced",
        "SpiderCoordinator/default",
        "SpiderCoordinator default is not Synced, so spiderpool may be unable to start pods.",
    ),
    "NetsteadyProblem": problem(
        "readiness",
        "AnyOther",
        "TargetGroupBinding/shop/web",
        "readiness reports AnyOther for TargetGroupBinding shop/web.",
    ),
    "NetsteadyProblemsOmitted": Case(
        "readiness",
        {"netsteady_problems_omitted": 12},
        {"component": "readiness"},
        "readiness has 12 more problems than its metric can list.",
        [DRY_RUN, {"netsteady_problems_omitted": 0}],
    ),
    "NetsteadyComponentGone": Case(
        "ipam",
        {"netsteady_build_info component=ipam": "1x9", "netsteady_build_info component=ipam pod=b": "1x9"},
        {"component": "ipam"},
        "No replica of ipam can be scraped.",
        [{"netsteady_build_info component=ipam pod=b": 1}],
    ),
    "NetsteadyFeedLost": Case(
        "ipam",
        {"netsteady_feed_connected": 0, "netsteady_feed_connected pod=b": 1},
        {"component": "ipam"},
        "A replica of ipam has no connection from a gateway, so it cannot write.",
        [{"netsteady_feed_connected": "1x42 0x137"}],
    ),
    "NetsteadyWatchFailing": Case(
        "ipam",
        {"netsteady_feed_connected": 1, "netsteady_interests resource=nodes state=forbidden": 1},
        {"component": "ipam", "resource": "nodes", "state": "forbidden"},
        "ipam's watch of nodes is forbidden.",
        [{"netsteady_interests resource=nodes state=forbidden": HEALTHY_AGAIN}],
    ),
    "NetsteadyNoLeader": Case(
        "ipam",
        {
            "leader_election_master_status": 0,
            "leader_election_master_status pod=b": 0,
            "leader_election_master_status pod=stranger": 1,
        },
        {"component": "ipam"},
        "No replica of ipam holds the Lease.",
        [{"leader_election_master_status pod=b": 1, "leader_election_master_status pod=stranger": 0}],
    ),
    "NetsteadyCertificateExpiring": Case(
        "gateway",
        {"netsteady_certificate_expiry_timestamp_seconds certificate=ca": 13 * 86400},
        {"component": "gateway", "certificate": "ca"},
        "gateway's ca certificate has under 14 days left.",
        [{"netsteady_certificate_expiry_timestamp_seconds certificate=ca": 15 * 86400}],
    ),
    "NetsteadyPoolNearlyFull": Case(
        "ipam",
        {"node_ipam_controller_multicidrset_usage_cidrs clusterCIDR=10.0.0.0/16 clusterCIDRName=gpu": 0.95},
        {"clusterCIDR": "10.0.0.0/16", "clusterCIDRName": "gpu"},
        "10.0.0.0/16 of ClusterCIDR gpu is 95% used.",
        [{"node_ipam_controller_multicidrset_usage_cidrs clusterCIDR=10.0.0.0/16 clusterCIDRName=gpu": 0.8}],
    ),
    "NetsteadyNodesOverlap": Case(
        "ipam",
        {"netsteady_ipam_overlapping_nodes": 2},
        {},
        "2 nodes have a pod CIDR that overlaps another node's.",
        [{"netsteady_ipam_overlapping_nodes": 0}],
    ),
    "NetsteadyAWSThrottling": Case(
        "readiness",
        {
            "aws_api_requests_total operation=RegisterTargets error_code=Throttling": "0+60x180",
            "aws_api_requests_total operation=RegisterTargets": "0+180x180",
            "aws_api_requests_total operation=RunInstances error_code=Throttling pod=stranger": "0+60x180",
        },
        {"component": "readiness", "operation": "RegisterTargets"},
        "AWS throttles 25% of readiness's RegisterTargets requests.",
        [{"aws_api_requests_total operation=RegisterTargets": "0+6000x180"}],
    ),
    "NetsteadyWritesHeld": Case(
        "readiness",
        {"netsteady_writes_held": 1, "netsteady_pending_writes": 4},
        {"component": "readiness"},
        "readiness is holding back all its writes.",
        [DRY_RUN, {"netsteady_frozen": 1}],
    ),
    "NetsteadyWritesNotSettling": Case(
        "lattice",
        {"netsteady_pending_writes": 3},
        {"component": "lattice"},
        "lattice has had writes pending for 30 minutes.",
        [DRY_RUN, {"netsteady_pending_writes": "3x24 0 3x154"}],
    ),
    "NetsteadyWritesNotStopping": Case(
        "lattice",
        {"netsteady_writes_total action=UpdateRule result=applied": "0+60x180"},
        {"component": "lattice", "action": "UpdateRule"},
        "lattice has repeated UpdateRule for two hours, and may be fighting another controller.",
        [{"netsteady_writes_total action=UpdateRule result=applied": "0+60x60 3600x119"}],
        minute=150,
    ),
}


def input_series(case, changes):
    info = f"netsteady_build_info component={case.component}"
    for text, values in ({info: 1, f"{info} pod=b": 1} | case.firing | changes).items():
        name, *pairs = text.split()
        labels = {"namespace": "ns", "pod": "a"} | dict(pair.split("=") for pair in pairs)
        inside = ",".join(f'{key}="{value}"' for key, value in (labels | {"instance": labels["pod"]}).items())
        values = values if isinstance(values, str) else f"{values}x{MINUTES}"
        yield {"series": f"{name}{{{inside}}}", "values": values}


def scene(case, changes, expected):
    checks = [
        {"alertname": alert, "eval_time": f"{case.minute}m", "exp_alerts": expected.get(alert, [])}
        for alert in RULES
    ]
    return {"interval": "1m", "input_series": list(input_series(case, changes)), "alert_rule_test": checks}


@pytest.mark.parametrize("name", CASES)
def test_an_alert_fires_alone_and_only_when_it_should(name, tmp_path):
    case, alert = CASES[name], name.split()[0]
    labels = {"namespace": "ns"} | RULES[alert]["labels"] | case.labels
    annotations = {"summary": case.summary, "runbook_url": f"docs/operate.md#{alert.lower()}"}
    firing = {alert: [{"exp_labels": labels, "exp_annotations": annotations}]}
    scenes = [scene(case, {}, firing), *(scene(case, changes, {}) for changes in case.quiet)]
    run_promtool(scenes, tmp_path)


def run_promtool(scenes, folder):
    (folder / "test.yaml").write_text(json.dumps({"rule_files": [str(RULE_FILE)], "tests": scenes}))
    result = subprocess.run([program("promtool"), "test", "rules", folder / "test.yaml"], capture_output=True)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()


def test_every_reason_with_an_alert_is_one_that_the_code_reports():
    files = (file for folder in ("runtime", "services") for file in (ROOT / folder).rglob("*.py"))
    source = "".join(file.read_text() for file in files)
    reasons = re.findall(r'netsteady_problems\{reason="(\w+)"', RULE_FILE.read_text())
    assert len(reasons) > 10
    assert [reason for reason in reasons if f'"{reason}"' not in source] == []


def test_every_alert_has_a_case_and_a_runbook():
    runbooks = re.findall(r"^### (Netsteady\w+)$", (ROOT / "docs/operate.md").read_text(), re.MULTILINE)
    assert list(RULES) == runbooks
    assert RULES.keys() <= CASES.keys()
