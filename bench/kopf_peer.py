"""The Python peer: a kopf operator that indexes about as much of pods and nodes as readiness reads."""

from typing import Any

import kopf


@kopf.on.startup()
def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.posting.enabled = False


@kopf.on.login()
def log_in(**kwargs: Any) -> Any:
    return kopf.login_with_kubeconfig(**kwargs)


@kopf.index("pods")
async def pods(namespace: str | None, name: str, spec: Any, status: Any, **_: Any) -> Any:
    conditions = tuple((condition["type"], condition["status"]) for condition in status.get("conditions", ()))
    return {(namespace, name): (spec.get("nodeName"), conditions)}


@kopf.index("nodes")
async def nodes(name: str, labels: Any, **_: Any) -> Any:
    return {name: dict(labels)}


@kopf.on.event("nodes", field="metadata.name", value="node-00000")
async def announce(**_: Any) -> None:
    """kopf calls no handler until its indexes are full."""
    print("Caches are synced", flush=True)
