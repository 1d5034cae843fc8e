"""The flags that the operator commands share. It imports no client, so help and completion are quick."""

import argparse
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from netsteady.base.flags import Address, Parser, address, positive_duration
from netsteady.model.descriptor import SERVICES
from netsteady.model.durations import duration

T = TypeVar("T")

COMPONENTS = ("gateway", *SERVICES)
ON_CALL_SECRET = "netsteady-oncall"
ROLE_ARN = re.compile(r"arn:aws[a-z-]*:iam::([0-9]{12}|\*):role/[\w+=,.@/*-]{1,600}", re.ASCII)
# By the field of ProcessSettings that each fills.
CLUSTER_FLAGS = {
    "kubeconfig": "--kubeconfig",
    "context": "--context",
    "apiserver": "--apiserver",
    "as_user": "--as",
    "as_groups": "--as-group",
    "request_timeout": "--request-timeout",
}
GLOBAL_FLAGS = (*CLUSTER_FLAGS.values(), "-n", "--namespace", "-o", "--output")
_FOR_EVER = 1e9  # seconds; a longer time before now could not be spelt as a date


class Given(NamedTuple):
    component: str  # empty if it is to be found out
    address: Address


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
    parser = Parser(prog=f"netsteady {command}", description=" ".join(description.split()))
    parser.add_argument(
        "-o", "--output", choices=("text", "json", *formats), default="text", help="default text"
    )
    parser.add_argument(
        "-n", "--namespace", dest=dest, metavar="NAMESPACE", type=namespace_name, help=namespace_help
    )
    return parser


def add_cluster_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("--kubeconfig", default="", help="else $KUBECONFIG, then ~/.kube/config")
    add("--context", default="", help="kubeconfig context; else the current one")
    add("--apiserver", default="", help="URL of the API server, overriding the kubeconfig's")
    add("--as", dest="as_user", default="", metavar="USER", help="impersonate this user")
    add("--as-group", dest="as_groups", action="append", default=[], metavar="GROUP", help="and this group")
    add("--request-timeout", type=checked(duration), default=0, metavar="DURATION", help="for each request")


def with_reach_flags(parser: Parser) -> Parser:
    """For a command that asks the running processes."""
    add_cluster_flags(parser)
    parser.add_argument(
        "--address",
        action="append",
        type=_given,
        metavar="[NAME=]HOST:PORT",
        help="ask this process, and do not look for pods; may be repeated",
    )
    parser.add_argument("--system-namespace", type=namespace_name, help="where netsteady's pods are")
    parser.add_argument(
        "--tls-dir", help=f"ca.crt, tls.crt and tls.key; else from the Secret {ON_CALL_SECRET}"
    )
    parser.add_argument("--plaintext", action="store_true", help="no TLS, for a loopback --address")
    return parser


@checked
def _given(text: str) -> Given:
    component, _, where = text.rpartition("=")
    if component not in ("", *COMPONENTS):
        raise ValueError(f"NAME is one of {', '.join(COMPONENTS)}")
    parsed = address(where)
    return Given(component, Address(parsed.host or "127.0.0.1", parsed.port))


def role_arn(text: str) -> str:
    if not ROLE_ARN.fullmatch(text):
        raise argparse.ArgumentTypeError(f"{text[:100]!r} is not like arn:aws:iam::123456789012:role/NAME")
    return text
