"""Each check as a table over snapshots, and the command against a real API server."""

import re
import shlex
from collections import defaultdict
from datetime import UTC, datetime

import msgspec
import pytest

from netsteady.base.flags import declared
from netsteady.model.descriptor import SERVICES
from netsteady.model.resources import PODS
from netsteady_cli.components import service_type
from netsteady_cli.deployed.pods import pod_settings
from netsteady_cli.doctor.checks import diagnose
from netsteady_cli.doctor.checks.permissions import ROLES, Request, allows
from netsteady_cli.doctor.report import render
from netsteady_cli.doctor.snapshot import Snapshot, resources
from netsteady_cli.objects import Item, Pod
from netsteady_ipam.model import CLUSTER_CIDRS
from netsteady_lattice.model import TLS_ROUTES
from netsteady_readiness.model import INJECT_LABEL
from netsteady_sandbox.api import manifest
from tests.cli import scenes
from tests.cli.laptop import RBAC, READ
from tests.cli.scenes import WEB_GATE
from tests.deploy import chart

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)
RESOURCES = {resource.kind: resource for resource in resources(SERVICES)}
FINALIZER = "elbv2.k8s.aws/resources"
SLEEP = {"preStop": {"sleep": {"seconds": 60}}}


def pod(
    name, *, image="app", labels=None, gates=(), container=None, opened=True, namespace="default", **spec
):
    spec = {
        "containers": [{"name": "main", "image": image} | (container or {})],
        "readinessGates": [{"conditionType": gate} for gate in gates],
    } | spec
    status = {"phase": "Running", "conditions": [{"type": gate, "status": str(opened)} for gate in gates]}
    return manifest("v1", "Pod", name, namespace, metadata={"labels": labels or {}}, spec=spec, status=status)


def ours(component, *args):
    labels = {"app.kubernetes.io/name": "netsteady", "app.kubernetes.io/component": component}
    return pod(component, labels=labels, container={"args": [component, *args]}, serviceAccountName=component)


def web(gates=(WEB_GATE,), lifecycle=SLEEP, grace=90, **options):
    options["terminationGracePeriodSeconds"] = grace
    return pod("web-0", labels={"app": "web"}, gates=gates, container={"lifecycle": lifecycle}, **options)


def namespace(**metadata):
    return manifest("v1", "Namespace", "default", metadata=metadata)


def annotated(obj, name, value):
    return obj | {"metadata": obj["metadata"] | {"annotations": {name: value}}}


def spiderpool(**env):
    variables = [{"name": f"SPIDERPOOL_COORDINATOR_{name}", "value": value} for name, value in env.items()]
    return pod("spider", image="a.test/spiderpool-controller:v1", container={"env": variables})


def lease(name, holder, renewed):
    spec = {
        "holderIdentity": holder,
        "renewTime": f"2030-01-01T{renewed}.000000Z",
        "leaseDurationSeconds": 15,
    }
    return manifest("coordination.k8s.io/v1", "Lease", name, spec=spec)


def hook(name, policy):
    entry = {
        "name": name,
        "failurePolicy": policy,
        "clientConfig": {"service": {"namespace": "default", "name": "hook"}},
        "rules": [{"resources": ["pods"]}],
    }
    return manifest(
        "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "old", webhooks=[entry]
    )


def bound(**metadata):
    binding = scenes.binding("web")
    return binding | {"metadata": binding["metadata"] | metadata}


def stamped(seconds):
    stamp = str(int(NOW.timestamp()) + seconds)
    return bound(annotations={"elbv2.k8s.aws/checkpoint": "a/b", "elbv2.k8s.aws/checkpoint-timestamp": stamp})


def role(account, *rules, kind="ClusterRole"):
    subjects = [{"kind": "ServiceAccount", "name": account, "namespace": "default"}]
    binding = manifest(
        RBAC, f"{kind}Binding", account, roleRef={"kind": kind, "name": account}, subjects=subjects
    )
    return [manifest(RBAC, kind, account, rules=list(rules)), binding]


