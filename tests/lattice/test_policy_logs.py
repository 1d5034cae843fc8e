"""AccessLogPolicy's plans."""

from dataclasses import replace

import pytest

from netsteady.plan.refusals import Refusal
from netsteady_lattice.model.policies import LogPolicy
from netsteady_lattice.plan.policy.logs import POLICY_TAG, Subscription, plan_logs

from .cases import only
from .policy_cases import THEIRS, US, follows, make, notes, reported, run, steps

BUCKET, LOG_GROUP = "arn:aws:s3:::one", "arn:aws:logs:us-west-2:123456789012:log-group:one"
MARKS = US.tags | {POLICY_TAG: "default/p"}
OBSERVED = Subscription(arn="arn:als", resource_id="sn-1", destination=BUCKET, tags=MARKS)
RECORD = {"accessLogSubscription": OBSERVED.arn, "accessLogSubscriptionResourceName": "hotel"}
CREATE, UPDATE, DELETE = (f"{verb}AccessLogSubscription" for verb in ("Create", "Update", "Delete"))


def logs(name="p", to=BUCKET, **rest):
    return make(LogPolicy, name, destinationArn=to, **{"notes": RECORD} | rest)


def plan(policy, *observed, **scene):
    return run(plan_logs, policy, observed, US, **scene)


def test_a_subscription_is_created_with_its_tags_and_recorded():
    found = plan(logs(new=True, notes={"tags": "team=blue"}))
    assert steps(found) == f"AddFinalizer {CREATE} Annotate UpdateStatus"
    tags = MARKS | {"team": "blue"}
    assert only(found, CREATE).call.params == {
        "resourceIdentifier": "sn-1",
        "destinationArn": BUCKET,
        "tags": tags,
    }
    assert notes(found).keys() == RECORD.keys()


CASES = {
    "a settled policy costs nothing": (logs(), OBSERVED, ""),
    "however its ARN is spelt": (logs(to=LOG_GROUP), replace(OBSERVED, destination=f"{LOG_GROUP}:*"), ""),
    "one with our tag is adopted": (logs(notes={}), OBSERVED, "Annotate"),
    "another bucket is an update": (logs(to="arn:aws:s3:::two"), OBSERVED, UPDATE),
    "tags follow the annotation": (logs(notes=RECORD | {"tags": "a=b"}), OBSERVED, "TagResource"),
    "deletion deletes it": (logs(deleting=True), OBSERVED, f"{DELETE} RemoveFinalizer"),
    "but not a peer's": (logs(deleting=True), replace(OBSERVED, tags=MARKS | THEIRS), "RemoveFinalizer"),
    "or another policy's": (logs("q", deleting=True), OBSERVED, "RemoveFinalizer"),
    "another type's subscription is no obstacle": (logs("q", LOG_GROUP), OBSERVED, f"{CREATE} Annotate"),
}  # fmt: skip


@pytest.mark.parametrize(("policy", "observed", "expected"), CASES.values(), ids=list(CASES))
def test_plan(policy, observed, expected):
    assert steps(plan(policy, observed)) == expected


@pytest.mark.parametrize("old", [{"resource_id": "sn-2"}, {"destination": LOG_GROUP}])
def test_a_new_target_or_destination_type_is_created_before_the_old_is_deleted(old):
    found = plan(logs(), replace(OBSERVED, **old))
    assert steps(found) == f"{CREATE} {DELETE} Annotate"
    assert follows(found, DELETE, CREATE)
    assert follows(found, "Annotate", DELETE)


def test_somebody_elses_subscription_of_the_same_type_is_a_conflict_that_is_watched():
    found = plan(logs(), replace(OBSERVED, tags={}))
    assert (steps(found), reported(found)["reason"], found.recheck_after) == (
        "UpdateStatus",
        "Conflicted",
        10,
    )


def test_a_loser_makes_room_but_a_policy_without_a_target_keeps_logging():
    assert steps(plan(logs(), OBSERVED, rivals=[logs("a")])) == f"{DELETE} Annotate UpdateStatus"
    assert steps(plan(logs(), OBSERVED, target=None, missing="gone")) == "UpdateStatus"


@pytest.mark.parametrize("code", ["AccessDeniedException", "ResourceNotFoundException"])
def test_a_denied_or_missing_destination_is_invalid(code):
    found = plan(logs(), refusals={(CREATE, "hotel"): Refusal(code, "the bucket")})
    assert reported(found)["reason"] == "Invalid"
    assert f"{code}: the bucket" in reported(found)["message"]
