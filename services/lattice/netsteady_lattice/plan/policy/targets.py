"""Which Lattice resource a policy's target stands for. A string says why there is none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from netsteady.model.keys import Key
from netsteady_lattice.model.policies import ServiceNetwork
from netsteady_lattice.model.routes import Route
from netsteady_lattice.plan.names import service_name
from netsteady_lattice.plan.observed import Network, ObservedService


@dataclass(frozen=True, slots=True)
class ResolvedTarget:
    """The Lattice resource that a Gateway or a route stands for."""

    type: Literal["ServiceNetwork", "Service"]
    name: str
    id: str = ""  # empty while it is yet to be created
    account: str = ""
    active: bool = True

    def __str__(self) -> str:
        return f"{'service' if self.type == 'Service' else 'service network'} {self.name}"

    @property
    def identifier(self) -> str:
        """The id for a call. A missing id's placeholder is shown but never sent: see `awaited`."""
        return self.id or f"<id of {self}>"

    @property
    def awaited(self) -> str:
        """What every write to it must wait for, if anything."""
        return "" if self.id and self.active else f"the {self} to be created"


def network_target(network: Network) -> ResolvedTarget:
    return ResolvedTarget("ServiceNetwork", network.name, network.id, account=network.arn.split(":")[4])


def service_target(service: ObservedService) -> ResolvedTarget:
    return ResolvedTarget("Service", service.name, service.id, active=service.status == "ACTIVE")


def resolve_network(
    name: str, found: Sequence[Network], declared: ServiceNetwork | None
) -> ResolvedTarget | str:
    if len(found) == 1:
        return network_target(found[0])
    if found:
        return f"Several VPC Lattice service networks are named {name}."
    if declared and not declared.deleting:
        return ResolvedTarget("ServiceNetwork", name)
    return f"The VPC Lattice service network {name} does not exist."


def resolve_service(key: Key, service: ObservedService | None, route: Route | None) -> ResolvedTarget | str:
    """`route` is given if it has a Gateway of ours as a parent, and so may be about to get a service."""
    if service and not service.status.startswith("DELETE"):
        return service_target(service)
    rejected = route and {condition.get("status") for condition in route.conditions} == {"False"}
    if route and not rejected and route.metadata.deletion_timestamp is None:
        return ResolvedTarget("Service", service_name(route))
    return f"{key} has no VPC Lattice service, since no Gateway of ours has accepted it."
