"""The difference between the networks that a service should be in and those that it is in."""

from collections.abc import Sequence
from typing import Any

from netsteady.plan import Problem, Ref
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.observed import Network, ObservedAssociation
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.tags import Identity

JOIN = "CreateServiceNetworkServiceAssociation"


def network_problem(builder: PlanBuilder, name: str, found: Sequence[Network]) -> Problem | None:
    """Make the plan wait unless exactly one network was found. The result is for a Gateway's status."""
    if not found:
        remedy = f"Create the service network {name}, or have it shared with this account."
        sentence = f"No service network has the name or id {name}, so no client can come through it."
        builder.waiting = True
        builder.problem("NetworkNotFound", sentence, remedy)
        return Problem("Pending", "VPC Lattice Service Network not found")
    if found[1:]:
        message = f"{len(found)} service networks are called {name}"
        builder.waiting = True
        builder.problem("NetworkAmbiguous", f"{message}.", "Use the id of one of them in place of the name.")
        return Problem("Invalid", message)
    return None


def converge(builder: PlanBuilder, snapshot: RouteSnapshot, service: str | Ref) -> None:
    parts, networks, identity = snapshot.parts, snapshot.networks, snapshot.identity
    # Clients should not find the service before its rules are there.
    ready = builder.unhindered()
    desired, joining = parts.links_to(networks), ""
    for name, found in networks.items():
        if observed := next(iter(parts.links_to({name: found})), None):
            if observed.status.endswith("FAILED"):
                why = f"it is {observed.status}, and will be made again"
                dissociate(builder, observed, snapshot.name, why, traffic=True)
            if observed.status != "ACTIVE":
                builder.wait(f"The association with the service network {name} is {observed.status}.")
                joining = name
            builder.creating |= observed.status != "ACTIVE"
            continue
        network_problem(builder, name, found)
        subject, waits_for = f"{snapshot.name} in {name}", ""
        if len(found) != 1:
            waits_for = f"one service network called {name}"
        elif bar := snapshot.bars.get(name):
            builder.problem(bar.reason, f"It stays out of {name}: {bar}.", bar.remedy, bar.grace)
            waits_for = f"a way into {name}: {bar}"
        elif isinstance(service, Ref):  # so that an auth policy that is applied just after the route is seen
            waits_for = "the service to be created"
        network = _identifier(found[0], identity) if len(found) == 1 else name
        params = {
            "serviceIdentifier": service,
            "serviceNetworkIdentifier": network,
            "tags": snapshot.part_tags,
        }
        why = "a Gateway that stands for this network accepts the route"
        builder.aws(JOIN, params, subject, why, traffic=True, after=ready, waits_for=waits_for)
        if len(found) == 1 and not builder.refused(JOIN, subject):
            joining = name
    opted_out = snapshot.route.metadata.note("standalone") is not None  # by its own annotation
    with builder.behind(waits_for=joining and f"the association with {joining} to become active"):
        for observed in parts.associations:
            if observed not in desired and identity.manages(parts.tags.get(observed.arn)):
                network = observed.network.name
                cause = "" if opted_out else f"no Gateway puts them in the service network {network} any more"
                harm = f"{snapshot.name} would leave the service network {network}"
                why = "the route does not belong in this network"
                dissociate(builder, observed, snapshot.name, why, **builder.removal.removal(harm, cause))


def dissociate(
    builder: PlanBuilder, observed: ObservedAssociation, service_name: str, why: str, **marks: Any
) -> None:
    if observed.status == "DELETE_IN_PROGRESS":
        builder.wait(f"The association with the service network {observed.network.name} is being deleted.")
        return
    subject = builder.deleting(
        "association of", f"{service_name} in {observed.network.name}", observed.status
    )
    marks["waits_for"] = "the association to become active" if observed.status == "CREATE_IN_PROGRESS" else ""
    builder.delete("DeleteServiceNetworkServiceAssociation", observed.id, subject, why, **marks)


def _identifier(network: Network, identity: Identity) -> str:
    """Another account's network must be named by its ARN."""
    return network.id if identity.in_account(network.arn) else network.arn
