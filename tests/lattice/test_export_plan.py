"""ServiceExports, and groups whose owner has gone."""

import pytest

from netsteady.model.keys import Key
from netsteady_lattice import model
from netsteady_lattice.model.backends import ServiceExport
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.export import ExportSnapshot, export_groups, plan_export, plan_orphans
from netsteady_lattice.plan.groups import GroupState
from netsteady_lattice.plan.observed import Target
from netsteady_lattice.plan.specs import upkeep

from .cases import US, actions, decoded, exported, group, group_policy, only, service

KEY, SERVICE = Key("ServiceExport", "default", "cart"), Key("Service", "default", "cart")
FINALIZED = {"finalizers": [model.FINALIZERS["ServiceExport"]]}
DELETED = FINALIZED | {"deletionTimestamp": "2027-01-01T00:00:00Z"}
CART = service("cart")


def export(ports=(), notes=(), meta=FINALIZED):
    spec = {"exportedPorts": [{"port": port, "routeType": kind} for port, kind in ports]}
    notes = {"federation": "amazon-vpc-lattice"} | dict(notes)
    return decoded(ServiceExport, "cart", notes=notes, meta=meta, spec=spec)


def plan(subject, *groups, backend=CART):
    specs = export_groups(subject, backend, {})
    state = GroupState(groups=groups, endpoints={spec: {Target("10.0.0.1", 80)} for spec in specs})
    return plan_export(
        ExportSnapshot(export=subject, service=backend, specs=specs, groups=state, identity=US)
    )


GROUPS = {
    "one for each exported port": (
        export([(80, "HTTP"), (81, "GRPC"), (443, "TLS")]),
        {},
        [(80, (80,), "HTTP", "HTTP1"), (81, (81,), "HTTP", "GRPC"), (443, (443,), "TCP", "")],
    ),
    "else one for all ports": (export(), {}, [(80, (), "HTTP", "HTTP1")]),
    "or for the annotated ones": (export(notes={"port": "81, 82"}), {}, [(80, (81, 82), "HTTP", "HTTP1")]),
    "a mistyped port is not all ports": (export(notes={"port": "web"}), {}, [(80, (0,), "HTTP", "HTTP1")]),
    "none without the annotation": (export(notes={"federation": None}), {}, []),
    "a policy beats the route type": (
        export([(443, "TLS")]),
        {KEY: group_policy("HTTPS")},
        [(443, (443,), "HTTPS", "HTTP1")],
    ),
    "the Service's policy sets no protocol": (
        export(),
        {SERVICE: group_policy("TCP")},
        [(80, (), "HTTP", "HTTP1")],
    ),
}


@pytest.mark.parametrize(("subject", "policies", "expected"), GROUPS.values(), ids=list(GROUPS))
def test_an_exports_groups(subject, policies, expected):
    specs = export_groups(subject, CART, policies)
    assert [(spec.port, spec.service_ports, spec.protocol, spec.version) for spec in specs] == expected


def test_the_health_check_of_the_services_policy_comes_before_the_exports():
    policies = {
        KEY: group_policy(path="/export"),
        SERVICE: group_policy(path="/service"),
    }
    assert export_groups(export(), CART, policies)[0].health()["path"] == "/service"


def test_a_group_is_named_and_tagged_after_the_export_whichever_service_it_holds():
    subject = export(notes={"service-name": "basket"}, meta={})
    found = plan(subject)
    params = only(found, "CreateTargetGroup").call.params
    assert [write.action for write in found.writes] == [
        "AddFinalizer",
        "CreateTargetGroup",
        "RegisterTargets",
    ]
    assert (params["name"][:-10], params["tags"]) == ("k8s-default-cart-", exported("cart").tags)
    assert export_groups(subject, CART, {})[0].service.name == "basket"


def test_a_missing_service_keeps_the_groups_that_exist_and_gets_no_new_one():
    found = plan(export([(80, "HTTP"), (81, "HTTP")]), exported("cart"), backend=None)
    assert (found.writes, [event.reason for event in found.events]) == ((), ["FailedBuildModel"])


def test_an_export_whose_federation_annotation_is_misspelt_is_a_problem_unless_it_is_being_deleted():
    typo = {"federation": "amazon-vpc-latice"}
    assert [problem.reason for problem in plan(export(notes=typo)).problems] == ["InvalidExport"]
    assert plan(export(notes=typo, meta=DELETED)).problems == plan(export()).problems == ()


def test_deletion_waits_with_a_warning_while_a_group_is_in_use():
    found = plan(export(meta=DELETED), exported("cart", users={"arn:importer"}))
    assert (actions(found), [event.reason for event in found.events]) == ([], ["FailedDeployModel"])
    assert only(found, "RemoveFinalizer").waits_for
    assert actions(plan(export(meta=DELETED), exported("cart"))) == ["DeleteTargetGroup"]
    assert not only(plan(export(meta=DELETED)), "RemoveFinalizer").waits_for


def test_a_replaced_group_keeps_following_endpoints_while_an_importer_uses_it():
    (spec,) = export_groups(export(), CART, {KEY: group_policy("HTTPS")})
    used, idle = exported("cart", "tg-used", users={"arn:importer"}), exported("cart", "tg-idle")
    assert upkeep(spec.owner, spec.service, [spec], [used, idle]) == [(spec, used)]


def test_only_the_unused_groups_of_a_vanished_owner_are_deleted():
    builder = PlanBuilder(KEY, {})
    plan_orphans(builder, GroupState(groups=(group("used"), group("idle", users=frozenset()))))
    assert [(write.action, write.target) for write in builder.writes] == [("DeleteTargetGroup", "tg-idle")]
