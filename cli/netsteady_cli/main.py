"""Picks a command, and imports it only then: a service's process holds no other's code."""

import contextlib
import gc
import importlib
import inspect
import os
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netsteady.base.flags import did_you_mean
from netsteady.model.descriptor import SERVICES
from netsteady.model.errors import StartupError, first_of
from netsteady.model.text import printable
from netsteady_cli import components, usage
from netsteady_cli.flags import GLOBAL_FLAGS


class Command(NamedTuple):
    entry: str  # "module:function" in this package; it takes the remaining arguments and gives the exit code
    summary: str


COMMANDS = {
    "demo": Command("components:demo", "play four stories against a local control plane"),
    "get": Command("get.command:main", "list bindings and routes, and whether each is serving"),
    "plan": Command("plan.command:main", "show what a service would write, and why"),
    "explain": Command("explain.command:main", "say why an object is as it is, and what mends it"),
    "rehearse": Command("rehearse.command:main", "replace a pod under load, and count failures"),
    "doctor": Command("doctor.command:main", "find what breaks a switch, rollback or rollout"),
    "status": Command("deployed.status:main", "show what is wrong, what is held and who leads"),
    "writes": Command("deployed.writes:main", "list or follow the deployed services' writes"),
    "freeze": Command("deployed.control:freeze", "stop a service's writes"),
    "unfreeze": Command("deployed.control:unfreeze", "let a frozen service write again"),
    "approve": Command("deployed.control:approve", "release the removals that the brake holds"),
    "support-bundle": Command("deployed.bundle:main", "write one archive for a bug report"),
    "completion": Command("", "print the script that completes commands in bash, zsh or fish"),
    "iam-policy": Command("iam:main", "print the least IAM policy for a service"),
    "certs": Command("certs:main", "print the Secrets for mutual TLS, or rotate them"),
    "issuer": Command("issuer:main", "make missing certificates in the cluster, for the chart"),
    "gateway": Command("components:gateway", "run the watch gateway"),
}
_INTERRUPTED = 130
# The API server stores JSON up to 10,000 levels deep. Even skipping it recurses, so at Python's default
# one such object would fail every list of its kind.
_RECURSION_LIMIT = 11_000


def main(argv: Sequence[str] | None = None) -> int:
    # gRPC's core would write its own plain-text lines among our JSON ones. It reads this as it loads.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    sys.setrecursionlimit(_RECURSION_LIMIT)
    gc.set_threshold(20_000, 20, 20)  # reading a cluster makes many objects, but almost no cycles
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except* StartupError as errors:
        print(f"netsteady: {printable(str(first_of(errors)))}", file=sys.stderr)
        code = 1
    except* KeyboardInterrupt:
        code = _INTERRUPTED
    return code


def _run(argv: list[str]) -> int:
    if "_ARGCOMPLETE" in os.environ or argv[:1] in (["completion"], ["__complete"]):
        from netsteady_cli import completion

        return completion.main(argv, [*COMMANDS, *SERVICES, "help", "version"])
    name, *rest = _command_first(argv)
    if name == "help" and rest:
        name, rest = rest[0], [*rest[1:], "--help"]
    if name in ("-h", "--help", "help"):
        return _help()
    if name in ("--version", "version"):
        print(importlib.import_module("importlib.metadata").version("netsteady"))
        return 0
    if name not in (*COMMANDS, *SERVICES):
        hint = did_you_mean(name, [*COMMANDS, *SERVICES]) or "see `netsteady --help`"
        raise StartupError(f"there is no command {name[:100]!r}; {hint}")
    if name in usage.PARSERS and rest in (["-h"], ["--help"]):
        usage.PARSERS[name]().print_help()
        return 0
    _import_structlog_without_rich()
    if name in SERVICES:
        return components.service(name, rest)
    with _without_collections():
        entry = pkgutil.resolve_name(f"{__package__}.{COMMANDS[name].entry}")
    if inspect.iscoroutinefunction(entry):
        from netsteady_cli import options

        return options.run(entry(rest))
    return int(entry(rest))


def _command_first(argv: list[str]) -> list[str]:
    """As with kubectl, the flags that all commands share may come before the command."""
    words, moved = list(argv), []
    while words and words[0].partition("=")[0] in GLOBAL_FLAGS:
        flag = words.pop(0)
        moved += [flag] if "=" in flag or not words else [flag, words.pop(0)]
    if not words or words[0] in ("help", "version"):
        return words or ["--help"]
    return [words[0], *moved, *words[1:]]


def _help() -> int:
    with _without_collections():
        summaries = {name: command.summary for name, command in COMMANDS.items()}
        summaries |= {service: components.descriptor(service).summary for service in SERVICES}
    print("usage: netsteady COMMAND [FLAGS]\n")
    print(*(f"  {name:<16}{summary}" for name, summary in summaries.items()), sep="\n")
    print("\n`netsteady help COMMAND` lists a command's flags.")
    return 0


def _import_structlog_without_rich() -> None:
    """It would import most of rich, and pygments, for a console format that we never use."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
        importlib.import_module("structlog")
        del sys.modules["rich"]


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """What imports make lives for ever, and looking for garbage in it is a fifth of a command's time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def kubectl_complete() -> int:
    """What kubectl runs to complete the words after `kubectl netsteady`."""
    return main(["__complete", *sys.argv[1:]])
