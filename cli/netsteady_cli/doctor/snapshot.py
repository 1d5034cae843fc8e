"""What the checks look at, and what they give back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from netsteady.model.resources import ENDPOINT_SLICES, LEASES, NAMESPACES, PODS, SERVICES, Resource
from netsteady_cli.components import descriptor
from netsteady_cli.kinds import INGRESSES, WEBHOOK_CONFIGURATIONS
from netsteady_cli.objects import FullMeta, Item, Pod

_RBAC = "rbac.authorization.k8s.io"
SERVICE_ACCOUNTS = Resource("ServiceAccount", "", ("v1",), "serviceaccounts")
RBAC = tuple(
    Resource(kind, _RBAC, ("v1",), f"{kind.lower()}s", namespaced=not kind.startswith("Cluster"))
    for kind in ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
)


class Fault(NamedTuple):
    """What a check finds. `diagnose` adds which check it was, and for which service."""

    subject: object  # as `str` shows it
    problem: str
    fix: str
    harms_now: bool = False


class Unreadable(Exception):
    """A check needs objects that could not be listed."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    now: datetime
    namespace: str = ""  # if set, workloads and their bindings and routes are examined only there
    lists: Mapping[Resource, Sequence[Any]] = field(default_factory=dict)
    not_served: frozenset[Resource] = frozenset()
    unreadable: Mapping[Resource, str] = field(default_factory=dict)  # with the cause

    def all(self, resource: Resource) -> Sequence[Item]:
        if resource in self.unreadable:
            raise Unreadable(self.unreadable[resource])
        return self.lists.get(resource, ())

    def examined(self, resource: Resource) -> list[Item]:
        return [obj for obj in self.all(resource) if self.covers(obj.metadata.namespace)]

    def covers(self, namespace: str) -> bool:
        return not self.namespace or namespace == self.namespace

    @property
    def pods(self) -> list[Pod]:
        """Those that have not ended."""
        found: Sequence[Any] = self.all(PODS)
        return [pod for pod in found if not pod.finished]


def resources(services: Sequence[str]) -> list[Resource]:
    """All that the checks of these services read."""
    common = (PODS, SERVICES, ENDPOINT_SLICES, LEASES, SERVICE_ACCOUNTS, *WEBHOOK_CONFIGURATIONS, *RBAC)
    kinds = [kind for name in services for kind in descriptor(name).kinds]
    own = (kind.resource for kind in kinds if kind.required or kind.finalizer)
    return list(dict.fromkeys((*common, NAMESPACES, *[INGRESSES] * ("readiness" in services), *own)))


def kubectl(verb: str, resource: Resource, meta: FullMeta, rest: str = "") -> str:
    words = "kubectl", verb, str(resource), meta.name, meta.namespace and f"-n {meta.namespace}", rest
    return f"`{' '.join(filter(None, words))}`"
