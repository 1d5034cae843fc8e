"""The kinds that the commands speak of, and the names that kubectl has taught people to type for them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from netsteady.base.flags import did_you_mean
from netsteady.model import resources
from netsteady.model.descriptor import SERVICES
from netsteady.model.errors import StartupError
from netsteady.model.keys import Key
from netsteady.model.resources import PODS, Resource
from netsteady_cli.components import descriptor

GATES = {name: gate for name in SERVICES if (gate := descriptor(name).gate)}
WORKLOADS = tuple(
    Resource(kind, "apps", ("v1",), f"{kind.lower()}s")
    for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")
)
INGRESSES = Resource("Ingress", "networking.k8s.io", ("v1",), "ingresses")
WEBHOOK_CONFIGURATIONS = tuple(
    Resource(kind, "admissionregistration.k8s.io", ("v1",), f"{kind.lower()}s", namespaced=False)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)
_WATCHED = [kind for name in SERVICES for kind in descriptor(name).kinds]
_SHORT_NAMES = {
    "Ingress": ("ing",),
    "Pod": ("po",),
    "Deployment": ("deploy",),
    "StatefulSet": ("sts",),
    "DaemonSet": ("ds",),
    "ReplicaSet": ("rs",),
    "Service": ("svc",),
    "Namespace": ("ns",),
    "ConfigMap": ("cm",),
} | {kind.resource.kind: kind.short_names for kind in _WATCHED if kind.short_names}


class Kind(NamedTuple):
    resource: Resource
    service: str  # the one that plans it; empty for pods and workloads, whose gates decide

    def is_called(self, word: str) -> bool:
        name, _, suffix = word.lower().partition(".")
        resource = self.resource
        versioned = (f"{version}.{resource.group}".rstrip(".") for version in resource.versions)
        names = resource.kind.lower(), resource.plural, *_SHORT_NAMES.get(resource.kind, ())
        return name in names and suffix in ("", resource.group, *versioned)


def kinds_of(resources: Iterable[Resource], service: str = "") -> list[Kind]:
    return [Kind(resource, service) for resource in sorted(resources, key=str)]


def _explained_by(service: str) -> list[Kind]:
    return kinds_of((kind.resource for kind in descriptor(service).kinds if kind.explained), service)


KINDS = (*kinds_of((PODS, *WORKLOADS)), *(kind for name in SERVICES for kind in _explained_by(name)))
FRONTS = kinds_of((resources.SERVICES, INGRESSES))  # explained by the bindings and routes that serve them


def gate_service(gate: str) -> str:
    """The service that sets a readiness gate of this type, if one does."""
    return next((name for name, pattern in GATES.items() if pattern.matches(gate)), "")


def parse_target(
    words: Sequence[str], namespace: str, kinds: Sequence[Kind] = KINDS, verb: str = "explain"
) -> tuple[Kind, Key]:
    """From `KIND/NAME`, `KIND NAME` or a key as the services print it, `Kind/namespace/name`."""
    word, *rest = "/".join(words).split("/")
    kind = next((kind for kind in kinds if kind.is_called(word)), None)
    if kind is None:
        known = ", ".join(kind.resource.kind.lower() for kind in kinds)
        hint = did_you_mean(word.lower(), known.split(", "))
        raise StartupError(f"cannot {verb} a {word[:100]!r}; {hint or f'the kinds are {known}'}")
    resource = kind.resource
    if not 1 <= len(rest) <= 1 + resource.namespaced or not all(rest):
        raise StartupError(f"name one object, as in {resource.kind.lower()}/NAME")
    key = resource.key(rest[-1], rest[0] if len(rest) == 2 else namespace)
    try:
        return kind, Key.parse(str(key))
    except ValueError:
        raise StartupError(f"{'/'.join(rest)[:300]!r} is not the name of a {resource.kind}") from None
