"""ELBv2's operations, and the helpers with which a test makes groups."""

import re
import secrets

from ..account import ACCOUNT, REGION, VPC
from ..backend import Backend
from ..calls import Json, Refusal
from ..ec2 import Ec2
from ..health import HealthCheck
from .group import Group, require

_ARN = re.compile(r"arn:aws[a-z-]*:elasticloadbalancing:[a-z0-9-]+:\d{12}:targetgroup/[A-Za-z0-9-]+/\w+")
_NAME = re.compile(r"(?!-)[A-Za-z0-9-]{1,32}(?<!-)")
_TARGETS_PER_CALL = 200
_GROUPS_PER_CALL = 20


class Elb(Backend):
    def __init__(self, ec2: Ec2) -> None:
        super().__init__()
        self.vpc = VPC  # where new groups go
        self.drained_after: float | None = None  # for new groups that do not say
        self.groups: dict[str, Group] = {}  # by ARN, of every account
        self._named: dict[tuple[str, str], Group] = {}  # by account and name
        self._ec2 = ec2

    def create_group(
        self,
        name: str,
        target_type: str = "ip",
        vpc: str = "",
        *,
        protocol: str = "HTTP",
        port: int = 80,
        ip_address_type: str = "ipv4",
        account: str = ACCOUNT,
        healthy_after: float | None = None,
        drained_after: float | None = None,
        health_check: HealthCheck | None = None,
    ) -> Group:
        """Without a `vpc`, a group of another account gets a new VPC that only that account sees."""
        require(_NAME.fullmatch(name), f"'{name}' is not a valid target group name")
        with self.lock:
            if (account, name) in self._named:
                raise Refusal("DuplicateTargetGroupName", f"A target group named '{name}' exists")
            arn = f"arn:aws:elasticloadbalancing:{REGION}:{account}:targetgroup/{name}/{secrets.token_hex(8)}"
            group = Group(
                name=name,
                arn=arn,
                account=account,
                vpc=vpc
                or (self.vpc if account == ACCOUNT else self._ec2.add_vpc("172.31.0.0/16", account=account)),
                target_type=target_type,
                protocol=protocol,
                port=port,
                ip_address_type=ip_address_type,
                zone_of=self._ec2.zone_of,
                healthy_after=healthy_after,
                drained_after=self.drained_after if drained_after is None else drained_after,
                health_check=health_check,
            )
            self.groups[arn] = self._named[account, name] = group
            return group

    def delete_group(self, group: Group) -> None:
        with self.lock:
            del self.groups[group.arn], self._named[group.account, group.name]

    def _create_target_group(self, p: Json) -> Json:
        target_type, account = p.get("TargetType", "instance"), self._call.account
        if target_type != "lambda":
            require(
                p.keys() >= {"Protocol", "Port", "VpcId"}, "A protocol, port and VPC ID must be specified"
            )
            require(self._ec2.has_vpc(p["VpcId"], account), f"The VPC ID '{p['VpcId']}' is not found")
        vpc = p.get("VpcId", VPC)
        settings = {
            "protocol": p.get("Protocol", ""),
            "port": p.get("Port", 0),
            "ip_address_type": p.get("IpAddressType", "ipv4"),
        }
        group = self._named.get((account, p["Name"]))
        # Asking again for the same group is no error.
        if (
            not group
            or not (settings | {"target_type": target_type, "vpc": vpc}).items() <= vars(group).items()
        ):
            group = self.create_group(p["Name"], target_type, vpc, account=account, **settings)
        return {"TargetGroups": [group.described()]}

    def _delete_target_group(self, p: Json) -> None:
        if group := self._by_arn(p["TargetGroupArn"]):
            self.delete_group(group)

    def _describe_target_groups(self, p: Json) -> Json:
        arns, names, account = p.get("TargetGroupArns", []), p.get("Names", []), self._call.account
        require(not (arns and names), "Target group names and ARNs cannot be specified at the same time")
        require(len(arns + names) <= _GROUPS_PER_CALL, f"At most {_GROUPS_PER_CALL} groups can be named")
        if "LoadBalancerArn" in p:
            raise Refusal("LoadBalancerNotFound", "One or more load balancers not found")
        groups = [_found(self._by_arn(arn)) for arn in arns]
        groups += [_found(self._named.get((account, name))) for name in names]
        groups = groups or [group for group in self.groups.values() if group.account == account]
        require(p.get("Marker", "0").isdecimal(), "The marker is not valid")
        start = int(p.get("Marker", 0))
        end = start + p.get("PageSize", 400)
        return {
            "TargetGroups": [group.described() for group in groups[start:end]],
            "NextMarker": str(end) if end < len(groups) else None,
        }

    def _describe_tags(self, p: Json) -> Json:
        def described(arn: str) -> Json:
            tags = _found(self._by_arn(arn)).tags
            return {"ResourceArn": arn, "Tags": [{"Key": key, "Value": tags[key]} for key in tags]}

        return {"TagDescriptions": [described(arn) for arn in p["ResourceArns"]]}

    def _register_targets(self, p: Json) -> None:
        self._changing(p).register(_batch(p))

    def _deregister_targets(self, p: Json) -> None:
        self._changing(p).deregister(_batch(p))

    def _describe_target_health(self, p: Json) -> Json:
        group = self._group(p)
        stale = group.history.stale() if self._may_lag else None
        return {"TargetHealthDescriptions": group.health(p.get("Targets", []), stale)}

    def _changing(self, p: Json) -> Group:
        group = self._group(p)
        group.history.record(self.read_lag, lambda: group.targets)
        return group

    def _group(self, p: Json) -> Group:
        return _found(self._by_arn(p["TargetGroupArn"]))

    def _by_arn(self, arn: str) -> Group | None:
        require(_ARN.fullmatch(arn), f"'{arn}' is not a valid target group ARN")
        group = self.groups.get(arn)
        return group if group and group.account == self._call.account else None


def _found(group: Group | None) -> Group:
    if group is None:
        raise Refusal("TargetGroupNotFound", "One or more target groups not found")
    return group


def _batch(p: Json) -> list[Json]:
    targets: list[Json] = p["Targets"]
    require(
        1 <= len(targets) <= _TARGETS_PER_CALL, f"From 1 to {_TARGETS_PER_CALL} targets must be specified"
    )
    return targets
