"""Telling the cluster where a route's service is: two annotations, and a record for external-dns."""

from dataclasses import replace

from netsteady.model.keys import Key
from netsteady.plan import KubeCall, Ref, Write
from netsteady.plan.patches import guarded_patch
from netsteady_lattice.model import DNS_ENDPOINTS, PREFIX, STILL_SERVING, AnnotatedMeta
from netsteady_lattice.model.routes import Route
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.route.binding import Binding
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.tags import backend_of

SERVICE_ARN, ASSIGNED_DOMAIN = f"{PREFIX}lattice-service-arn", f"{PREFIX}lattice-assigned-domain-name"
_TTL = 300


def dns_key(route: Key) -> Key:
    return DNS_ENDPOINTS.key(f"{route.name}-dns", route.namespace)


def users_annotations(meta: AnnotatedMeta) -> dict[str, str]:
    """Without those that only report what lattice has found."""
    ours = SERVICE_ARN, ASSIGNED_DOMAIN, STILL_SERVING
    return {name: value for name, value in meta.annotations.items() if name not in ours}


def dns_warnings(snapshot: RouteSnapshot) -> list[str]:
    if snapshot.dns is None or not snapshot.desired.hostname or _owns_dns(snapshot):
        return []
    return [f"{dns_key(snapshot.route.key)} is not this route's, so it is left alone."]


def publish(builder: PlanBuilder, snapshot: RouteSnapshot, created: Ref | None, binding: Binding) -> None:
    observed, route = snapshot.claim.service, snapshot.route
    arn: str | Ref
    domain: str | Ref
    if created:
        # The reply to a create may not have the domain yet, so these wait for the next reconcile.
        arn, domain = Ref(created.write, ("arn",)), Ref(created.write, ("dnsEntry", "domainName"))
    elif observed and observed.domain:
        arn, domain = observed.arn, observed.domain
    else:
        builder.waiting |= observed is not None
        return
    waits_for = "the service to be created" if created else ""
    notes = {SERVICE_ARN: arn, ASSIGNED_DOMAIN: domain}
    builder.annotate(route, notes, "to show the service's ARN and domain name", waits_for=waits_for)
    readable = snapshot.dns_served and not snapshot.dns_unread
    if readable and (write := _record(builder, snapshot, domain, _published_name(snapshot, binding))):
        outside = snapshot.networks and not snapshot.parts.links_to(snapshot.networks)
        early = outside and write.action != "DeleteDNSEndpoint"
        joining = "the service to join a network" if early else ""
        builder.writes.append(replace(write, waits_for=waits_for or joining))
    serving = {STILL_SERVING: _still_serving(builder, snapshot)}
    builder.annotate(route, serving, "to show which backends still get requests")
    builder.annotate(route, binding.imports.notes, "to show which exports it leaves out")


def _published_name(snapshot: RouteSnapshot, binding: Binding) -> str:
    name, desired, backends = snapshot.domain, snapshot.desired, snapshot.desired.rules.backends
    # A record outlasts a backend's absence, since resolvers would cache that the name does not exist.
    serves = backends if snapshot.dns else [backend for backend in backends if not binding.problem(backend)]
    taken = any(bar.reason == "HostnameTaken" for bar in snapshot.bars.values())
    lost = taken and not snapshot.parts.associations
    named = snapshot.route.spec.hostnames or desired.hostname
    return name if serves and named and not lost and desired.admits(name) else ""


def _still_serving(builder: PlanBuilder, snapshot: RouteSnapshot) -> str | None:
    """The backends that still get requests though the spec dropped them, as while the brake holds.

    Their new pods need the gate, and the webhook may run on a replica that has never read AWS.
    """
    braked = any(write.harm and write.harm.cause for write in builder.writes)
    valid = {spec.service for spec in snapshot.desired.groups}
    held = {backend_of(group) for group in snapshot.groups.groups if braked and group.users} - valid
    adopted = {backend.name for rule in snapshot.desired.rules.adopted for backend in rule.backends}
    if snapshot.moved:
        held |= valid - {spec.service for spec in snapshot.moved.groups}
    return ",".join(sorted({*map(str, held), *adopted})) or None


def _record(builder: PlanBuilder, snapshot: RouteSnapshot, domain: str | Ref, hostname: str) -> Write | None:
    route, stored = snapshot.route, snapshot.dns
    key, reason = dns_key(route.key), f"{hostname} must resolve to the service"
    endpoints = [{"dnsName": hostname, "recordType": "CNAME", "recordTTL": _TTL, "targets": [domain]}]
    if stored is None and hostname:
        metadata = {"name": key.name, "namespace": key.namespace, "ownerReferences": [_owner(route)]}
        body = {"apiVersion": DNS_ENDPOINTS.api_version(), "kind": key.kind, "metadata": metadata}
        call = KubeCall("create", DNS_ENDPOINTS, key, body | {"spec": {"endpoints": endpoints}})
        return Write(call=call, action="CreateDNSEndpoint", reason=reason, traffic=True)
    if stored is None or not _owns_dns(snapshot) or list(stored.spec.endpoints) == endpoints:
        return None
    if hostname:
        call = guarded_patch(DNS_ENDPOINTS, stored.metadata, {"spec": {"endpoints": endpoints}})
        return Write(call=call, action="UpdateDNSEndpoint", reason=reason, traffic=True)
    call = KubeCall("delete", DNS_ENDPOINTS, key, {"preconditions": {"uid": stored.metadata.uid}})
    # If the route still has hostnames and backends, it lost its hostname because a listener's changed.
    own_edit = not (route.spec.hostnames and snapshot.desired.rules.backends and snapshot.desired.accepted)
    cause = "" if own_edit else "no listener admits the names of their services"
    marks = builder.removal.removal(f"The DNS record of {route.key} would be deleted", cause)
    return Write(call=call, action="DeleteDNSEndpoint", reason="the route serves no hostname", **marks)


def _owns_dns(snapshot: RouteSnapshot) -> bool:
    owners = snapshot.dns.metadata.owner_references if snapshot.dns else ()
    return any(owner.uid == snapshot.route.metadata.uid for owner in owners)


def _owner(route: Route) -> dict[str, object]:
    identity = {"kind": route.kind, "name": route.metadata.name, "uid": route.metadata.uid}
    return {"apiVersion": route.api_version or route.resource.api_version(), **identity, "controller": True}
