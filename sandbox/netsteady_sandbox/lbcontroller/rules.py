"""Security group rules for bindings' `networking`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..api import Object
from ..aws.ec2.rules import Rule, from_permissions, to_permissions
from .context import Context, Name, View, name_of
from .endpoints import Endpoint

_DESCRIPTION = "elbv2.k8s.aws/targetGroupBinding=shared"


class Rules:
    """What each binding needs is remembered from its last reconcile, however long ago that was. Once that is
    known of every binding, every other rule with the shared description is revoked, whoever made it."""

    def __init__(self, context: Context, cluster_name: str) -> None:
        self._ec2 = context.ec2
        self._tag = {"Name": f"tag:kubernetes.io/cluster/{cluster_name}", "Values": ["owned", "shared"]}
        self._needs: dict[Name, dict[str, set[Rule]]] = {}  # by binding, then security group
        self._tracked: set[str] | None = None

    def reconcile(self, binding: Object, endpoints: Iterable[Endpoint], view: View) -> None:
        asked = set(_asked(binding))
        groups = self._groups_of({endpoint.instance for endpoint in endpoints} - {""}) if asked else set()
        self._needs[name_of(binding)] = dict.fromkeys(groups, asked)
        if self._tracked is None:
            tagged = self._ec2.describe_security_groups(Filters=[self._tag])["SecurityGroups"]
            self._tracked = {group["GroupId"] for group in tagged}
        self._tracked |= groups
        needy = [name for name, binding in view.bindings.items() if binding["spec"].get("networking")]
        for group in sorted(self._tracked):
            wanted = _merged(rule for name in needy for rule in self._needs.get(name, {}).get(group, ()))
            self._apply(group, wanted, revoke=all(name in self._needs for name in needy))

    def _groups_of(self, instances: set[str]) -> set[str]:
        reservations = (
            self._ec2.describe_instances(InstanceIds=[*instances])["Reservations"] if instances else ()
        )
        return {
            one["SecurityGroups"][0]["GroupId"]
            for reservation in reservations
            for one in reservation["Instances"]
        }

    def _apply(self, group: str, wanted: set[Rule], revoke: bool) -> None:
        permissions = self._ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"][0][
            "IpPermissions"
        ]
        present = from_permissions(permissions) if permissions else {}
        spare = {rule for rule, text in present.items() if revoke and text == _DESCRIPTION} - wanted
        for verb, rules in (("revoke", spare), ("authorize", wanted - present.keys())):
            if rules:
                call = getattr(self._ec2, f"{verb}_security_group_ingress")
                call(GroupId=group, IpPermissions=[_permission(rule) for rule in rules])


def _permission(rule: Rule) -> Object:
    (permission,) = to_permissions({rule: _DESCRIPTION})
    del permission[rule.peer_list][0]["UserId"]
    return permission


def _asked(binding: Object) -> Iterator[Rule]:
    for entry in binding["spec"].get("networking", {}).get("ingress", ()):
        for peer in entry["from"]:
            source = peer.get("securityGroup", {}).get("groupID") or peer["ipBlock"]["cidr"]
            for port in entry["ports"]:
                protocol = port.get("protocol", "TCP").lower()
                yield Rule(protocol, port.get("port", 0), port.get("port", 65535), source)


def _merged(rules: Iterable[Rule]) -> set[Rule]:
    """The rules for one security group's traffic become one range of ports."""
    merged = set()
    ports: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for rule in rules:
        if rule.peer.startswith("sg-"):
            ports[rule.protocol, rule.peer] += [rule.from_port or 0, rule.to_port or 0]
        else:
            merged.add(rule)
    return merged | {Rule(protocol, min(port), max(port), peer) for (protocol, peer), port in ports.items()}
