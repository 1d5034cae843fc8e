"""Where the API server is, and how to prove who we are."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True, slots=True)
class Credentials:
    server: str
    authorization: str = field(repr=False)
    tls: ssl.SSLContext
    # Differs between two loads only if `tls` does.
    tls_material: tuple[bytes, ...] = field(default=(), repr=False)
    tls_server_name: str | None = None
    proxy: str | None = None
    impersonation: tuple[tuple[str, str], ...] = ()  # HTTP headers

    def headers(self) -> list[tuple[str, str]]:
        return [*self.impersonation, *([("Authorization", self.authorization)] if self.authorization else [])]


def read_service_account() -> Credentials:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT") or 443
    if not (token := (SERVICE_ACCOUNT / "token").read_text().strip()):
        raise ValueError("its token is empty")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Credentials(server, f"Bearer {token}", *read_tls(str(SERVICE_ACCOUNT / "ca.crt")))


def read_tls(
    authorities: str | None, certificate: str | None = None, key: str | None = None, *, verify: bool = True
) -> tuple[ssl.SSLContext, tuple[bytes, ...]]:
    """`Credentials.tls` and `tls_material`, from these files."""
    tls = ssl.create_default_context(cafile=authorities)
    # As Go does: any certificate in the CA file is trusted, an intermediate too, and without the checks
    # that Python 3.13 turns on and that many clusters' CAs fail.
    tls.verify_flags = (tls.verify_flags | ssl.VERIFY_X509_PARTIAL_CHAIN) & ~ssl.VERIFY_X509_STRICT
    if certificate:
        tls.load_cert_chain(certificate, key)
    if not verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls, tuple(Path(file).read_bytes() for file in (authorities, certificate) if file)
