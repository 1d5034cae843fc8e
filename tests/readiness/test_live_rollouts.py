"""Rollouts, against a real API server and the stand-in for ELBv2."""

import socket
from datetime import UTC, datetime
from functools import partial

import grpc
import pytest

from netsteady.v1.readiness_pb2 import ExplainPodRequest, ListBindingsRequest, ListBindingTargetsRequest
from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws import OTHER_ACCOUNT, ZONE, Hangup, Refusal, server_error
from netsteady_sandbox.polling import eventually, settles, stays
from netsteady_sandbox.webhooks import Webhooks

from .scene import BINDING, FAILED, FAST_DRIFT, GATE, OPEN, PORTS, READY, REGISTERING, RELEASED, targets

ELB = "elasticloadbalancing"
UPSTREAM_LEASE = "aws-load-balancer-controller-leader"


def test_a_rollout_costs_two_patches_a_pod_explains_itself_and_then_costs_nothing(
    scene, cluster, aws, product
):
    group = scene.bind()
    leftover = {"elbv2.k8s.aws/checkpoint": "left behind"}
    cluster.patch(BINDING, "web", {"metadata": {"annotations": leftover}})
    scene.add_pods(1)
    scene.add_pods(2, containers="False")
    scene.start(FAST_DRIFT)
    settles(partial(scene.gate, 1), REGISTERING)
    assert (group.live(), scene.gate(2)) == (targets(1), {})

    waiting = scene.api.ExplainPod(ExplainPodRequest(name="web-1"))
    (gate,) = waiting.gates
    assert (gate.binding, gate.status, gate.targets[0].state) == (
        f"{BINDING}/default/web",
        "False",
        "initial",
    )
    assert abs(gate.read_time.ToDatetime(UTC) - datetime.now(UTC)).total_seconds() < 30
    assert "read again" in gate.next
    assert "its containers are not ready" in scene.readiness.plan("Pod/default/web-2").explanation[1]
    assert scene.readiness.metric("netsteady_readiness_waiting_gates", name="web") == 1
    assert scene.readiness.metric("netsteady_readiness_oldest_waiting_gate_timestamp_seconds") > 0

    scene.open_gates(group, 1)
    scene.set_condition(2, "ContainersReady", "True")
    settles(partial(scene.gate, 2), REGISTERING)
    scene.open_gates(group, 2)
    scene.set_endpoint(1, ready=False, terminating=True)
    settles(group.live, targets(2))
    scene.remove_pods(1)
    assert [request.name for request in scene.requests("patch", "pods/status")] == [
        "web-1",
        "web-1",
        "web-2",
        "web-2",
    ]
    assert aws.writes() == (f"{ELB} RegisterTargets", f"{ELB} RegisterTargets", f"{ELB} DeregisterTargets")
    assert len(scene.requests("patch", "targetgroupbindings/status")) == 1
    assert (
        scene.readiness.metric("awslbc_readiness_gate_ready_seconds_count", namespace="default", name="web")
        == 2
    )
    assert (
        scene.readiness.metric(
            "awslbc_controller_reconcile_stage_duration_count", reconcile_stage="update_status"
        )
        == 1
    )
    assert scene.readiness.metric("netsteady_readiness_waiting_gates") == 0

    first = scene.api.ListBindingTargets(ListBindingTargetsRequest(name="web", page_size=1))
    rest = scene.api.ListBindingTargets(
        ListBindingTargetsRequest(name="web", page_token=first.next_page_token)
    )
    listed = [(target.pod, target.wanted, target.state) for target in (*first.targets, *rest.targets)]
    assert listed == [("", False, "draining"), ("web-2", True, "healthy")]
    assert [
        (binding.service, binding.ready) for binding in scene.api.ListBindings(ListBindingsRequest()).bindings
    ] == [("web:80", True)]
    for name, code in (("absent", grpc.StatusCode.NOT_FOUND), ("../x", grpc.StatusCode.INVALID_ARGUMENT)):
        with pytest.raises(grpc.RpcError) as refused:
            scene.api.ExplainPod(ExplainPodRequest(name=name))
        assert refused.value.code() == code

    product.assert_no_writes(lambda: (product.restart(), scene.await_reads(2)), seconds=0.5)
    assert cluster.read(BINDING, "web")["metadata"]["annotations"] == leftover
    assert not scene.requests("get", "configmaps")

    scene.add_pods(3)  # or the gate would stay open, as the Service's last
    scene.open_gates(group, 3)
    group.register([{"Id": "10.0.1.99", "Port": 8080}])
    group.set_health("unhealthy", *targets(2), reason="Target.Timeout")
    settles(lambda: (group.live(), scene.gate(2).get("reason")), (targets(2, 3), "Target.Timeout"))
    assert "security group" in scene.readiness.plan("Pod/default/web-2").remedies[0]

    scene.unbind()
    assert (group.live(), scene.gate(2)) == (set(), RELEASED)


