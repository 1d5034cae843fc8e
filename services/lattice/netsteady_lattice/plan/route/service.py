"""The AWS writes for one route: make what is desired, then break what is not."""

from dataclasses import replace
from typing import Any

from netsteady.plan import Ref
from netsteady_lattice.model import FINALIZERS
from netsteady_lattice.plan.builder import Edit, PlanBuilder, RemovalCause
from netsteady_lattice.plan.groups import make_groups, remove_group
from netsteady_lattice.plan.observed import ObservedService
from netsteady_lattice.plan.route import associations
from netsteady_lattice.plan.route.binding import Binding
from netsteady_lattice.plan.route.harm import removal_cause_of
from netsteady_lattice.plan.route.listeners import Listeners
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.tags import MANAGED_BY, NEW_FORM, backend_of, route_tags


def converge(builder: PlanBuilder, snapshot: RouteSnapshot, binding: Binding, certificate: str) -> Ref | None:
    """For a route that is not accepted, this strips its service. Returns the id of a new service."""
    desired, observed, identity = snapshot.desired, snapshot.claim.service, snapshot.identity
    if observed and observed.status not in ("ACTIVE", "CREATE_IN_PROGRESS"):
        builder.wait(f"The service {observed.name} is {observed.status}; it is made again once it has gone.")
        builder.creating = True
        _dismantle(builder, snapshot, observed, f"the service is {observed.status}")
        return None
    made = make_groups(builder, desired.groups, snapshot.groups, identity, snapshot.route.metadata)
    service: str | Ref | None = observed.id if observed else None
    if observed is None and desired.accepted:
        service = _create(builder, snapshot, certificate)
    releases = {}
    if service is not None:
        name = snapshot.name
        listeners = Listeners(builder, snapshot, service, replace(binding, own=made.ids), made)
        starting = observed is not None and observed.status == "CREATE_IN_PROGRESS"
        if starting:
            builder.creating = True
            builder.wait(f"The service {name} is still being created.")
        with builder.behind(_retag(builder, snapshot), f"{name} to become active" if starting else ""):
            if observed and certificate and observed.certificate != certificate:
                edit = Edit("certificateArn", observed.certificate, certificate)
                builder.update("UpdateService", observed.id, edit, name, "the route has another certificate")
            listeners.converge(snapshot.parts.listeners)
            associations.converge(builder, snapshot, service)
            _retag_parts(builder, snapshot, listeners.kept)
        releases = listeners.releases
    for group in snapshot.groups.groups:
        if group.id not in made.names:
            named = [backend for backend in desired.rules.backends if backend.name == str(backend_of(group))]
            absent = (*builder.removal.absent, *removal_cause_of(named).absent)
            why, arn = f"{desired.route} no longer forwards to it", observed.arn if observed else ""
            remove_group(builder, group, snapshot.groups, why, arn, releases.get(group.id, ()), absent)
    return service if isinstance(service, Ref) else None


def tear_down(builder: PlanBuilder, snapshot: RouteSnapshot) -> None:
    """For a route that is being deleted. Only tags are consulted, never its spec."""
    observed, why = snapshot.claim.service, f"{snapshot.route.key} is being deleted"
    deleted = _dismantle(builder, snapshot, observed, why, harmful=True) if observed else []
    with builder.behind(waits_for="the service to go" if observed else ""):
        for group in snapshot.groups.groups:
            remove_group(builder, group, snapshot.groups, why, observed.arn if observed else "", deleted)


def _dismantle(
    builder: PlanBuilder, snapshot: RouteSnapshot, observed: ObservedService, why: str, harmful: bool = False
) -> list[str]:
    """Delete a service, and with it its listeners, rules and auth policy. Returns the write."""
    if observed.status == "DELETE_IN_PROGRESS":
        builder.wait(f"The service {observed.name} is being deleted.")
        return []
    links, starting = snapshot.parts.associations, observed.status == "CREATE_IN_PROGRESS"
    marks = RemovalCause().removal(f"{observed.name} would be deleted") if harmful else {"traffic": True}
    with builder.behind(waits_for=f"{observed.name} to become active" if starting else ""):
        for link in links:
            associations.dissociate(builder, link, observed.name, why, **marks)
        subject = builder.deleting("service", observed.name, observed.status, observed.failure)
        waits_for = "its associations to go" if links else ""
        return [builder.delete("DeleteService", observed.id, subject, why, waits_for=waits_for, **marks)]


def _create(builder: PlanBuilder, snapshot: RouteSnapshot, certificate: str) -> Ref:
    desired, policy = snapshot.desired, snapshot.auth_policy
    optional = {
        "customDomainName": desired.hostname,
        "certificateArn": certificate,
        # With no policy this denies everything, so the service is not open while its policy is on the way.
        "authType": "AWS_IAM" if policy else "",
    }
    tags = desired.tags.plus(snapshot.identity.tags | route_tags(desired.route) | NEW_FORM)
    params: dict[str, Any] = {"name": desired.name, "tags": tags} | {k: v for k, v in optional.items() if v}
    waits_for = ""
    # Only the policy's deletion turns auth off again, so the policy needs its finalizer first.
    if policy and FINALIZERS["IAMAuthPolicy"] not in policy.finalizers:
        waits_for = f"the IAMAuthPolicy {policy.name} to get its finalizer"
    elif desired.certificate is None and not certificate:
        waits_for = "ACM to list its certificates"
    why = f"{desired.route} has no service yet"
    return Ref(builder.aws("CreateService", params, desired.name, why, waits_for=waits_for), ("id",))


def _retag(builder: PlanBuilder, snapshot: RouteSnapshot) -> list[str]:
    """Returns the write that adopts the service, if any. All other writes to it must come after."""
    claim, desired = snapshot.claim, snapshot.desired
    if claim.service is None:
        return []
    ours = snapshot.identity.tags | route_tags(desired.route) if claim.retag else {}
    ours |= NEW_FORM if snapshot.route.moved else {}
    why = claim.retag or "the route moves it to the Gateway API's matching"
    ids = builder.retag(claim.service.arn, claim.service.tags or {}, desired.tags, ours, why)
    return ids if claim.retag else []


def _retag_parts(builder: PlanBuilder, snapshot: RouteSnapshot, kept: set[str]) -> None:
    """Every listener and rule of our service is ours, whatever its tags. An association need not be."""
    desired, parts, identity = snapshot.desired, snapshot.parts, snapshot.identity
    inner = [part.arn for part in parts.inner() if part.id in kept]
    links = parts.links_to(snapshot.networks)
    for arn in (*inner, *(link.arn for link in links if link.status == "ACTIVE")):
        if (observed := parts.tags.get(arn)) is None:
            continue
        taken_over = bool(desired.takeover_from) and observed.get(MANAGED_BY) == desired.takeover_from
        if taken_over or identity.manages(observed) or arn in inner:
            why = f"the route allows a takeover from {desired.takeover_from}"
            builder.retag(arn, observed, desired.tags, identity.tags if taken_over else {}, why)
