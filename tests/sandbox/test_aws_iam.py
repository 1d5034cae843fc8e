import pytest

from netsteady_sandbox.aws import ACCOUNT, ALLOW_ALL
from netsteady_sandbox.aws.iam import Access, decide

from .test_aws import POD, error_of, refusal
from .test_aws_lattice import listener, rule


def policy(effect, action="*", resource="*", **more):
    statement = {"Effect": effect, "Action": action, "Resource": resource} | more
    return {"Statement": {name: value for name, value in statement.items() if value}}


def when(operator, value, key="aws:ResourceTag/team"):
    return policy("Allow", Condition={operator: {key: value}})


RULINGS = {
    "nothing is allowed unless it is said": ([], "implicitDeny"),
    "actions take wildcards, in any case": ([policy("Allow", ["s3:*", "EC2:revoke*"])], "allowed"),
    "another action": ([policy("Allow", "ec2:Describe*")], "implicitDeny"),
    "another resource": ([policy("Allow", resource="arn:*/sg-2")], "implicitDeny"),
    "a deny beats an allow": ([ALLOW_ALL, policy("Deny", "ec2:*")], "explicitDeny"),
    "all actions but some": ([policy("Allow", None, NotAction="ec2:*")], "implicitDeny"),
    "a condition that holds": ([when("StringEquals", ["red", "blue"])], "allowed"),
    "a condition that does not": ([when("StringNotLike", "r*")], "implicitDeny"),
    "a key that is missing": ([when("StringEquals", "red", "aws:RequestTag/team")], "implicitDeny"),
    "a key that may be missing": ([when("StringEqualsIfExists", "red", "aws:RequestTag/team")], "allowed"),
    "a key that must be there": ([when("Null", "false")], "allowed"),
}


@pytest.mark.parametrize(("policies", "expected"), RULINGS.values(), ids=list(RULINGS))
def test_decide(policies, expected):
    access = Access("ec2:RevokeSecurityGroupIngress", "arn:ec2/sg-1", {"aws:ResourceTag/team": "red"})
    assert decide(policies, access) == expected


@pytest.mark.parametrize(
    "bad", [policy("allow"), policy("Allow", resource=None), when("NumericEquals", 1), {}]
)
def test_a_policy_that_cannot_be_judged_is_refused(aws, bad):
    with pytest.raises(ValueError, match=r"statement|NumericEquals"):
        aws.iam.attach("product", bad)


def test_each_caller_is_held_to_its_own_policies(aws):
    web, api = aws.elb.create_group("web"), aws.elb.create_group("api")
    ours, theirs = aws.new_client("elbv2"), aws.new_client("elbv2", "upstream")
    fence = policy("Deny", "elasticloadbalancing:RegisterTargets", web.arn)
    aws.iam.attach("upstream", ALLOW_ALL, fence)

    message = error_of(theirs.register_targets, TargetGroupArn=web.arn, Targets=POD)["Error"]["Message"]
    assert f"RegisterTargets on resource: {web.arn} with an explicit deny" in message
    assert web.live() == set()
    theirs.register_targets(TargetGroupArn=api.arn, Targets=POD)
    ours.register_targets(TargetGroupArn=web.arn, Targets=POD)
    aws.iam.detach("upstream", fence)
    theirs.register_targets(TargetGroupArn=web.arn, Targets=POD)

    aws.iam.attach("product", policy("Allow", "elasticloadbalancing:*"))
    assert refusal(aws.new_client("ec2").describe_subnets) == "UnauthorizedOperation"
    assert aws.new_client("sts").get_caller_identity()["Account"] == ACCOUNT
    aws.sts.revoked.add("product")
    assert refusal(ours.describe_target_groups) == "InvalidClientTokenId"


def test_a_call_may_need_an_action_of_another_name(aws):
    api = aws.new_client("vpc-lattice")
    aws.iam.attach("product", policy("Allow", ["vpc-lattice:Create*", "vpc-lattice:UpdateRule", "tag:*"]))
    http = listener(api)
    made = api.create_rule(**http, **rule(1))
    assert api.batch_update_rule(**http, rules=[{"ruleIdentifier": made["id"], "priority": 2}])["successful"]
    assert refusal(api.create_service, name="tagged", tags={"a": "b"}) == "AccessDeniedException"
    tag = aws.new_client("resourcegroupstaggingapi").tag_resources
    assert refusal(tag, ResourceARNList=[made["arn"]], Tags={"a": "b"}) == "AccessDeniedException"


def test_the_simulator_judges_a_role_as_its_calls_are_judged(aws):
    role = aws.sts.add_role("eks/readiness", account=ACCOUNT)
    aws.sts.run_as("product", role)
    aws.iam.attach(role, policy("Allow", ["ec2:Describe*", "iam:Simulate*"]), policy("Deny", "*Subnets"))
    aws.iam.page = 2
    simulate = aws.new_client("iam").get_paginator("simulate_principal_policy").paginate
    actions = ["ec2:DescribeVpcs", "ec2:DescribeSubnets", "sts:AssumeRole"]

    results = simulate(PolicySourceArn=role, ActionNames=actions).build_full_result()["EvaluationResults"]
    assert [result["EvalDecision"] for result in results] == ["allowed", "explicitDeny", "implicitDeny"]
    assert refusal(aws.new_client("ec2").describe_subnets) == "UnauthorizedOperation"
    session = aws.new_client("sts").get_caller_identity()["Arn"]
    assert session == f"arn:aws:sts::{ACCOUNT}:assumed-role/readiness/product"
    assert refusal(simulate(PolicySourceArn=session, ActionNames=actions).build_full_result) == "InvalidInput"
