"""Diffs, names as people type them, and what reaches the terminal."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsteady.model.errors import StartupError
from netsteady.model.keys import Key
from netsteady.model.resources import PODS
from netsteady.plan import AwsCall, KubeCall, Plan, Ref, Write
from netsteady_cli import terminal
from netsteady_cli.deployed import status_report
from netsteady_cli.deployed.status_report import PoolRange, ReplicaStatus, StatusReport
from netsteady_cli.kinds import parse_target
from netsteady_cli.main import main
from netsteady_cli.plan import report
from netsteady_cli.plan.diff import Change, changes

POD = Key("Pod", "default", "a")
READY, GATE = {"type": "Ready", "status": "False"}, {"type": "gate", "status": "False", "reason": "Initial"}
STORED = {"metadata": {"finalizers": ["x"]}, "status": {"phase": "Old", "conditions": [READY, GATE]}}


def patch(body, verb="merge"):
    return Write(call=KubeCall(verb, PODS, POD, body), action="A", reason="r")


def call(operation, before=None, **params):
    return Write(
        call=AwsCall("s", operation, params), action=operation, reason="r", subject="arn", before=before
    )


DIFFS = {
    "a field shows its old and new value, and guards are left out": (
        patch({"metadata": {"uid": "u", "resourceVersion": "1"}, "status": {"phase": "New"}}),
        [Change("status.phase", "Old", "New")],
    ),
    "null removes, and says nothing of what was not there": (
        patch({"status": {"phase": None, "reason": None}}),
        [Change("status.phase", "Old")],
    ),
    "a list shows only the items that come and go": (
        patch({"metadata": {"finalizers": ["x", "y"]}}),
        [Change("metadata.finalizers[]", new="y")],
    ),
    "a strategic patch touches only its own condition": (
        patch({"status": {"conditions": [GATE | {"status": "True", "reason": None}]}}, "strategic-merge"),
        [
            Change("status.conditions[gate].status", "False", "True"),
            Change("status.conditions[gate].reason", "Initial"),
        ],
    ),
    "a merge patch drops the conditions that it omits": (
        patch({"status": {"conditions": [GATE | {"lastTransitionTime": "now"}]}}),
        [Change("status.conditions[Ready]", {"status": "False"})],
    ),
    "a deregistration is a removal": (
        call("DeregisterTargets", Group="arn", Targets=[{"Id": "a"}]),
        [Change("Targets[]", {"Id": "a"})],
    ),
    "a deletion names what goes": (call("DeleteRule", ruleIdentifier="rule-1"), [Change("resource", "arn")]),
    "an update shows what it replaces, and values yet to be returned": (
        call(
            "UpdateRule",
            {"action": {"code": 404}, "priority": 1},
            action={"to": Ref("g", ("id",))},
            priority=1,
        ),
        [Change("action.code", 404), Change("action.to", new="<id of cart>")],
    ),
}


@pytest.mark.parametrize(("write", "expected"), DIFFS.values(), ids=list(DIFFS))
def test_diff(write, expected):
    assert changes(write, STORED, {"g": "cart"}) == expected


def planned(*, traffic=False, paused=False):
    return report.PlannedWrite("k", "aws", "", "t", "A", "r", traffic, "", paused, False, [], {})


EXITS = {
    "nothing": ([], [], 0, 0),
    "bookkeeping": ([planned()], [], 2, 0),
    "traffic": ([planned(traffic=True)], [], 2, 2),
    "a paused write is not going to be made": ([planned(traffic=True, paused=True)], [], 0, 0),
    "an error outranks changes": ([planned(traffic=True)], [report.Failure("k", "e")], 1, 1),
}


@pytest.mark.parametrize(("writes", "errors", "on_any", "on_traffic"), EXITS.values(), ids=list(EXITS))
def test_exit_code(writes, errors, on_any, on_traffic):
    outcome = report.PlanReport("ipam", {}, [], [], [], writes, [], errors)
    assert (outcome.exit_code("any"), outcome.exit_code("traffic")) == (on_any, on_traffic)


def test_an_effect_is_the_sentences_that_differ():
    same, other = ("r", POD), ("r", POD._replace(name="b"))
    before = {same: Plan(explanation=("Fine.",)), other: Plan(explanation=("Attached.", "200."))}
    after = before | {other: Plan(explanation=("Attached.", "404."), advice=("Mend it.",))}
    assert report.effects(before, after) == [report.Effect("Pod/default/b", ["200."], ["404."], ["Mend it."])]


TARGETS = {
    "pod/web-0": "Pod/shop/web-0",
    "po web-0": "Pod/shop/web-0",
    "deployments.apps/web": "Deployment/shop/web",
    "httproute.v1.gateway.networking.k8s.io/a": "HTTPRoute/shop/a",
    "HTTPRoute/other/a": "HTTPRoute/other/a",
    "nodes/ip-10-0-0-1.ec2.internal": "Node/ip-10-0-0-1.ec2.internal",
}


@pytest.mark.parametrize(("typed", "key"), TARGETS.items())
def test_kinds_are_typed_as_for_kubectl(typed, key):
    assert str(parse_target(typed.split(), "shop")[1]) == key


@pytest.mark.parametrize(
    "typed", ["pod", "pod/", "node/a/b", "pod/..", "pod/a?b", "secret/a", "gateways.istio.io/a"]
)
def test_what_names_no_object_is_refused(typed):
    with pytest.raises(StartupError):
        parse_target([typed], "shop")


USAGE = {
    "plan": "required: service",
    "plan dns": "invalid choice: 'dns'",
    "plan ipam --cluster-name=a": "unrecognized arguments",
    "plan ipam -n a/b": "is not a namespace's name",
    "doctor dns": "'dns' is not one of",
    "doctor --cluster-name=a": "name one service",
    "doctor ipam --nonsense": "unrecognized arguments",
    "doctor lattice --role=admin": "is not like arn:aws:iam",
    "iam-policy ipam": "makes no AWS call",
    "iam-policy lattice --deny-upstream": "unrecognized arguments",
    "plan ipam --base=a": "--base needs -f",
    "plan ipam -f - --base -": "only once",
    "writes --since=yesterday": "use a duration",
    "stauts": "did you mean status?",
    "status --wtach": "did you mean --watch?",
    "get bindngs": "did you mean bindings?",
    "explain servce/a -n b": "did you mean service?",
    "-n a/b get": "is not a namespace's name",
    "--request-timeout soon status": "use a duration",
    "status --as-group=a": "--as-group needs --as",
    "freeze dns": "invalid choice",
    "writes dns": "'dns' is not one of",
    "status --address=nowhere": "use HOST:PORT",
    "explain node/a --address=:1 --from=local": "--address excludes",
}


@pytest.mark.parametrize(("typed", "message"), USAGE.items())
def test_a_usage_error_exits_1_so_that_it_is_not_taken_for_changes(typed, message, capsys):
    assert main(typed.split()) == 1
    assert message in capsys.readouterr().err


@given(st.text())
def test_no_text_reaches_the_terminal_as_a_control_code(text):
    assert terminal.line(text, (text, "red")).plain.isprintable()


def test_markup_stays_text_and_json_is_ascii_that_decodes_to_the_original(capsys):
    text = "[red]\x1b]0;title\x07\x9b\x7f\n"
    terminal.show([terminal.line(text)])
    terminal.show_json(text)
    shown, encoded = capsys.readouterr().out.splitlines()
    assert shown == r"[red]\x1b]0;title\x07\x9b\x7f\n"
    assert encoded.isascii() and encoded.isprintable() and json.loads(encoded) == text


@pytest.mark.parametrize(("used", "filled"), [(0, 0), (1, 1), (2**69, 10), (2**70 - 1, 19), (2**70, 20)])
def test_a_bar_is_empty_or_full_only_if_its_pool_is(used, filled):
    lines = status_report.render(StatusReport([], [PoolRange("p", "serving", "::/0", 2**70, used)]))
    assert lines[-1].plain.count("#") == filled


def test_a_service_with_only_standbys_is_a_problem():
    roles = ("ipam", "standby"), ("lattice", "standby"), ("lattice", "leader")
    status = StatusReport([ReplicaStatus(service, "a", role) for service, role in roles], [])
    assert status.troubles == ["ipam: none of the replicas that answered is the leader"]
