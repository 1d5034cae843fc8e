"""A client of the API server, as a process's settings describe it."""

import dataclasses
import functools
import importlib.metadata
import os
from pathlib import Path
from urllib.parse import urlsplit

from netsteady.base.settings import ProcessSettings
from netsteady.kube.client import Kube
from netsteady.kube.credentials import Credentials, read_service_account
from netsteady.kube.proxy import proxy_for
from netsteady.model.errors import StartupError


@functools.cache
def version() -> str:
    return importlib.metadata.version("netsteady")


def connect(component: str, settings: ProcessSettings) -> Kube:
    if settings.as_groups and not settings.as_user:
        raise StartupError("--as-group needs --as")
    if not "".join((settings.as_user, *settings.as_groups)).isprintable():
        raise StartupError("--as and --as-group take no control characters")

    def load() -> Credentials:
        found = load_credentials(settings.kubeconfig, settings.context, settings.apiserver)
        groups = (("Impersonate-Group", group) for group in settings.as_groups)
        somebody = ("Impersonate-User", settings.as_user), *groups
        return dataclasses.replace(found, impersonation=somebody) if settings.as_user else found

    return Kube(load, f"netsteady-{component}/{version()}", settings.request_timeout)


def load_credentials(kubeconfig: str, context: str, apiserver: str) -> Credentials:
    """Blocks: it reads files and may run a credential plugin."""
    path = kubeconfig or os.environ.get("KUBECONFIG", "")
    in_cluster = not path and "KUBERNETES_SERVICE_HOST" in os.environ
    path = path or str(Path("~/.kube/config").expanduser())
    if not in_cluster and not any(map(os.path.exists, path.split(os.pathsep))):
        raise StartupError(f"there is no kubeconfig at {path}: name one with --kubeconfig or $KUBECONFIG")
    try:
        if in_cluster:
            found = read_service_account()
        else:
            from netsteady.kube.kubeconfig import read_kubeconfig  # only now: it takes a fifth of our memory

            found = read_kubeconfig(path, context)
    except Exception as error:  # the loader lets through whatever a broken file provokes
        source = "the pod's service account" if in_cluster else f"kubeconfig {path}"
        cause = " ".join(str(error).split())
        raise StartupError(f"cannot use {source}: {cause}; fix it, or pass another --kubeconfig") from None
    if not _is_url(server := (apiserver or found.server).rstrip("/")):
        raise StartupError(f"the API server's address {server!r} is not a URL: use https://HOST:PORT")
    if (proxy := found.proxy or proxy_for(server)) and not _is_url(proxy):
        # Not quoted, since it may hold a password.
        raise StartupError(f"the proxy for {server} is not an HTTP proxy: use http://HOST:PORT")
    return dataclasses.replace(found, server=server, proxy=proxy or None)


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
