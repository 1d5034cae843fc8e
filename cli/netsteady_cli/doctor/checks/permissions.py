"""Whether RBAC lets the deployed pods work.

This reads Roles and bindings, because asking the API server would be a `create` in its audit log.
"""

from collections.abc import Iterator
from typing import NamedTuple

from netsteady.model.objects import Json
from netsteady.model.resources import ENDPOINT_SLICES, LEASES, Resource
from netsteady_cli.components import descriptor
from netsteady_cli.deployed.pods import pod_settings
from netsteady_cli.doctor.checks.controllers import our_pods
from netsteady_cli.doctor.snapshot import RBAC, Fault, Snapshot
from netsteady_cli.objects import Pod
from netsteady_coordinator.model import COORDINATORS

ROLES, ROLE_BINDINGS, CLUSTER_ROLES, CLUSTER_ROLE_BINDINGS = RBAC


class Request(NamedTuple):
    verb: str
    group: str
    resource: str  # with its subresource
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        where = f" in {self.namespace}" if self.namespace else ""
        return f"{self.verb} {self.resource}{f' ({self.group})' if self.group else ''}{where}"


def permissions(snapshot: Snapshot, service: str) -> Iterator[Fault]:
    for pod in {pod.workload: pod for pod in our_pods(snapshot, service)}.values():
        home = pod.metadata.namespace
        gateways = {g.workload: g for g in our_pods(snapshot, "gateway") if g.metadata.namespace == home}
        yield from _lacking(snapshot, service, pod, list(_own_requests(service, pod)))
        for gateway in gateways.values():
            yield from _lacking(snapshot, service, gateway, list(_watches(service, pod)))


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
    settings = pod_settings(pod)
    namespace = getattr(settings, "namespace", "") if resource.namespaced else ""
    name = settings.name if resource == COORDINATORS and subresource else ""
    return Request(verb, resource.group, resource.plural + subresource, namespace, name)


def _watches(service: str, pod: Pod) -> Iterator[Request]:
    for kind in descriptor(service).kinds:
        if kind.resource != ENDPOINT_SLICES or getattr(pod_settings(pod), "use_slices", True):
            yield from (_request(verb, kind.resource, pod) for verb in ("list", "watch"))


def _own_requests(service: str, pod: Pod) -> Iterator[Request]:
    if (settings := pod_settings(pod)).dry_run:
        return
    for kind in descriptor(service).kinds:
        if kind.patched or kind.finalizer:
            yield from (_request(verb, kind.resource, pod) for verb in ("get", "patch"))
        if kind.status:
            yield _request("patch", kind.resource, pod, "/status")
    if settings.leader_elect:
        namespace = settings.lease_namespace or pod.metadata.namespace
        name = settings.lease_name
        yield Request("create", LEASES.group, LEASES.plural, namespace)
        yield from (Request(verb, LEASES.group, LEASES.plural, namespace, name) for verb in ("get", "update"))


def _lacking(snapshot: Snapshot, service: str, pod: Pod, requests: list[Request]) -> Iterator[Fault]:
    namespace, account = pod.metadata.namespace, pod.spec.service_account_name or "default"
    granted = list(_rules(snapshot, namespace, account))
    lacking = [
        str(request)
        for request in requests
        if not any(where in ("", request.namespace) and allows(rule, request) for where, rule in granted)
    ]
    if lacking:
        problem = f"For {service} to work it must {', '.join(lacking)}, and no Role lets it."
        fix = "Install the chart's roles again; see docs/security.md."
        yield Fault(f"ServiceAccount/{namespace}/{account}", problem, fix, harms_now=True)


def _rules(snapshot: Snapshot, namespace: str, account: str) -> Iterator[tuple[str, Json]]:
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
        for role in snapshot.all(resource)
    }
    for binding in (*snapshot.all(ROLE_BINDINGS), *snapshot.all(CLUSTER_ROLE_BINDINGS)):
        where, kind = binding.metadata.namespace, binding.role_ref["kind"]
        subjects = {
            (s["kind"], s.get("namespace", where) if s["kind"] == "ServiceAccount" else "", s["name"])
            for s in binding.subjects or ()
        }
        if subjects & identities:
            role = kind, where if kind == "Role" else "", binding.role_ref["name"]
            yield from ((where, rule) for rule in roles.get(role, ()))
