"""Security-group rules, against a real API server and the stand-in for EC2."""

import json
from functools import partial

from netsteady_sandbox.aws.ec2 import Rule
from netsteady_sandbox.polling import eventually, settles, stays
from netsteady_sandbox.product import CLUSTER_NAME

from .scene import BINDING, FAST_DRIFT, READY, targets

OURS = "elbv2.k8s.aws/targetGroupBinding=shared"
OWNED = {f"kubernetes.io/cluster/{CLUSTER_NAME}": "owned"}
OFFICE = "10.8.0.0/16"
AUTHORIZE, REVOKE = "AuthorizeSecurityGroupIngress", "RevokeSecurityGroupIngress"


def ingress(peer, *ports):
    source = {"ipBlock": {"cidr": peer}} if "/" in peer else {"securityGroup": {"groupID": peer}}
    return {"ingress": [{"from": [source], "ports": [{"port": port} for port in ports]}]}


def tcp(low, high, peer):
    return Rule("tcp", low, high, peer)


def test_rules_follow_every_kind_of_backend_and_a_bad_source_fails_only_its_binding(
    scene, cluster, aws, product
):
    ec2 = aws.ec2
    ec2.page = 1
    balancer, plain, own, fargate, hyperpod = (ec2.add_security_group() for _ in range(5))
    nodes, disused, foreign = (ec2.add_security_group(tags=OWNED) for _ in range(3))
    by_hand = {tcp(22, 22, OFFICE): "by hand"}
    ec2.add_rule(nodes, tcp(22, 22, OFFICE), "by hand")
    ec2.add_rule(disused, tcp(1, 1, balancer), OURS)
    ec2.add_rule(foreign, tcp(1, 1, balancer), OURS)
    instance = ec2.add_instance("10.0.9.1", groups=[plain], managed=True)
    ec2.add_interface("10.0.9.4", groups=[disused], instance=instance)
    ec2.add_interface("10.0.9.2", "10.0.1.0/30", groups=[plain, nodes], instance=instance)
    branch = [{"eniId": ec2.add_interface("10.0.1.5", groups=[own]), "privateIp": "10.0.1.5"}]
    ec2.add_interface("10.0.1.6", groups=[fargate], managed=True)
    ec2.add_interface("10.0.9.3", "10.0.1.16/28", groups=[hyperpod])

    scene.node("ec2", instance, labels={"pool": "edge"})
    scene.node("fargate", None, labels={"eks.amazonaws.com/compute-type": "fargate"})
    internal = [{"type": "InternalIP", "address": "10.0.9.3"}]
    scene.node(
        "hyperpod", None, labels={"sagemaker.amazonaws.com/compute-type": "hyperpod"}, addresses=internal
    )
    scene.service("web", type="NodePort")
    scene.add_pods(1, gates=(), node="ec2")
    scene.add_pods(5, gates=(), node="ec2", annotations={"vpc.amazonaws.com/pod-eni": json.dumps(branch)})
    scene.add_pods(6, gates=(), node="fargate")
    scene.add_pods(17, gates=(), node="hyperpod")
    web = scene.bind("web", networking=ingress(balancer, "http"))
    extra = scene.bind("extra", networking=ingress(balancer, 9000))
    typo = scene.bind("typo", networking=ingress("sg-00000000", 80))
    edge = {"matchLabels": {"pool": "edge"}}
    scene.bind(
        "nodes",
        aws.elb.create_group("nodes", "instance"),
        nodeSelector=edge,
        networking=ingress(OFFICE, 30080),
    )
    scene.start(FAST_DRIFT)

    def rules():
        return {group: ec2.rules(group) for group in (plain, nodes, own, fargate, hyperpod, disused)}

    def expected(for_pods):
        for_nodes = {tcp(30080, 30080, OFFICE): OURS}
        return {plain: for_nodes, nodes: by_hand | for_pods, disused: {}} | dict.fromkeys(
            [own, fargate, hyperpod], for_pods
        )

    both = {tcp(8080, 8080, balancer): OURS, tcp(9000, 9000, balancer): OURS}
    settles(rules, expected(both))
    settles(
        lambda: [scene.ready(name) for name in ("web", "typo")], [READY, ("False", "FailedNetworkReconcile")]
    )
    assert typo.live() == targets(1, 5, 6, 17)
    assert ec2.rules(foreign) == {tcp(1, 1, balancer): OURS}
    assert scene.readiness.metric("netsteady_problems", reason="ForeignSecurityGroup") == 1
    scene.unbind("typo")
    product.assert_no_writes(lambda: (product.restart(), scene.await_reads(4)), seconds=0.5)

    since = len(aws.calls)
    scene.unbind("extra")
    stays(rules, expected(both), 1)
    extra.finish_draining()
    settles(rules, expected({tcp(8080, 8080, balancer): OURS}))
    on_nodes = [call.operation for call in aws.calls[since:] if call.params.get("GroupId") == nodes]
    assert on_nodes == [REVOKE]

    ec2.rule_quota = 2
    cluster.patch(BINDING, "web", {"spec": {"networking": ingress(balancer, 8081)}})
    settles(rules, expected({tcp(8081, 8081, balancer): OURS}))
    web.drained_after = 0
    scene.remove_pods(6)
    settles(partial(ec2.rules, fargate), {})


