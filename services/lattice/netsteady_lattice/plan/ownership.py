"""Which Gateways and routes are ours, and which route gets a service name that several want."""

from collections.abc import Iterable

from netsteady.model.keys import Key
from netsteady_lattice.model import CONTROLLER_NAME
from netsteady_lattice.model.gateways import Gateway, GatewayClass
from netsteady_lattice.model.routes import Route


def is_our_gateway(gateway: Gateway, gateway_class: GatewayClass | None) -> bool:
    """One that has our finalizer stays ours if its class is deleted, so that its routes keep serving."""
    if gateway_class:
        return gateway_class.spec.controller_name == CONTROLLER_NAME
    return gateway.finalized


def is_our_route(route: Route, our_parents: Iterable[Gateway | None]) -> bool:
    finalized = route.finalizer in route.metadata.finalizers
    return finalized or (not route.metadata.deletion_timestamp and any(our_parents))


def elder_rival(route: Route, rivals: Iterable[Route]) -> Key | None:
    """`rivals` are accepted, want the same name, and have no service. The oldest of all gets the name."""
    staying = (rival for rival in rivals if not rival.metadata.deletion_timestamp)
    oldest = min((route, *staying), key=lambda obj: (obj.metadata.creation_timestamp, obj.key))
    return None if oldest.key == route.key else oldest.key