def snapshot(*objects, **options):
    lists = defaultdict(list)
    for obj in objects:
        resource = RESOURCES[obj["kind"]]
        metadata = ({"namespace": "default"} if resource.namespaced else {}) | obj["metadata"]
        lists[resource].append(
            msgspec.convert(obj | {"metadata": metadata}, Pod if resource == PODS else Item)
        )
    return Snapshot(NOW, lists=dict(lists), **options)


ALL = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
OLD_IPAM = pod("old", image="a.test:5000/node-ipam-controller:v1@sha256:00")
OLD_ELB = pod("old", image="a.test/aws-load-balancer-controller:v3")
ALLOCATOR = pod("kcm", namespace="kube-system", container={"command": ["kcm", "--allocate-node-cidrs=true"]})
BEHIND = [scenes.service("web"), scenes.binding("web")]
ROUTED = [scenes.service("web"), *scenes.gateway(), scenes.route(cart="web")]
DELETED = {"finalizers": [FINALIZER], "deletionTimestamp": "2030-01-01T11:59:00Z"}
CHECKPOINTED = bound(annotations={"elbv2.k8s.aws/checkpoint": "a/b"})
BESIDE = ours("readiness", "--beside-upstream=true")
BESIDE["metadata"]["creationTimestamp"] = "2030-01-01T12:00:00Z"
QUIC = annotated(web(), "service.beta.kubernetes.io/aws-load-balancer-quic-enabled-containers", "main")
FRONTED = annotated(
    manifest("networking.k8s.io/v1", "Ingress", "shop"),
    "alb.ingress.kubernetes.io/enable-frontend-nlb",
    "true",
)
ERROR, WARNING = "error", "warning"

