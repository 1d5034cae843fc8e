"""Small builders for the planners' inputs: manifests on one side, the live model on the other."""

from dataclasses import replace

import msgspec
import pytest

from netsteady.model.endpoints import EndpointSlice
from netsteady.model.keys import Key
from netsteady.plan import AwsCall, prerequisites
from netsteady.plan.refusals import Refusal
from netsteady_lattice import model
from netsteady_lattice.model.backends import Service, ServiceImport
from netsteady_lattice.model.gateways import Gateway
from netsteady_lattice.model.policies import HealthCheck, TargetGroupSpec
from netsteady_lattice.model.routes import ReferenceGrant, Route, RouteObject
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.groups import GroupState
from netsteady_lattice.plan.matches import NOT_FOUND, Action, Match, Text
from netsteady_lattice.plan.observed import (
    Network,
    ObservedAssociation,
    ObservedGroup,
    ObservedListener,
    ObservedRule,
    ObservedService,
    Parts,
    Target,
)
from netsteady_lattice.plan.route import plan_route
from netsteady_lattice.plan.route.backends import ImportSpec, Surroundings
from netsteady_lattice.plan.route.claim import claim
from netsteady_lattice.plan.route.desired import desired_for
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.specs import HEALTH_DEFAULTS
from netsteady_lattice.plan.tags import Identity, has_old_form

AT = "application-networking.k8s.aws/"
US = Identity("123456789012", "east", "vpc-east")
WEST = "123456789012/west/vpc-west"
TOWN = Network("sn-town", "arn:aws:vpc-lattice:r:123456789012:servicenetwork/sn-town", "town")
SERVICE_ARN = "arn:service/svc-shop"
NOW = 1_800_000_000  # 2027-01-15T08:00:00Z
HTTP = {"name": "http", "protocol": "HTTP", "port": 80}
HTTPS = {"name": "https", "protocol": "HTTPS", "port": 443}
TLS = {"name": "tls", "protocol": "TLS", "port": 443, "tls": {"mode": "Passthrough"}}
CART, POD = Key("Service", "default", "cart"), Target("10.0.0.1", 8080)
JOIN, LEAVE = "CreateServiceNetworkServiceAssociation", "DeleteServiceNetworkServiceAssociation"
VILLAGE = Network("sn-village", "arn:sn-village", "village")
QUOTA = Refusal("ServiceQuotaExceededException", "too many", due=False)
NOBODY = {"ManagedBy": None, "RouteName": None, "RouteNamespace": None, "RouteType": None}
UNUSED = {"users": frozenset()}


def table(names, cases):
    return pytest.mark.parametrize(names, cases.values(), ids=list(cases))


def at(values=(), /, **more):
    """Tags or annotations, with the prefix."""
    return {AT + name: value for name, value in (dict(values) | more).items() if value is not None}


def decoded(kind, name, /, namespace="default", notes=(), meta=(), **body):
    metadata = {"name": name, "namespace": namespace, "uid": f"uid-{name}", "generation": 1}
    return msgspec.convert({"metadata": metadata | {"annotations": at(notes)} | dict(meta), **body}, kind)


def gateway(*listeners, name="town", **rest):
    return decoded(Gateway, name, spec={"listeners": listeners or [HTTP]}, **rest)


def ref(name, **more):
    return {"name": name, "port": 80} | more


def prefix(path, **more):
    return {"path": {"type": "PathPrefix", "value": path}} | more


def rule(matches, *backends, **more):
    """`matches` is a path prefix or a list of matches; a backend is a Service's name or a `ref`."""
    return {
        "matches": [prefix(matches)] if isinstance(matches, str) else matches,
        "backendRefs": [ref(backend) if isinstance(backend, str) else backend for backend in backends],
    } | more


