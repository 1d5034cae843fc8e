"""Where the API server is, and how to prove who we are."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from netsteady.kube.login import Login, read_service_account
from netsteady.kube.proxy import proxy_for
from netsteady.model.errors import StartupError


@dataclass(frozen=True, slots=True)
class Credentials:
    server: str
    authorization: str = field(repr=False)
    tls: ssl.SSLContext
    tls_server_name: str | None
    proxy: str | None
    # Differs between two loads only if `tls` does.
    tls_material: tuple[bytes, ...] = field(repr=False)
    impersonation: tuple[tuple[str, str], ...] = ()

    def headers(self) -> list[tuple[str, str]]:
        return [*self.impersonation, *([("Authorization", self.authorization)] if self.authorization else [])]


def load_credentials(kubeconfig: str, context: str, apiserver: str) -> Credentials:
    """Blocks: it reads files and may run a credential plugin."""
    path = kubeconfig or os.environ.get("KUBECONFIG", "")
    in_cluster = not path and "KUBERNETES_SERVICE_HOST" in os.environ
    path = path or str(Path("~/.kube/config").expanduser())
    if not in_cluster and not any(map(os.path.exists, path.split(os.pathsep))):
        raise StartupError(f"there is no kubeconfig at {path}: name one with --kubeconfig or $KUBECONFIG")
    try:
        if in_cluster:
            login = read_service_account()
        else:
            from netsteady.kube.kubeconfig import read_kubeconfig  # only now: it takes a fifth of our memory

            login = read_kubeconfig(path, context)
        tls = _tls(login)
        material = tuple(Path(file).read_bytes() for file in (login.authorities, login.certificate) if file)
    except Exception as error:  # the loader lets through whatever a broken file provokes
        source = "the pod's service account" if in_cluster else f"kubeconfig {path}"
        cause = " ".join(str(error).split())
        raise StartupError(f"cannot use {source}: {cause}; fix it, or pass another --kubeconfig") from None
    if not _is_url(server := (apiserver or login.server).rstrip("/")):
        raise StartupError(f"the API server's address {server!r} is not a URL: use https://HOST:PORT")
    if (proxy := login.proxy or proxy_for(server)) and not _is_url(proxy):
        # Not quoted, since it may hold a password.
        raise StartupError(f"the proxy for {server} is not an HTTP proxy: use http://HOST:PORT")
    return Credentials(
        server=server,
        authorization=login.authorization,
        tls=tls,
        tls_server_name=login.server_name,
        proxy=proxy or None,
        tls_material=material,
        impersonation=login.impersonation,
    )


def _tls(login: Login) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=login.authorities)
    # As Go does: any certificate in the CA file is trusted, an intermediate too, and without the checks
    # that Python 3.13 turns on and that many clusters' CAs fail.
    tls.verify_flags = (tls.verify_flags | ssl.VERIFY_X509_PARTIAL_CHAIN) & ~ssl.VERIFY_X509_STRICT
    if login.certificate:
        tls.load_cert_chain(login.certificate, login.key)
    if not login.verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
