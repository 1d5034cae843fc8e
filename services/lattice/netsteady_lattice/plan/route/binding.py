"""Turns a rule's backends into a Lattice action, once their observed groups are known."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from netsteady.plan import Problem
from netsteady_lattice.plan.matches import Action, GroupId
from netsteady_lattice.plan.route.backends import REFUSED, Backend, ImportSpec
from netsteady_lattice.plan.route.desired import Desired
from netsteady_lattice.plan.route.imports import Imports, resolve_imports
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.specs import GroupSpec, assign

_MAX_WEIGHT = 999


@dataclass(frozen=True, slots=True)
class Binding:
    own: Mapping[GroupSpec, GroupId]
    imports: Imports
    invalid_status: int

    @classmethod
    def of(cls, snapshot: RouteSnapshot) -> "Binding":
        """With the groups that exist already."""
        groups = assign(snapshot.desired.groups, snapshot.groups.groups)
        own = {spec: group.id for spec, group in groups.items()}
        return cls(own, resolve_imports(snapshot), snapshot.invalid_status)

    def problem(self, backend: Backend) -> Problem | None:
        if isinstance(source := backend.source, ImportSpec):
            return self.imports.problems.get(source)
        return source if isinstance(source, Problem) else None

    def problems(self, backends: Iterable[Backend]) -> list[Problem]:
        return list(filter(None, map(self.problem, backends)))

    def groups(self, backend: Backend) -> Sequence[GroupId]:
        if isinstance(source := backend.source, ImportSpec):
            return self.imports.groups.get(source, [])
        return [self.own[source]] if isinstance(source, GroupSpec) and source in self.own else []

    def listeners(self, desired: Desired) -> dict[int, str]:
        """A TLS listener cannot answer by itself, so it exists only while it has somewhere to forward."""
        return {
            port: protocol
            for port, protocol in desired.listeners.items()
            if protocol != "TLS_PASSTHROUGH" or self.action(desired.rules.backends).weights
        }

    def status(self, backends: Sequence[Backend]) -> int:
        """What a rule answers if it can forward to none of these."""
        refused = any(isinstance(one.source, Problem) and one.source.reason == REFUSED for one in backends)
        return 500 if refused else self.invalid_status

    def action(self, backends: Sequence[Backend], without: Set[GroupId] = frozenset()) -> Action:
        """Invalid backends are left out. If that leaves no weight, the rule answers by itself."""
        found = [(backend.weight, self.groups(backend)) for backend in backends]
        counts = [max(1, sum(group not in self.imports.standby for group in groups)) for _, groups in found]
        weights: Counter[GroupId] = Counter()
        # A backend's groups share its weight equally. All weights are scaled so that the shares are integers.
        for (weight, groups), count in zip(found, counts, strict=True):
            for group in (group for group in groups if group not in without):
                weights[group] += 0 if group in self.imports.standby else weight * math.lcm(*counts) // count
        if not (largest := max(weights.values(), default=0)):
            return Action(status=self.status(backends))
        scale = max(largest, _MAX_WEIGHT)
        return Action(
            frozenset((g, math.ceil(weight * _MAX_WEIGHT / scale)) for g, weight in weights.items())
        )
