"""Everything that one route's plan depends on."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from netsteady.model.keys import Key
from netsteady.model.objects import LifecycleMeta
from netsteady.plan import Problem
from netsteady_lattice.model.routes import DnsEndpoint, Route
from netsteady_lattice.plan.builder import Refusals
from netsteady_lattice.plan.groups import GroupState
from netsteady_lattice.plan.matches import GroupId
from netsteady_lattice.plan.observed import Certificate, Networks, ObservedGroup, Parts, TargetStates
from netsteady_lattice.plan.route.backends import ImportSpec
from netsteady_lattice.plan.route.claim import Claim
from netsteady_lattice.plan.route.desired import Desired
from netsteady_lattice.plan.tags import Identity


@dataclass(frozen=True, slots=True, kw_only=True)
class RouteSnapshot:
    route: Route
    desired: Desired
    moved: Desired | None = None  # the desired model if the service left its old form
    auth_policy: LifecycleMeta | None = None  # of the IAMAuthPolicy that covers the route
    dns_served: bool = False  # the DNSEndpoint CRD is installed
    dns: DnsEndpoint | None = None

    claim: Claim = field(default_factory=Claim)
    parts: Parts = field(default_factory=Parts)
    groups: GroupState = field(default_factory=GroupState)
    imported: Mapping[ImportSpec, Sequence[ObservedGroup]] = field(default_factory=dict)
    networks: Networks = field(default_factory=dict)
    bars: Mapping[str, Problem] = field(default_factory=dict)  # why it cannot join each of them yet
    certificates: Sequence[Certificate] = ()

    identity: Identity
    invalid_status: int = 404
    refusals: Refusals = field(default_factory=dict)
    target_failures: Sequence[str] = ()  # from the plans of its groups' targets
    # The targets of the groups that requests may be about to leave or reach, by id, where they can be read.
    health: Mapping[GroupId, TargetStates] = field(default_factory=dict)
    changing_pods: Set[Key] = frozenset()  # Services that have just stopped selecting pods that still run
    handover_timeout: float
    settle_time: float
    certificates_unread: str = ""  # why ACM's certificates could not be read
    dns_unread: str = ""  # why it is not known whether the route has a DNSEndpoint
    now: float = 0  # seconds since the epoch
    poll: float = 10  # seconds between polls while waiting for AWS

    @property
    def name(self) -> str:
        return self.claim.service.name if self.claim.service else self.desired.name

    @property
    def domain(self) -> str:
        """Lattice answers only to the custom domain that a service was created with."""
        return self.claim.service.custom_domain if self.claim.service else self.desired.hostname

    @property
    def part_tags(self) -> dict[str, str]:
        """For a new listener, rule or association."""
        return self.desired.tags.plus(self.identity.tags)
