import pytest

from netsteady_sandbox.aws import VPC, ZONE

from .test_aws import error_of, refusal

A, B = {"Id": "10.0.0.1"}, {"Id": "10.0.0.2"}
SERVER = {"QuicServerId": "0x00000000000000a1"}
OUTSIDE = {"Id": "192.168.0.1", "AvailabilityZone": "all"}


@pytest.fixture
def elb(aws):
    return aws.client("elbv2")


def health(elb, group, **params):
    found = elb.describe_target_health(TargetGroupArn=group.arn, **params)["TargetHealthDescriptions"]
    return [
        (description["TargetHealth"]["State"], description["TargetHealth"].get("Reason"))
        for description in found
    ]


def test_a_target_goes_from_initial_to_gone(aws, elb):
    group = aws.elb.create_group("web")
    elb.register_targets(TargetGroupArn=group.arn, Targets=[A])
    assert health(elb, group) == [("initial", "Elb.RegistrationInProgress")]
    group.set_health("healthy")
    elb.register_targets(TargetGroupArn=group.arn, Targets=[A])
    assert health(elb, group) == [("healthy", None)]
    elb.deregister_targets(TargetGroupArn=group.arn, Targets=[A, B])
    assert (group.states(), group.live()) == ({"10.0.0.1:80": "draining"}, set())
    group.finish_draining()
    assert health(elb, group) == []
    assert health(elb, group, Targets=[A]) == [("unused", "Target.NotRegistered")]


def test_timers_make_targets_healthy_and_drain_them(aws, elb):
    group = aws.elb.create_group("web", healthy_after=0, drained_after=0)
    elb.register_targets(TargetGroupArn=group.arn, Targets=[A])
    group.healthy_after = 3600
    elb.register_targets(TargetGroupArn=group.arn, Targets=[B])
    assert group.states() == {"10.0.0.1:80": "healthy", "10.0.0.2:80": "initial"}
    elb.deregister_targets(TargetGroupArn=group.arn, Targets=[A])
    assert group.states() == {"10.0.0.2:80": "initial"}


INVALID = {
    "no targets": ({}, []),
    "201 targets": ({}, [A | {"Port": port} for port in range(1, 202)]),
    "a port out of range": ({}, [A | {"Port": 65536}]),
    "a name for an address": ({}, [A, {"Id": "web-0"}]),
    "zone all inside the VPC": ({}, [A | {"AvailabilityZone": "all"}]),
    "no zone outside the VPC": ({}, [A, {"Id": "192.168.0.1"}]),
    "the other family": ({"ip_address_type": "ipv6"}, [A]),
    "an address for an instance": ({"target_type": "instance"}, [A]),
    "a zone for an instance": ({"target_type": "instance"}, [{"Id": "i-0123abcd", "AvailabilityZone": ZONE}]),
    "a server id without QUIC": ({}, [A | SERVER]),
    "QUIC without a server id": ({"protocol": "QUIC"}, [A]),
    "a short server id": ({"protocol": "TCP_QUIC"}, [A | {"QuicServerId": "0xa1"}]),
    "a shared server id": ({"protocol": "QUIC"}, [A | SERVER, B | SERVER]),
}


@pytest.mark.parametrize(("settings", "targets"), INVALID.values(), ids=list(INVALID))
def test_an_invalid_registration_registers_nothing(aws, elb, settings, targets):
    group = aws.elb.create_group("web", **settings)
    assert refusal(elb.register_targets, TargetGroupArn=group.arn, Targets=targets) == "ValidationError"
    assert group.states() == {}


@pytest.mark.parametrize(
    ("settings", "target", "added"),
    [
        ({}, OUTSIDE, {}),
        ({"ip_address_type": "ipv6"}, {"Id": "2001:db8::1"}, {"AvailabilityZone": ZONE}),
        ({"protocol": "QUIC"}, A | SERVER, {"AvailabilityZone": ZONE}),
        ({"target_type": "instance"}, {"Id": "i-0123abcd"}, {}),
    ],
)
def test_a_target_can_be_deregistered_as_it_was_described(aws, elb, settings, target, added):
    group = aws.elb.create_group("web", **settings)
    elb.register_targets(TargetGroupArn=group.arn, Targets=[target])
    (found,) = elb.describe_target_health(TargetGroupArn=group.arn)["TargetHealthDescriptions"]
    assert found["Target"] == target | added | {"Port": 80}
    elb.deregister_targets(TargetGroupArn=group.arn, Targets=[found["Target"]])
    assert group.live() == set()


def test_knobs_refuse_registrations(aws, elb):
    group = aws.elb.create_group("web")
    group.quota, group.refused, group.cross_zone = 1, {"10.0.0.9"}, False

    def error(*targets):
        return error_of(elb.register_targets, TargetGroupArn=group.arn, Targets=targets)["Error"]

    assert error(A, B)["Code"] == "TooManyTargets"
    assert error({"Id": "10.0.0.9"})["Code"] == "InvalidTarget"
    assert "you must specify an Availability Zone" in error(OUTSIDE)["Message"]


def test_groups_are_created_found_and_deleted(aws, elb):
    settings = {"Name": "web", "Protocol": "TCP", "Port": 443, "VpcId": VPC, "TargetType": "ip"}
    (group,) = elb.create_target_group(**settings)["TargetGroups"]
    assert elb.create_target_group(**settings)["TargetGroups"] == [group]
    assert refusal(elb.create_target_group, **settings | {"Port": 80}) == "DuplicateTargetGroupName"
    assert elb.describe_target_groups(Names=["web"])["TargetGroups"] == [group]
    assert refusal(elb.describe_target_groups, TargetGroupArns=["web"]) == "ValidationError"
    elb.delete_target_group(TargetGroupArn=group["TargetGroupArn"])
    assert (
        refusal(elb.describe_target_groups, TargetGroupArns=[group["TargetGroupArn"]])
        == "TargetGroupNotFound"
    )


def test_a_thousand_groups_come_in_pages(aws, elb):
    arns = [aws.elb.create_group(f"web-{number}").arn for number in range(1000)]
    pages = [page["TargetGroups"] for page in elb.get_paginator("describe_target_groups").paginate()]
    assert [len(page) for page in pages] == [400, 400, 200]
    assert [group["TargetGroupArn"] for page in pages for group in page] == arns