def route(*rules, kind="HTTPRoute", name="shop", parents=({"name": "town"},), hostnames=(), meta=(), **rest):
    """It has our finalizer unless `meta` says otherwise."""
    spec = {"parentRefs": parents, "hostnames": hostnames, "rules": rules}
    meta = {"finalizers": [model.FINALIZERS[kind]]} | dict(meta)
    return Route.of(kind, decoded(RouteObject, name, spec=spec, meta=meta, **rest))


SHOP = route(rule("/", "cart"))


def service(name, ports=({"port": 80},), families=("IPv4",), **rest):
    return decoded(Service, name, spec={"ports": ports, "ipFamilies": families}, **rest)


def group_policy(protocol="", version="", **health):
    return TargetGroupSpec(protocol=protocol, protocol_version=version, health_check=HealthCheck(**health))


def endpoint_slice(*endpoints, ports=(("", 8080),), family="IPv4"):
    return decoded(
        EndpointSlice,
        "slice",
        addressType=family,
        ports=[{"name": name, "port": port} for name, port in ports],
        endpoints=[
            {"addresses": [endpoint]} if isinstance(endpoint, str) else endpoint for endpoint in endpoints
        ],
    )


def around(*objects, **more):
    """Unless others are given: the Gateway town, and the Services cart and menu."""

    def keyed(kind, cls, defaults=()):
        found = [obj for obj in objects if isinstance(obj, cls)] or defaults
        return {Key(kind, obj.metadata.namespace, obj.metadata.name): obj for obj in found}

    return Surroundings(
        gateways=keyed("Gateway", Gateway, [gateway()]),
        services=keyed("Service", Service, [service("cart"), service("menu")]),
        imports=keyed("ServiceImport", ServiceImport),
        grants=[obj for obj in objects if isinstance(obj, ReferenceGrant)],
        **more,
    )


def group(backend, id=None, tags=(), **fields):
    """As we would have made it for the route shop, and in use."""
    usual = {
        "ManagedBy": US.managed_by,
        "ClusterName": US.cluster,
        "SourceTypeKey": "HTTPRoute",
        "RouteName": "shop",
        "RouteNamespace": "default",
        "ServiceName": backend,
        "ServiceNamespace": "default",
        "ServicePort": "80",
        "ProtocolVersion": "HTTP1",
    }
    id = id or f"tg-{backend}"
    defaults = {
        "vpc": US.vpc,
        "users": frozenset({SERVICE_ARN}),
        "health": {"enabled": True, **HEALTH_DEFAULTS},
    }
    return ObservedGroup(
        id=id, arn=f"arn:targetgroup/{id}", name=id, tags=at(usual | dict(tags)), **defaults | fields
    )


def exported(name, id=None, tags=(), **fields):
    source = {
        "SourceTypeKey": "ServiceExport",
        "RouteName": None,
        "RouteNamespace": None,
        "ServicePort": None,
    }
    return group(name, id, source | dict(tags), **{"users": frozenset()} | fields)


def observed_service(tags=(), **fields):
    usual = {
        "ManagedBy": US.managed_by,
        "RouteName": "shop",
        "RouteNamespace": "default",
        "RouteType": "http",
    }
    defaults = {
        "id": "svc-shop",
        "arn": SERVICE_ARN,
        "name": "shop-default",
        "domain": "shop.lattice.example",
    }
    return ObservedService(tags=None if tags is None else at(usual | dict(tags)), **defaults | fields)


def path(value, style="prefix"):
    return Match(Text.of(style, value, case_sensitive=True))


def forward(*groups, **weights):
    named = dict.fromkeys(groups, 1) | weights
    return Action(frozenset((f"tg-{name}", weight) for name, weight in named.items()))


def listener(*rules, port=80, protocol="HTTP", default=NOT_FOUND):
    """Each rule is a path prefix and an action, numbered from 1."""
    observed = (
        ObservedRule(id=f"rule-{n}", arn=f"arn:rule-{n}", priority=n, match=path(where), action=action)
        for n, (where, action) in enumerate(rules, 1)
    )
    identity = {"id": f"listener-{port}", "arn": f"arn:listener-{port}"}
    return ObservedListener(**identity, port=port, protocol=protocol, default=default, rules=tuple(observed))