# By check, then by rule: the service, the objects, and each finding's severity with words from it.
CASES = {
    "upstream": {
        "a checkpoint from before the switch": ("readiness", [BESIDE, stamped(-60)], []),
        "one since shows that it writes": ("readiness", [BESIDE, stamped(60)], [(ERROR, "--deny-upstream")]),
        "which is right beside a shadow": (
            "readiness",
            [ours("readiness", "--beside-upstream", "--dry-run"), stamped(60)],
            [],
        ),
    },
    "switch": {
        "nothing of ours injects QUIC ids": ("readiness", [QUIC], [(WARNING, "QUIC server ids")]),
        "nor the agent": (
            "readiness",
            [web(containers=[{"name": "alb-target-control-agent"}])],
            [(WARNING, "target control agent")],
        ),
        "beside upstream, its webhooks stay": ("readiness", [QUIC, BESIDE], []),
        "a frontend NLB will break": ("readiness", [FRONTED, OLD_ELB], [(WARNING, "frontend NLB")]),
        "and is broken beside upstream too": ("readiness", [FRONTED, BESIDE], [(ERROR, "frontend NLB")]),
    },
    "old-controller": {
        "upstream may run beside readiness": ("readiness", [OLD_ELB, BESIDE], []),
        "but not with a share of the namespaces": (
            "readiness",
            [OLD_ELB, ours("readiness", "--watch-namespace=shop", "--ignore-upstream-lease")],
            [(ERROR, "split by namespace cuts traffic")],
        ),
        "alone, it must stop for the switch": ("ipam", [OLD_IPAM], [(WARNING, "must stop")]),
        "beside a shadow, likewise": (
            "ipam",
            [OLD_IPAM, ours("ipam", "--dry-run")],
            [(WARNING, "must stop")],
        ),
        "beside ours, it is an error": (
            "ipam",
            [OLD_IPAM, ours("ipam", "--dry-run=false")],
            [(ERROR, "one CIDR")],
        ),
        "one that has ended is none": ("ipam", [OLD_IPAM | {"status": {"phase": "Failed"}}], []),
        "the controller manager counts": ("ipam", [ALLOCATOR], [(WARNING, "--allocate-node-cidrs=false")]),
        "a renewed Lease shows it": (
            "lattice",
            [lease("amazon-vpc-lattice.io", "old_1-2", "11:59:55")],
            [(WARNING, "Stop old_1-2")],
        ),
        "an expired Lease does not": ("lattice", [lease("amazon-vpc-lattice.io", "old_1-2", "11:00:00")], []),
        "nor one that we hold": (
            "lattice",
            [lease("amazon-vpc-lattice.io", "a_0123456789ab", "11:59:55")],
            [],
        ),
        "spiderpool that keeps the coordinator": (
            "coordinator",
            [scenes.coordinator("auto"), spiderpool(ENABLED="true")],
            [(WARNING, "DEAFULT_NAME")],
        ),
        "spiderpool pointed elsewhere": (
            "coordinator",
            [scenes.coordinator("auto"), spiderpool(ENABLED="true", DEAFULT_NAME="unused")],
            [],
        ),
    },
    "webhooks": {
        "one that fails refuses objects": (
            "lattice",
            [hook("mpod.gwc.k8s.aws", "Fail")],
            [(ERROR, "are refused")],
        ),
        "one that is ignored loses gates": (
            "readiness",
            [
                hook("mpod.elbv2.k8s.aws", "Ignore"),
                scenes.endpoints("hook", {"conditions": {"ready": False}}),
            ],
            [(WARNING, "no readiness gate")],
        ),
        "one that answers is fine": (
            "lattice",
            [hook("mpod.gwc.k8s.aws", "Fail"), scenes.endpoints("hook", {})],
            [],
        ),
        "other people's are theirs": ("readiness", [hook("sidecar.mesh.test", "Fail")], []),
    },
    "permissions": {
        "enough": ("ipam", [ours("ipam"), ours("gateway"), *role("ipam", ALL), *role("gateway", ALL)], []),
        "a service that only reads": (
            "ipam",
            [ours("ipam"), *role("ipam", ALL | {"verbs": READ})],
            [(ERROR, "patch nodes")],
        ),
        "a shadow needs no more": ("ipam", [ours("ipam", "--dry-run=true")], []),
        "a Role does not reach nodes": (
            "ipam",
            [ours("ipam"), *role("ipam", ALL, kind="Role")],
            [(ERROR, "get nodes")],
        ),
        "a Role does for one namespace": (
            "readiness",
            [ours("readiness", "--watch-namespace", "default"), *role("readiness", ALL, kind="Role")],
            [],
        ),
        "the gateway watches for the service": (
            "coordinator",
            [ours("coordinator", "--dry-run"), ours("gateway")],
            [(ERROR, "watch spidercoordinators")],
        ),
    },
    "finalizers": {
        "a deletion under way is fine": ("readiness", [bound(**DELETED), ours("readiness")], []),
        "a slow one is pointed out": (
            "readiness",
            [bound(**DELETED | {"deletionTimestamp": "2030-01-01T11:00:00Z"}), OLD_ELB],
            [(WARNING, "netsteady plan readiness")],
        ),
        "a shadow releases nothing": (
            "readiness",
            [bound(**DELETED), ours("readiness", "--dry-run")],
            [(ERROR, "kubectl patch")],
        ),
        "the old controller never removes our own": (
            "readiness",
            [bound(finalizers=[FINALIZER, "netsteady.io/resources"]), OLD_ELB],
            [(WARNING, "remove netsteady.io/resources")],
        ),
        "a deletion that would hang": (
            "readiness",
            [bound(finalizers=[FINALIZER])],
            [(WARNING, "will hang")],
        ),
    },
    "gates": {
        "without its binding": (
            "readiness",
            [web(opened=False), ours("readiness")],
            [(ERROR, "does not exist")],
        ),
        "without a controller": (
            "lattice",
            [web([scenes.LATTICE_GATE], opened=False)],
            [(ERROR, "no controller")],
        ),
        "with the legacy prefix": (
            "readiness",
            [web(["target-health.alb.ingress.k8s.aws/a"], opened=False), OLD_ELB],
            [(ERROR, "that prefix")],
        ),
        "one that is merely waiting": ("readiness", [web(opened=False), *BEHIND, ours("readiness")], []),
        "one that is open harms nobody": ("readiness", [web()], []),
    },
    "checkpoints": {
        "stale once its writer has stopped": ("readiness", [CHECKPOINTED], [(WARNING, "kubectl annotate")]),
        "current while it runs alone": ("readiness", [CHECKPOINTED, OLD_ELB], []),
    },
    "rollouts": {
        "gate, sleep and grace": ("readiness", [*BEHIND, web()], []),
        "no gate": ("readiness", [*BEHIND, web(gates=())], [(WARNING, "Replace the pods")]),
        "no gate where the namespace opts out": (
            "readiness",
            [*BEHIND, web(gates=()), namespace(labels={INJECT_LABEL: "disabled"})],
            [(WARNING, f"{INJECT_LABEL}-`")],
        ),
        "a sleep too short for an NLB": (
            "readiness",
            [scenes.service("web"), scenes.binding("web", targetGroupProtocol="TCP"), web()],
            [(WARNING, "sleep of 60 s, and the load balancer may send them requests for 150 s")],
        ),
        "unless that delay was chosen": (
            "readiness",
            [
                scenes.service("web"),
                scenes.binding("web", targetGroupProtocol="TCP"),
                web(),
                namespace(annotations={"netsteady.io/drain-delay": "1m"}),
            ],
            [],
        ),
        "opting out makes no pod safe": (
            "readiness",
            [*BEHIND, web(lifecycle={}), namespace(annotations={"netsteady.io/drain-delay": "0"})],
            [(WARNING, "Make the container's preStop hook sleep 30 s")],
        ),
        "no sleep": ("readiness", [*BEHIND, web(lifecycle={})], [(WARNING, "no preStop sleep")]),
        "a sleep as long as the grace": (
            "readiness",
            [
                *BEHIND,
                web(lifecycle={"preStop": {"exec": {"command": ["sh", "-c", "sleep 30; quit"]}}}, grace=30),
            ],
            [(WARNING, "terminationGracePeriodSeconds to 60")],
        ),
        "a hook that cannot be read is trusted": (
            "readiness",
            [*BEHIND, web(lifecycle={"preStop": {"httpGet": {}}})],
            [],
        ),
        "a sidecar's sleep does not count": (
            "readiness",
            [*BEHIND, web(containers=[{"ports": [{"containerPort": 8080}]}, {"lifecycle": SLEEP}])],
            [(WARNING, "no preStop sleep")],
        ),
        "instance targets need the sleep, and no gate": (
            "readiness",
            [scenes.service("web"), scenes.binding("web", targetType="instance"), web((), {})],
            [(WARNING, "no preStop sleep")],
        ),
        "behind a route": ("lattice", [*ROUTED, web()], [(WARNING, scenes.LATTICE_GATE)]),
        "behind another controller's route": ("lattice", [ROUTED[0], *ROUTED[2:], web()], []),
    },
}
ROWS = {f"{check}: {rule}": (check, *row) for check, rows in CASES.items() for rule, row in rows.items()}


