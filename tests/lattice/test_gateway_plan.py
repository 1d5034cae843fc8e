"""The plans for a GatewayClass, a Gateway and the default service network."""

import msgspec
import pytest

from netsteady_lattice import model
from netsteady_lattice.model.gateways import GatewayClass
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.gateway import GatewaySnapshot, plan_class, plan_default_network, plan_gateway

from .cases import (
    AT,
    HTTP,
    HTTPS,
    NOW,
    TLS,
    TOWN,
    US,
    actions,
    decoded,
    gateway,
    only,
    reported,
    route,
    snapshot,
)

FINALIZED = {"finalizers": [model.FINALIZERS["Gateway"]]}
DELETED = FINALIZED | {"deletionTimestamp": "2027-01-01T00:00:00Z"}


def test_our_class_is_accepted_once_and_another_controllers_is_left_alone():
    def plan(controller, **rest):
        return plan_class(decoded(GatewayClass, "c", spec={"controllerName": controller}, **rest), NOW)

    status = only(plan(AT + "gateway-api-controller"), "UpdateStatus").call.body["status"]
    assert [(c["status"], c["reason"], c["message"]) for c in status["conditions"]] == [
        ("True", "Accepted", "Accepted")
    ]
    assert plan(AT + "gateway-api-controller", status=status).writes == plan("example.com/other").writes == ()


def gateway_plan(subject, *routes, networks=(TOWN,), ours=True):
    found = GatewaySnapshot(
        gateway=subject,
        ours=ours,
        routes=routes,
        namespace_labels={},
        network_name="town",
        networks=networks,
        now=NOW,
    )
    return plan_gateway(PlanBuilder(subject.key, {}), found)


def status_of(plan):
    sent = (write for write in plan.writes if write.action == "UpdateStatus" and not write.waits_for)
    return {name: value for write in sent for name, value in write.call.body["status"].items()}


def conditions(holder):
    return {
        condition["type"]: (condition["status"], condition["reason"]) for condition in holder["conditions"]
    }


@pytest.mark.parametrize(
    ("networks", "expected"),
    [
        ([TOWN], ("True", "Programmed", f"aws-service-network-arn: {TOWN.arn}")),
        ([], ("False", "Pending", "VPC Lattice Service Network not found")),
        ([TOWN, TOWN], ("False", "Invalid", "2 service networks are called town")),
    ],
)
def test_a_gateway_points_at_exactly_one_network_and_never_creates_it(networks, expected):
    plan = gateway_plan(gateway(), networks=networks)
    accepted, programmed = status_of(plan)["conditions"]
    assert (programmed["status"], programmed["reason"], programmed["message"]) == expected
    assert (accepted["status"], accepted["message"]) == ("True", model.CONTROLLER_NAME)
    assert [write.action for write in plan.writes] == ["AddFinalizer", "UpdateStatus"]
    assert bool(plan.recheck_after) == (len(networks) != 1)


def test_each_listener_reports_its_kinds_its_routes_and_its_faults():
    picky = HTTP | {
        "name": "picky",
        "allowedRoutes": {"kinds": [{"kind": "HTTPRoute"}, {"kind": "TLSRoute"}]},
    }
    udp = {"name": "udp", "protocol": "UDP", "port": 53}
    twice = route(parents=[{"name": "town"}, {"name": "town", "sectionName": "https"}])
    going = route(meta={"deletionTimestamp": "2027-01-01T00:00:00Z"})
    conflicted = reported(snapshot(route(), elder=twice.key)).route
    plan = gateway_plan(gateway(HTTPS, TLS, picky, udp), twice, route(kind="GRPCRoute"), going, conflicted)
    https, tls, picky, udp = listeners = status_of(plan)["listeners"]
    assert [listener["attachedRoutes"] for listener in listeners] == [2, 0, 1, 0]
    assert [[kind["kind"] for kind in listener["supportedKinds"]] for listener in (https, tls, udp)] == [
        ["HTTPRoute", "GRPCRoute"],
        ["TLSRoute"],
        [],
    ]
    assert conditions(https) == {kind: ("True", kind) for kind in ("Accepted", "ResolvedRefs", "Programmed")}
    assert conditions(picky)["ResolvedRefs"] == ("False", "InvalidRouteKinds")
    assert conditions(udp)["Accepted"] == ("False", "UnsupportedProtocol")


def test_a_gateway_without_a_valid_listener_is_not_accepted():
    status = status_of(gateway_plan(gateway({"name": "tcp", "protocol": "TCP", "port": 1})))
    assert conditions(status)["Accepted"] == ("False", "ListenersNotValid")


def test_a_gateway_keeps_its_address_while_that_route_stays_and_order_is_no_difference():
    a, b = (route(notes={"lattice-assigned-domain-name": name}) for name in "ab")
    status = status_of(gateway_plan(gateway(HTTP, HTTPS), b))
    assert status["addresses"] == [{"type": "Hostname", "value": "b"}]
    shuffled = status | {"listeners": status["listeners"][::-1]}
    settled = gateway(HTTP, HTTPS, meta=FINALIZED, status=msgspec.json.decode(msgspec.json.encode(shuffled)))
    assert gateway_plan(settled, b).writes == ()
    assert "addresses" not in status_of(gateway_plan(settled, a, b))
    assert status_of(gateway_plan(settled, a))["addresses"][0]["value"] == "a"


def test_a_gateway_keeps_its_finalizer_while_any_route_refers_to_it():
    assert "RemoveFinalizer" not in [w.action for w in gateway_plan(gateway(meta=DELETED), route()).writes]
    assert [write.action for write in gateway_plan(gateway(meta=DELETED)).writes] == ["RemoveFinalizer"]
    assert [w.action for w in gateway_plan(gateway(meta=FINALIZED), ours=False).writes] == ["RemoveFinalizer"]
    assert gateway_plan(gateway(), ours=False).writes == ()


@pytest.mark.parametrize(
    ("found", "associated", "expected"),
    [
        ([], set(), ["CreateServiceNetwork", "CreateServiceNetworkVpcAssociation"]),
        ([TOWN], set(), ["CreateServiceNetworkVpcAssociation"]),
        ([TOWN], {TOWN.id}, []),
        ([TOWN], None, []),
        ([TOWN, TOWN], set(), []),
    ],
)
def test_the_default_network_and_its_vpc_association_are_made_if_missing(found, associated, expected):
    builder = PlanBuilder(gateway().key, {})
    plan_default_network(builder, "town", found, associated, US)
    assert actions(builder.plan(10)) == expected
