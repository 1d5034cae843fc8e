"""Telling the cluster where a route's service is: two annotations, and a record for external-dns."""

from netsteady.model.keys import Key
from netsteady.plan import KubeCall, Ref, Write
from netsteady.plan.patches import guarded_patch
from netsteady_lattice.model import DNS_ENDPOINTS, PREFIX, STILL_SERVING, Route
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.tags import backend_of

SERVICE_ARN, ASSIGNED_DOMAIN = f"{PREFIX}lattice-service-arn", f"{PREFIX}lattice-assigned-domain-name"
_TTL = 300


def dns_key(route: Key) -> Key:
    return DNS_ENDPOINTS.key(f"{route.name}-dns", route.namespace)


def dns_warnings(snapshot: RouteSnapshot) -> list[str]:
    if snapshot.dns is None or not snapshot.wanted.hostname or _owns_dns(snapshot):
        return []
    return [f"{dns_key(snapshot.route.key)} is not this route's, so it is left alone."]


def publish(script: PlanBuilder, snapshot: RouteSnapshot, created: Ref | None) -> None:
    live, route = snapshot.claim.service, snapshot.route
    arn: str | Ref
    domain: str | Ref
    if created:
        # The reply to a create may not have the domain yet, so these wait for the next look.
        arn, domain = Ref(created.write, ("arn",)), Ref(created.write, ("dnsEntry", "domainName"))
    elif live and live.domain:
        arn, domain = live.arn, live.domain
    else:
        script.waiting |= live is not None
        return
    waits_for = "the service to be created" if created else ""
    notes = {SERVICE_ARN: arn, ASSIGNED_DOMAIN: domain}
    if any(route.metadata.annotations.get(name) != value for name, value in notes.items()):
        call = guarded_patch(route.resource, route.metadata, {"metadata": {"annotations": notes}})
        reason = "to show the service's ARN and domain name"
        script.writes.append(Write(call=call, action="Annotate", reason=reason, waits_for=waits_for))
    if snapshot.dns_served and not snapshot.dns_unread and (write := _record(script, snapshot, domain)):
        script.add(write, waits_for=waits_for)
    _note_still_serving(script, snapshot)


def _note_still_serving(script: PlanBuilder, snapshot: RouteSnapshot) -> None:
    """While the brake may be holding a removal, new pods must go on getting the gate. The webhook may
    be on a replica that has never read AWS, so it learns of that from the route."""
    route, braked = snapshot.route, any(write.harm and write.harm.cause for write in script.writes)
    valid = {spec.service for spec in snapshot.wanted.groups}
    backends = {backend_of(group) for group in snapshot.groups.groups if braked and group.users} - valid
    if (note := ",".join(sorted(map(str, backends))) or None) != route.metadata.annotations.get(
        STILL_SERVING
    ):
        call = guarded_patch(
            route.resource, route.metadata, {"metadata": {"annotations": {STILL_SERVING: note}}}
        )
        script.add(Write(call=call, action="Annotate", reason="to show which backends still get requests"))


def _record(script: PlanBuilder, snapshot: RouteSnapshot, domain: str | Ref) -> Write | None:
    route, stored, hostname = snapshot.route, snapshot.dns, snapshot.wanted.hostname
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
    marks = script.grounds.removal(f"The DNS record of {route.key} would be deleted")
    return Write(call=call, action="DeleteDNSEndpoint", reason="the route serves no hostname", **marks)


def _owns_dns(snapshot: RouteSnapshot) -> bool:
    owners = snapshot.dns.metadata.owner_references if snapshot.dns else ()
    return any(owner.uid == snapshot.route.metadata.uid for owner in owners)


def _owner(route: Route) -> dict[str, object]:
    identity = {"kind": route.kind, "name": route.metadata.name, "uid": route.metadata.uid}
    return {"apiVersion": route.resource.api_version(), **identity, "controller": True}
