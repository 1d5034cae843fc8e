"""What a change to one rule takes out of service, and why."""

from collections.abc import Sequence
from typing import Any

from netsteady_lattice.plan import tags
from netsteady_lattice.plan.builder import RemovalCause
from netsteady_lattice.plan.groups import no_group_policy
from netsteady_lattice.plan.matches import Action
from netsteady_lattice.plan.route.backends import Backend
from netsteady_lattice.plan.route.binding import Binding
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.specs import GroupSpec


def harm_of(
    snapshot: RouteSnapshot,
    binding: Binding,
    subject: str,
    before: Action,
    after: Action,
    backends: Sequence[Backend],
) -> dict[str, Any]:
    """The arguments for a write that moves requests from one action to the one for `backends`."""
    if not before.receiving or before.receiving == after.receiving:
        return {}
    invalid = [backend for backend in backends if binding.problem(backend)]
    if not after.receiving:
        return removal_cause_of(invalid).removal(f"Requests for {subject} would get a {after.status}")
    dropped = before.receiving - after.receiving
    groups = [group for group in snapshot.groups.groups if group.id in dropped]
    # An imported group does not say which import it was for.
    lost, lost_import = {str(tags.backend_of(group)) for group in groups}, len(groups) < len(dropped)
    if left_out := [b for b in invalid if b.name in lost or (lost_import and "Import/" in b.name)]:
        return removal_cause_of(left_out).removal(f"{left_out[0].name} would get no requests for {subject}")
    empty = {id_ for spec, id_ in binding.own.items() if not snapshot.groups.endpoints[spec]}
    if (after.receiving - before.receiving) & empty:
        return RemovalCause().removal(f"Requests for {subject} would go to a Service with no endpoints")
    specs = [backend.source for backend in backends if isinstance(backend.source, GroupSpec)]
    changed = (s for s in specs for g in groups if s.holds_same_targets(g) and not s.fits(g))
    return {"rests_on": tuple(dict.fromkeys(no_group_policy(spec.service) for spec in changed))}


def removal_cause_of(invalid: Sequence[Backend]) -> RemovalCause:
    cause = next(filter(None, (backend.removal.cause for backend in invalid)), "")
    return RemovalCause(
        cause,
        tuple(dict.fromkeys(key for backend in invalid for key in backend.removal.absent)),
        any(backend.removal.revoked for backend in invalid),
    )
