"""What a route says about itself, and what is published for it."""

from dataclasses import replace

import pytest

from netsteady.plan import Plan
from netsteady.plan.refusals import Refusal
from netsteady_lattice import model
from netsteady_lattice.model.routes import DnsEndpoint
from netsteady_lattice.plan.route import plan_foreign_route, plan_refused_read, plan_route

from .cases import (
    HTTPS,
    NOW,
    SERVICE_ARN,
    actions,
    at,
    conditions,
    decoded,
    gateway,
    observed_service,
    only,
    parent_statuses,
    ref,
    reported,
    route,
    rule,
    serving,
    snapshot,
    warnings,
)

THEIRS = {"parentRef": {"name": "other"}, "controllerName": "example.com/other", "conditions": [], "extra": 1}


def test_each_parent_of_ours_gets_its_own_verdict_and_other_controllers_entries_are_kept():
    parents = [{"name": "town"}, {"name": "town", "sectionName": "nope"}, {"name": "other"}]
    stale = {"parentRef": {"name": "former"}, "controllerName": model.CONTROLLER_NAME}
    subject = route(rule("/", "cart"), parents=parents, status={"parents": [stale, THEIRS]})
    theirs, good, bad = parent_statuses(plan_route(serving(subject)))
    assert theirs == THEIRS
    assert [parent["conditions"][0]["reason"] for parent in (good, bad)] == ["Accepted", "NoMatchingParent"]
    assert bad["parentRef"] == {"group": model.GATEWAY_API, "kind": "Gateway"} | parents[1]
    assert {c["observedGeneration"] for parent in (good, bad) for c in parent["conditions"]} == {1}


def test_a_route_that_left_our_gateways_loses_our_entries_and_nothing_else():
    ours = {"parentRef": {"name": "town"}, "controllerName": model.CONTROLLER_NAME}
    assert parent_statuses(plan_foreign_route(route(status={"parents": [ours, THEIRS]}), Plan())) == [THEIRS]
    assert plan_foreign_route(route(status={"parents": [THEIRS]}), Plan()).writes == ()


def test_faults_show_in_conditions_and_their_events_go_out_once():
    rules = rule("/a", "gone", ref("x", kind="Bucket")), rule("/a,b"), rule("/", "cart")
    found = serving(
        route(*rules, notes={"tags": "bare"}), services=[observed_service({"Matching": "gateway-api"})]
    )
    plan = plan_route(found)
    assert conditions(plan)["Accepted"] == (
        "True",
        "Accepted",
        "The tag 'bare' is skipped: it needs a key and a value.",
    )
    assert conditions(plan)["ResolvedRefs"] == ("False", "BackendNotFound", "backendRef name: gone")
    assert conditions(plan)["PartiallyInvalid"][:2] == ("True", "UnsupportedValue")
    assert [reason for reason, _ in warnings(plan)] == ["FailedBuildModel"] * 3
    assert (plan.note.state, warnings(plan_route(reported(found)))) == ("degraded", [])

    mended = route(rule("/", "cart"), status={"parents": parent_statuses(plan)})
    assert set(conditions(plan_route(serving(mended)))) == {"Accepted", "ResolvedRefs"}


def test_a_refusal_shows_in_a_condition_through_a_restart_until_the_write_lands():
    refusals = {("CreateListener", "shop-default:80"): Refusal("AccessDeniedException", "not you", due=False)}
    found = serving(listeners=[], refusals=refusals)
    message = "AWS refused CreateListener for shop-default:80: AccessDeniedException: not you"
    assert conditions(plan_route(found))["Programmed"] == ("False", "AwsRefused", message)
    assert warnings(plan_route(found)) == [("FailedDeployModel", f"AwsRefused: {message}")]
    restarted = replace(reported(found), refusals={})
    assert "UpdateStatus" not in [write.action for write in plan_route(restarted).writes]
    assert "Programmed" not in conditions(plan_route(serving(restarted.route)))


