"""The difference between the networks that a service should be in and those that it is in."""

from collections.abc import Mapping, Sequence
from typing import Any

from netsteady.plan import Problem, Ref
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.observed import Network, ObservedAssociation, Parts
from netsteady_lattice.plan.tags import Identity

Networks = Mapping[str, Sequence[Network]]  # what was found under each wanted name or id


def wanted_among(live: Sequence[ObservedAssociation], networks: Networks) -> list[ObservedAssociation]:
    """An association also counts by its own word, so that a network missing from lists loses nothing."""
    ids = {network.id for found in networks.values() for network in found}
    unlisted = {name for name, found in networks.items() if not found}
    return [a for a in live if a.network.id in ids or unlisted & {a.network.id, a.network.name}]


def network_problem(script: PlanBuilder, name: str, found: Sequence[Network]) -> Problem | None:
    """Has the plan wait unless exactly one network was found. The result is for a Gateway's status."""
    if not found:
        remedy = f"Create the service network {name}, or have it shared with this account."
        sentence = f"No service network has the name or id {name}, so no client can come through it."
        script.wait(sentence, remedy)
        script.problem("NetworkNotFound", sentence, remedy)
        return Problem("Pending", "VPC Lattice Service Network not found")
    if found[1:]:
        message = f"{len(found)} service networks are called {name}"
        script.wait(f"{message}.", remedy := "Use the id of one of them in place of the name.")
        script.problem("NetworkAmbiguous", f"{message}.", remedy)
        return Problem("Invalid", message)
    return None


def converge(
    script: PlanBuilder,
    service: str | Ref,
    service_name: str,
    networks: Networks,
    parts: Parts,
    identity: Identity,
    tags: Mapping[str, str],
    opted_out: bool = False,
) -> None:
    """With `opted_out`, it is the route's own annotation that keeps it out of networks."""
    # Clients should not find the service before its rules are there.
    ready = script.unhindered()
    wanted, joining = wanted_among(parts.associations, networks), ""
    for name, found in networks.items():
        if live := next(iter(wanted_among(wanted, {name: found})), None):
            if live.status.endswith("FAILED"):
                dissociate(script, live, service_name, f"it is {live.status}, and will be made again")
            if live.status != "ACTIVE":
                script.wait(f"The association with the service network {name} is {live.status}.")
                joining = name
            script.creating |= live.status != "ACTIVE"
            continue
        network_problem(script, name, found)
        subject = f"{service_name} in {name}"
        params = {
            "serviceIdentifier": service,
            "serviceNetworkIdentifier": _identifier(found, identity) or name,
        }
        script.aws(
            "CreateServiceNetworkServiceAssociation",
            params | {"tags": tags},
            subject,
            "a Gateway that stands for this network accepts the route",
            traffic=True,
            after=ready,
            waits_for="" if len(found) == 1 else f"one service network called {name}",
        )
        if len(found) == 1 and not script.refused("CreateServiceNetworkServiceAssociation", subject):
            joining = name
    with script.behind(waits_for=joining and f"the association with {joining} to become active"):
        for live in parts.associations:
            if live not in wanted and identity.manages(parts.tags.get(live.arn)):
                network = live.network.name
                cause = "" if opted_out else f"no Gateway puts them in the service network {network} any more"
                marks = script.grounds.removal(
                    f"{service_name} would leave the service network {network}", cause
                )
                dissociate(script, live, service_name, "the route does not belong in this network", **marks)


def dissociate(
    script: PlanBuilder, live: ObservedAssociation, service_name: str, why: str, **marks: Any
) -> list[str]:
    if live.status == "DELETE_IN_PROGRESS":
        script.wait(f"The association with the service network {live.network.name} is being deleted.")
        return []
    id_ = script.aws(
        "DeleteServiceNetworkServiceAssociation",
        {"serviceNetworkServiceAssociationIdentifier": live.id},
        script.deleting("association of", f"{service_name} in {live.network.name}", live.status),
        why,
        waits_for="the association to become active" if live.status == "CREATE_IN_PROGRESS" else "",
        traffic=marks.pop("traffic", True),
        **marks,
    )
    return [id_]


def _identifier(found: Sequence[Network], identity: Identity) -> str:
    """Another account's network must be named by its ARN."""
    if len(found) != 1:
        return ""
    return found[0].id if identity.in_account(found[0].arn) else found[0].arn
