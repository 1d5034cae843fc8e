"""The flags and the exit codes that the operator commands share, and how each of them is run."""

import argparse
import contextlib
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, TypeVar

import msgspec
import uvloop
import yaml
from kubernetes import config

from netsteady.base.flags import Parser, positive_duration
from netsteady.base.logs import configure_logs
from netsteady.base.settings import ProcessSettings
from netsteady.kube.client import Kube
from netsteady.model.errors import RemoteError, StartupError, Unavailable, first_of
from netsteady.serve.process import connect

T = TypeVar("T")

CLEAN, FAILED, FOUND = 0, 1, 2
_BROKEN_PIPE = 141
_FOR_EVER = 1e9  # seconds; a longer time before now could not be spelt as a date


class Report(msgspec.Struct, frozen=True, rename="camel"):
    """The base of what `-o json` prints."""


def namespace_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text):
        raise argparse.ArgumentTypeError(f"{text[:100]!r} is not a namespace's name")
    return text


def checked(parse: Callable[[str], T]) -> Callable[[str], T]:
    """For a flag's `type`: argparse would drop the advice in a ValueError."""

    def parsed(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{text[:100]!r}: {error}") from None

    return parsed


@checked
def seconds(text: str) -> float:
    """A duration as Go spells it, which may begin with whole days: `1d12h`."""
    text = re.sub(r"^([0-9]{1,6})d", lambda days: f"{int(days[1]) * 24}h", text)
    return min(positive_duration(text), _FOR_EVER)


def new_parser(
    command: str, description: str, namespace_help: str, *formats: str, dest: str = "namespace"
) -> Parser:
    parser = Parser(prog=f"netsteady {command}", description=description)
    parser.add_argument(
        "-o", "--output", choices=("text", "json", *formats), default="text", help="default text"
    )
    parser.add_argument(
        "-n", "--namespace", dest=dest, metavar="NAMESPACE", type=namespace_name, help=namespace_help
    )
    return parser


def add_cluster_flags(parser: Parser) -> None:
    parser.add_argument("--kubeconfig", default="", help="else $KUBECONFIG, then ~/.kube/config")
    parser.add_argument("--context", default="", help="kubeconfig context; else the current one")
    parser.add_argument("--apiserver", default="", help="URL of the API server, overriding the kubeconfig's")


def cluster_settings(args: argparse.Namespace) -> ProcessSettings:
    return ProcessSettings(kubeconfig=args.kubeconfig, context=args.context, apiserver=args.apiserver)


def context_namespace(settings: ProcessSettings) -> str:
    """The namespace that kubectl would use without -n."""
    try:
        contexts, current = config.list_kube_config_contexts(settings.kubeconfig or None)
    except (config.ConfigException, yaml.YAMLError, OSError):
        return "default"  # as in a pod, which has no kubeconfig; a broken one is reported on connecting
    chosen = next((context for context in contexts if context["name"] == settings.context), current)
    return str(chosen["context"].get("namespace") or "default")


@contextlib.asynccontextmanager
async def cluster(command: str, settings: ProcessSettings) -> AsyncIterator[Kube]:
    async with connect(command, settings) as kube:
        # A watch would retry for ever; a person wants to hear at once of a wrong address or token.
        await kube.request("GET", "/api")
        yield kube


def run(command: Coroutine[Any, Any, int], log_level: str = "error") -> int:
    configure_logs(log_level)
    try:
        code = uvloop.run(command)
    except* (RemoteError, Unavailable) as errors:
        raise StartupError(str(first_of(errors))) from None
    except* BrokenPipeError:
        # Python flushes stdout as it exits, and would complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = _BROKEN_PIPE
    return code
