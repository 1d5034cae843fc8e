import pytest

from netsteady_sandbox.aws import VPC
from netsteady_sandbox.aws.ec2 import Rule

from .test_aws import refusal


@pytest.fixture
def ec2(aws):
    return aws.client("ec2")


def where(name, *values):
    return {"Filters": [{"Name": name, "Values": values}]}


def tcp(port, cidr="10.0.0.0/16", **description):
    return {
        "IpProtocol": "tcp",
        "FromPort": port,
        "ToPort": port,
        "IpRanges": [{"CidrIp": cidr} | description],
    }


def test_an_instance_is_described_with_its_interfaces(aws, ec2):
    group = aws.ec2.add_security_group("nodes")
    node = aws.ec2.add_instance("10.0.0.5", "10.0.0.6", groups=[group])
    aws.ec2.add_interface("10.0.1.5", "10.0.2.0/28", "2001:db8::5", instance=node)

    (instance,) = ec2.describe_instances(InstanceIds=[node])["Reservations"][0]["Instances"]
    first, second = sorted(instance["NetworkInterfaces"], key=lambda eni: eni["Attachment"]["DeviceIndex"])
    assert first["Groups"] == [{"GroupId": group, "GroupName": "nodes"}]
    assert [address["Primary"] for address in first["PrivateIpAddresses"]] == [True, False]
    assert second["Ipv4Prefixes"] == [{"Ipv4Prefix": "10.0.2.0/28"}]

    for name, address, expected in [
        ("addresses.private-ip-address", "10.0.0.6", first),
        ("ipv6-addresses.ipv6-address", "2001:db8::5", second),
    ]:
        (found,) = ec2.describe_network_interfaces(**where(name, address))["NetworkInterfaces"]
        assert found["NetworkInterfaceId"] == expected["NetworkInterfaceId"]


def test_tags_are_searched_and_paged(aws, ec2):
    groups = [aws.ec2.add_security_group(tags={"cluster/a": value}) for value in ("owned", "shared", "no")]
    aws.ec2.page = 1

    def found(**params):
        pages = ec2.get_paginator("describe_security_groups").paginate(**params)
        return [[group["GroupId"] for group in page["SecurityGroups"]] for page in pages]

    assert found(**where("tag:cluster/a", "owned", "sh*")) == [[groups[0]], [groups[1]]]
    assert found(**where("tag-key", "cluster")) == [[]]
    assert ec2.describe_tags(**where("resource-id", groups[2]))["Tags"] == [
        {"ResourceId": groups[2], "ResourceType": "security-group", "Key": "cluster/a", "Value": "no"}
    ]


def test_subnets_are_found_by_vpc(aws, ec2):
    vpc = aws.ec2.add_vpc("10.1.0.0/16")
    aws.ec2.add_subnet("10.1.0.0/24", vpc=vpc, zone="us-west-2b")
    (subnet,) = ec2.describe_subnets(**where("vpc-id", vpc))["Subnets"]
    assert (subnet["CidrBlock"], subnet["AvailabilityZone"]) == ("10.1.0.0/24", "us-west-2b")


@pytest.mark.parametrize(
    ("operation", "params", "code"),
    [
        ("describe_subnets", where("vpcId", VPC), "InvalidParameterValue"),
        ("describe_subnets", where("vpc-id"), "InvalidParameterValue"),
        ("describe_subnets", where("vpc-id", *map(str, range(201))), "FilterLimitExceeded"),
        ("describe_subnets", {"MaxResults": 1001}, "InvalidParameterValue"),
        ("describe_vpcs", {"VpcIds": [VPC], "MaxResults": 5}, "InvalidParameterCombination"),
        ("describe_instances", {"InstanceIds": ["i-0123abcd"]}, "InvalidInstanceID.NotFound"),
        ("describe_security_groups", {"GroupIds": ["sg-0123abcd"]}, "InvalidGroup.NotFound"),
    ],
)
def test_a_bad_search_is_refused(ec2, operation, params, code):
    assert refusal(getattr(ec2, operation), **params) == code


def test_rules_are_compared_without_their_descriptions(aws, ec2):
    group = aws.ec2.add_security_group()
    both = [tcp(80, Description="ours"), tcp(80, "10.1.0.0/16")]
    ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=both)

    (permission,) = ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"][0]["IpPermissions"]
    assert permission["IpRanges"] == both[0]["IpRanges"] + both[1]["IpRanges"]

    ec2.revoke_security_group_ingress(GroupId=group, IpPermissions=[tcp(80, Description="other")])
    assert aws.ec2.rules(group) == {Rule("tcp", 80, 80, "10.1.0.0/16"): ""}


@pytest.mark.parametrize(
    ("verb", "permissions", "code"),
    [
        ("authorize", [tcp(81), tcp(80, Description="other")], "InvalidPermission.Duplicate"),
        ("authorize", [tcp(81), tcp(82)], "RulesPerSecurityGroupLimitExceeded"),
        ("authorize", [tcp(81), tcp(81)], "InvalidParameterValue"),
        ("authorize", [tcp(65536)], "InvalidParameterValue"),
        ("authorize", [tcp(81, "10.0.0.1")], "InvalidParameterValue"),
        ("authorize", [tcp(81, "2001:db8::/64")], "InvalidParameterValue"),
        (
            "authorize",
            [tcp(81) | {"UserIdGroupPairs": [{"GroupId": "sg-0123abcd"}]}],
            "InvalidGroup.NotFound",
        ),
        ("authorize", [], "MissingParameter"),
        ("revoke", [tcp(80), tcp(81)], "InvalidPermission.NotFound"),
    ],
)
def test_a_refused_change_of_rules_changes_none(aws, ec2, verb, permissions, code):
    group, rule = aws.ec2.add_security_group(), Rule("tcp", 80, 80, "10.0.0.0/16")
    aws.ec2.add_rule(group, rule, "theirs")
    aws.ec2.rule_quota = 2
    change = getattr(ec2, f"{verb}_security_group_ingress")

    assert refusal(change, GroupId=group, IpPermissions=permissions) == code
    assert aws.ec2.rules(group) == {rule: "theirs"}
