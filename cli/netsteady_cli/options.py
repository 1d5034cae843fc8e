"""The exit codes that the operator commands share, and how each of them is run."""

import argparse
import contextlib
import os
import sys
from collections.abc import AsyncIterator, Coroutine
from typing import Any

import msgspec
import uvloop
import yaml
from kubernetes import config

from netsteady.base.logs import configure_logs
from netsteady.base.settings import ProcessSettings
from netsteady.kube.client import Kube
from netsteady.kube.connect import connect
from netsteady.model.errors import RemoteError, StartupError, Unavailable, attributed, first_of
from netsteady_cli.flags import CLUSTER_FLAGS

CLEAN, FAILED, FOUND = 0, 1, 2
_BROKEN_PIPE = 141

ClusterFlags = argparse.Namespace | ProcessSettings  # either has the fields of CLUSTER_FLAGS


class Report(msgspec.Struct, frozen=True, rename="camel"):
    """The base of what `-o json` prints."""


def cluster_settings(flags: ClusterFlags) -> ProcessSettings:
    return ProcessSettings(**{name: getattr(flags, name) for name in CLUSTER_FLAGS})


def context_namespace(flags: ClusterFlags) -> str:
    """The namespace that kubectl would use without -n."""
    try:
        contexts, current = config.list_kube_config_contexts(flags.kubeconfig or None)
    except (config.ConfigException, yaml.YAMLError, OSError):
        return "default"  # as in a pod, which has no kubeconfig; a broken one is reported on connecting
    chosen = next((context for context in contexts if context["name"] == flags.context), current)
    return str(chosen["context"].get("namespace") or "default")


@contextlib.asynccontextmanager
async def cluster(command: str, flags: ClusterFlags) -> AsyncIterator[Kube]:
    async with connect(command, cluster_settings(flags)) as kube:
        # A watch would retry for ever; a person wants to hear at once of a wrong address or token.
        await kube.request("GET", "/api")
        yield kube


def run(command: Coroutine[Any, Any, int], log_level: str = "error") -> int:
    configure_logs(log_level)
    try:
        code = uvloop.run(command)
    except* (RemoteError, Unavailable) as errors:
        raise StartupError(attributed(first_of(errors))) from None
    except* BrokenPipeError:
        # Python flushes stdout as it exits, and would complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = _BROKEN_PIPE
    return code
