"""The inputs of one binding's plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network

from netsteady.model.errors import RemoteError
from netsteady.plan.listing import Listing
from netsteady.plan.removals import Departure
from netsteady_readiness.model import STANDBY, Binding, Ledger, Pod, Version
from netsteady_readiness.plan.binding.failures import Failures
from netsteady_readiness.plan.desired import Desired
from netsteady_readiness.plan.group import Listed, Observed, group_is_gone

Subnets = Sequence[IPv4Network | IPv6Network]


@dataclass(frozen=True, slots=True)
class RuleProgress:
    """How far a binding's security-group rules have come."""

    pending: bool = False  # not reconciled yet, or a call is still to be made
    problems: tuple[str, ...] = ()
    version: Version | None = None  # of the binding, when its backends were traced


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    binding: Binding
    desired: Desired
    observed: Observed | RemoteError | None  # None if not read, because the group must be left alone
    listing: Listing[str, Listed] = field(default_factory=Listing)  # the read behind `observed`
    polled_at: float = 0  # when this binding last read the group; others may have read it since
    now: str  # RFC 3339
    clock: float = 0  # the same moment, for comparing with monotonic times
    ledger: Ledger | None = None
    gated: Sequence[Pod] = ()  # every pod that has the binding's gate; needed only when it is cleaning up
    subnets: Subnets | RemoteError | None = None  # of the group's VPC; needed only to register addresses
    zones: Mapping[str, str] = field(default_factory=dict)  # by node; only if the group demands zones
    failures: Failures = field(default_factory=Failures)
    rules: RuleProgress = RuleProgress()
    rival: str = ""  # an older binding that has the same group and does not share it
    max_targets: int = 0
    departures: Mapping[str, Departure] = field(default_factory=dict)  # by name, for the surplus targets
    # For a shared group: our targets as known without the ledger, and why the ledger cannot be read.
    recalled: frozenset[str] = frozenset()
    ledger_error: RemoteError | None = None
    handover_timeout: float
    handover_overlap: float
    counts_from: Mapping[str, float] = field(default_factory=dict)  # as the previous plan left it
    beside_upstream: bool = False
    may_register: bool = True  # False while other bindings use the AWS write rate limit
    dry_run: bool = False
    every_gate: bool = True  # False leaves out the gates that are open and stay so

    def departure(self, name: str) -> Departure:
        return self.departures.get(name, Departure())

    @property
    def group(self) -> Observed | None:
        """The read to plan on. To a binding that is cleaning up, a deleted group is an empty one."""
        if isinstance(self.observed, Observed):
            return self.observed
        return Observed({}) if self.cleaning_up and group_is_gone(self.observed) else None

    @property
    def recorded(self) -> frozenset[str]:
        """Our targets in a shared group."""
        return self.ledger.names if self.ledger else self.recalled

    @property
    def standby_mark(self) -> str:
        return (self.binding.metadata.annotations.standby or self.desired.standby).strip().lower()

    @property
    def standby(self) -> bool:
        return self.standby_mark == "true"

    @property
    def notices(self) -> list[str]:
        """What the binding skips or ignores without becoming not Ready."""
        mark = self.standby_mark
        malformed = [] if mark in ("", "true", "false") else [f'ignored {STANDBY}: {mark[:40]!r}; use "true"']
        return [*self.desired.notices, *malformed]

    @property
    def cleaning_up(self) -> bool:
        return self.binding.deleting or bool(self.desired.missing_backend)
