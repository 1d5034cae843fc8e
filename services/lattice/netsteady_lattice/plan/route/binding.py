"""Turns a rule's backends into a Lattice action, once their observed groups are known."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from netsteady.plan import Problem
from netsteady_lattice.plan import tags
from netsteady_lattice.plan.matches import Action, GroupId
from netsteady_lattice.plan.observed import ObservedGroup
from netsteady_lattice.plan.route.backends import REFUSED, Backend, ImportSpec, not_found
from netsteady_lattice.plan.specs import GroupSpec

_MAX_WEIGHT = 999


def importable(
    spec: ImportSpec, found: Sequence[ObservedGroup], service_arn: str
) -> list[ObservedGroup] | Problem:
    """The groups with the import's ARN or export tags that this service may forward to."""
    fitting = [
        group
        for group in found
        if group.usable
        and spec.vpc in ("", group.vpc)
        and spec.cluster in ("", group.tags.get(tags.CLUSTER_NAME))
    ]
    if not fitting and spec.arn:
        message = f"the target group {spec.arn} of {spec.key} does not exist, or may not be read"
        return Problem("ExternalTargetGroupNotFound", message, "Correct the target-group-arn annotation.")
    if not fitting:
        cause = f"no target group in this account and region is tagged as the export that {spec.key} names"
        return not_found(spec.key, cause, f"Create {spec.export} in the cluster that runs the Service.")
    if free := [group for group in fitting if service_arn in group.users or not group.users]:
        return free
    message = f"the target group of {spec.key} serves {min(fitting[0].users)}, and can serve only one service"
    return Problem("UnsupportedValue", message, "Export the Service a second time, under another name.")


@dataclass(frozen=True, slots=True, kw_only=True)
class Binding:
    kind: str  # of the route
    own: Mapping[GroupSpec, GroupId] = field(default_factory=dict)
    imported: Mapping[ImportSpec, Sequence[ObservedGroup] | Problem] = field(default_factory=dict)
    invalid_status: int = 404
    spread: Mapping[ImportSpec, Sequence[str]] = field(default_factory=dict)  # if it reaches several clusters
    standby: Set[str] = frozenset()  # those of their groups that cannot serve yet, and so have weight 0

    def problem(self, backend: Backend) -> Problem | None:
        source = backend.source
        found = self.imported[source] if isinstance(source, ImportSpec) else source
        return found if isinstance(found, Problem) else None

    def problems(self, backends: Iterable[Backend]) -> list[Problem]:
        return list(filter(None, map(self.problem, backends)))

    def ranked(
        self, spec: ImportSpec, found: Sequence[ObservedGroup], in_use: Set[GroupId]
    ) -> list[ObservedGroup]:
        return sorted(
            found,
            key=lambda g: (g.id not in in_use, not self._suits(g), g.port != spec.port, g.created, g.id),
        )

    def groups(self, backend: Backend, in_use: Set[GroupId]) -> Sequence[GroupId]:
        source = backend.source
        if isinstance(source, GroupSpec):
            return [] if (group := self.own.get(source)) is None else [group]
        if isinstance(source, Problem) or isinstance(candidates := self.imported[source], Problem):
            return []
        return self.spread.get(source) or [self.ranked(source, candidates, in_use)[0].id]

    def status(self, backends: Sequence[Backend]) -> int:
        """What a rule answers if it can forward to none of these."""
        refused = any(isinstance(one.source, Problem) and one.source.reason == REFUSED for one in backends)
        return 500 if refused else self.invalid_status

    def action(
        self, backends: Sequence[Backend], observed: Action | None = None, without: Set[GroupId] = frozenset()
    ) -> Action:
        """Invalid backends are left out. If that leaves no weight, the rule answers by itself."""
        in_use = observed.groups if observed else frozenset()
        found = [(backend.weight, self.groups(backend, in_use)) for backend in backends]
        counts = [max(1, sum(group not in self.standby for group in groups)) for _, groups in found]
        weights: Counter[GroupId] = Counter()
        # A backend's groups share its weight equally. All weights are scaled so that the shares are integers.
        for (weight, groups), count in zip(found, counts, strict=True):
            for group in (group for group in groups if group not in without):
                weights[group] += 0 if group in self.standby else weight * math.lcm(*counts) // count
        if not (largest := max(weights.values(), default=0)):
            return Action(status=self.status(backends))
        scale = max(largest, _MAX_WEIGHT)
        return Action(
            frozenset((g, math.ceil(weight * _MAX_WEIGHT / scale)) for g, weight in weights.items())
        )

    def _suits(self, group: ObservedGroup) -> bool:
        grpc = group.tags.get(tags.PROTOCOL_VERSION) == "GRPC"
        return self.kind == ("TLSRoute" if group.protocol == "TCP" else "GRPCRoute" if grpc else "HTTPRoute")
