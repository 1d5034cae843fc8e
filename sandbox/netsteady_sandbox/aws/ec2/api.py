"""EC2's operations."""

from collections.abc import Mapping

from ..account import ACCOUNT, REGION
from ..calls import Call, Json, Refusal
from ..history import History
from .inventory import Inventory
from .rules import Rule, from_permissions, quota_used, to_permissions
from .search import INSTANCES, INTERFACES, SECURITY_GROUPS, SUBNETS, TAGS, VPCS, Kind, find, search

_UNSUPPORTED = {"DryRun", "GroupName", "GroupNames", "SecurityGroupRuleIds", "CidrIp", "IpProtocol"}


class Ec2(Inventory):
    def __init__(self) -> None:
        super().__init__()
        self.page = 1000  # the most that one reply lists, unless ids are given
        self.rule_quota = 60  # inbound rules of each security group
        self._history: History[dict[str, dict[Rule, str]]] = History()

    def describe(self, identifier: str) -> tuple[str, Mapping[str, str]]:
        if not identifier.startswith("sg-"):
            return identifier, {}
        tags = self.security_groups.get(identifier, {}).get("Tags", ())
        arn = f"arn:aws:ec2:{REGION}:{ACCOUNT}:security-group/{identifier}"
        return arn, {tag["Key"]: tag["Value"] for tag in tags}

    def perform(self, call: Call) -> Json:
        if unsupported := sorted(name for name in _UNSUPPORTED if call.params.get(name)):
            raise Refusal("InvalidParameterValue", f"the sandbox does not implement {unsupported[0]}")
        if call.mutates:
            self._history.record(self.read_lag, lambda: {id: dict(rule) for id, rule in self._rules.items()})
        return super().perform(call)

    def _describe_vpcs(self, p: Json) -> Json:
        found, token = self._search(VPCS, self.vpcs, p)
        return {"Vpcs": found, "NextToken": token}

    def _describe_subnets(self, p: Json) -> Json:
        found, token = self._search(SUBNETS, self.subnets, p)
        return {"Subnets": found, "NextToken": token}

    def _describe_instances(self, p: Json) -> Json:
        found, token = self._search(INSTANCES, self.instances, p)
        reservations = [{"OwnerId": ACCOUNT, "Instances": [instance]} for instance in found]
        return {"Reservations": reservations, "NextToken": token}

    def _describe_network_interfaces(self, p: Json) -> Json:
        found, token = self._search(INTERFACES, self.interfaces, p)
        return {"NetworkInterfaces": found, "NextToken": token}

    def _describe_security_groups(self, p: Json) -> Json:
        found, token = self._search(SECURITY_GROUPS, self.security_groups, p)
        rules = self._rules | ((self._may_lag and self._history.stale()) or {})
        groups = [group | {"IpPermissions": to_permissions(rules[group["GroupId"]])} for group in found]
        return {"SecurityGroups": groups, "NextToken": token}

    def _describe_tags(self, p: Json) -> Json:
        types = {
            "vpc": (VPCS, self.vpcs),
            "subnet": (SUBNETS, self.subnets),
            "security-group": (SECURITY_GROUPS, self.security_groups),
            "instance": (INSTANCES, self.instances),
            "network-interface": (INTERFACES, self.interfaces),
        }
        tags = {
            f"{id} {tag['Key']}": tag | {"ResourceId": id, "ResourceType": name, "Tags": [tag]}
            for name, (kind, resources) in types.items()
            for id, resource in _ours(resources).items()
            for tag in resource[kind.tags]
        }
        found, token = search(TAGS, tags, p, self.page)
        return {"Tags": found, "NextToken": token}

    def _authorize_security_group_ingress(self, p: Json) -> Json:
        rules, asked = self._rules[self._group_id(p)], from_permissions(p.get("IpPermissions", []))
        for rule in asked:
            if rule.peer_list == "UserIdGroupPairs":
                find(SECURITY_GROUPS, self.security_groups, rule.peer)
            if rule in rules:
                raise Refusal("InvalidPermission.Duplicate", f"The rule {tuple(rule)} already exists")
        if quota_used(rules | asked) > self.rule_quota:
            raise Refusal("RulesPerSecurityGroupLimitExceeded", "The group has reached its limit of rules")
        rules |= asked
        return {"Return": True}

    def _revoke_security_group_ingress(self, p: Json) -> Json:
        rules, asked = self._rules[self._group_id(p)], from_permissions(p.get("IpPermissions", []))
        if not asked.keys() <= rules.keys():
            raise Refusal("InvalidPermission.NotFound", "The rule does not exist in this security group")
        for rule in asked:
            del rules[rule]
        return {"Return": True}

    def _group_id(self, p: Json) -> str:
        if "GroupId" not in p:
            raise Refusal("MissingParameter", "The request must contain the parameter groupId")
        return str(find(SECURITY_GROUPS, _ours(self.security_groups), p["GroupId"])["GroupId"])

    def _search(self, kind: Kind, resources: dict[str, Json], p: Json) -> tuple[list[Json], str | None]:
        shown = {
            id: resource
            for id, resource in _ours(resources).items()
            if p.get("IncludeManagedResources") or not resource.get("Operator", {}).get("HiddenByDefault")
        }
        return search(kind, shown, p, self.page)


def _ours(resources: dict[str, Json]) -> dict[str, Json]:
    return {id: resource for id, resource in resources.items() if resource["OwnerId"] == ACCOUNT}
