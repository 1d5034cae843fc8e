"""Targets, and what AWS says of them."""

import ipaddress
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple


def parse_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """The API server lets through some that do not parse, such as those with leading zeros."""
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def canonical(address: str) -> str:
    """An IPv6 address has many spellings, and Kubernetes and AWS need not pick the same one."""
    return str(parse_address(address) or address) if ":" in address else address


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


REGISTERING = Health("initial", "Elb.RegistrationInProgress", "Target registration is in progress")
DRAINING = Health("draining", "Target.DeregistrationInProgress", "Target deregistration is in progress")


class Listed(NamedTuple):
    target: Target
    health: Health
    zone: str = ""

    @property
    def present(self) -> bool:
        state, reason, _ = self.health
        leaving = state in ("draining", "unhealthy.draining")
        return not leaving and (state, reason) != ("unused", "Target.NotRegistered")


@dataclass(frozen=True, slots=True)
class Observed:
    """One answer of DescribeTargetHealth."""

    listed: Mapping[str, Listed]  # by target name
    # The pairs of pod UID and target name that were wanted before the question was asked. A pod that
    # came later may have inherited a healthy address, and this reading says nothing of that pod.
    covers: frozenset[tuple[str, str]] = frozenset()
    amended: bool = False  # it includes writes of ours that AWS has accepted but not yet shown

    @property
    def present(self) -> set[str]:
        return {name for name, each in self.listed.items() if each.present}

    def after(self, descriptions: Iterable[Mapping[str, Any]], health: Health) -> "Observed":
        changed = (
            Listed(Target.from_description(each), health, each.get("AvailabilityZone", ""))
            for each in descriptions
        )
        return replace(self, listed={**self.listed, **{e.target.name: e for e in changed}}, amended=True)
