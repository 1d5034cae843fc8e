"""What a change to one rule takes out of service, and why."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from netsteady_lattice.plan import tags
from netsteady_lattice.plan.builder import RemovalCause
from netsteady_lattice.plan.groups import no_group_policy
from netsteady_lattice.plan.matches import Action, GroupId
from netsteady_lattice.plan.observed import ObservedGroup
from netsteady_lattice.plan.route.backends import Backend
from netsteady_lattice.plan.route.binding import Binding
from netsteady_lattice.plan.specs import GroupSpec


@dataclass(frozen=True, slots=True, kw_only=True)
class Harms:
    binding: Binding
    own: Mapping[GroupId, ObservedGroup] = field(default_factory=dict)
    empty: Set[GroupId] = frozenset()  # desired groups whose Service has no endpoints

    def of(self, subject: str, before: Action, after: Action, backends: Sequence[Backend]) -> dict[str, Any]:
        """The arguments for a write that moves requests from one action to the one for `backends`."""
        dropped = before.receiving - after.receiving
        if not before.receiving or before.receiving == after.receiving:
            return {}
        invalid = [backend for backend in backends if self.binding.problem(backend)]
        if not after.receiving:
            return removal_cause_of(invalid).removal(f"Requests for {subject} would get a {after.status}")
        # An imported group does not say which import it was for.
        lost = {
            str(tags.backend_of(self.own[group_id])) if group_id in self.own else "" for group_id in dropped
        }
        if left_out := [b for b in invalid if b.name in lost or ("" in lost and "Import/" in b.name)]:
            return removal_cause_of(left_out).removal(
                f"{left_out[0].name} would get no requests for {subject}"
            )
        if (after.receiving - before.receiving) & self.empty:
            return RemovalCause().removal(f"Requests for {subject} would go to a Service with no endpoints")
        specs = [backend.source for backend in backends if isinstance(backend.source, GroupSpec)]
        groups = [self.own[group_id] for group_id in dropped if group_id in self.own]
        changed = (s for s in specs for g in groups if s.holds_same_targets(g) and not s.fits(g))
        return {"rests_on": tuple(dict.fromkeys(no_group_policy(spec.service) for spec in changed))}


def removal_cause_of(invalid: Sequence[Backend]) -> RemovalCause:
    cause = next(filter(None, (backend.removal.cause for backend in invalid)), "")
    return RemovalCause(
        cause,
        tuple(dict.fromkeys(key for backend in invalid for key in backend.removal.absent)),
        any(backend.removal.revoked for backend in invalid),
    )
