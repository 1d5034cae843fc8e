"""Which Gateways are ours, and which of their listeners accept a route."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from netsteady.model.keys import Key
from netsteady.plan import Problem
from netsteady_lattice.model import CONTROLLER_NAME, GATEWAY_API
from netsteady_lattice.model.gateways import Gateway, GatewayClass, GatewayListener
from netsteady_lattice.model.routes import ParentRef, Route


@dataclass(frozen=True, slots=True)
class Attachment:
    """One parentRef to a Gateway of ours. It has accepting listeners or a problem, never both."""

    ref: ParentRef
    gateway: Gateway
    listeners: tuple[GatewayListener, ...] = ()
    problem: Problem | None = None


def is_our_gateway(gateway: Gateway, gateway_class: GatewayClass | None) -> bool:
    """One that has our finalizer stays ours if its class is deleted, so that its routes keep serving."""
    if gateway_class:
        return gateway_class.spec.controller_name == CONTROLLER_NAME
    return gateway.finalized


def is_our_route(route: Route, our_parents: Iterable[Gateway | None]) -> bool:
    finalized = route.finalizer in route.metadata.finalizers
    return finalized or (not route.metadata.deletion_timestamp and any(our_parents))


def possible_kinds(listener: GatewayListener) -> tuple[str, ...]:
    """The route kinds that a listener can take: none if Lattice cannot serve its protocol."""
    if listener.protocol == "TLS":
        return ("TLSRoute",) if listener.tls and listener.tls.mode == "Passthrough" else ()
    return {"HTTP": ("HTTPRoute",), "HTTPS": ("HTTPRoute", "GRPCRoute")}.get(listener.protocol, ())


def supported_kinds(listener: GatewayListener) -> tuple[str, ...]:
    listed = {(kind.group, kind.kind) for kind in listener.allowed_routes.kinds}
    return tuple(kind for kind in possible_kinds(listener) if not listed or (GATEWAY_API, kind) in listed)


def attachments(
    route: Route,
    gateways: Mapping[Key, Gateway],
    namespace_labels: Mapping[str, str],
    unguarded: Container[int] = (),
) -> tuple[Attachment, ...]:
    """`gateways` holds only ours, and `namespace_labels` are those of the route's namespace.

    `unguarded` are the ports that the route goes on serving though a listener demands client certificates.
    """
    return tuple(
        _judge(route, ref, gateways[key], namespace_labels, unguarded)
        for ref in dict.fromkeys(route.spec.parent_refs)
        if (key := route.gateway_key(ref)) and key in gateways
    )


def _judge(
    route: Route, ref: ParentRef, gateway: Gateway, labels: Mapping[str, str], unguarded: Container[int]
) -> Attachment:
    def rejected(reason: str, message: str, remedy: str) -> Attachment:
        return Attachment(ref, gateway, problem=Problem(reason, message, remedy))

    named = [
        listener
        for listener in gateway.spec.listeners
        if ref.section_name in (None, listener.name) and ref.port in (None, listener.port)
    ]
    if not named:
        message = f"{gateway.key} has no listener with this sectionName and port"
        return rejected("NoMatchingParent", message, "Name one of the Gateway's listeners in the parentRef.")
    hosting = [listener for listener in named if hostnames_meet(listener.hostname, route.spec.hostnames)]
    if not hosting:
        message = f"no listener of {gateway.key} has a hostname that meets one of the route's"
        return rejected("NoMatchingListenerHostname", message, "Give the route a hostname that one covers.")
    allowing = [
        listener
        for listener in hosting
        if route.kind in supported_kinds(listener)
        and _admits(listener, gateway, route.metadata.namespace, labels)
    ]
    if not allowing:
        message = f"no listener of {gateway.key} allows {route.kind}s from {route.metadata.namespace}"
        return rejected("NotAllowedByListeners", message, "Check the listeners' protocol and allowedRoutes.")
    demands = gateway.spec.demands_client_certificate
    if not (possible := [one for one in allowing if one.port in unguarded or not demands(one)]):
        message = f"{gateway.key} demands client certificates, which VPC Lattice cannot check"
        return rejected("NotAllowedByListeners", message, "Use an IAMAuthPolicy, or a TLSRoute.")
    return Attachment(ref, gateway, tuple(possible))


def compatible(
    parents: Sequence[Attachment], network_of: Callable[[Gateway], str], joined: Container[str]
) -> tuple[Attachment, ...]:
    """Refuse the parents whose listeners conflict. Parents in networks already `joined` win.

    Listeners belong to the Lattice service, so every network that it joins gets all of them.
    """
    by_network: dict[str, list[GatewayListener]] = {}
    for parent in sorted(parents, key=lambda parent: network_of(parent.gateway) not in joined):
        if parent.listeners:
            by_network.setdefault(network_of(parent.gateway), []).extend(parent.listeners)
    shared: list[GatewayListener] = []
    refused: dict[str, Problem] = {}
    for network, listeners in by_network.items():
        if clash := _clash(shared, listeners):
            remedy = "Give the Gateways the same protocols, or each a route of its own."
            refused[network] = Problem(
                "UnsupportedValue", f"its networks share its listeners, and {clash}", remedy
            )
        else:
            shared += listeners
    return tuple(
        Attachment(parent.ref, parent.gateway, problem=problem)
        if parent.listeners and (problem := refused.get(network_of(parent.gateway)))
        else parent
        for parent in parents
    )


def _clash(shared: Sequence[GatewayListener], more: Sequence[GatewayListener]) -> str:
    def plaintext(listeners: Iterable[GatewayListener]) -> bool:
        return any(listener.protocol == "HTTP" for listener in listeners)

    if shared and plaintext(shared) != plaintext(more):
        return "one with only TLS listeners would get a plaintext port"
    ports = [a.port for a in shared for b in more if a.port == b.port and a.protocol != b.protocol]
    return f"port {ports[0]} would need two protocols" if ports else ""


def hostnames_meet(listening: str, desired: tuple[str, ...]) -> bool:
    def covers(pattern: str, name: str) -> bool:
        return pattern == name or (pattern.startswith("*.") and name.endswith(pattern[1:]))

    return not listening or not desired or any(covers(listening, w) or covers(w, listening) for w in desired)


def _admits(listener: GatewayListener, gateway: Gateway, namespace: str, labels: Mapping[str, str]) -> bool:
    allowed = listener.allowed_routes.namespaces
    if allowed.source == "Selector":
        selector = allowed.selector
        return selector is not None and not selector.problem() and selector.matches(labels)
    return allowed.source == "All" or (allowed.source == "Same" and namespace == gateway.metadata.namespace)
