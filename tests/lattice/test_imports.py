"""Which exported group a ServiceImport stands for."""

from msgspec.structs import replace

from netsteady_lattice.model.backends import ServiceImport
from netsteady_lattice.plan.matches import NOT_FOUND
from netsteady_lattice.plan.route import plan_route

from .cases import (
    action_of,
    actions,
    conditions,
    decoded,
    exported,
    forward,
    listener,
    ref,
    route,
    rule,
    serving,
    table,
)

FAR = route(rule("/", ref("far", kind="ServiceImport", port=81)))
ARN = "arn:aws:vpc-lattice:us-west-2:123456789012:targetgroup/tg-0123456789abcdefg"
IMPORTS = {
    "the oldest": ({}, [exported("far", "tg-b", created=2), exported("far", "tg-a", created=1)], "tg-a"),
    "before that, the port": ({}, [exported("far", "tg-a"), exported("far", "tg-b", port=81)], "tg-b"),
    "before that, the protocol": (
        {},
        [exported("far", "tg-a", port=81, protocol="TCP"), exported("far", "tg-b")],
        "tg-b",
    ),
    "before that, the one in use": (
        {},
        [exported("far", "tg-a", port=81), exported("far", "tg-used")],
        "tg-used",
    ),
    "narrowed by VPC": (
        {"aws-vpc": "w"},
        [exported("far", "tg-a"), exported("far", "tg-b", vpc="w")],
        "tg-b",
    ),
    "narrowed by cluster": ({"aws-eks-cluster-name": "west"}, [exported("far")], "BackendNotFound"),
    "no export": ({}, [], "BackendNotFound"),
    "one that another service uses": ({}, [exported("far", users={"arn:other"})], "UnsupportedValue"),
    "no group with the ARN": ({"target-group-arn": ARN}, [], "ExternalTargetGroupNotFound"),
}


@table(("notes", "exports", "expected"), IMPORTS)
def test_an_import_picks_an_exported_group_and_never_changes_it(notes, exports, expected):
    imported, observed = decoded(ServiceImport, "far", notes=notes), [listener(("/", forward(used=5)))]
    plan = plan_route(serving(FAR, imported, exports=exports, groups=[], listeners=observed))
    assert actions(plan) == ["UpdateRule"]
    if expected.startswith("tg-"):
        assert action_of(plan, "UpdateRule").groups == {expected}
    else:
        assert (action_of(plan, "UpdateRule"), conditions(plan)["ResolvedRefs"][1]) == (NOT_FOUND, expected)
        assert plan.recheck_after


EXPORTS = [
    exported("far", f"tg-{cluster}{port}", {"ClusterName": cluster}, port=port, created=created)
    for created, cluster in enumerate(("test", "north", "west"))
    for port in (80, 90)
]
NEW_RULES = {
    "its own port, in each cluster that serves": (90, ["north80", "west80"], {"tg-north90", "tg-west90"}),
    "not an older cluster that is left out": (80, ["west80"], {"tg-west80"}),
    "not even for another port": (90, ["west80"], {"tg-west90"}),
}


@table(("port", "in_use", "expected"), NEW_RULES)
def test_a_new_rule_for_an_import_in_use_reaches(port, in_use, expected):
    old, new = (ref("far", kind="ServiceImport", port=number) for number in (80, port))
    subject, observed = route(rule("/new", new), rule("/", old)), [listener(("/", forward(*in_use)))]
    found = serving(subject, decoded(ServiceImport, "far"), exports=EXPORTS, groups=[], listeners=observed)
    assert action_of(plan_route(found), "CreateRule").groups == expected


def test_an_import_that_is_being_deleted_leads_nowhere():
    imported = decoded(ServiceImport, "far")
    leaving = replace(
        imported, metadata=replace(imported.metadata, deletion_timestamp="2026-01-01T00:00:00Z")
    )
    observed, exports = [listener(("/", forward(used=5)))], [exported("far", "tg-used")]
    plan = plan_route(serving(FAR, leaving, exports=exports, groups=[], listeners=observed))
    assert action_of(plan, "UpdateRule") == NOT_FOUND
