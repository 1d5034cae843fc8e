"""The AWS writes for one route: make what is wanted, then break what is not."""

from dataclasses import replace
from typing import Any

from netsteady.plan import Ref
from netsteady_lattice.model import FINALIZERS
from netsteady_lattice.plan import associations
from netsteady_lattice.plan.builder import Grounds, PlanBuilder
from netsteady_lattice.plan.groups import make_groups, remove_group
from netsteady_lattice.plan.observed import ObservedService
from netsteady_lattice.plan.route.binding import Binding
from netsteady_lattice.plan.route.handover import Handover
from netsteady_lattice.plan.route.harm import Harms, grounds_of
from netsteady_lattice.plan.route.listeners import Listeners
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.tags import MANAGED_BY, backend_of, route_tags


def converge(script: PlanBuilder, snapshot: RouteSnapshot, binding: Binding, certificate: str) -> Ref | None:
    """For a route that is not accepted, this strips its service. Returns the id of a new service."""
    wanted, live, identity = snapshot.wanted, snapshot.claim.service, snapshot.identity
    if live and live.status not in ("ACTIVE", "CREATE_IN_PROGRESS"):
        script.wait(f"The service {live.name} is {live.status}; it is made again once it has gone.")
        script.creating = True
        _dismantle(script, snapshot, live, f"the service is {live.status}")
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
        binding = replace(binding, own=made.ids)
        handover = Handover(
            health=snapshot.health,
            limit=snapshot.handover_timeout,
            in_use=snapshot.parts.groups(),
            names=made.names,
            unborn=made.refused,
        )
        harms = Harms(
            binding=binding,
            own={group.id: group for group in snapshot.groups.groups},
            empty={id_ for spec, id_ in made.ids.items() if not snapshot.groups.endpoints[spec]},
        )
        listeners = Listeners(
            script, service, name, wanted, binding, made, tags, snapshot.now, handover, harms
        )
        starting = live is not None and live.status == "CREATE_IN_PROGRESS"
        if starting:
            script.creating = True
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
            opted_out = snapshot.route.metadata.note("standalone") is not None
            associations.converge(
                script, service, name, snapshot.networks, snapshot.parts, identity, tags, opted_out
            )
            _retag_parts(script, snapshot, listeners.kept)
        releases = listeners.releases
    for group in snapshot.groups.groups:
        if group.id not in made.names:
            named = [each for each in wanted.rules.backends if each.name == str(backend_of(group))]
            absent = (*script.grounds.absent, *grounds_of(named).absent)
            why, arn = f"{wanted.route} no longer forwards to it", live.arn if live else ""
            remove_group(script, group, snapshot.groups, why, arn, releases.get(group.id, ()), absent)
    return service if isinstance(service, Ref) else None


def tear_down(script: PlanBuilder, snapshot: RouteSnapshot) -> None:
    """For a route that is being deleted. Only tags are consulted, never its spec."""
    live, why = snapshot.claim.service, f"{snapshot.route.key} is being deleted"
    deleted = _dismantle(script, snapshot, live, why, f"{live.name} would be deleted") if live else []
    with script.behind(waits_for="the service to go" if live else ""):
        for group in snapshot.groups.groups:
            remove_group(script, group, snapshot.groups, why, live.arn if live else "", deleted)


def _dismantle(
    script: PlanBuilder, snapshot: RouteSnapshot, live: ObservedService, why: str, harm: str = ""
) -> list[str]:
    """A service takes its listeners, rules and auth policy with it. Returns the write that deletes it."""
    if live.status == "DELETE_IN_PROGRESS":
        script.wait(f"The service {live.name} is being deleted.")
        return []
    links, marks = snapshot.parts.associations, Grounds().removal(harm) if harm else {"traffic": True}
    with script.behind(
        waits_for=f"{live.name} to become active" if live.status == "CREATE_IN_PROGRESS" else ""
    ):
        for link in links:
            associations.dissociate(script, link, live.name, why, **marks)
        subject = script.deleting("service", live.name, live.status, live.failure)
        waits_for = "its associations to go" if links else ""
        return [
            script.aws(
                "DeleteService", {"serviceIdentifier": live.id}, subject, why, waits_for=waits_for, **marks
            )
        ]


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
    elif wanted.certificate is None and not certificate:
        waits_for = "ACM to list its certificates"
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