def test_with_one_namespace_in_view_no_rule_is_revoked_and_a_lost_race_is_no_failure(scene, aws):
    ec2 = aws.ec2
    nodes = ec2.add_security_group(tags=OWNED)
    ec2.add_rule(nodes, tcp(1, 1, OFFICE), OURS)

    def lose_the_race(call, proceed):
        if call.operation == AUTHORIZE:
            ec2.add_rule(nodes, tcp(80, 80, OFFICE), "somebody else")
        return proceed()

    aws.intercept = lose_the_race
    scene.node("ec2", ec2.add_instance("10.0.1.1", groups=[nodes]))
    scene.add_pods(1, gates=(), node="ec2")
    scene.bind(networking=ingress(OFFICE, 80))
    scene.start("--watch-namespace=default")
    settles(scene.ready, READY)
    assert "--watch-namespace" in " ".join(scene.readiness.plan("SecurityGroups/cluster").explanation)
    assert scene.warnings() == []
    scene.unbind()
    assert [write for write in aws.writes() if write.startswith("ec2")] == [f"ec2 {AUTHORIZE}"]


def test_a_rule_outlives_its_binding_while_reads_have_yet_to_show_the_targets_at_all(scene, cluster, aws):
    ec2 = aws.ec2
    nodes = ec2.add_security_group(tags=OWNED)
    scene.node("ec2", ec2.add_instance("10.0.1.1", groups=[nodes]))
    scene.add_pods(1, gates=(), node="ec2")
    group = scene.bind(networking=ingress(OFFICE, 8080))
    aws.elb.read_lag = 60
    scene.start()
    rule = {tcp(8080, 8080, OFFICE): OURS}
    settles(lambda: (set(group.states()), ec2.rules(nodes)), (set(targets(1)), rule))
    cluster.delete(BINDING, "web")
    settles(group.states, dict.fromkeys(targets(1), "draining"))
    stays(partial(ec2.rules, nodes), rule, 1.5)


def test_a_new_leader_keeps_a_shared_groups_rule_while_reads_do_not_show_the_targets_draining(
    scene, cluster, aws, product
):
    ec2 = aws.ec2
    nodes = ec2.add_security_group(tags=OWNED)
    scene.node("ec2", ec2.add_instance("10.0.1.1", groups=[nodes]))
    scene.add_pods(1, gates=(), node="ec2")
    group = scene.bind(networking=ingress(OFFICE, 8080), multiClusterTargetGroup=True)
    scene.start()
    settles(scene.ready, READY)
    scene.readiness.stop()
    cluster.delete(BINDING, "web")
    aws.elb.read_lag = 60
    product.resume()
    settles(lambda: cluster.get(BINDING, "web"), None)
    assert group.states() == dict.fromkeys(targets(1), "draining")
    stays(partial(ec2.rules, nodes), {tcp(8080, 8080, OFFICE): OURS}, 1.5)


def test_a_new_leader_keeps_the_rule_of_a_binding_that_has_gone_until_its_targets_have_drained(
    scene, cluster, aws, product
):
    ec2 = aws.ec2
    nodes = ec2.add_security_group(tags=OWNED)
    scene.node("ec2", ec2.add_instance("10.0.1.1", groups=[nodes]))
    scene.add_pods(1, gates=(), node="ec2")
    group = scene.bind(networking=ingress(OFFICE, 8080))
    scene.start("--leader-elect=true", "--leader-election-namespace=default")
    rule = {tcp(8080, 8080, OFFICE): OURS}
    settles(partial(ec2.rules, nodes), rule)
    scene.unbind()
    eventually(lambda: group.arn in str(cluster.list("Lease", "default")))
    scene.readiness.stop()
    product.resume()
    eventually(
        lambda: scene.readiness.metric("controller_runtime_reconcile_total", controller="securityGroups")
    )
    stays(partial(ec2.rules, nodes), rule, 1.5)
    group.finish_draining()
    settles(partial(ec2.rules, nodes), {})
