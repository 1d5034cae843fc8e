"""The plan for a route that is being deleted."""

import pytest

from netsteady_lattice import model
from netsteady_lattice.plan.route import plan_route
from netsteady_lattice.plan.route.claim import Claim

from .cases import (
    LEAVE,
    NOBODY,
    POD,
    TLS,
    UNUSED,
    VILLAGE,
    WEST,
    actions,
    gateway,
    group,
    link,
    needs,
    observed_service,
    only,
    route,
    serving,
)


def deleting(since="2027-01-15T07:00:00Z", **observed):
    """Its spec is broken and its Gateway no longer accepts it."""
    meta = {"deletionTimestamp": since, "finalizers": ["other", model.FINALIZERS["HTTPRoute"]]}
    return plan_route(serving(route({"matches": 7}, meta=meta), gateway(TLS), **observed))


def test_a_deleted_route_is_taken_down_in_order_whatever_its_spec():
    plan = deleting(links=[link(), link(VILLAGE)], registered={"tg-cart": {POD: "HEALTHY"}})
    assert actions(plan) == [
        LEAVE,
        LEAVE,
        *(f"later {action}" for action in ("DeleteService", "DeregisterTargets", "DeleteTargetGroup")),
    ]
    assert {(bool(write.harm), write.harm and write.harm.cause) for write in plan.writes[:3]} == {(True, "")}
    assert only(plan, "RemoveFinalizer").waits_for
    assert actions(deleting(links=[], listeners=[], groups=[])) == ["DeleteService"]


def test_the_finalizer_goes_once_aws_has_taken_the_deletion_of_the_last_group():
    def plan(states):
        return deleting(claim=Claim(), groups=[group("cart", **UNUSED)], registered={"tg-cart": states})

    assert only(plan({POD: "DRAINING"}), "RemoveFinalizer").waits_for
    write = only(last := plan({}), "RemoveFinalizer")
    assert (write.waits_for, needs(last, write)) == ("", {"DeleteTargetGroup"})


def test_a_deleted_route_loses_only_our_finalizer_once_lists_can_be_believed():
    nothing = {"claim": Claim(), "groups": []}
    write = only(deleting(**nothing), "RemoveFinalizer")
    assert (write.waits_for, write.call.body["metadata"]["finalizers"]) == ("", ["other"])
    assert "lists" in only(deleting("2027-01-15T07:59:55Z", **nothing), "RemoveFinalizer").waits_for


@pytest.mark.parametrize("tags", [NOBODY, {"ManagedBy": WEST}, {"RouteName": "other"}, None])
def test_a_deleted_route_neither_adopts_nor_deletes_a_service_that_is_not_its_own(tags):
    assert actions(deleting(services=[observed_service(tags)], groups=[])) == []
