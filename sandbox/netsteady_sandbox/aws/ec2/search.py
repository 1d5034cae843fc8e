"""Ids, filters and paging, which all of EC2's Describe operations share."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import translate
from typing import Any

from ..calls import Json, Refusal

_FILTER_VALUES_PER_CALL = 200


@dataclass(frozen=True)
class Kind:
    filters: dict[str, str]  # a filter's name, and the dotted path of the member that it looks at
    ids: str = ""  # the parameter that lists ids
    not_found: str = ""
    tags: str = "Tags"


VPCS = Kind(
    {
        "vpc-id": "VpcId",
        "cidr": "CidrBlock",
        "cidr-block-association.cidr-block": "CidrBlockAssociationSet.CidrBlock",
        "state": "State",
    },
    ids="VpcIds",
    not_found="InvalidVpcID.NotFound",
)
SUBNETS = Kind(
    {
        "subnet-id": "SubnetId",
        "vpc-id": "VpcId",
        "availability-zone": "AvailabilityZone",
        "cidr-block": "CidrBlock",
        "state": "State",
    },
    ids="SubnetIds",
    not_found="InvalidSubnetID.NotFound",
)
SECURITY_GROUPS = Kind(
    {"group-id": "GroupId", "group-name": "GroupName", "vpc-id": "VpcId"},
    ids="GroupIds",
    not_found="InvalidGroup.NotFound",
)
INSTANCES = Kind(
    {
        "instance-id": "InstanceId",
        "instance-state-name": "State.Name",
        "vpc-id": "VpcId",
        "subnet-id": "SubnetId",
        "private-ip-address": "PrivateIpAddress",
    },
    ids="InstanceIds",
    not_found="InvalidInstanceID.NotFound",
)
INTERFACES = Kind(
    {
        "network-interface-id": "NetworkInterfaceId",
        "vpc-id": "VpcId",
        "subnet-id": "SubnetId",
        "group-id": "Groups.GroupId",
        "status": "Status",
        "private-ip-address": "PrivateIpAddresses.PrivateIpAddress",
        "addresses.private-ip-address": "PrivateIpAddresses.PrivateIpAddress",
        "ipv6-addresses.ipv6-address": "Ipv6Addresses.Ipv6Address",
        "attachment.instance-id": "Attachment.InstanceId",
        "attachment.device-index": "Attachment.DeviceIndex",
    },
    ids="NetworkInterfaceIds",
    not_found="InvalidNetworkInterfaceID.NotFound",
    tags="TagSet",
)
TAGS = Kind({"resource-id": "ResourceId", "resource-type": "ResourceType", "key": "Key", "value": "Value"})


def find(kind: Kind, resources: dict[str, Json], resource_id: str) -> Json:
    if resource_id not in resources:
        raise Refusal(kind.not_found, f"The ID '{resource_id}' does not exist")
    return resources[resource_id]


def search(kind: Kind, resources: dict[str, Json], p: Json, page: int) -> tuple[list[Json], str | None]:
    """One page of what the parameters ask for, and the token of the next."""
    ids, filters = p.get(kind.ids, []), p.get("Filters", [])
    if ids and "MaxResults" in p:
        raise Refusal("InvalidParameterCombination", f"{kind.ids} cannot be used with MaxResults")
    if sum(len(given.get("Values", ())) for given in filters) > _FILTER_VALUES_PER_CALL:
        raise Refusal("FilterLimitExceeded", f"A call takes at most {_FILTER_VALUES_PER_CALL} filter values")
    if not p.get("NextToken", "0").isdecimal():
        raise Refusal("InvalidPaginationToken", "The pagination token is not valid")
    tests = [_test(kind, given.get("Name", ""), given.get("Values", [])) for given in filters]
    named = [find(kind, resources, resource_id) for resource_id in dict.fromkeys(ids)]
    found = [resource for resource in named or resources.values() if all(test(resource) for test in tests)]
    start = int(p.get("NextToken", 0))
    end = len(found) if ids else start + min(page, p.get("MaxResults", page))
    return found[start:end], str(end) if end < len(found) else None


def _test(kind: Kind, name: str, values: list[str]) -> Callable[[Json], bool]:
    path = f"{kind.tags}.Key" if name == "tag-key" else kind.filters.get(name, "")
    if not path and not name.startswith("tag:"):
        raise Refusal("InvalidParameterValue", f"The filter '{name}' is invalid")
    if not values:
        raise Refusal("InvalidParameterValue", f"The filter '{name}' has no values")
    # EC2's wildcards are * and ? alone.
    pattern = re.compile("|".join(translate(value.replace("[", "[[]")) for value in values))

    def test(resource: Json) -> bool:
        if path:
            texts = _values_at(resource, path.split("."))
        else:
            texts = [tag["Value"] for tag in resource[kind.tags] if f"tag:{tag['Key']}" == name]
        return any(map(pattern.match, texts))

    return test


def _values_at(node: Any, path: list[str]) -> list[str]:
    if node is None:
        return []
    if isinstance(node, list):
        return [value for item in node for value in _values_at(item, path)]
    return _values_at(node.get(path[0]), path[1:]) if path else [str(node)]