@pytest.mark.parametrize(("check", "service", "objects", "expected"), ROWS.values(), ids=list(ROWS))
def test_check(check, service, objects, expected):
    found = [
        finding for finding in diagnose(snapshot(*objects), [service]).findings if finding.check == check
    ]
    assert [finding.severity for finding in found] == [severity for severity, _ in expected]
    for finding, (_, words) in zip(found, expected, strict=True):
        assert words in f"{finding.problem} {finding.fix}"


def test_a_deployment_is_reported_once_and_only_in_the_namespace_asked_for():
    owned = {
        "labels": {"app": "web", "pod-template-hash": "5d"},
        "ownerReferences": [{"kind": "ReplicaSet", "name": "web-5d", "controller": True}],
    }
    objects = [*BEHIND, *(web(gates=()) | {"metadata": owned | {"name": name}} for name in "ab")]
    assert [finding.subject for finding in diagnose(snapshot(*objects), []).findings] == [
        "Deployment/default/web"
    ]
    assert diagnose(snapshot(*objects, namespace="other"), []).findings == []


def test_a_missing_crd_matters_only_to_a_service_that_is_named_or_deployed():
    absent = {"not_served": frozenset([CLUSTER_CIDRS])}
    assert diagnose(snapshot(ALLOCATOR, **absent), []).services == []
    for found in (
        diagnose(snapshot(**absent), ["ipam"]),
        diagnose(snapshot(ours("ipam", "--dry-run"), **absent), []),
    ):
        assert [finding.check for finding in found.findings] == ["crds"]