def test_bad_bindings_say_so_once_and_hold_up_nothing_else(scene, cluster, aws, product):
    scene.add_pods(1, 2, 3)
    scene.add_pods(4, gates=["stray", "never-made"])
    group, lost, full = scene.bind(), scene.bind("lost"), scene.bind("full")
    group.refused.add("10.0.1.2")
    full.quota = 3
    aws.elb.delete_group(lost)
    scene.bind("stray", service="later")
    scene.bind("young", group)
    scene.start("--orphaned-gate-grace-period=2s")

    scene.open_gates(group, 1, 3)
    settles(lambda: (scene.gate(2)["reason"], len(full.live())), ("InvalidTarget", 3))
    no_service = {"status": "True", "message": "Service default/later does not exist"}
    settles(lambda: [scene.gate(4, "stray"), scene.gate(4, "never-made")], [no_service, RELEASED])
    assert [request.name for request in scene.requests("get", "targetgroupbindings")].count("never-made") == 1
    reasons = dict.fromkeys(["web", "lost", "full", "young"], "FailedReconcile") | {
        "stray": "BackendNotFound"
    }
    settles(lambda: {name: scene.ready(name)[1] for name in reasons}, reasons)
    assert scene.readiness.metric(
        "awslbc_controller_reconcile_errors_total", error_category="list_targets_error"
    )

    warnings = {name: [reason] for name, reason in reasons.items()}
    settles(lambda: {name: scene.warnings(name) for name in reasons}, warnings)
    written = cluster.writes()
    product.restart()
    tried = len(scene.calls("RegisterTargets"))
    eventually(lambda: len(scene.calls("RegisterTargets")) >= tried + 5)
    assert cluster.writes() == written

    group.refused.clear()
    scene.open_gates(group, 2)
    scene.service("later")
    settles(lambda: (scene.ready(), scene.ready("stray")), (READY, READY))
    scene.unbind("young")
    scene.unbind("lost")
    assert group.live() == targets(1, 2, 3, 4)

    cluster.delete("Service", "later")
    settles(partial(scene.warnings, "stray"), ["BackendNotFound"] * 2)


def test_failed_reads_remove_nothing_and_lost_replies_leak_nothing(scene, aws):
    group = aws.elb.create_group("web")
    group.register([{"Id": "10.0.1.99", "Port": 8080}])
    faults, ledgers = {}, []

    def disturb(call, proceed):
        if call.operation == "RegisterTargets":
            ledgers.append(scene.ledger())
        return faults.get(call.operation, lambda *_: proceed())(call, proceed)

    def fail(call, proceed):
        raise server_error(call)

    def deny(call, proceed):
        raise Refusal("AccessDenied", status=403)

    def lose_reply(call, proceed):
        proceed()
        raise Hangup

    aws.intercept = disturb
    scene.add_pods(2, 1)
    scene.bind("web", group, multiClusterTargetGroup=True)
    scene.start("--aws-max-retries=2", FAST_DRIFT)
    scene.open_gates(group, 1, 2)
    assert ledgers == ["10.0.1.1:8080,10.0.1.2:8080"]

    faults["DescribeTargetHealth"] = fail
    scene.await_reads(4)
    aws.throttle(ELB, rate=0)
    eventually(lambda: scene.readiness.metric("aws_api_call_throttled_errors_total"))
    assert (group.live(), scene.gate(1), scene.ready()) == (targets(1, 2, 99), OPEN, READY)

    faults = {"RegisterTargets": lose_reply, "DeregisterTargets": lose_reply}
    scene.remove_pods(1)
    scene.add_pods(3)
    aws.throttle(ELB, rate=None)
    settles(lambda: (group.live(), scene.ledger()), (targets(2, 3, 99), "10.0.1.2:8080,10.0.1.3:8080"))

    faults = {"DeregisterTargets": deny}
    scene.cluster.delete(BINDING, "web")
    settles(lambda: (scene.ready(), scene.gate(3)), (("False", "FailedCleanup"), RELEASED))
    faults = {}
    settles(lambda: scene.cluster.get(BINDING, "web"), None)
    assert (group.live(), scene.ledger()) == (targets(99), None)


