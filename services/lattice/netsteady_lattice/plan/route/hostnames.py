"""A service's custom domain and its certificate. Only one service in a network can have a domain."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from netsteady_lattice.model import PREFIX
from netsteady_lattice.model.gateways import GatewayListener
from netsteady_lattice.model.routes import Route
from netsteady_lattice.plan.parents import hostnames_meet


def admitted(route: Route, listeners: Sequence[GatewayListener]) -> str:
    """The route's first hostname that a listener admits, or the listener's own if that is narrower."""
    if not route.spec.hostnames:  # a wildcard is for all of the listener's routes, so none takes it
        return next((one.hostname for one in listeners if one.hostname[:1] not in ("", "*")), "")
    meeting = (
        max(name, listener.hostname, key=_narrowness)
        for name in route.spec.hostnames
        for listener in listeners
        if hostnames_meet(listener.hostname, (name,))
    )
    return next(meeting, route.spec.hostnames[0])


def certificate_for(domain: str, listeners: Sequence[GatewayListener], best_fit: bool) -> str | None:
    """An ARN, or None if one must be found in ACM. A service with no domain has no use for one."""
    if best_fit:
        fitting = (listener for listener in listeners if hostnames_meet(listener.hostname, (domain,)))
        listeners = sorted(fitting, key=lambda listener: _narrowness(listener.hostname), reverse=True)
    terminating = [one.tls for one in listeners if domain and one.tls and one.tls.mode == "Terminate"]
    named = filter(None, (tls.options.get(f"{PREFIX}certificate-arn", "").strip() for tls in terminating))
    return next(named, None if terminating else "")


def _narrowness(name: str) -> tuple[bool, int]:
    return name[:1] not in ("", "*"), len(name)


@dataclass(frozen=True, slots=True, kw_only=True)
class Contender:
    """For one domain."""

    name: str  # a route's key, or a service that none of our routes owns
    joined: frozenset[str] = frozenset()  # the names and ids of the networks that its service is in
    desired: frozenset[str] = frozenset()
    has_service: bool = False
    created: str = ""


def holder(network: str, us: Contender, rivals: Iterable[Contender]) -> str:
    """The rival that holds the domain in this network, if any: the one in it, or closest to joining."""
    present = (one for one in (us, *rivals) if one is us or network in one.joined | one.desired)
    first = min(
        present, key=lambda one: (network not in one.joined, not one.has_service, one.created, one.name)
    )
    return "" if first is us else first.name
