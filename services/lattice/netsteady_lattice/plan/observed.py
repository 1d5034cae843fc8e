"""The observed model: what VPC Lattice holds, as last read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from netsteady.plan.removals import State
from netsteady_lattice.plan.matches import Action, GroupId, Match

Tags = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Network:
    id: str
    arn: str
    name: str


Networks = Mapping[str, Sequence[Network]]  # what was found under each desired name or id


class Target(NamedTuple):
    address: str
    port: int

    def __str__(self) -> str:
        return f"[{self.address}]:{self.port}" if ":" in self.address else f"{self.address}:{self.port}"


class Explained(str):
    """A target's status that carries Lattice's `reasonCode`. It compares as the plain status does."""

    reason = ""


@cache
def target_status(status: str, reason: str) -> str:
    explained = Explained(status)
    explained.reason = reason
    return explained if reason else status


def described(status: str) -> str:
    return f"{status} ({status.reason})" if isinstance(status, Explained) else status or "not registered"


TargetStates = Mapping[Target, str]  # HEALTHY, DRAINING and so on
SERVING = ("HEALTHY", "UNAVAILABLE")  # the second is how a group without health checks shows every target
_STATES = {
    "DRAINING": State.ABSENT,
    "INITIAL": State.CHECKING,
    "HEALTHY": State.HEALTHY,
    "UNAVAILABLE": State.UNCHECKED,
    "UNHEALTHY": State.UNHEALTHY,
    "UNUSED": State.IDLE,
}


def can_serve(states: TargetStates) -> bool:
    return any(state in SERVING for state in states.values())


def state_of(status: str) -> State:
    return _STATES.get(status, State.UNKNOWN)


@dataclass(frozen=True, slots=True, kw_only=True)
class ObservedGroup:
    id: str
    arn: str
    name: str
    status: str = "ACTIVE"
    type: str = "IP"
    vpc: str = ""
    port: int = 80
    protocol: str = "HTTP"
    address_type: str = "IPV4"
    users: frozenset[str] = frozenset()  # ARNs of the services whose rules forward to it
    tags: Tags = field(default_factory=dict)
    created: float = field(default=0, compare=False)
    # Lists leave this out, so only a group that was read by itself has it.
    health: Mapping[str, Any] = field(default_factory=dict, compare=False)
    failure: str = field(default="", compare=False)  # AWS's reason for a status that ends in FAILED

    @property
    def usable(self) -> bool:
        return self.status in ("ACTIVE", "CREATE_IN_PROGRESS")


@dataclass(frozen=True, slots=True, kw_only=True)
class ObservedRule:
    id: str
    arn: str = ""
    name: str = ""
    priority: int
    match: Match
    action: Action
    created: float = field(default=0, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ObservedListener:
    id: str
    arn: str = ""
    port: int
    protocol: str
    default: Action
    rules: tuple[ObservedRule, ...] = ()  # in the order in which they are tried

    @property
    def routing(self) -> tuple[ObservedRule, ...]:
        """The rules that a route decides. A TLS listener's only one is its default action, under its id."""
        if self.protocol != "TLS_PASSTHROUGH":
            return self.rules
        return (ObservedRule(id=self.id, priority=1, match=Match(), action=self.default),)


@dataclass(frozen=True, slots=True, kw_only=True)
class ObservedAssociation:
    id: str
    arn: str
    status: str = "ACTIVE"
    network: Network


def joined_networks(links: Iterable[ObservedAssociation]) -> frozenset[str]:
    """Their names and ids, since a Gateway may be named after either."""
    return frozenset(name for link in links for name in (link.network.name, link.network.id))


@dataclass(frozen=True, slots=True, kw_only=True)
class ObservedService:
    id: str
    arn: str
    name: str
    status: str = "ACTIVE"
    domain: str = ""  # the one that Lattice assigned
    custom_domain: str = ""
    tags: Tags | None = None  # None if we may not read them
    # Lists leave this out, so only a service that was read by itself has it.
    certificate: str = field(default="", compare=False)
    failure: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class Parts:
    """The resources that belong to one service."""

    listeners: tuple[ObservedListener, ...] = ()
    associations: tuple[ObservedAssociation, ...] = ()
    tags: Mapping[str, Tags | None] = field(default_factory=dict)  # by ARN; read only where they matter

    def rules(self) -> list[ObservedRule]:
        return [rule for listener in self.listeners for rule in listener.rules]

    def links_to(self, networks: Networks) -> list[ObservedAssociation]:
        """An association's own name or id counts too, in case lists omit the network."""
        ids = {network.id for found in networks.values() for network in found}
        unlisted = {name for name, found in networks.items() if not found}
        return [
            a for a in self.associations if a.network.id in ids or unlisted & {a.network.id, a.network.name}
        ]

    def inner(self) -> list[ObservedListener | ObservedRule]:
        return [*self.listeners, *self.rules()]

    def actions(self) -> list[Action]:
        return [*(listener.default for listener in self.listeners), *(rule.action for rule in self.rules())]

    def groups(self) -> set[GroupId]:
        return {group for action in self.actions() for group in action.groups}

    def receiving(self) -> set[GroupId]:
        return {group for action in self.actions() for group in action.receiving}


@dataclass(frozen=True, slots=True)
class Certificate:
    arn: str
    names: tuple[str, ...]
    issued: float
