"""The desired model: what Lattice should hold for a route, judging by Kubernetes objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from netsteady.model.keys import Key
from netsteady.plan import Problem
from netsteady_lattice.model import GATEWAY_API
from netsteady_lattice.model.gateways import Gateway, GatewayListener
from netsteady_lattice.model.routes import Route
from netsteady_lattice.plan.builder import RemovalCause
from netsteady_lattice.plan.names import service_name
from netsteady_lattice.plan.observed import joined_networks
from netsteady_lattice.plan.parents import Attachment, attachments, compatible, hostnames_meet
from netsteady_lattice.plan.route.backends import Surroundings
from netsteady_lattice.plan.route.hostnames import admitted, certificate_for
from netsteady_lattice.plan.route.rules import Rules, rules_of
from netsteady_lattice.plan.specs import GroupSpec
from netsteady_lattice.plan.tags import UserTags


@dataclass(frozen=True, slots=True, kw_only=True)
class Desired:
    route: Key
    name: str  # of the service, should one have to be found by name or created
    spare_name: str = ""  # used if `name` was truncated and collides with another route's
    old_form: bool = False
    adopts: bool = False  # may adopt an unowned service of that name
    assigned_domain: str = ""  # of the service that it last had
    parents: tuple[Attachment, ...] = ()
    rejection: Problem | None = None  # of the route as a whole, whatever its parents say
    rules: Rules = Rules()
    hostname: str = ""
    tags: UserTags = UserTags()
    takeover_from: str = ""
    warnings: tuple[str, ...] = ()
    removal: RemovalCause = RemovalCause()  # why it has lost a parent
    # The rest is empty unless the route is accepted.
    listeners: Mapping[int, str] = field(default_factory=dict)  # Lattice's protocol, by port
    groups: tuple[GroupSpec, ...] = ()
    gateways: tuple[str, ...] = ()  # names of the Gateways whose networks it belongs in
    certificate: str | None = ""  # an ARN, or None if one must be found in ACM

    @property
    def accepted(self) -> bool:
        return bool(self.listeners)

    def admits(self, hostname: str) -> bool:
        listeners = (listener for parent in self.parents if self.accepted for listener in parent.listeners)
        return any(hostnames_meet(listener.hostname, (hostname,)) for listener in listeners)


def desired_for(route: Route, around: Surroundings) -> Desired:
    meta = route.metadata
    parents, rules = _parents(route, around), rules_of(route, around)
    rejection, tags = _rejection(route, rules), UserTags.of(meta)
    accepting = [] if rejection else [parent for parent in parents if parent.listeners]
    # In the old form, the first Gateway to accept the route decides its listeners alone.
    deciding = [
        listener
        for parent in accepting
        if not around.old_form or parent.gateway.key == accepting[0].gateway.key
        for listener in parent.listeners
    ]
    hostname = _hostname(route, deciding, around)
    domain = around.service.custom_domain.lower() if around.service else hostname
    listeners: dict[int, str] = {}
    for listener in deciding:
        protocol = "TLS_PASSTHROUGH" if listener.protocol == "TLS" else listener.protocol
        listeners.setdefault(listener.port, protocol)
    in_spec_order = sorted(rules.ordered if accepting else (), key=lambda rule: rule.index)
    sources = (backend.source for rule in in_spec_order for backend in rule.backends)
    names = (parent.gateway.metadata.name for parent in accepting)
    return Desired(
        route=route.key,
        name=service_name(route, around.unique_names),
        spare_name=service_name(route, unique=True),
        old_form=around.old_form,
        adopts=meta.adopts or bool(meta.note("service-name-override")),
        assigned_domain=meta.note("lattice-assigned-domain-name") or "",
        parents=parents,
        rejection=rejection,
        rules=rules,
        hostname=hostname,
        tags=tags,
        takeover_from=(meta.note("allow-takeover-from") or "").strip(),
        warnings=(*_miscast(parents), *rules.warnings, *tags.skipped),
        removal=RemovalCause() if rejection else _removal(route, parents, around),
        listeners=listeners,
        groups=tuple(dict.fromkeys(source for source in sources if isinstance(source, GroupSpec))),
        gateways=() if _standalone(route, parents) else tuple(dict.fromkeys(names)),
        certificate=certificate_for(domain, deciding, best_fit=not around.old_form),
    )


def _parents(route: Route, around: Surroundings) -> tuple[Attachment, ...]:
    def network_of(gateway: Gateway) -> str:
        return around.networks.get(gateway.key, gateway.metadata.name)

    observed = around.observed
    ports = {one.port for one in observed.listeners if one.protocol == "HTTPS"} if observed else range(65536)
    parents = attachments(route, around.gateways, around.namespace_labels, ports if around.old_form else ())
    joined = joined_networks(observed.associations if observed else ())
    judged = compatible(parents, network_of, joined)
    if not around.old_form:
        return judged
    pairs = zip(parents, judged, strict=True)
    return tuple(was if not observed or network_of(was.gateway) in joined else now for was, now in pairs)


def _hostname(route: Route, listeners: Sequence[GatewayListener], around: Surroundings) -> str:
    """The custom domain name for a new service. Only one service in a network can have it."""
    names = route.spec.hostnames
    if around.hostname_served and not route.backend_keys():
        return ""
    if around.old_form:
        return names[0] if names else ""
    # A listener's hostname is only a default, so a service created without it is left as it is.
    made_without = around.service and not around.service.custom_domain
    return "" if not names and (made_without or not route.backend_keys()) else admitted(route, listeners)


def _miscast(parents: Sequence[Attachment]) -> list[str]:
    return [
        f"The parentRef to {parent.gateway.key} has the group {parent.ref.group!r}, but should have "
        f"{GATEWAY_API!r}."
        for parent in parents
        if parent.ref.group != GATEWAY_API
    ]


def _removal(route: Route, parents: Sequence[Attachment], around: Surroundings) -> RemovalCause:
    causes = [f"{parent.gateway.key} no longer accepts them" for parent in parents if parent.problem]
    causes += [f"{key} does not exist" for key in around.absent]
    if not parents:  # beside a parent of ours, another controller's Gateway is nothing unusual
        causes += [f"{key} is not of a VPC Lattice class" for key in route.gateway_keys()]
    revoked = any(parent.problem and parent.problem.reason == "NotAllowedByListeners" for parent in parents)
    return RemovalCause(next(iter(causes), ""), around.absent, revoked)


def _rejection(route: Route, rules: Rules) -> Problem | None:
    if route.unreadable:
        message, remedy = f"the spec cannot be read: {route.unreadable}", "Correct the spec."
    elif route.kind == "TLSRoute" and not (route.spec.hostnames and len(route.spec.rules) == 1):
        message = "a TLSRoute needs a hostname and exactly one rule"
        remedy = "Split it into one route for each hostname."
    elif rules.dropped and not rules.ordered:
        message, remedy = " ".join(rules.dropped), "Give the route a rule that Lattice can take."
    else:
        return None
    return Problem("UnsupportedValue", message, remedy)


def _standalone(route: Route, parents: Sequence[Attachment]) -> bool:
    own = route.metadata.note("standalone")
    notes = [parent.gateway.metadata.note("standalone") for parent in parents] if own is None else [own]
    return any((note or "").strip().lower() == "true" for note in notes)