def link(network=TOWN, status="ACTIVE"):
    return ObservedAssociation(
        id=f"snsa-{network.name}", arn=f"arn:snsa-{network.name}", status=status, network=network
    )


def snapshot(
    subject,
    *objects,
    services=(),
    listeners=(),
    links=(),
    part_tags=(),
    groups=(),
    registered=(),
    endpoints=frozenset(),
    exports=(),
    policies=(),
    elder=None,
    **more,
):
    """With nothing in AWS but the network town, unless more is given."""
    parts, live = Parts(tuple(listeners), tuple(links), dict(part_tags)), next(iter(services), None)
    new = around(*objects, policies=dict(policies), service=live, observed=parts)
    old_form = has_old_form(live) and not subject.moved
    desired = desired_for(subject, replace(new, old_form=old_form))
    sources = [backend.source for backend in desired.rules.backends]
    state = GroupState(
        groups=tuple(groups), registered=dict(registered), endpoints=dict.fromkeys(desired.groups, endpoints)
    )
    usual = {
        "claim": claim(desired, services, US, elder),
        "parts": parts,
        "handover_timeout": 0,
        "settle_time": 0,
        "moved": desired_for(subject, new) if old_form else None,
        "imported": {source: exports for source in sources if isinstance(source, ImportSpec)},
        "networks": {name: [TOWN] if name == "town" else [] for name in desired.gateways},
    }
    return RouteSnapshot(route=subject, desired=desired, groups=state, identity=US, now=NOW, **usual | more)


def serving(subject=None, *objects, **changes):
    """The route shop, which sends everything to cart, with all that it needs in AWS."""
    usual = {
        "services": [observed_service()],
        "listeners": [listener(("/", forward("cart")))],
        "links": [link()],
        "groups": [group("cart")],
    }
    return snapshot(subject or route(rule("/", "cart")), *objects, **usual | changes)


def aws_write(operation, **params):
    builder = PlanBuilder(SHOP.key, {})
    builder.aws(operation, params, "subject", "reason")
    return builder.writes[0]


def aws_writes(plan):
    return [write for write in plan.writes if isinstance(write.call, AwsCall)]


def actions(plan):
    """The AWS operations, with "later" before each that is held back."""
    held, found = set(), []
    for write in plan.writes:
        if write.waits_for or prerequisites(write) & held:
            held.add(write.id)
        if isinstance(write.call, AwsCall):
            found.append(f"later {write.action}" if write.id in held else write.action)
    return found


def only(plan, action):
    (write,) = [write for write in plan.writes if write.action == action]
    return write


def action_of(plan, operation):
    return Action.from_api(only(plan, operation).call.params["action"])


def needs(plan, write):
    """The actions of all the writes that must land before this one."""
    direct = [other for other in plan.writes if other.id in prerequisites(write)]
    return {other.action for other in direct}.union(*(needs(plan, other) for other in direct))


def parent_statuses(plan):
    return only(plan, "UpdateStatus").call.body["status"]["parents"]


def conditions(plan):
    return {
        c["type"]: (c["status"], c["reason"], c["message"]) for c in parent_statuses(plan)[0]["conditions"]
    }


def warnings(plan):
    return [(event.reason, event.message) for event in plan.events if event.type == "Warning"]


def reported(before):
    """The same snapshot, once the plan's status and annotations have been written."""
    subject = before.route
    for write in plan_route(before).writes:
        if write.action == "UpdateStatus":
            subject = msgspec.structs.replace(
                subject, parent_statuses=tuple(write.call.body["status"]["parents"])
            )
        elif write.action == "Annotate" and not write.waits_for:
            notes = subject.metadata.annotations | write.call.body["metadata"]["annotations"]
            metadata = msgspec.structs.replace(subject.metadata, annotations=notes)
            subject = msgspec.structs.replace(subject, metadata=metadata)
    return replace(before, route=subject)
