"""From the stand-in for aws-load-balancer-controller to readiness beside it, and back."""

import json

from netsteady_sandbox.lbcontroller import LoadBalancerController
from tests.e2e.apps import ELB_GATE, App, Front
from tests.e2e.release import CLUSTER_NAME
from tests.e2e.scenarios.rollouts import roll
from tests.e2e.spaces import GATE_LABELS, await_clean_up, serving


def switch_and_back(run):
    stage, release, aws = run.stage, run.release, run.stage.aws

    def set_readiness(**values):
        release.apply({"readiness": values})
        release.await_pods()

    def roll_by(key):
        """A rollout, whose targets this one writes and no other."""
        since = len(aws.calls)
        roll(front)
        assert {call.key for call in aws.calls[since:] if call.mutates and call.applied} == {key}

    run.await_earlier()
    await_clean_up(stage)
    deny = json.loads(stage.shell("netsteady iam-policy readiness --deny-upstream").stdout)
    set_readiness(dryRun=True)
    space = run.space(labels=GATE_LABELS)
    with LoadBalancerController(
        run.api, aws, cluster_name=CLUSTER_NAME, watch_namespace=space.name
    ) as upstream:
        # Upstream has no drain delay, so this workload has a hook.
        app = App(space, "web", replicas=1, sleep=40)
        space.apply(
            "networking.k8s.io/v1",
            "Ingress",
            app.name,
            metadata={"annotations": {"alb.ingress.kubernetes.io/target-type": "ip"}},
            spec={
                "ingressClassName": "alb",
                "defaultBackend": {"service": {"name": app.name, "port": {"number": 80}}},
            },
        )
        group = upstream.group_of(app.name, space.name)
        front = serving(Front("the Ingress", stage.plane.listen(group), app, ELB_GATE, group=group))

        with run.traffic(front):
            since = len(aws.calls)
            aws.iam.attach(upstream.role, deny)
            upstream.restart()
            set_readiness(besideUpstream=True)
            assert not aws.writes(since), "the switch wrote to AWS"
            roll_by("readiness")

            set_readiness(dryRun=True)
            aws.iam.detach(upstream.role, deny)
            stage.shell(
                f"kubectl annotate targetgroupbindings.elbv2.k8s.aws --all -n {space.name}"
                " elbv2.k8s.aws/checkpoint- elbv2.k8s.aws/checkpoint-timestamp-"
            )
            upstream.restart()
            roll_by(upstream.key)