def test_the_old_lattice_controller_must_be_upgraded_before_its_crds_are():
    old = pod("old", image="a.test/aws-gateway-controller:v2.0.2")
    found = diagnose(snapshot(old, not_served=frozenset([TLS_ROUTES])), ["lattice"]).findings
    assert ["to 2.1 or later" in finding.fix for finding in found if finding.check == "crds"] == [True]


def test_two_thousand_pods_with_one_fault_take_a_few_lines():
    pods = (pod(f"web-{number}", labels={"app": "web"}) for number in range(2000))
    lines = [text.plain for text in render(diagnose(snapshot(*BEHIND, *pods), []))]
    assert len(lines) == 11 and "and 1,995 more" in lines[2]


def test_a_pods_flags_count_under_any_of_their_names():
    for name in declared(service_type("readiness").settings_type)["namespace"].names:
        assert pod_settings(snapshot(ours("readiness", f"{name}=shop")).pods[0]).namespace == "shop"


def test_what_could_not_be_read_is_said_and_not_taken_for_missing():
    found = diagnose(snapshot(ours("ipam"), unreadable={ROLES: "refused"}), [])
    assert found.findings == []
    assert [(skip.check, skip.cause) for skip in found.skipped] == [("permissions", "refused")]


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        ({"resources": ["pods/status"]}, True),
        ({"resources": ["*/status"]}, True),
        ({"resources": ["pods"]}, False),
        ({"resourceNames": ["a"]}, False),
        ({"apiGroups": ["apps"]}, False),
    ],
)
def test_rules_are_read_as_rbac_reads_them(rule, allowed):
    assert allows(ALL | rule, Request("patch", "", "pods/status")) is allowed


@pytest.mark.parametrize("dry_run", [False, True])
def test_the_chart_grants_all_that_doctor_asks_for(dry_run):
    installed = chart.render(chart.enable(dryRun=dry_run))
    pods = [
        manifest("v1", "Pod", name, chart.NAMESPACE, **deployment["spec"]["template"])
        for name, deployment in chart.by_component(installed, "Deployment").items()
    ]
    rbac = chart.of_kind(installed, "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")

    assert diagnose(snapshot(*pods, *rbac), SERVICES).findings == []
    assert {finding.service for finding in diagnose(snapshot(*pods), SERVICES).findings} == set(SERVICES)


def test_doctor_only_reads_and_the_fixes_that_it_prints_work(cluster, laptop):
    leftovers = {"finalizers": [FINALIZER], "annotations": {"elbv2.k8s.aws/checkpoint": "a/b"}}
    # It selects nothing, so the API server never dials it.
    unanswered = hook("mpod.gwc.k8s.aws", "Fail")
    unanswered["webhooks"][0] |= {"rules": [], "sideEffects": "None", "admissionReviewVersions": ["v1"]}
    cluster.apply(
        bound(**leftovers),
        bound(name="kept", annotations=leftovers["annotations"]),
        unanswered,
        OLD_IPAM,
        scenes.coordinator("auto"),
        spiderpool(ENABLED="true"),
    )
    cluster.delete("TargetGroupBinding", "web")

    findings = laptop.json("doctor", code=2)["findings"]

    assert {
        (finding["service"], finding["check"])
        for finding in findings
        if finding["check"] not in ("switch", "rollback")
    } == {
        ("readiness", "finalizers"),
        ("readiness", "checkpoints"),
        ("lattice", "webhooks"),
        ("coordinator", "old-controller"),
        ("ipam", "old-controller"),
    }
    for command in re.findall("`kubectl ([^`]+)`", " ".join(finding["fix"] for finding in findings)):
        done = cluster.kubectl(*shlex.split(command))
        assert done.returncode == 0, done.stderr
    cluster.delete("Pod", "spider")
    laptop.grant({"apiGroups": ["", "elbv2.k8s.aws", "discovery.k8s.io"], "resources": ["*"], "verbs": READ})
    assert cluster.list("MutatingWebhookConfiguration") == []

    shown = laptop.run("doctor", "readiness").stdout

    assert "readiness, webhooks: this kubeconfig may not list mutatingwebhookconfigurations" in shown
    assert "readiness, iam: the role is not known" in shown
    assert "readiness, differences: it has no pod" in shown
    assert shown.endswith("Found nothing wrong. 4 checks could not be made.\n")
    laptop.assert_only_read()
