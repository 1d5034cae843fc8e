"""The IAM tables against the source, the command, and doctor's checks of roles."""

import json
import re
from pathlib import Path

import botocore.session
import pytest

from netsteady.model.iam import policy
from netsteady_cli.components import service_type
from netsteady_cli.doctor import roles
from netsteady_cli.doctor.report import Skipped
from netsteady_cli.main import main
from netsteady_cli.service_flags import settings_of
from netsteady_readiness.iam import DENY_UPSTREAM
from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws import ACCOUNT, ALLOW_ALL, REGION
from netsteady_sandbox.aws.iam.policy import validate
from netsteady_sandbox.lbcontroller import LoadBalancerController
from tests.cli import scenes
from tests.cli.policies import TABLES
from tests.cli.test_doctor import BESIDE, OLD_ELB, ours, snapshot

APIS = {
    "readiness": {"elbv2": "elasticloadbalancing", "ec2": "ec2"},
    "lattice": {"vpc-lattice": "vpc-lattice", "resourcegroupstaggingapi": "tag", "acm": "acm", "ec2": "ec2"},
}
# The runtime assumes roles, and AWS asks for the rest without our calling them.
NOT_IN_THE_SOURCE = ("AssumeRoles", "CheckedByLattice", "FirstUse", "DeliverLogs", "FirstFirehose")
NOT_IN_THE_SOURCE += ("CheckCertificates", "ReadLogDelivery")
GROUP = f"arn:aws:elasticloadbalancing:{REGION}:{ACCOUNT}:targetgroup/web/0123456789abcdef"


@pytest.mark.parametrize("service", TABLES)
def test_a_table_has_exactly_the_operations_that_the_source_names(service):
    files = Path(TABLES[service].__file__).parent.rglob("*.py")
    quoted = set(re.findall(r'"(\w+)"', "".join(file.read_text() for file in files if file.name != "iam.py")))
    if service == "lattice":
        quoted.add("UpdateServiceNetwork")  # an auth policy puts it together from the type of its target
    named = {}
    for api, prefix in reversed(APIS[service].items()):  # where two APIs have a name, the first is meant
        operations = botocore.session.get_session().get_service_model(api).operation_names
        named |= {operation: f"{prefix}:{operation}" for operation in quoted.intersection(operations)}

    called = [statement for statement in TABLES[service].STATEMENTS if statement.sid not in NOT_IN_THE_SOURCE]

    assert {action for call in called for action in call.actions} == set(named.values())
    for call in called:
        assert {not re.search(":(Describe|List|Get)", action) for action in call.actions} == {call.writes}


@pytest.fixture
def printed(capsys, monkeypatch):
    def run(*words):
        assert main(["iam-policy", *words]) == 0
        document = json.loads(capsys.readouterr().out)
        validate(document)
        return document

    for variable in ("REGION", "AWS_REGION", "AWS_DEFAULT_REGION", "CLUSTER_NAME"):
        monkeypatch.delenv(variable, raising=False)
    return run


FLAGS = {
    "readiness --dry-run": ("ec2:DescribeVpcs", "elasticloadbalancing:RegisterTargets"),
    "readiness": ("ec2:RevokeSecurityGroupIngress", "sts:AssumeRole"),
    "readiness --watch-namespace=shop": (
        "ec2:AuthorizeSecurityGroupIngress",
        "ec2:RevokeSecurityGroupIngress",
    ),
    f"readiness --assume-role=arn:aws:iam::{ACCOUNT}:role/binder": (":role/binder", "Deny"),
    "readiness --aws-region=cn-north-1": ("arn:aws-cn:ec2:cn-north-1:", "arn:aws:"),
    "readiness --aws-region=eusc-de-east-1": ("arn:aws-eusc:ec2:", "arn:aws:"),
    "readiness --aws-region=us-iso-east-1": ("arn:aws-iso:ec2:", "arn:aws:"),
    "readiness --deny-upstream": ('"Deny"', "Allow"),
    "lattice": ("ec2:DescribeTags", "logs:"),
    "lattice --cluster-name=a --access-logs": ("logs:CreateLogDelivery", "ec2:DescribeTags"),
    "lattice --dry-run --access-logs --disable-tagging-service-api": ("ListRules", "Create"),
}


@pytest.mark.parametrize(("typed", "words"), FLAGS.items())
def test_the_flags_decide_what_is_printed(typed, words, printed):
    text = json.dumps(printed(*typed.split()))
    assert [word in text for word in words] == [True, False]


@pytest.fixture
def role(aws, monkeypatch):
    for name, value in aws.environment().items():
        monkeypatch.setenv(name, value)
    return aws.sts.add_role("role", account=ACCOUNT)


def account(name, role):
    return manifest(
        "v1", "ServiceAccount", name, metadata={"annotations": {"eks.amazonaws.com/role-arn": role}}
    )