def test_a_refused_read_shows_once_and_leaves_the_last_verdicts_as_they_were():
    found = reported(snapshot(route(), elder=route(kind="GRPCRoute").key))

    def plan(subject):
        return plan_refused_read(subject, found.desired.parents, "no role", NOW, 10)

    first = plan(found.route)
    assert conditions(first)["Accepted"][:2] == ("False", "Conflicted")
    assert conditions(first)["Programmed"] == ("False", "AwsRefused", "AWS refused a read: no role")
    assert [reason for reason, _ in warnings(first)] == ["FailedDeployModel"]
    again = plan(route(status={"parents": parent_statuses(first)}))
    assert (again.writes, again.events, again.recheck_after) == ((), (), 10)
    assert list(conditions(plan(route()))) == ["Programmed"]
    going = plan(route(meta={"deletionTimestamp": "2027-01-01T00:00:00Z"}))
    assert (going.writes, warnings(going)) == ((), [("FailedDeployModel", "AWS refused a read: no role")])


def test_a_refused_finalizer_is_a_warning_and_success_is_announced_after_the_writes():
    refusals = {("AddFinalizer", "HTTPRoute/default/shop"): Refusal("Forbidden", "no patch")}
    new = route(meta={"finalizers": []})
    assert warnings(plan_route(snapshot(new, refusals=refusals))) == [("FailedAddFinalizer", "no patch")]
    (event,) = plan_route(snapshot(new)).events
    assert (event.reason, len(event.after)) == ("DeploySucceed", 2)


def test_what_aws_cannot_change_is_only_a_warning():
    plan = plan_route(
        serving(route(rule("/", "cart"), hostnames=["new.x"], notes={"service-name-override": "till"}))
    )
    status, _, message = conditions(plan)["Accepted"]
    assert (actions(plan), status) == ([], "True")
    assert "cannot rename it to till" in message
    assert "cannot change it to new.x" in message


def test_a_missing_certificate_is_looked_for_every_minute():
    plan = plan_route(snapshot(route(hostnames=["a.x"]), gateway(HTTPS | {"tls": {}})))
    assert (conditions(plan)["Accepted"][:2], plan.recheck_after) == (("False", "CertificateNotFound"), 60)


def test_a_route_is_annotated_with_its_service():
    notes = only(plan_route(serving()), "Annotate").call.body["metadata"]["annotations"]
    assert notes == at(
        {"lattice-service-arn": SERVICE_ARN, "lattice-assigned-domain-name": "shop.lattice.example"}
    )


def record(owner="uid-shop", target="shop.lattice.example"):
    endpoint = {"dnsName": "a.x", "recordType": "CNAME", "recordTTL": 300, "targets": [target]}
    meta = {"ownerReferences": [{"uid": owner}]}
    return decoded(DnsEndpoint, "shop-dns", meta=meta, spec={"endpoints": [endpoint]})


RECORDS = {
    "made": (["a.x"], None, True, ["CreateDNSEndpoint"]),
    "skipped without the CRD": (["a.x"], None, False, []),
    "left when right": (["a.x"], record(), True, []),
    "corrected": (["a.x"], record(target="old"), True, ["UpdateDNSEndpoint"]),
    "deleted with the hostname": ([], record(), True, ["DeleteDNSEndpoint"]),
    "not corrected if it is another's": (["a.x"], record("other", "old"), True, []),
    "not deleted if it is another's": ([], record("other"), True, []),
}


@pytest.mark.parametrize(("hostnames", "stored", "served", "expected"), RECORDS.values(), ids=list(RECORDS))
def test_a_dns_record_is(hostnames, stored, served, expected):
    subject, observed = route(rule("/", "cart"), hostnames=hostnames), observed_service(custom_domain="a.x")
    plan = plan_route(serving(subject, services=[observed], dns=stored, dns_served=served))
    assert [write.action for write in plan.writes if "DNS" in write.action] == expected
