"""A client of the API server, as a process's settings describe it."""

import dataclasses
import functools
import importlib.metadata

from netsteady.base.settings import ProcessSettings
from netsteady.kube.client import Kube
from netsteady.kube.credentials import Credentials, load_credentials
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