def said(results):
    return [
        result.cause if isinstance(result, Skipped) else f"{result.severity}: {result.problem}"
        for result in results
    ]


@pytest.mark.parametrize("service", TABLES)
async def test_doctor_passes_the_printed_policy_and_names_what_a_shadows_lacks(service, aws, role):
    cluster = snapshot(ours(service), account(service, role), scenes.binding("web", GROUP))
    settings = settings_of(service_type(service), None, [])
    statements = TABLES[service].STATEMENTS
    aws.iam.attach(role, policy(statement for statement in statements if not statement.writes))

    lacking = said(await roles.own_role(cluster, service, settings, ""))
    assert re.match("error: It may not .*:RegisterTargets", lacking[0])

    aws.iam.attach(role, policy(statements))
    assert await roles.own_role(cluster, service, settings, "") == []


async def test_doctor_takes_a_role_for_the_clusters_own_groups_and_says_when_aws_will_not_answer(aws, role):
    cluster, settings = (
        snapshot(scenes.binding("web", GROUP)),
        settings_of(service_type("readiness"), None, []),
    )
    document = policy(TABLES["readiness"].STATEMENTS)
    next(statement for statement in document["Statement"] if statement["Sid"] == "WriteTargets")[
        "Resource"
    ] = GROUP
    aws.iam.attach(role, document)
    assert await roles.own_role(cluster, "readiness", settings, role) == []

    with aws.faults.deny("iam"):
        [skipped] = await roles.own_role(cluster, "readiness", settings, role)
    assert "cannot be checked" in skipped.cause


async def test_doctor_wants_exactly_one_of_upstream_and_readiness_to_keep_the_targets(aws, role):
    async def check(*objects):
        return said(await roles.upstream_role(snapshot(OLD_ELB, *objects), ""))

    annotated = account("default", role)
    aws.iam.attach(role, ALLOW_ALL)
    assert await check(annotated) == []
    assert "error: aws-load-balancer-controller is not denied" in (await check(annotated, BESIDE))[0]
    assert "nothing proves" in (await check(BESIDE))[0]

    aws.iam.attach(role, policy([DENY_UPSTREAM]))
    assert await check(annotated, BESIDE) == []
    assert "nothing keeps the bindings' targets" in (await check(annotated))[0]


async def test_an_organizations_rule_against_unused_regions_proves_nothing_either_way(aws, role):
    elsewhere = {"StringNotEquals": {"aws:RequestedRegion": REGION}}
    deny = {"Statement": [{"Effect": "Deny", "Action": "*", "Resource": "*", "Condition": elsewhere}]}
    aws.iam.organization, aws.iam.batches = [ALLOW_ALL, deny], False
    aws.iam.attach(role, policy(TABLES["readiness"].STATEMENTS))
    settings, bound = settings_of(service_type("readiness"), None, [], {}), scenes.binding("web", GROUP)

    assert await roles.own_role(snapshot(bound), "readiness", settings, role) == []
    assert "is not denied" in said(await roles.upstream_role(snapshot(OLD_ELB, BESIDE, bound), role))[0]
    # With no binding and no flag, nothing tells the region.
    assert set(map(type, await roles.own_role(snapshot(), "readiness", settings, role))) == {Skipped}
    for ours_too in ([], [BESIDE]):
        assert "nothing proves" in said(await roles.upstream_role(snapshot(OLD_ELB, *ours_too), role))[0]


def test_a_pod_gives_its_flags_and_variables_but_no_address_to_send_credentials_to():
    deployed = ours("lattice", "--cluster-name=prod", "--aws-region=a", "--apiserver=https://127.0.0.1:1")
    variables = {"CLUSTER_VPC_ID": "vpc-1", "LATTICE_ENDPOINT": "http://127.0.0.1:1"}
    deployed["spec"]["containers"][0]["env"] = [{"name": k, "value": v} for k, v in variables.items()]

    found = settings_of(service_type("lattice"), snapshot(deployed).pods[0], ["--aws-region=b"])

    assert (found.cluster_name, found.vpc, found.region) == ("prod", "vpc-1", "b")
    assert (found.apiserver, found.lattice_endpoint) == ("", "")


def test_doctor_finds_upstreams_role_and_sees_the_printed_deny_come_and_go(cluster, aws, laptop):
    def findings():
        found = laptop.json("doctor", "readiness", code=2)["findings"]
        return [finding["problem"] for finding in found if finding["check"] == "upstream"]

    deny = json.loads(laptop.run("iam-policy", "readiness", "--deny-upstream").stdout)
    with LoadBalancerController(cluster, aws) as upstream:
        aws.iam.attach(upstream.role, deny)
        assert "nothing keeps the bindings' targets" in findings()[0]
        aws.iam.detach(upstream.role, deny)
        assert findings() == []