def test_back_off_never_outgrows_the_retry_interval_while_a_pod_waits(scene, aws, product):
    def fail(call, proceed):
        raise server_error(call)

    aws.intercept = fail
    scene.add_pods(1)
    scene.bind()
    product.start(readiness=["--aws-max-retries=1", "--targetgroupbinding-requeue-duration=100ms"])
    scene.await_reads(25)  # 5 ms doubled that often is days
    assert product.writes() == ()


def test_a_pod_patch_that_hangs_holds_up_no_target_and_no_other_pod(scene, cluster):
    scene.add_pods(1, labels={"stall": "true"})
    scene.add_pods(2)
    group, hooks = scene.bind(), Webhooks(cluster)
    # A webhook that accepts the connection and never answers makes the API server sit on that pod's patches.
    with socket.create_server(("127.0.0.1", hooks.port)) as silent:
        stalling = {"objectSelector": {"matchLabels": {"stall": "true"}}, "failurePolicy": "Ignore"}
        hooks.install(validating=[hooks.hook("/stall", "v1", "pods/status", "UPDATE", **stalling)])
        scene.start()
        silent.settimeout(30)
        with silent.accept()[0]:
            scene.open_gates(group, 2)
            scene.set_endpoint(2, ready=False, terminating=True)
            settles(group.live, targets(1))
            assert scene.gate(1) == {}
            # The patch that still hangs is for a pod that is gone, and must not land on its namesake.
            cluster.delete("Pod", "web-1")
            scene.add_pods(1, containers="False")
    eventually(
        lambda: scene.readiness.metric("netsteady_writes_total", action="CloseGate", result="outdated")
    )
    assert scene.gate(1) == {}
    assert not scene.readiness.metric("awslbc_controller_reconcile_errors_total")


def test_quic_ipv6_foreign_and_zonal_groups_get_the_targets_that_each_demands(scene, aws):
    variable = [{"name": "AWS_LBC_QUIC_SERVER_ID", "value": "AAAAAAAAAKs="}]
    annotations = {"service.beta.kubernetes.io/aws-load-balancer-quic-enabled-containers": "app"}
    scene.add_pods(1, gates=(), env=variable, annotations=annotations)
    scene.add_pods(2, gates=(), address="192.168.0.2")
    scene.add_pods(3, gates=(), address="2001:db8::3")
    quic = scene.bind("quic", aws.elb.create_group("quic", protocol="QUIC"), targetGroupProtocol="QUIC")
    six = scene.bind("six", aws.elb.create_group("six", ip_address_type="ipv6"), ipAddressType="ipv6")
    zonal = scene.bind("zonal")
    zonal.cross_zone = False
    role, foreign = (
        aws.sts.add_role("binder", external_id="open-sesame"),
        aws.elb.create_group("foreign", account=OTHER_ACCOUNT),
    )
    scene.bind(
        "foreign", foreign, vpcID=foreign.vpc, iamRoleArnToAssume=role, assumeRoleExternalId="open-sesame"
    )
    scene.bind("blind", vpcID="vpc-0123abcd")
    scene.start("--cluster-name=eu shop/" + "x" * 64, "--log-level=debug")

    def zones(group):
        return {name: target.zone for name, target in group.targets.items() if not target.draining}

    settles(partial(zones, zonal), {"10.0.1.1:8080": ZONE, "192.168.0.2:8080": ZONE})
    settles(partial(zones, foreign), {"10.0.1.1:8080": "all", "192.168.0.2:8080": "all"})
    settles(six.live, {"2001:db8::3:8080"})
    settles(lambda: [target.server_id for target in quic.targets.values()], ["0x00000000000000ab"])
    settles(partial(scene.ready, "blind"), FAILED)
    assert "InvalidVpcID.NotFound" in scene.ready_condition("blind")["message"]
    assert [call.params["RoleSessionName"] for call in scene.calls("AssumeRole")] == [
        "AWS-LBC-eushop" + "x" * 50
    ]
    assert "open-sesame" not in scene.readiness.output() + str(
        scene.readiness.plan(f"{BINDING}/default/foreign")
    )
    assert {request.name for request in scene.requests("get", "pods")} == {"web-1"}

    scene.remove_pods(1, 2, 3)
    settles(lambda: [group.live() for group in (quic, six, zonal, foreign)], [set()] * 4)


