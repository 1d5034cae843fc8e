"""The API server's own record of who asked it for what."""

import json
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

WRITE_VERBS = ("create", "update", "patch", "delete", "deletecollection")
POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        # The sandbox's administrator, and the API server talking to itself.
        {"level": "None", "userGroups": ["system:masters"]},
        {"level": "Request", "verbs": list(WRITE_VERBS)},
        {"level": "Metadata"},
    ],
}


@dataclass(frozen=True, slots=True)
class Request:
    user: str
    verb: str
    uri: str
    code: int
    group: str
    resource: str  # With its subresource, as RBAC spells it: "pods/status". Empty for discovery.
    namespace: str
    name: str
    body: Any  # What a write sent.

    def __str__(self) -> str:
        return f"{self.user} {self.verb} {self.uri} {self.code}"


class AuditLog:
    """Reads only what the log has gained, so that polling it stays cheap."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self.path = path
        self._offset = 0
        self._requests: list[Request] = []
        self._reading = threading.Lock()

    def read(self) -> tuple[Request, ...]:
        """Every request since the last `forget`: a watch when it began, any other when it was answered."""
        with self._reading, self.path.open("rb") as log:
            log.seek(self._offset)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                entry = json.loads(line)
                if entry["stage"] == _counted_stage(entry):
                    self._requests.append(_request(entry))
            return tuple(self._requests)

    def forget(self) -> None:
        self.read()
        self._requests.clear()


def _counted_stage(entry: dict[str, Any]) -> str:
    return "ResponseStarted" if entry["verb"] == "watch" else "ResponseComplete"


def _request(entry: dict[str, Any]) -> Request:
    about = entry.get("objectRef", {})
    return Request(
        user=entry["user"].get("username", ""),
        verb=entry["verb"],
        uri=entry["requestURI"],
        code=entry.get("responseStatus", {}).get("code", 0),
        group=about.get("apiGroup", ""),
        resource=f"{about.get('resource', '')}/{about.get('subresource', '')}".rstrip("/"),
        namespace=about.get("namespace", ""),
        name=about.get("name", ""),
        body=entry.get("requestObject"),
    )
