"""Picks a command, and imports it only then: a service's process holds no other's code."""

import importlib
import importlib.metadata
import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from netsteady.model.descriptor import SERVICES
from netsteady.model.errors import StartupError, first_of
from netsteady.model.text import printable
from netsteady_cli import components


class Command(NamedTuple):
    entry: str  # "module:function"; the function takes the remaining arguments and gives the exit code
    summary: str


COMMANDS = {
    "demo": Command("netsteady_cli.components:demo", "play four stories against a local control plane"),
    "plan": Command("netsteady_cli.plan.command:main", "show what a service would write, and why"),
    "explain": Command(
        "netsteady_cli.explain.command:main", "say why an object is as it is, and what mends it"
    ),
    "rehearse": Command(
        "netsteady_cli.rehearse.command:main", "replace a pod under load, and count failures"
    ),
    "doctor": Command("netsteady_cli.doctor.command:main", "find what breaks a switch, rollback or rollout"),
    "status": Command("netsteady_cli.deployed.status:main", "show what is wrong, what is held and who leads"),
    "writes": Command("netsteady_cli.deployed.writes:main", "list or follow the deployed services' writes"),
    "freeze": Command("netsteady_cli.deployed.control:freeze", "stop a service's writes"),
    "unfreeze": Command("netsteady_cli.deployed.control:unfreeze", "let a frozen service write again"),
    "approve": Command("netsteady_cli.deployed.control:approve", "release the removals that the brake holds"),
    "iam-policy": Command("netsteady_cli.iam:main", "print the least IAM policy for a service"),
    "certs": Command("netsteady_cli.certs:main", "print the Secrets for mutual TLS, or rotate them"),
    "issuer": Command("netsteady_cli.issuer:main", "make missing certificates in the cluster, for the chart"),
    "gateway": Command("netsteady_cli.components:gateway", "run the watch gateway"),
}
_INTERRUPTED = 130
# The API server stores JSON up to 10,000 levels deep. Even skipping it recurses, so at Python's default
# one such object would fail every list of its kind.
_RECURSION_LIMIT = 11_000


def main(argv: Sequence[str] | None = None) -> int:
    # gRPC's core would write its own plain-text lines among our JSON ones. It reads this as it loads.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    sys.setrecursionlimit(_RECURSION_LIMIT)
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except* StartupError as errors:
        print(f"netsteady: {printable(str(first_of(errors)))}", file=sys.stderr)
        code = 1
    except* KeyboardInterrupt:
        code = _INTERRUPTED
    return code


def _run(argv: list[str]) -> int:
    name, *rest = argv or ["--help"]
    if name in ("-h", "--help", "help"):
        print("usage: netsteady COMMAND [FLAGS]\n")
        print(*(f"  {name:<13}{command.summary}" for name, command in COMMANDS.items()), sep="\n")
        print(*(f"  {service:<13}{components.descriptor(service).summary}" for service in SERVICES), sep="\n")
        print("\n`netsteady COMMAND --help` lists a command's flags.")
        return 0
    if name in ("--version", "version"):
        print(importlib.metadata.version("netsteady"))
        return 0
    if name in SERVICES:
        return components.service(name, rest)
    if name not in COMMANDS:
        raise StartupError(f"there is no command {name!r}; see `netsteady --help`")
    module, _, function = COMMANDS[name].entry.partition(":")
    return int(getattr(importlib.import_module(module), function)(rest))
