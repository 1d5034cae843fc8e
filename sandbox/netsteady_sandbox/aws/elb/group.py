"""A target group: its targets, their health, and what it accepts."""

import ipaddress
import math
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..calls import Json, Refusal
from ..health import HealthCheck
from ..history import History

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_DESCRIPTIONS = {
    "Elb.RegistrationInProgress": "Target registration is in progress",
    "Elb.InitialHealthChecking": "Initial health checks in progress",
    "Target.FailedHealthChecks": "Health checks failed",
    "Target.Timeout": "Request timed out",
    "Target.NotInUse": "Target group is not configured to receive traffic from the load balancer",
    "Target.NotRegistered": "Target is not registered to the target group",
    "Target.DeregistrationInProgress": "Target deregistration is in progress",
    "Target.HealthCheckDisabled": "Health checks are disabled",
}
_USUAL_REASONS = {
    "initial": "Elb.RegistrationInProgress",
    "healthy": "",
    "unhealthy": "Target.FailedHealthChecks",
    "unused": "Target.NotInUse",
    "unavailable": "Target.HealthCheckDisabled",
    "draining": "Target.DeregistrationInProgress",
    "unhealthy.draining": "Target.FailedHealthChecks",  # it stays registered, and returns if it recovers
}


def require(condition: object, message: str) -> None:
    if not condition:
        raise Refusal("ValidationError", message)


def _described_check(check: HealthCheck) -> Json:
    http = {"HealthCheckPath": check.path, "Matcher": {"HttpCode": check.codes}}
    return {
        "HealthCheckEnabled": True,
        "HealthCheckProtocol": check.protocol,
        "HealthCheckPort": str(check.port or "traffic-port"),
        "HealthCheckIntervalSeconds": math.ceil(check.interval),
        "HealthCheckTimeoutSeconds": math.ceil(check.timeout),
        "HealthyThresholdCount": check.healthy_threshold,
        "UnhealthyThresholdCount": check.unhealthy_threshold,
    } | ({} if check.protocol == "TCP" else http)


@dataclass(frozen=True)
class Target:
    id: str
    port: int
    zone: str = ""
    server_id: str = ""
    state: str = "initial"
    reason: str = _USUAL_REASONS["initial"]
    due: float = math.inf  # when it turns healthy, or is gone if it is draining
    since: float = field(default=0, compare=False)  # when its health checks began
    shifted: bool = False  # a zonal shift keeps requests from it

    @property
    def name(self) -> str:
        return f"{self.id}:{self.port}"

    @property
    def draining(self) -> bool:
        return self.reason == "Target.DeregistrationInProgress"

    def turned(self, state: str, reason: str = "", after: float | None = None) -> "Target":
        due = math.inf if after is None else time.monotonic() + after
        since = time.monotonic() if state == "initial" else self.since
        return replace(self, state=state, reason=reason or _USUAL_REASONS[state], due=due, since=since)

    def described(self) -> Json:
        target = {"AvailabilityZone": self.zone or None, "QuicServerId": self.server_id or None}
        health = {"Reason": self.reason or None, "Description": _DESCRIPTIONS.get(self.reason)}
        return {
            "Target": {"Id": self.id, "Port": self.port} | target,
            "HealthCheckPort": str(self.port),
            "TargetHealth": {"State": self.state} | health,
            "AdministrativeOverride": {"State": "zonal_shift_active"} if self.shifted else None,
        }


