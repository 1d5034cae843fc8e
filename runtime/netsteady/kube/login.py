"""What a kubeconfig or a pod's service account says about reaching the API server."""

import os
from dataclasses import dataclass, field
from pathlib import Path

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True, slots=True)
class Login:
    server: str
    authorization: str = field(repr=False)
    authorities: str | None  # this and the next two are files
    certificate: str | None = None
    key: str | None = None
    verify: bool = True
    server_name: str | None = None
    proxy: str = ""
    impersonation: tuple[tuple[str, str], ...] = ()  # HTTP headers


def read_service_account() -> Login:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT") or 443
    if not (token := (SERVICE_ACCOUNT / "token").read_text().strip()):
        raise ValueError("its token is empty")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Login(server, f"Bearer {token}", str(SERVICE_ACCOUNT / "ca.crt"))
