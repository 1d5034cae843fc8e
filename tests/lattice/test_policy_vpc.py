"""VpcAssociationPolicy's plans."""

from dataclasses import replace

import pytest

from netsteady_lattice.model.policies import VpcPolicy
from netsteady_lattice.plan.policy.vpc import VpcLink, plan_vpc

from .cases import only
from .policy_cases import HOTEL, MOTEL, THEIRS, US, follows, make, notes, reported, run, steps, warnings

LINK = VpcLink(arn="arn:link", network=HOTEL, groups=frozenset({"sg-1", "sg-2"}), tags=US.tags)
CREATE, UPDATE, DELETE = (f"{verb}ServiceNetworkVpcAssociation" for verb in ("Create", "Update", "Delete"))


def vpc(name="p", groups=("sg-2", "sg-1"), **rest):
    return make(VpcPolicy, name, securityGroupIds=groups, **{"notes": {"resourceArn": LINK.arn}} | rest)


def plan(policy, *links, **scene):
    return run(plan_vpc, policy, links, US, **scene)


def test_the_vpc_is_associated_with_its_groups_and_tags_and_the_policy_is_annotated():
    found = plan(vpc(new=True, notes={"tags": "team=blue"}))
    assert steps(found) == f"AddFinalizer {CREATE} Annotate UpdateStatus"
    assert only(found, CREATE).call.params == {
        "serviceNetworkIdentifier": "sn-1", "vpcIdentifier": "vpc-1",
        "securityGroupIds": ["sg-1", "sg-2"], "tags": US.tags | {"team": "blue"},
    }  # fmt: skip
    assert list(notes(found)) == ["resourceArn"]
    assert follows(found, "Annotate", CREATE)


REGROUPED, OFF = vpc(groups=["sg-3"]), vpc(associateWithVpc=False)
ELSEWHERE, GOING = replace(LINK, network=MOTEL), vpc(deleting=True)
CASES = {
    "a settled policy costs nothing": (vpc(), LINK, ""),
    "groups are updated in place": (REGROUPED, LINK, UPDATE),
    "once the association is at rest": (REGROUPED, replace(LINK, status="UPDATE_IN_PROGRESS"), f"({UPDATE})"),
    "tags follow the annotation": (vpc(notes={"resourceArn": LINK.arn, "tags": "a=b"}), LINK, "TagResource"),
    "one with no owner is left, and reported": (REGROUPED, replace(LINK, tags={}), "UpdateStatus"),
    "or adopted": (vpc(groups=["sg-3"], adopts=True), replace(LINK, tags={}), f"TagResource {UPDATE}"),
    "a failure is reported and redone": (
        vpc(),
        replace(LINK, status="CREATE_FAILED"),
        f"{DELETE} ({CREATE}) (Annotate) UpdateStatus",
    ),
    "false deletes ours": (OFF, LINK, f"{DELETE} Annotate"),
    "and no other": (OFF, replace(LINK, tags={}), ""),
    "nor one with another network": (vpc(associateWithVpc=False, notes={}), ELSEWHERE, ""),
    "a retargeted policy frees the VPC first": (vpc(), ELSEWHERE, f"{DELETE} ({CREATE}) (Annotate)"),
    "deletion waits until it has gone": (GOING, LINK, f"{DELETE} (RemoveFinalizer)"),
    "and asks only once": (GOING, replace(LINK, status="DELETE_IN_PROGRESS"), "(RemoveFinalizer)"),
    "even without the annotation": (vpc(deleting=True, notes={}), LINK, f"{DELETE} (RemoveFinalizer)"),
    "deletion leaves another owner's": (GOING, replace(LINK, tags=THEIRS), "RemoveFinalizer"),
    "deletion leaves the winner's": (GOING, replace(LINK, successor=vpc("b")), "RemoveFinalizer"),
    "once that has recorded it": (GOING, replace(LINK, successor=vpc("b", notes={})), "(RemoveFinalizer)"),
}  # fmt: skip


@pytest.mark.parametrize(("policy", "link", "expected"), CASES.values(), ids=list(CASES))
def test_plan(policy, link, expected):
    assert steps(plan(policy, link)) == expected


@pytest.mark.parametrize(
    "change", [{"tags": THEIRS}, {"tags": None}, {"tags": {}, "network": replace(HOTEL, account="9" * 12)}]
)
def test_an_association_of_another_owner_or_on_another_accounts_network_is_left_with_a_warning(change):
    found = plan(REGROUPED, replace(LINK, **change))
    assert found.writes == ()
    assert "securityGroupIds is not applied" in warnings(found)


REFUSED = {
    "no return to no groups": (vpc(groups=[]), LINK, "Invalid", "no security groups"),
    "six groups": (vpc(groups=[f"sg-{n}" for n in range(6)]), LINK, "Invalid", "at most 5"),
    "the VPC is in another network": (vpc(notes={}), ELSEWHERE, "Conflicted", "service network motel"),
}


@pytest.mark.parametrize(("policy", "link", "reason", "words"), REFUSED.values(), ids=list(REFUSED))
def test_what_aws_cannot_do_is_reported_and_nothing_is_recreated(policy, link, reason, words):
    found = plan(policy, link)
    assert steps(found) == "UpdateStatus"
    assert reported(found)["reason"] == reason
    assert words in reported(found)["message"]


def test_neither_a_loser_nor_a_policy_without_a_target_touches_the_association():
    assert steps(plan(OFF, LINK, rivals=[vpc("a")])) == "UpdateStatus"
    assert steps(plan(vpc(), LINK, target=None, missing="gone")) == "UpdateStatus"


def test_the_old_association_stays_while_the_new_network_is_yet_to_be_created():
    found = plan(vpc(), LINK, target=replace(MOTEL, id=""))
    assert steps(found) == f"({DELETE}) ({CREATE}) (Annotate)"
