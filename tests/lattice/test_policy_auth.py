"""IAMAuthPolicy's plans."""

import json
from dataclasses import replace

import pytest

from netsteady.plan.refusals import Refusal
from netsteady_lattice.model.policies import AuthPolicy
from netsteady_lattice.plan.policy.auth import Auth, plan_auth, same_document

from .cases import only
from .policy_cases import HOTEL, MOTEL, SHOP, follows, make, notes, reported, run, steps

DOCUMENT = json.dumps({"Statement": [{"Effect": "Allow", "Sid": "two  spaces"}]}, indent=2)
OTHER = '{"Statement":[{"Effect":"Deny"}]}'
OPEN, CLOSED = Auth(HOTEL), Auth(HOTEL, "AWS_IAM", DOCUMENT)


def record(target):
    values = {"id": target.id, "type": target.type, "name": target.name}
    return {f"iam-auth-policy-resource-{key}": value for key, value in values.items()}


def auth(name="p", on=HOTEL, policy=DOCUMENT, **rest):
    return make(AuthPolicy, name, notes=on and record(on), policy=policy, **rest)


def plan(policy, current, recorded=None, **scene):
    return run(plan_auth, policy, current, recorded, **scene)


def test_the_finalizer_comes_first_then_the_document_then_the_auth_type():
    found = plan(auth(on=None, new=True), OPEN)
    assert steps(found) == "AddFinalizer PutAuthPolicy UpdateServiceNetwork Annotate UpdateStatus"
    assert follows(found, "PutAuthPolicy", "AddFinalizer")
    assert follows(found, "UpdateServiceNetwork", "PutAuthPolicy")
    assert follows(found, "UpdateStatus", "UpdateServiceNetwork")
    compact = '{"Statement":[{"Effect":"Allow","Sid":"two  spaces"}]}'
    assert only(found, "PutAuthPolicy").call.params == {"resourceIdentifier": "sn-1", "policy": compact}
    assert notes(found) == record(HOTEL)


def test_a_service_that_is_yet_to_be_created_is_planned_for_and_awaited():
    found = plan(auth(on=None, new=True), None, target=replace(SHOP, id=""))
    assert steps(found) == "AddFinalizer (PutAuthPolicy) (Annotate) (UpdateStatus)"


UPKEEP = {
    "a settled policy costs nothing": (CLOSED, ""),
    "a changed document is put back": (replace(CLOSED, document=OTHER), "PutAuthPolicy"),
    "a reopened place is closed again": (replace(CLOSED, type="NONE"), "UpdateServiceNetwork"),
}


@pytest.mark.parametrize(("observed", "expected"), UPKEEP.values(), ids=list(UPKEEP))
def test_upkeep(observed, expected):
    assert steps(plan(auth(), observed, observed)) == expected


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ('{"a": 1, "b": ["x", "y"]}', '{"b":["y","x"],\r\n"a":1}', True),
        ('{"Action": ["*"]}', '{"Action": "*"}', True),
        ('{"Action": ["a", "b"]}', '{"Action": "a"}', False),
        ('{"a": {}}', '{"a": []}', False),
        ('{"a": true}', '{"a": 1}', False),
        ("{}", "", False),
    ],
)
def test_documents_are_compared_by_meaning(one, other, same):
    assert same_document(one, other) is same


@pytest.mark.parametrize("broken", ["", "{", "[]", '{"a":' * 20_000 + "1}"], ids=range(4))
def test_a_broken_document_is_invalid_and_changes_no_auth_even_when_retargeted(broken):
    found = plan(auth(on=MOTEL, policy=broken), OPEN, replace(CLOSED, target=MOTEL))
    assert steps(found) == "UpdateStatus"
    assert reported(found)["reason"] == "Invalid"


def test_a_refusal_shows_in_the_condition_without_waiting_for_the_write():
    refusals = {("PutAuthPolicy", "hotel"): Refusal("ValidationException", "no such action", due=False)}
    found = plan(auth(), OPEN, OPEN, refusals=refusals)
    assert steps(found) == "(PutAuthPolicy) (UpdateServiceNetwork) UpdateStatus"
    assert reported(found)["reason"] == "Invalid"
    assert "no such action" in reported(found)["message"]


