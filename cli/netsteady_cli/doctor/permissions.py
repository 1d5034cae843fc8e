"""Whether RBAC lets the deployed pods work.

This reads Roles and bindings, because asking the API server would be a `create` in its audit log.
"""

from collections.abc import Iterator
from typing import NamedTuple

from netsteady.model.objects import Json
from netsteady.model.resources import ENDPOINT_SLICES, LEASES, NAMESPACES, NODES, PODS, SERVICES, Resource
from netsteady_cli import kinds
from netsteady_cli.doctor.controllers import PREDECESSORS, flag_value, is_set, our_pods
from netsteady_cli.doctor.survey import (
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    ROLE_BINDINGS,
    ROLES,
    Finding,
    Survey,
)
from netsteady_cli.objects import Pod

_GRANTS = Resource("ReferenceGrant", kinds.GATEWAYS.group, ("v1",), "referencegrants")
_ROUTED = (kinds.GATEWAYS, *kinds.ROUTES)


class Needs(NamedTuple):
    """What a service cannot do its main work without. Its page in docs/ has the whole list."""

    watched: tuple[Resource, ...]  # by the gateway, on its behalf
    patched: tuple[Resource, ...]
    reported_on: tuple[Resource, ...]  # through /status


NEEDS = {
    "readiness": Needs(
        (kinds.BINDINGS, SERVICES, ENDPOINT_SLICES, PODS, NODES), (kinds.BINDINGS,), (kinds.BINDINGS, PODS)
    ),
    "lattice": Needs(
        (kinds.GATEWAY_CLASSES, *_ROUTED, _GRANTS, SERVICES, ENDPOINT_SLICES, NAMESPACES, PODS),
        _ROUTED,
        (kinds.GATEWAY_CLASSES, *_ROUTED, PODS),
    ),
    "coordinator": Needs((kinds.COORDINATORS,), (), (kinds.COORDINATORS,)),
    "ipam": Needs((NODES, kinds.CLUSTER_CIDRS), (NODES, kinds.CLUSTER_CIDRS), ()),
}


class Request(NamedTuple):
    verb: str
    group: str
    resource: str  # with its subresource
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        where = f" in {self.namespace}" if self.namespace else ""
        return f"{self.verb} {self.resource}{f' ({self.group})' if self.group else ''}{where}"


def permissions(survey: Survey, service: str) -> Iterator[Finding]:
    for pod in {each.workload: each for each in our_pods(survey, service)}.values():
        home = pod.metadata.namespace
        gateways = {g.workload: g for g in our_pods(survey, "gateway") if g.metadata.namespace == home}
        yield from _lacking(survey, service, pod, list(_own_requests(service, pod)))
        for gateway in gateways.values():
            watches = [
                _request(verb, resource, pod)
                for resource in NEEDS[service].watched
                for verb in ("list", "watch")
            ]
            yield from _lacking(survey, service, gateway, watches)


def allows(rule: Json, request: Request) -> bool:
    _, slash, subresource = request.resource.partition("/")
    resources = {"*", request.resource, *([f"*/{subresource}"] if slash else ())}
    return (
        not {"*", request.verb}.isdisjoint(rule.get("verbs") or ())
        and not {"*", request.group}.isdisjoint(rule.get("apiGroups") or ())
        and not resources.isdisjoint(rule.get("resources") or ())
        and request.name in (rule.get("resourceNames") or [request.name])
    )


def _request(verb: str, resource: Resource, pod: Pod, subresource: str = "") -> Request:
    namespace = (flag_value(pod, "--watch-namespace") or "") if resource.namespaced else ""
    name = (flag_value(pod, "--name") or "default") if resource == kinds.COORDINATORS and subresource else ""
    return Request(verb, resource.group, resource.plural + subresource, namespace, name)


def _own_requests(service: str, pod: Pod) -> Iterator[Request]:
    if is_set(pod, "--dry-run"):
        return
    needs = NEEDS[service]
    yield from (_request(verb, resource, pod) for resource in needs.patched for verb in ("get", "patch"))
    yield from (_request("patch", resource, pod, "/status") for resource in needs.reported_on)
    if flag_value(pod, "--leader-elect") != "false":
        namespace = flag_value(pod, "--leader-election-namespace") or pod.metadata.namespace
        usual = PREDECESSORS[service].lease if service in ("ipam", "lattice") else f"netsteady-{service}"
        name = flag_value(pod, "--leader-election-id") or usual
        yield Request("create", LEASES.group, LEASES.plural, namespace)
        yield from (Request(verb, LEASES.group, LEASES.plural, namespace, name) for verb in ("get", "update"))


def _lacking(survey: Survey, service: str, pod: Pod, requests: list[Request]) -> Iterator[Finding]:
    namespace, account = pod.metadata.namespace, pod.spec.service_account_name or "default"
    granted = list(_rules(survey, namespace, account))
    lacking = [
        str(request)
        for request in requests
        if not any(where in ("", request.namespace) and allows(rule, request) for where, rule in granted)
    ]
    if lacking:
        yield Finding(
            "permissions",
            service,
            "error",
            f"ServiceAccount/{namespace}/{account}",
            f"For {service} to work it must {', '.join(lacking)}, and no Role lets it.",
            f"Install the chart's roles again, or grant what docs/{service}.md lists.",
        )


def _rules(survey: Survey, namespace: str, account: str) -> Iterator[tuple[str, Json]]:
    """Each with the namespace in which it holds; empty for all."""
    identities = {
        ("ServiceAccount", namespace, account),
        ("User", "", f"system:serviceaccount:{namespace}:{account}"),
        *(("Group", "", f"system:{group}") for group in ("authenticated", "serviceaccounts")),
        ("Group", "", f"system:serviceaccounts:{namespace}"),
    }
    roles = {
        (resource.kind, role.metadata.namespace, role.metadata.name): role.rules or ()
        for resource in (ROLES, CLUSTER_ROLES)
        for role in survey.all(resource)
    }
    for binding in (*survey.all(ROLE_BINDINGS), *survey.all(CLUSTER_ROLE_BINDINGS)):
        where, kind = binding.metadata.namespace, binding.role_ref["kind"]
        subjects = {
            (
                each["kind"],
                each.get("namespace", where) if each["kind"] == "ServiceAccount" else "",
                each["name"],
            )
            for each in binding.subjects or ()
        }
        if subjects & identities:
            role = kind, where if kind == "Role" else "", binding.role_ref["name"]
            yield from ((where, rule) for rule in roles.get(role, ()))
