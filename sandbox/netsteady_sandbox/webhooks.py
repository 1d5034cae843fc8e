"""Admission webhooks on loopback: the service's certificate and flags, and the API server's side."""

import base64
import time
from typing import Any

from .api import Object
from .cluster import Cluster
from .ports import free_port


class Webhooks:
    """Start a service with `flags`, then `install` the `hook`s that it serves."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.folder = cluster.authority.issue("webhook", cluster.home / f"webhook-{self.port}")
        self.flags = (f"--webhook-bind-port={self.port}", f"--webhook-cert-dir={self.folder}")

    def hook(self, path: str, api_version: str, resource: str, *operations: str, **settings: Any) -> Object:
        """One entry of a configuration, such as `hook("/mutate-v1-pod", "v1", "pods", "CREATE")`."""
        group, _, version = api_version.rpartition("/")
        path = path.strip("/")
        authority = base64.b64encode(self._cluster.authority.pem).decode()
        rule = {"apiGroups": [group], "apiVersions": [version], "resources": [resource]}
        return {
            "name": f"{path.replace('/', '-')}.sandbox.netsteady.io",
            "clientConfig": {"url": f"{self.url}/{path}", "caBundle": authority},
            "rules": [rule | {"operations": list(operations)}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "timeoutSeconds": 30,
        } | settings

    def install(self, mutating: list[Object] | None = None, validating: list[Object] | None = None) -> None:
        for kind, hooks in (("Mutating", mutating), ("Validating", validating)):
            if hooks:
                self._cluster.apply(
                    {
                        "apiVersion": "admissionregistration.k8s.io/v1",
                        "kind": f"{kind}WebhookConfiguration",
                        "metadata": {"name": f"sandbox-{self.port}"},
                        "webhooks": hooks,
                    }
                )
        # The API server learns of its configurations from a watch, and nothing shows that it has.
        time.sleep(1)