@dataclass
class Group:
    """Targets are named "id:port". Their health changes when told to, by a timer, or by the data plane."""

    name: str
    arn: str
    account: str
    vpc: str
    target_type: str
    protocol: str
    port: int
    ip_address_type: str
    zone_of: Callable[[str, Address], str] = field(repr=False)  # "" if no subnet of the VPC has it
    healthy_after: float | None = None  # seconds from registration
    drained_after: float | None = None  # seconds from deregistration
    quota: int = 1000
    cross_zone: bool = True
    refused: set[str] = field(default_factory=set)  # ids that fail any registration naming them
    lock: threading.RLock = field(default_factory=threading.RLock, repr=False)
    _targets: dict[str, Target] = field(default_factory=dict, repr=False)
    health_check: HealthCheck | None = None
    history: History[dict[str, Target]] = field(default_factory=History, repr=False, compare=False)
    tags: dict[str, str] = field(default_factory=dict)
    _in_use: bool = True

    @property
    def in_use(self) -> bool:
        """Whether a listener forwards to it. If none does, its targets are `unused`, and are not checked."""
        return self._in_use

    @in_use.setter
    def in_use(self, value: bool) -> None:
        with self.lock:
            if value != self._in_use:
                self._in_use = value
                for name in self.live():
                    self._targets[name] = self._started(self._targets[name])

    @property
    def targets(self) -> dict[str, Target]:
        """The targets as they are now, by name."""
        now = time.monotonic()
        with self.lock:
            for target in [target for target in self._targets.values() if target.due <= now]:
                if target.draining:
                    del self._targets[target.name]
                else:
                    self._targets[target.name] = target.turned("healthy")
            return dict(self._targets)

    def states(self) -> dict[str, str]:
        return {name: target.state for name, target in self.targets.items()}

    def live(self) -> set[str]:
        return {name for name, target in self.targets.items() if not target.draining}

    def set_health(self, state: str, *names: str, reason: str = "") -> None:
        """Sets the health of the named targets, or of all that are not draining, and stops their timers."""
        with self.lock:
            for name in names or self.live():
                self._targets[name] = self._targets[name].turned(state, reason)

    def shift(self, *names: str) -> None:
        """Puts the named targets under a zonal shift."""
        with self.lock:
            self._targets |= {name: replace(self._targets[name], shifted=True) for name in names}

    def finish_draining(self) -> None:
        with self.lock:
            self._targets = {name: target for name, target in self.targets.items() if not target.draining}

    def register(self, members: list[Json]) -> None:
        """Takes targets as RegisterTargets does."""
        asked = {target.name: target for target in map(self._checked, members)}
        if refused := sorted({target.id for target in asked.values()} & self.refused):
            raise Refusal("InvalidTarget", f"These targets are not valid: '{', '.join(refused)}'")
        with self.lock:
            known = self.targets
            if len(known.keys() | asked.keys()) > max(self.quota, len(known)):
                raise Refusal("TooManyTargets", "You've reached the limit on the number of targets")
            live = {name: target for name, target in known.items() if not target.draining}
            for name in asked.keys() & live.keys():
                require(asked[name].server_id == live[name].server_id, f"{name} has another server ID")
            server_ids = [target.server_id for target in (live | asked).values() if target.server_id]
            require(len(server_ids) == len(set(server_ids)), "Each target needs a server ID of its own")
            for name, target in asked.items():
                if name not in live:
                    self._targets[name] = self._started(target)

    def deregister(self, members: list[Json]) -> None:
        """Takes targets as DeregisterTargets does. Naming an unknown one is no error."""
        asked = [self._checked(member) for member in members]
        with self.lock:
            known = self.targets
            for target in asked:
                found = known.get(target.name)
                if found and not found.draining and found.server_id == target.server_id:
                    self._targets[found.name] = found.turned("draining", after=self.drained_after)

    def health(self, members: list[Json], stale: dict[str, Target] | None = None) -> list[Json]:
        known = self.targets if stale is None else stale
        asked = [self._named(member).turned("unused", "Target.NotRegistered") for member in members]
        return [known.get(target.name, target).described() for target in asked or known.values()]

    def described(self) -> Json:
        described = {
            "TargetGroupArn": self.arn,
            "TargetGroupName": self.name,
            "TargetType": self.target_type,
            "IpAddressType": self.ip_address_type,
            "LoadBalancerArns": [],
        }
        network = {"Protocol": self.protocol, "Port": self.port, "VpcId": self.vpc}
        checks = _described_check(self.health_check) if self.health_check else {}
        return {**described, **({} if self.target_type == "lambda" else network), **checks}

    def _started(self, target: Target) -> Target:
        return target.turned("initial", after=self.healthy_after) if self._in_use else target.turned("unused")

    def _named(self, member: Json) -> Target:
        target_id, port = member["Id"], member.get("Port", self.port)
        if self.target_type == "instance":
            valid = re.fullmatch(r"i-([0-9a-f]{8}|[0-9a-f]{17})", target_id)
            require(valid, f"Instance ID '{target_id}' is not valid")
            return Target(target_id, port)
        require(self.target_type == "ip", f"The sandbox has no targets of type {self.target_type}")
        try:
            address = ipaddress.ip_address(target_id)
        except ValueError:
            raise Refusal("ValidationError", f"'{target_id}' is not a valid IP address") from None
        same_family = f"ipv{address.version}" == self.ip_address_type
        require(same_family, f"'{target_id}' is not a valid {self.ip_address_type} address")
        return Target(str(address), port)

    def _checked(self, member: Json) -> Target:
        target, server_id = self._named(member), member.get("QuicServerId", "")
        if self.protocol in ("QUIC", "TCP_QUIC"):
            valid = re.fullmatch(r"0x[0-9a-f]{16}", server_id)
            require(valid, f"{target.name} needs a server ID: 0x and 16 lower-case hexadecimal digits")
        else:
            require(not server_id, f"A target of protocol {self.protocol} takes no server ID")
        zone = self._zone(target.id, member.get("AvailabilityZone", ""))
        return replace(target, zone=zone, server_id=server_id)

    def _zone(self, target_id: str, asked: str) -> str:
        """The zone that AWS would record, which for an instance is none."""
        if self.target_type == "instance":
            require(not asked, "An instance target takes no Availability Zone")
            return ""
        own = self.zone_of(self.vpc, ipaddress.ip_address(target_id))
        if own and asked not in ("", own):
            problem = f"is within the VPC, so its Availability Zone cannot be '{asked}'"
        elif not own and not asked:
            problem = "is not in the VPC, so the Availability Zone is required"
        elif asked == "all" and not self.cross_zone:
            problem = "is in a group without cross-zone balancing: you must specify an Availability Zone"
        else:
            return own or asked
        raise Refusal("ValidationError", f"The IP address '{target_id}' {problem}")
