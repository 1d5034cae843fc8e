"""Reads a kubeconfig with the `kubernetes` package, which a pod's own credentials never need to import."""

import logging
from typing import Any
from urllib.parse import quote

from kubernetes import client
from kubernetes.config import ConfigException, kube_config

from netsteady.kube.credentials import Credentials, read_tls


def read_kubeconfig(path: str, context: str) -> Credentials:
    """Blocks: it may run a credential plugin. A broken file can raise anything."""
    merged = kube_config.KubeConfigMerger(path).config
    if merged is None:
        raise ConfigException("it is empty")
    loader = kube_config.KubeConfigLoader(merged, context or None, config_base_path=None)
    loaded = client.Configuration(proxy="")  # or it would pick one from the environment, by its own rules
    failures: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if ours := record.module == "kube_config" and record.levelno >= logging.ERROR:
            failures.append(record.getMessage())
        return not ours

    # The loader only logs a plugin's failure, and would have us go on as somebody else, or as nobody.
    logging.root.addFilter(keep)
    logging.root.addHandler(quiet := logging.NullHandler())  # with none, it would set up logging itself
    try:
        loader.load_and_set(loaded)
    finally:
        logging.root.removeFilter(keep)
        logging.root.removeHandler(quiet)
    if failures:
        raise ConfigException(f"its credential plugin failed: {failures[0]}")
    user = _user(merged, loader.current_context["context"].get("user"))
    token = loaded.api_key.get("BearerToken")
    if "auth-provider" in user and not token:
        raise ConfigException("its auth-provider gave no token")
    return Credentials(
        loaded.host,
        (token or "").strip(),
        *read_tls(loaded.ssl_ca_cert, loaded.cert_file, loaded.key_file, verify=loaded.verify_ssl),
        tls_server_name=loaded.tls_server_name or None,
        proxy=loaded.proxy,
        impersonation=_impersonation(user),
    )


def _user(merged: Any, name: str | None) -> dict[str, Any]:
    found = name and merged.safe_get("users") and merged["users"].get_with_name(name, safe=True)
    return dict(found.safe_get("user") or {}) if found else {}


def _impersonation(user: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    """The package ignores these, so a command would have more rights than the kubeconfig gives it."""
    extras = (user.get("as-user-extra") or {}).items()
    headers = (
        ("Impersonate-User", user.get("as")),
        ("Impersonate-Uid", user.get("as-uid")),
        *(("Impersonate-Group", group) for group in user.get("as-groups") or ()),
        *((f"Impersonate-Extra-{quote(key, safe='')}", value) for key, values in extras for value in values),
    )
    return tuple((name, str(value)) for name, value in headers if value)
