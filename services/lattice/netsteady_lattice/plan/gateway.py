"""The plans for a GatewayClass, a Gateway and the default service network."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from netsteady.model.keys import Key
from netsteady.model.objects import Json, timestamp_at
from netsteady.plan import Plan, Problem, Ref, Write
from netsteady.plan.patches import guarded_patch, merge_conditions
from netsteady_lattice.model import CONTROLLER_NAME, GATEWAY_API, GATEWAY_CLASSES
from netsteady_lattice.model.gateways import Gateway, GatewayClass, GatewayListener
from netsteady_lattice.model.routes import ReferenceGrant, Route
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.observed import Network
from netsteady_lattice.plan.parents import attachments, possible_kinds, supported_kinds
from netsteady_lattice.plan.route.associations import network_problem
from netsteady_lattice.plan.route.publishing import ASSIGNED_DOMAIN
from netsteady_lattice.plan.status import condition_for
from netsteady_lattice.plan.tags import Identity

# The Gateway API wants them sorted. `make conformance` takes its choice of tests from here.
_FEATURES = [{"name": name} for name in ("Gateway", "HTTPRoute", "HTTPRouteMethodMatching", "ReferenceGrant")]


@dataclass(frozen=True, slots=True, kw_only=True)
class GatewaySnapshot:
    gateway: Gateway
    ours: bool
    routes: Sequence[Route] = ()  # all with a parentRef to it
    namespace_labels: Mapping[str, Mapping[str, str]]  # of those routes
    network_name: str
    networks: Sequence[Network] = ()  # found under that name
    now: float = 0
    poll: float = 10
    grants: Sequence[ReferenceGrant] = ()


def plan_class(gateway_class: GatewayClass, now: float) -> Plan:
    if gateway_class.spec.controller_name != CONTROLLER_NAME:
        return Plan(explanation=(f"This class is for the controller {gateway_class.spec.controller_name}.",))
    meta, stored = gateway_class.metadata, gateway_class.status.conditions
    accepted = condition_for("Accepted", None, meta.generation, "Accepted")
    conditions = merge_conditions(stored, [accepted], timestamp_at(now))
    status = {"conditions": conditions, "supportedFeatures": _FEATURES}
    call = guarded_patch(GATEWAY_CLASSES, meta, {"status": status}, "status")
    write = Write(call=call, action="UpdateStatus", reason="the class names this controller")
    settled = conditions == list(stored) and list(gateway_class.status.supported_features) == _FEATURES
    return Plan(() if settled else (write,), ("This class is ours, and accepted.",))


def plan_gateway(builder: PlanBuilder, snapshot: GatewaySnapshot) -> Plan:
    gateway = snapshot.gateway
    leaving = gateway.deleting or not snapshot.ours
    if not snapshot.ours:
        builder.explanation.append(f"The class {snapshot.gateway.spec.gateway_class_name} is not ours.")
    if not leaving:
        builder.add_finalizer(gateway)
    elif gateway.finalized and snapshot.routes:
        names = ", ".join(sorted(str(route.key) for route in snapshot.routes)[:5])
        builder.explanation.append(f"The Gateway keeps its finalizer while routes refer to it: {names}.")
        builder.advice.append("Delete those routes, or give them another parent.")
    elif gateway.finalized:
        builder.remove_finalizer(gateway, "no route refers to it")
    if snapshot.ours and (snapshot.routes or not leaving):
        _report(builder, snapshot)
    return builder.plan(snapshot.poll)


def _report(builder: PlanBuilder, snapshot: GatewaySnapshot) -> None:
    gateway, now = snapshot.gateway, timestamp_at(snapshot.now)
    generation, stored = gateway.metadata.generation, gateway.status
    attached = [(route, names) for route in snapshot.routes if (names := _attached_to(route, snapshot))]
    before = {listener.get("name"): listener.get("conditions") or [] for listener in stored.listeners}
    listeners = [
        {
            "name": listener.name,
            "supportedKinds": [{"group": GATEWAY_API, "kind": kind} for kind in supported_kinds(listener)],
            "attachedRoutes": sum(listener.name in names for _, names in attached),
            "conditions": merge_conditions(
                before.get(listener.name, []), _listener_conditions(builder, listener, snapshot), now
            ),
        }
        for listener in gateway.spec.listeners
    ]
    invalid = _invalid(snapshot)
    no_network = network_problem(builder, snapshot.network_name, snapshot.networks)
    unprogrammed = no_network or (invalid and Problem("Invalid", invalid.message))
    if not no_network:
        builder.explanation.append(f"The Gateway stands for the service network {snapshot.networks[0].arn}.")
    found = "" if unprogrammed else f"aws-service-network-arn: {snapshot.networks[0].arn}"
    accepted = condition_for("Accepted", invalid, generation, CONTROLLER_NAME)
    if not invalid and any(_unsupported(listener, gateway) for listener in gateway.spec.listeners):
        accepted["reason"] = "ListenersNotValid"
    conditions = [accepted, condition_for("Programmed", unprogrammed, generation, found)]
    status = {"conditions": merge_conditions(stored.conditions, conditions, now), "listeners": listeners}
    if any(_meaning(value) != _meaning(list(getattr(stored, name))) for name, value in status.items()):
        builder.set_status(gateway, status, "its network, listeners or routes have changed")
    _report_address(builder, gateway, [route for route, _ in attached])
    builder.explanation.append(
        f"Routes attached: {len(attached)} of the {len(snapshot.routes)} that refer to it."
    )


def _invalid(snapshot: GatewaySnapshot) -> Problem | None:
    spec = snapshot.gateway.spec
    if spec.infrastructure.parameters_ref:
        return Problem("InvalidParameters", "this controller takes no parametersRef")
    if not any(supported_kinds(one) and not spec.demands_client_certificate(one) for one in spec.listeners):
        return Problem("ListenersNotValid", "no listener is valid")
    return None


def _certificate_problem(listener: GatewayListener, snapshot: GatewaySnapshot) -> Problem | None:
    """Certificates come from ACM and Secrets are never read, so only the reference itself is judged."""
    gateway = snapshot.gateway.key
    for ref in listener.tls.certificate_refs if listener.tls else ():
        secret, groups = Key("Secret", ref.namespace or gateway.namespace, ref.name), ("", "core")
        if ref.kind != "Secret" or ref.group not in groups:
            return Problem("InvalidCertificateRef", f"the certificateRef {ref.name} is not to a Secret")
        granted = (grant.allows(gateway, secret, groups) for grant in snapshot.grants)
        if secret.namespace != gateway.namespace and not any(granted):
            return Problem("RefNotPermitted", f"no grant covers {secret}")
    return None


def _report_address(builder: PlanBuilder, gateway: Gateway, routes: Sequence[Route]) -> None:
    """Always a write of its own, so that a dry run can tell how many writes there will be."""
    stored = list(gateway.status.addresses)
    domains = {route.metadata.annotations.get(ASSIGNED_DOMAIN, "") for route in routes} - {""}
    domain = min(domains & {address.get("value") for address in stored} or domains, default="")
    reason = "its address is the domain name of one of its routes"
    if stored != (addresses := [{"type": "Hostname", "value": domain}] if domain else []):
        builder.set_status(gateway, {"addresses": addresses}, reason)
    if routes and not domain:
        addresses = [{"type": "Hostname", "value": "<the domain name of a route's service>"}]
        waits_for = "one of its routes to get a service"
        builder.set_status(gateway, {"addresses": addresses}, reason, waits_for=waits_for)


def _meaning(value: Any) -> Any:
    """Normalise for comparison: list order and empty members are ignored."""
    if isinstance(value, dict):
        return sorted((name, _meaning(member)) for name, member in value.items() if member not in ([], None))
    return sorted(map(_meaning, value), key=repr) if isinstance(value, list) else value


def _attached_to(route: Route, snapshot: GatewaySnapshot) -> set[str]:
    """The names of the listeners that count this route."""
    # A missing certificate is the listener's problem, and the Gateway API still counts its routes.
    uncertified = any(condition.get("reason") == "CertificateNotFound" for condition in route.conditions)
    if route.metadata.deletion_timestamp or (route.rejected and not uncertified):
        return set()
    labels = snapshot.namespace_labels.get(route.metadata.namespace, {})
    found = attachments(route, {snapshot.gateway.key: snapshot.gateway}, labels)
    return {listener.name for attachment in found for listener in attachment.listeners}


def _unsupported(listener: GatewayListener, gateway: Gateway) -> Problem | None:
    if gateway.spec.demands_client_certificate(listener):
        return Problem("UnsupportedValue", "VPC Lattice cannot check client certificates")
    if possible_kinds(listener):
        return None
    reason = "UnsupportedValue" if listener.protocol == "TLS" else "UnsupportedProtocol"
    return Problem(reason, "VPC Lattice serves HTTP, HTTPS, and TLS in mode Passthrough")


def _listener_conditions(
    builder: PlanBuilder, listener: GatewayListener, snapshot: GatewaySnapshot
) -> list[Json]:
    generation, unresolved = snapshot.gateway.metadata.generation, _certificate_problem(listener, snapshot)
    unsupported, unprogrammed = _unsupported(listener, snapshot.gateway), None
    listed = listener.allowed_routes.kinds
    if wrong := [k.kind for k in listed if k.group != GATEWAY_API or k.kind not in possible_kinds(listener)]:
        unresolved = Problem(
            "InvalidRouteKinds", f"this {listener.protocol} listener cannot take {', '.join(wrong)}"
        )
    if unsupported or not supported_kinds(listener):
        unprogrammed = Problem("Invalid", "it can take no kind of route")
    for cause in filter(None, (unsupported, unresolved)):
        builder.problem(
            "InvalidListener", f"Listener {listener.name}: {cause}.", "Correct the listener, or remove it."
        )
    conditions = {"Accepted": unsupported, "ResolvedRefs": unresolved, "Programmed": unprogrammed}
    return [condition_for(kind, problem, generation) for kind, problem in conditions.items()]


def plan_default_network(
    builder: PlanBuilder, name: str, found: Sequence[Network], associated: Set[str] | None, identity: Identity
) -> None:
    """`associated` has the ids of the networks that our VPC is in; None if a policy decides that."""
    why = f"{name} is the default service network"
    network: str | Ref
    if found and network_problem(builder, name, found):
        return
    if found:
        network = found[0].arn
    else:
        created = builder.aws("CreateServiceNetwork", {"name": name, "tags": identity.tags}, name, why)
        network = Ref(created, ("arn",))
    if associated is not None and not (found and found[0].id in associated):
        params = {"serviceNetworkIdentifier": network, "vpcIdentifier": identity.vpc, "tags": identity.tags}
        builder.aws(
            "CreateServiceNetworkVpcAssociation", params, f"{identity.vpc} in {name}", why, traffic=True
        )
