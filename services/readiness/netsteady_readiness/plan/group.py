"""Targets, and what AWS says of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from netsteady.model.endpoints import canonical
from netsteady.model.errors import RemoteError
from netsteady.plan.removals import State


class Target(NamedTuple):
    id: str
    port: int
    server_id: str = ""  # QUIC only

    @property
    def name(self) -> str:
        """Its identity, as ledgers store it."""
        return f"{self.id}:{self.port}:{self.server_id}" if self.server_id else f"{self.id}:{self.port}"

    @classmethod
    def from_description(cls, described: Mapping[str, Any]) -> "Target":
        return cls(canonical(described["Id"]), described.get("Port", 0), described.get("QuicServerId", ""))

    def description(self, zone: str) -> dict[str, Any]:
        fields = {"Id": self.id, "Port": self.port, "AvailabilityZone": zone, "QuicServerId": self.server_id}
        return {name: value for name, value in fields.items() if value}


class Health(NamedTuple):
    state: str  # empty if AWS listed the target without any health
    reason: str = ""
    description: str = ""

    @property
    def has_no_listener(self) -> bool:
        """AWS gives the same reason for a target in a zone that the load balancer does not serve."""
        return self.reason == "Target.NotInUse" and "zone" not in self.description.lower()


REGISTERING = Health("initial", "Elb.RegistrationInProgress", "Target registration is in progress")
DRAINING = Health("draining", "Target.DeregistrationInProgress", "Target deregistration is in progress")
_STATES = {
    "initial": State.CHECKING,
    "healthy": State.HEALTHY,
    "unhealthy": State.UNHEALTHY,
    "unhealthy.draining": State.UNHEALTHY,
    "unused": State.IDLE,
}


class Listed(NamedTuple):
    target: Target
    health: Health
    zone: str = ""
    shifted: bool = False  # a zonal shift keeps requests from it

    @property
    def present(self) -> bool:
        """`unhealthy.draining` is a failed health check, unless its reason says otherwise."""
        return self.known and self.health.state != "draining" and self.health.reason != DRAINING.reason

    @property
    def state(self) -> State:
        if not self.present:
            return State.ABSENT
        if self.health.reason == "Target.HealthCheckDisabled":
            return State.UNCHECKED
        return State.IDLE if self.shifted else _STATES.get(self.health.state, State.UNKNOWN)

    @property
    def known(self) -> bool:
        """False for the placeholder that AWS returns when asked about an unregistered target."""
        return self.health[:2] != ("unused", "Target.NotRegistered")


@dataclass(frozen=True)
class Observed:
    """A group's targets as DescribeTargetHealth showed them, with our own writes since."""

    listed: Mapping[str, Listed]  # by target name
    # The (pod UID, target name) pairs that were desired before the read began. A later pod may have inherited
    # a healthy address, so this read says nothing about that pod.
    covers: frozenset[tuple[str, str]] = frozenset()
    amended: bool = False  # it includes writes of ours that AWS has accepted but not yet shown

    @cached_property
    def troubled(self) -> dict[str, Listed]:
        """The targets that are not healthy, usually few."""
        return {name: entry for name, entry in self.listed.items() if entry.health.state != "healthy"}

    @cached_property
    def healthy(self) -> set[str]:
        return self.listed.keys() - self.troubled.keys()

    @cached_property
    def present(self) -> set[str]:
        return self.listed.keys() - {name for name, entry in self.troubled.items() if not entry.present}

    def state(self, name: str) -> State:
        return entry.state if (entry := self.listed.get(name)) else State.ABSENT


def listed_as(descriptions: Iterable[Mapping[str, Any]], health: Health) -> dict[str, Listed]:
    """The targets of a call, as AWS will list them once the call shows."""
    entries = (
        Listed(Target.from_description(d), health, d.get("AvailabilityZone", "")) for d in descriptions
    )
    return {entry.target.name: entry for entry in entries}


def group_is_gone(error: object) -> bool:
    """For a whole-group read. The ARN is its only parameter, so a ValidationError is about the ARN."""
    return isinstance(error, RemoteError) and error.code in ("TargetGroupNotFound", "ValidationError")
