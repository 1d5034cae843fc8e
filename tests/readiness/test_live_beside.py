"""Beside a stand-in for aws-load-balancer-controller, which makes and deletes the bindings."""

from functools import partial

from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws.ec2 import Rule
from netsteady_sandbox.lbcontroller import LoadBalancerController
from netsteady_sandbox.polling import settles

from .scene import BINDING, OPEN, READY, targets

DENIED = [f"elasticloadbalancing:{action}" for action in ("DescribeTargetHealth", "*RegisterTargets")]
DENY = {"Statement": {"Effect": "Deny", "Action": [*DENIED, "sts:AssumeRole"], "Resource": "*"}}


def test_an_ingress_is_served_and_deleted_while_the_old_controller_runs_without_the_target_calls(
    scene, cluster, aws
):
    nodes, balancer = aws.ec2.add_security_group(), aws.ec2.add_security_group()
    scene.node("ec2", aws.ec2.add_instance("10.0.1.1", groups=[nodes]))
    scene.service("web", ports=[{"name": "http", "port": 80, "targetPort": 8080}])
    spec = {"ingressClassName": "alb", "defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}
    by_ip = {"annotations": {"alb.ingress.kubernetes.io/target-type": "ip"}}
    with LoadBalancerController(cluster, aws, security_group=balancer, webhooks=False) as upstream:
        aws.iam.attach(upstream.role, DENY)
        scene.start("--beside-upstream")
        cluster.apply(manifest("networking.k8s.io/v1", "Ingress", "web", metadata=by_ip, spec=spec))
        name, group = (
            upstream.binding_of("web", "default")["metadata"]["name"],
            upstream.group_of("web", "default"),
        )
        scene.add_pods(1, gates=[name], node="ec2")
        settles(
            lambda: (group.live(), [*aws.ec2.rules(nodes)]), (targets(1), [Rule("tcp", 8080, 8080, balancer)])
        )
        group.set_health("healthy")
        settles(lambda: (scene.gate(1, name), scene.ready(name)), (OPEN, READY))
        assert not scene.readiness.metric("netsteady_problems")

        # The target is still draining when the group is deleted, which ends the wait for it.
        cluster.delete("Ingress", "web")
        settles(partial(cluster.get, "Ingress", "web"), None)
        assert (cluster.list(BINDING), group.arn in aws.elb.groups) == ([], False)
        settles(partial(aws.ec2.rules, nodes), {})