def test_nodes_decide_for_instance_targets_and_for_unready_pods_and_absence_is_confirmed(scene, cluster, aws):
    scene.service("web", type="NodePort", ports=[{"name": "http", "port": 80, "nodePort": 30080}])
    scene.service("empty")
    scene.node("other", "i-00000001")
    scene.node("nameless", None)
    scene.add_pods(1)
    scene.add_pods(2, node="other")
    instances, empty = aws.elb.create_group("nodes", "instance"), aws.elb.create_group("empty")
    instances.register([{"Id": "i-00000099", "Port": 30080}])
    empty.register([{"Id": "10.0.1.99", "Port": 8080}])
    pods = scene.bind()
    scene.bind("nodes", instances)
    scene.bind("empty", empty, service="empty")
    scene.start()

    def live():
        return instances.live(), pods.live(), empty.live()

    settles(live, ({"i-0000000f:30080", "i-00000001:30080"}, targets(1, 2), set()))
    settles(partial(scene.warnings, "nodes"), ["SkippedBackend"])
    assert scene.requests("list", "endpointslices")

    scene.node("other", "i-00000001", "Unknown")
    settles(live, ({"i-0000000f:30080"}, targets(1), set()))
    cluster.delete("Node", "node")
    settles(live, ({"i-00000001:30080"}, targets(2), set()))
    assert (len(scene.requests("list", "nodes")), scene.requests("get", "nodes")[0].name) == (1, "node")


def test_endpoints_objects_serve_in_place_of_slices(scene, cluster):
    group = scene.bind()
    scene.start("--enable-endpoint-slices=false")
    settles(scene.ready, ("False", "BackendNotFound"))
    scene.add_pods(1, 2)
    settles(partial(scene.gate, 2), {"status": "True", "message": "Endpoints default/web does not exist"})
    unready = [{"ip": "10.0.1.1", "targetRef": scene.endpoints[1]["targetRef"]}]
    cluster.apply(
        manifest("v1", "Endpoints", "web", subsets=[{"notReadyAddresses": unready, "ports": PORTS}])
    )
    settles(lambda: (group.live(), scene.ready()), (targets(1), READY))


def test_a_condition_that_somebody_else_changes_is_put_back_without_waiting_for_a_drift_check(scene):
    scene.add_pods(1)
    group = scene.bind()
    scene.start()
    scene.open_gates(group, 1)
    scene.product.settle()
    scene.set_condition(1, GATE + "web", "False")
    settles(partial(scene.gate, 1), OPEN)


def test_nothing_is_written_while_the_old_controller_renews_its_lease(scene, cluster, product):
    def renew():
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": "old", "leaseDurationSeconds": 3600, "renewTime": now}
        cluster.apply(manifest("coordination.k8s.io/v1", "Lease", UPSTREAM_LEASE, "kube-system", spec=spec))

    def held():
        return [
            product[replica].metric("netsteady_readiness_held_by_upstream")
            for replica in ("readiness", "readiness-2")
        ]

    renew()
    scene.add_pods(1)
    group = scene.bind()
    scene.start(replicas=2)
    settles(held, [1, 1])
    for replica in ("readiness", "readiness-2"):
        plan = product[replica].plan(f"{BINDING}/default/web")
        assert [write.action for write in plan.writes] == [
            "AddFinalizer",
            "RegisterTargets",
            "UpdateStatus",
            "CloseGate",
        ]
        assert UPSTREAM_LEASE in plan.writes[0].held
    assert UPSTREAM_LEASE in scene.readiness.logs(msg="writes are held")[0]["cause"]
    stays(product.writes, (), 1)

    cluster.patch("Lease", UPSTREAM_LEASE, {"spec": {"holderIdentity": ""}}, "kube-system")
    settles(partial(scene.gate, 1), REGISTERING)
    assert (len(scene.calls("RegisterTargets")), len(scene.requests("patch", "pods/status"))) == (1, 1)
    assert cluster.get("Lease", "netsteady-readiness")

    renew()
    settles(held, [1, 1])
    scene.add_pods(2)
    stays(group.live, targets(1), 1)
    product.kill()
    scene.start("--ignore-upstream-lease")
    settles(group.live, targets(1, 2))
