"""The AWS writes for one route: make what is wanted, then break what is not."""

from dataclasses import replace
from typing import Any

from netsteady.plan import Ref
from netsteady_lattice.model import FINALIZERS
from netsteady_lattice.plan import associations
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.groups import Made, make_groups, remove_group
from netsteady_lattice.plan.observed import ObservedService
from netsteady_lattice.plan.route.binding import Binding
from netsteady_lattice.plan.route.listeners import Listeners
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.tags import MANAGED_BY, route_tags


def converge(script: PlanBuilder, snapshot: RouteSnapshot, binding: Binding, certificate: str) -> Ref | None:
    """For a route that is not accepted, this strips its service. Returns the id of a new service."""
    wanted, live, identity = snapshot.wanted, snapshot.claim.service, snapshot.identity
    if live and live.status not in ("ACTIVE", "CREATE_IN_PROGRESS"):
        script.wait(f"The service {live.name} is {live.status}; it is made again once it has gone.")
        _dismantle(script, snapshot, live, f"the service is {live.status}", binding)
        return None
    made = make_groups(
        script, wanted.groups, snapshot.groups, identity, wanted.tags, snapshot.route.metadata.uid
    )
    service: str | Ref | None = live.id if live else None
    if live is None and wanted.accepted:
        service = _create(script, snapshot, certificate)
    releases = {}
    if service is not None:
        name, tags = live.name if live else wanted.name, wanted.tags.plus(identity.tags)
        listeners = Listeners(
            script, service, name, wanted, replace(binding, own=made.ids), made, tags, snapshot.now
        )
        starting = live is not None and live.status == "CREATE_IN_PROGRESS"
        if starting:
            script.wait(f"The service {name} is still being created.")
        with script.behind(_retag(script, snapshot), f"{name} to become active" if starting else ""):
            if live and certificate and live.certificate != certificate:
                params = {"serviceIdentifier": live.id, "certificateArn": certificate}
                script.aws(
                    "UpdateService",
                    params,
                    name,
                    "the route has another certificate",
                    traffic=True,
                    before={"certificateArn": live.certificate},
                )
            listeners.converge(snapshot.parts.listeners)
            associations.converge(script, service, name, snapshot.networks, snapshot.parts, identity, tags)
            _retag_parts(script, snapshot, listeners.kept)
        releases = listeners.releases
    for group in snapshot.groups.groups:
        if group.id not in made.names:
            why = f"{wanted.route} no longer forwards to it"
            remove_group(
                script, group, snapshot.groups, why, live.arn if live else "", releases.get(group.id, ())
            )
    return service if isinstance(service, Ref) else None


def tear_down(script: PlanBuilder, snapshot: RouteSnapshot) -> None:
    """For a route that is being deleted. Only tags are consulted, never its spec."""
    live, why = snapshot.claim.service, f"{snapshot.route.key} is being deleted"
    releases = (
        _dismantle(script, snapshot, live, why, Binding(kind=snapshot.route.kind)).releases if live else {}
    )
    for group in snapshot.groups.groups:
        remove_group(
            script, group, snapshot.groups, why, live.arn if live else "", releases.get(group.id, ())
        )


def _dismantle(
    script: PlanBuilder, snapshot: RouteSnapshot, live: ObservedService, why: str, binding: Binding
) -> Listeners:
    parts = snapshot.parts
    listeners = Listeners(script, live.id, live.name, snapshot.wanted, binding, Made(), {}, snapshot.now)
    if live.status == "DELETE_IN_PROGRESS":
        script.wait(f"The service {live.name} is being deleted.")
        return listeners
    with script.behind(
        waits_for=f"{live.name} to become active" if live.status == "CREATE_IN_PROGRESS" else ""
    ):
        leaving = [
            id_ for a in parts.associations for id_ in associations.dissociate(script, a, live.name, why)
        ]
        with script.behind(leaving):
            closed = [listeners.delete(listener, why) for listener in parts.listeners]
        waits_for = "its associations to go" if parts.associations else ""
        params = {"serviceIdentifier": live.id}
        script.aws("DeleteService", params, live.name, why, traffic=True, after=closed, waits_for=waits_for)
    return listeners


def _create(script: PlanBuilder, snapshot: RouteSnapshot, certificate: str) -> Ref:
    wanted, policy = snapshot.wanted, snapshot.auth_policy
    optional = {
        "customDomainName": wanted.hostname,
        "certificateArn": certificate,
        # With no policy this denies everything, so the service is not open while its policy is on the way.
        "authType": "AWS_IAM" if policy else "",
    }
    tags = wanted.tags.plus(snapshot.identity.tags | route_tags(wanted.route))
    params: dict[str, Any] = {"name": wanted.name, "tags": tags} | {k: v for k, v in optional.items() if v}
    waits_for = ""
    # Only the policy's deletion opens the service again, so it must not be able to go unnoticed.
    if policy and FINALIZERS["IAMAuthPolicy"] not in policy.finalizers:
        waits_for = f"the IAMAuthPolicy {policy.name} to get its finalizer"
    why = f"{wanted.route} has no service yet"
    return Ref(script.aws("CreateService", params, wanted.name, why, waits_for=waits_for), ("id",))


def _retag(script: PlanBuilder, snapshot: RouteSnapshot) -> list[str]:
    """Returns the write that makes the service ours, if there is one: nothing else may touch it before."""
    claim, wanted = snapshot.claim, snapshot.wanted
    if claim.service is None:
        return []
    ours = snapshot.identity.tags | route_tags(wanted.route) if claim.retag else {}
    ids = script.retag(claim.service.arn, claim.service.tags or {}, wanted.tags, ours, claim.retag)
    return ids if claim.retag else []


def _retag_parts(script: PlanBuilder, snapshot: RouteSnapshot, kept: set[str]) -> None:
    """Every listener and rule of our service is ours, whatever its tags. An association need not be."""
    wanted, parts, identity = snapshot.wanted, snapshot.parts, snapshot.identity
    inner = [each.arn for each in parts.inner() if each.id in kept]
    links = associations.wanted_among(parts.associations, snapshot.networks)
    for arn in (*inner, *(link.arn for link in links if link.status == "ACTIVE")):
        if (live := parts.tags.get(arn)) is None:
            continue
        taken_over = bool(wanted.takeover_from) and live.get(MANAGED_BY) == wanted.takeover_from
        if taken_over or identity.manages(live) or arn in inner:
            why = f"the route allows a takeover from {wanted.takeover_from}"
            script.retag(arn, live, wanted.tags, identity.tags if taken_over else {}, why)
