"""Where the API server is and how to prove who we are, as the `kubernetes` package works it out."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from kubernetes import client, config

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


def load_credentials(kubeconfig: str, context: str, apiserver: str) -> Credentials:
    """Blocks: it reads files and may run a credential plugin."""
    path = kubeconfig or os.environ.get("KUBECONFIG", "")
    in_cluster = not path and "KUBERNETES_SERVICE_HOST" in os.environ
    path = path or str(Path("~/.kube/config").expanduser())
    if not in_cluster and not any(map(os.path.exists, path.split(os.pathsep))):
        raise StartupError(f"there is no kubeconfig at {path}: name one with --kubeconfig or $KUBECONFIG")
    loaded = client.Configuration()
    try:
        if in_cluster:
            config.load_incluster_config(loaded, try_refresh_token=False)
        else:
            config.load_kube_config(path, context or None, loaded, persist_config=False)
        tls = ssl.create_default_context(cafile=loaded.ssl_ca_cert)
        # Python 3.13 turns this on, and it rejects the CAs of many clusters that Go clients accept.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if loaded.cert_file:
            tls.load_cert_chain(loaded.cert_file, loaded.key_file)
        material = tuple(Path(file).read_bytes() for file in (loaded.ssl_ca_cert, loaded.cert_file) if file)
    except Exception as error:  # the loader lets through whatever a broken file provokes
        source = "the pod's service account" if in_cluster else f"kubeconfig {path}"
        cause = " ".join(str(error).split())
        raise StartupError(f"cannot use {source}: {cause}; mend it, or pass another --kubeconfig") from None
    if not loaded.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    server = (apiserver or loaded.host).rstrip("/")
    if not server.startswith(("https://", "http://")):
        raise StartupError(f"the API server's address {server!r} is not a URL: use https://HOST:PORT")
    url = urlsplit(server)
    proxy = loaded.proxy or getproxies().get(url.scheme)
    return Credentials(
        server=server,
        authorization=(loaded.api_key.get("BearerToken") or loaded.api_key.get("authorization", "")).strip(),
        tls=tls,
        tls_server_name=loaded.tls_server_name or None,
        proxy=None if proxy_bypass(url.hostname or "") else proxy,
        tls_material=material,
    )
