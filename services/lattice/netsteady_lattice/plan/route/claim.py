"""Which Lattice service belongs to a route, and which certificate it gets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from netsteady.model.keys import Key
from netsteady.plan import Problem
from netsteady_lattice.model import ADOPT, PREFIX
from netsteady_lattice.model.routes import Route
from netsteady_lattice.plan import tags
from netsteady_lattice.plan.names import is_service_name
from netsteady_lattice.plan.observed import Certificate, ObservedService
from netsteady_lattice.plan.route.desired import Desired

_RENAME = f"Give the route another service name with the annotation {PREFIX}service-name-override."


@dataclass(frozen=True, slots=True)
class Claim:
    """With neither a service nor a problem, the name is free."""

    service: ObservedService | None = None
    retag: str = ""  # why the service must get our tags, if it must
    problem: Problem | None = None
    name: str = ""  # for a new service, if not the one that was desired


def owned(
    route: Key, candidates: Sequence[ObservedService], identity: tags.Identity
) -> ObservedService | None:
    """The service that the route already owns, if any. `candidates` have its tags or its name."""
    ours = (one for one in candidates if identity.manages(one.tags) and not _others_route(one, route))
    return min(
        ours,
        key=lambda service: (service.status.startswith("DELETE"), identity.route_of(service) != route),
        default=None,
    )


def elder_rival(route: Route, rivals: Iterable[Route]) -> Key | None:
    """`rivals` are accepted, want the same name, and have no service. The oldest of all gets the name."""
    staying = (rival for rival in rivals if not rival.metadata.deletion_timestamp)
    oldest = min((route, *staying), key=lambda obj: (obj.metadata.creation_timestamp, obj.key))
    return None if oldest.key == route.key else oldest.key


def claim(
    desired: Desired, candidates: Sequence[ObservedService], identity: tags.Identity, elder: Key | None = None
) -> Claim:
    """`elder` is an older route that wants the same name and has no service either."""
    mine = owned(desired.route, candidates, identity)
    if not desired.accepted or (mine and identity.route_of(mine)):
        return Claim(mine)
    named = next((candidate for candidate in candidates if candidate.name == desired.name), None)
    if named is None and not is_service_name(desired.name):
        rule = "3 to 40 of a-z, 0-9 and single inner hyphens, not starting with svc-"
        return _refused("UnsupportedValue", f"the service name {desired.name!r} is not {rule}")
    sibling = elder or (named and identity.route_of(named))
    # Clients of a custom domain never see the service's name, so we may pick another. Without one they do see
    # it, so the user must choose.
    if desired.hostname and sibling not in (None, desired.route) and desired.spare_name != desired.name:
        return Claim(name=desired.spare_name)
    if named and (holder := _holder(named, desired, identity)):
        return _refused("Conflicted", f"the service {desired.name} belongs to {holder}")
    if elder:
        return _refused("Conflicted", f"the older {elder} wants the service name {desired.name} too")
    if named is None:
        return Claim()
    if owner := (named.tags or {}).get(tags.MANAGED_BY):
        return Claim(named, "to tie it to its route" if mine else f"the route allows a takeover from {owner}")
    # The upstream controller's first releases marked their services in other ways.
    was_ours = tags.ROUTE_NAME in (named.tags or {}) or named.domain == (desired.assigned_domain or None)
    if not desired.adopts and not was_ours:
        remedy = f'{_RENAME} Or annotate it {ADOPT}: "true", to replace that service\'s rules and own it.'
        return _refused("Conflicted", f"somebody else made the service {desired.name}", remedy)
    return Claim(named, "it has the route's name and no owner, so it is adopted")


def _refused(reason: str, message: str, remedy: str = _RENAME) -> Claim:
    return Claim(problem=Problem(reason, message, remedy))


def _holder(service: ObservedService, desired: Desired, identity: tags.Identity) -> str:
    if service.tags is None:
        return "an owner whose tags cannot be read"
    owner = service.tags.get(tags.MANAGED_BY, "")
    if owner not in ("", identity.managed_by, desired.takeover_from):
        return owner
    return _others_route(service, desired.route)


def _others_route(service: ObservedService, route: Key) -> str:
    found = service.tags or {}
    name, namespace = found.get(tags.ROUTE_NAME, ""), found.get(tags.ROUTE_NAMESPACE, "")
    route_type = found.get(tags.ROUTE_TYPE) or tags.ROUTE_TYPES[route.kind]
    same = (name, namespace, route_type) == (route.name, route.namespace, tags.ROUTE_TYPES[route.kind])
    return "" if same or not (name or namespace) else f"the {route_type} route {namespace}/{name}"


def best_certificate(hostname: str, certificates: Sequence[Certificate]) -> str:
    """An exact name beats a wildcard, and then the newest wins. Empty if none covers the hostname."""
    exact = hostname.lower()
    wildcard = f"*.{exact.partition('.')[2]}"
    ranked = [
        (exact in names, certificate.issued, certificate.arn)
        for certificate in certificates
        if (names := {name.lower() for name in certificate.names}) & {exact, wildcard}
    ]
    return max(ranked)[2] if ranked else ""
