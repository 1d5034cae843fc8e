"""From an Ingress or a Service to the bindings and routes that send it requests."""

import re
from collections.abc import Iterator

from netsteady.kube.client import Kube
from netsteady.model.keys import Key
from netsteady.model.resources import SERVICES
from netsteady_cli import objects
from netsteady_cli.backends import USERS
from netsteady_cli.explain.report import Answer
from netsteady_cli.kinds import INGRESSES
from netsteady_cli.objects import Item
from netsteady_cli.reading import Reading

_ACTION = "use-annotation"  # in place of a port: the backend is described in an annotation


async def questions(kube: Kube, key: Key) -> tuple[list[Answer], dict[str, list[Key]]]:
    """What the objects show, and the keys to put to each service."""
    resource = SERVICES if key.kind == SERVICES.kind else INGRESSES
    front = await objects.read_existing(kube, resource, key, Item)
    reading = Reading(kube)
    await reading.add(USERS["lattice"], [""])  # a route may be in any namespace
    await reading.users([*USERS["readiness"], *(kind for kind, _ in reading.unreadable)], key.namespace)
    services = [key] if resource == SERVICES else list(dict.fromkeys(_services_of(front)))
    backends = [b for b in reading.backends() if resource == SERVICES or b.controller == "readiness"]
    sentences, found = [], dict[str, dict[Key, None]]()
    for service in services:
        serving = [backend for backend in backends if backend.service == service]
        users = ", ".join(dict.fromkeys(str(backend.user) for backend in serving))
        sentences.append(f"{service} gets requests through {users or 'no binding or route that was read'}.")
        for backend in serving:
            found.setdefault(backend.controller, {})[backend.user] = None
    answer = Answer(str(key), "", "", sentences or ["It names no Service."])
    return [answer], {name: list(keys) for name, keys in found.items()}


def _services_of(ingress: Item) -> Iterator[Key]:
    paths = (path for rule in ingress.spec.get("rules", ()) for path in rule.get("http", {}).get("paths", ()))
    for backend in (ingress.spec.get("defaultBackend", {}), *(path["backend"] for path in paths)):
        if service := backend.get("service"):
            names = [service["name"]]
            if service.get("port", {}).get("name") == _ACTION:
                action = ingress.metadata.annotations.get(f"alb.ingress.kubernetes.io/actions.{names[0]}", "")
                names = re.findall(r'"serviceName"\s*:\s*"([a-z0-9-]+)"', action, re.IGNORECASE)
            yield from (SERVICES.key(name, ingress.metadata.namespace) for name in names)
