"""The stand-in for aws-load-balancer-controller, alone: what it does when it may, and when it is denied."""

import pytest

from netsteady_sandbox.api import Refused, manifest
from netsteady_sandbox.aws import OTHER_ACCOUNT
from netsteady_sandbox.aws.ec2 import Rule
from netsteady_sandbox.lbcontroller import LoadBalancerController
from netsteady_sandbox.polling import eventually, settles

BINDING = "TargetGroupBinding"
DENIED = [f"elasticloadbalancing:{action}" for action in ("DescribeTargetHealth", "*RegisterTargets")]
DENY = {"Statement": {"Effect": "Deny", "Action": [*DENIED, "sts:AssumeRole"], "Resource": "*"}}


def true(type):
    return {"conditions": [{"type": type, "status": "True"}]}


def run_pods(cluster, *numbers):
    endpoints = []
    for number in numbers:
        name, spec = f"web-{number}", {"nodeName": "a", "containers": [{"name": "web", "image": "web"}]}
        if not cluster.get("Pod", name, "shop"):
            labels = {"labels": {"app": "web"}}
            cluster.apply(
                manifest(
                    "v1", "Pod", name, "shop", metadata=labels, spec=spec, status=true("ContainersReady")
                )
            )
        pod = {"targetRef": {"kind": "Pod", "name": name}, "conditions": {"ready": False}}
        endpoints.append({"addresses": [f"10.0.1.{number}"], **pod})
    body = {"addressType": "IPv4", "ports": [{"port": 8080}], "endpoints": endpoints}
    labels = {"labels": {"kubernetes.io/service-name": "web"}}
    cluster.apply(manifest("discovery.k8s.io/v1", "EndpointSlice", "web", "shop", metadata=labels, **body))


def test_it_serves_an_ingress_until_it_is_denied_and_again_once_it_is_allowed(cluster, aws):
    nodes, balancer = aws.ec2.add_security_group(), aws.ec2.add_security_group()
    provider = {"providerID": f"aws:///zone/{aws.ec2.add_instance('10.0.0.4', groups=[nodes])}"}
    service = {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}
    ingress = {
        "ingressClassName": "alb",
        "defaultBackend": {"service": {"name": "web", "port": {"number": 80}}},
    }
    by_ip = {"annotations": {"alb.ingress.kubernetes.io/target-type": "ip"}}
    cluster.apply(
        manifest(
            "v1",
            "Namespace",
            "shop",
            metadata={"labels": {"elbv2.k8s.aws/pod-readiness-gate-inject": "enabled"}},
        ),
        manifest("v1", "Node", "a", spec=provider, status=true("Ready")),
        manifest("v1", "Service", "web", "shop", spec=service),
        manifest("networking.k8s.io/v1", "Ingress", "web", "shop", metadata=by_ip, spec=ingress),
    )
    with LoadBalancerController(cluster, aws, security_group=balancer) as upstream:
        name, group = upstream.binding_of("web", "shop")["metadata"]["name"], upstream.group_of("web", "shop")

        def gate(number):
            conditions = cluster.read("Pod", f"web-{number}", "shop")["status"]["conditions"]
            return {condition["type"]: condition["status"] for condition in conditions}.get(
                f"target-health.elbv2.k8s.aws/{name}"
            )

        def warns(reason):
            eventually(lambda: reason in cluster.event_reasons(BINDING, name))

        assert cluster.get("Lease", "aws-load-balancer-controller-leader", "kube-system")
        run_pods(cluster, 1)
        settles(lambda: (gate(1), group.live()), ("False", {"10.0.1.1:8080"}))
        assert [*aws.ec2.rules(nodes)] == [Rule("tcp", 8080, 8080, balancer)]
        group.set_health("healthy")
        settles(lambda: gate(1), "True")

        cluster.patch(BINDING, name, {"metadata": {"annotations": {"netsteady.io/paused": "true"}}}, "shop")
        cluster.patch("Ingress", "web", {"metadata": {"annotations": {"edited": "yes"}}}, "shop")
        settles(
            lambda: (
                "netsteady.io/paused"
                in str(cluster.read(BINDING, name, "shop")["metadata"].get("annotations"))
            ),
            False,
        )

        # Its cache of healthy targets lets it past the first denied call, as far as the rules.
        aws.iam.attach(upstream.role, DENY)
        run_pods(cluster)
        warns("FailedReconcile")
        assert (group.live(), aws.ec2.rules(nodes)) == ({"10.0.1.1:8080"}, {})

        upstream.restart()
        elsewhere = aws.elb.create_group("far", account=OTHER_ACCOUNT).arn
        spec = {"targetGroupARN": elsewhere, "iamRoleArnToAssume": aws.sts.add_role("far")}
        spec["serviceRef"] = {"name": "web", "port": 80}
        with pytest.raises(Refused, match="sts:AssumeRole"):
            cluster.apply(manifest("elbv2.k8s.aws/v1beta1", BINDING, "far", "shop", spec=spec))
        mark = len(aws.calls)
        run_pods(cluster, 2)
        eventually(lambda: aws.calls[mark:])
        cluster.delete("Ingress", "web", "shop")
        warns("FailedCleanup")
        # No back-off would allow so many: each status wakes it again.
        eventually(lambda: len(aws.calls) - mark > 30)
        assert "RequestID" in cluster.read(BINDING, name, "shop")["status"]["conditions"][0]["message"]
        assert (aws.writes(mark), gate(2)) == ((), None)
        assert cluster.get("Ingress", "web", "shop")

        aws.iam.detach(upstream.role, DENY)
        settles(lambda: cluster.get("Ingress", "web", "shop"), None, 60)
        assert (gate(2), cluster.list(BINDING), group.arn in aws.elb.groups) == ("True", [], False)
