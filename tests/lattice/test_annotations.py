"""Whatever an annotation holds, there is a plan, and AWS is asked nothing that it would call malformed."""

import botocore.session
from botocore.validate import validate_parameters
from hypothesis import given
from hypothesis import strategies as st

from netsteady.plan import resolve
from netsteady_lattice.model.backends import ServiceExport, ServiceImport
from netsteady_lattice.plan.export import export_groups
from netsteady_lattice.plan.route import plan_route
from tests import fuzz

from .cases import AT, US, actions, aws_writes, conditions, decoded, ref, route, rule, service, snapshot

LATTICE = botocore.session.get_session().get_service_model("vpc-lattice")
TEXT = fuzz.text("k=v", f"{AT}ManagedBy=", "aws:", "svc-", "x" * 200, "9" * 5000, "arn:aws:vpc-lattice:")


def notes(*names):
    return st.fixed_dictionaries({}, optional=dict.fromkeys(names, TEXT))


@given(
    notes("tags", "standalone", "rule-0-priority", "rule-1-priority", "service-name-override"),
    notes("export-name", "aws-vpc", "aws-eks-cluster-name", "target-group-arn"),
)
def test_a_route_is_built_or_told_why_not(on_route, on_import):
    rules = rule("/a", "cart"), rule("/b", ref("far", kind="ServiceImport", group=AT.rstrip("/")))
    far = decoded(ServiceImport, "far", notes=on_import)
    plan = plan_route(snapshot(route(*rules, notes=on_route), far))
    accepted, _, why = conditions(plan)["Accepted"]
    if accepted == "True":
        assert actions(plan).count("CreateRule") == 4
    else:
        assert "name" in why and "service-name-override" in on_route
    for write in aws_writes(plan):
        params = resolve(write.call.params, lambda _: "an-id-that-is-long-enough")
        validate_parameters(params, LATTICE.operation_model(write.action).input_shape)
        assert 1 <= params.get("priority", 1) <= 2000
        tags = params.get("tags", US.tags)
        assert tags.items() >= US.tags.items()
        assert all(len(key) <= 128 and len(value) <= 256 for key, value in tags.items())


@given(notes("port", "service-name", "tags"))
def test_an_export_has_its_one_group(on_export):
    export = decoded(ServiceExport, "cart", notes=on_export | {"federation": "amazon-vpc-lattice"})
    (group,) = export_groups(export, service("cart"), {})
    assert group.port == 80