def test_retargeting_closes_the_new_place_before_it_opens_the_old():
    found = plan(auth(), Auth(SHOP), CLOSED, target=SHOP)
    assert steps(found) == "PutAuthPolicy UpdateService UpdateServiceNetwork DeleteAuthPolicy Annotate"
    assert follows(found, "UpdateServiceNetwork", "UpdateService")
    assert follows(found, "Annotate", "DeleteAuthPolicy")
    assert notes(found) == record(SHOP)


def test_a_missing_target_opens_nothing():
    assert steps(plan(auth(), None, CLOSED, target=None, missing="gone")) == "UpdateStatus"


def test_a_loser_writes_no_auth_but_gives_up_the_place_that_it_left():
    rivals = [auth("a")]
    assert steps(plan(auth(on=None, new=True), OPEN, rivals=rivals)) == "UpdateStatus"
    moved = plan(auth(), Auth(MOTEL), CLOSED, target=MOTEL, rivals=rivals)
    assert steps(moved) == "UpdateServiceNetwork DeleteAuthPolicy Annotate UpdateStatus"
    assert set(notes(moved).values()) == {None}


def test_deletion_sets_none_before_it_removes_the_document():
    found = plan(auth(deleting=True), CLOSED, CLOSED)
    assert steps(found) == "UpdateServiceNetwork DeleteAuthPolicy RemoveFinalizer"
    assert only(found, "UpdateServiceNetwork").call.params["authType"] == "NONE"
    assert follows(found, "DeleteAuthPolicy", "UpdateServiceNetwork")
    assert follows(found, "RemoveFinalizer", "DeleteAuthPolicy")


UNDONE = "UpdateServiceNetwork DeleteAuthPolicy RemoveFinalizer"
DELETIONS = {
    "the annotation is enough": (None, CLOSED, UNDONE),
    "a place that is gone is done": (None, None, "RemoveFinalizer"),
    "its document is known without the annotation": (CLOSED, None, UNDONE),
    "but somebody else's is left": (replace(CLOSED, document=OTHER), None, "RemoveFinalizer"),
    "a service that was born closed is opened": (
        Auth(SHOP, "AWS_IAM"),
        None,
        "UpdateService RemoveFinalizer",
    ),
    "or left to a successor, once that has it": (
        Auth(SHOP, "AWS_IAM", successor=auth("b")),
        None,
        "(RemoveFinalizer)",
    ),
    "a successor is waited for": (
        None,
        replace(CLOSED, successor=auth("b", policy=OTHER)),
        "(RemoveFinalizer)",
    ),
    "until it has its finalizer": (None, replace(CLOSED, successor=auth("b", new=True)), "(RemoveFinalizer)"),
    "and then keeps the place closed": (None, replace(CLOSED, successor=auth("b")), "RemoveFinalizer"),
}


@pytest.mark.parametrize(("current", "recorded", "expected"), DELETIONS.values(), ids=list(DELETIONS))
def test_deletion(current, recorded, expected):
    assert steps(plan(auth(deleting=True), current, recorded)) == expected


AWAITED = {
    "a service that may be on its way": (SHOP, "2026-01-01T00:04:49Z", "(RemoveFinalizer)"),
    "but not for ever": (SHOP, "2026-01-01T00:04:50Z", "RemoveFinalizer"),
    "and no network, since none is born closed": (HOTEL, "2026-01-01T00:00:00Z", "RemoveFinalizer"),
}


@pytest.mark.parametrize(("target", "now", "expected"), AWAITED.values(), ids=list(AWAITED))
def test_deletion_waits_for(target, now, expected):
    found = plan(auth(on=None, deleting=True), None, target=replace(target, id=""), now=now)
    assert (steps(found), bool(found.recheck_after)) == (expected, expected.startswith("("))
