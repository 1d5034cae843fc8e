"""The lists in docs/readiness.md, against the code."""

import json
import re
from pathlib import Path

import botocore.session

import netsteady_readiness
from netsteady.base.flags import declared
from netsteady.base.settings import WebhookSettings
from netsteady_readiness.settings import Settings

PAGE = (Path(__file__).parents[2] / "docs" / "readiness.md").read_text()
SOURCE = "".join(each.read_text() for each in Path(netsteady_readiness.__file__).parent.rglob("*.py"))


def section(heading):
    return re.search(rf"^#+ {heading}\n(.*?)^#", PAGE, re.MULTILINE | re.DOTALL)[1]


def test_the_iam_policy_allows_exactly_the_operations_that_the_code_names():
    session, quoted = botocore.session.get_session(), set(re.findall(r'"(\w+)"', SOURCE))
    named = {
        f"{prefix}:{operation}"
        for service, prefix in (("elbv2", "elasticloadbalancing"), ("ec2", "ec2"), ("sts", "sts"))
        for operation in quoted.intersection(session.get_service_model(service).operation_names)
    }
    policy = json.loads(re.search(r"```json(.*?)```", section("IAM"), re.DOTALL)[1])
    allowed = {action for statement in policy["Statement"] for action in statement["Action"]}
    # The runtime assumes the roles, and anybody may ask who they are.
    assert allowed == (named | {"sts:AssumeRole"}) - {"sts:GetCallerIdentity"}


def test_every_flag_is_listed_with_its_default():
    listed = dict(re.findall(r"^\| `(--[\w-]+)` \|([^|]*)\|", section("Flags"), re.MULTILINE))
    own = [each for name, each in declared(Settings).items() if name not in declared(WebhookSettings)]
    assert listed.keys() == {each.names[0] for each in own}
    defaults = {each.names[0]: f" `{each.default}` " for each in own if each.default}
    assert {name: listed[name] for name in defaults} == defaults


def test_every_metric_is_listed():
    series = r"(?:awslbc|netsteady_readiness)_\w+"
    assert set(re.findall(f"`({series})`", section("Metrics"))) == set(re.findall(f'"({series})"', SOURCE))
