"""Shell completion, by argcomplete, for `netsteady` and for `kubectl netsteady`."""

import io
import os
import shlex
import sys
from collections.abc import Sequence

import argcomplete

from netsteady.base.flags import Parser, add_flags
from netsteady.model.descriptor import SERVICES
from netsteady_cli import usage
from netsteady_cli.components import service_type
from netsteady_cli.flags import add_cluster_flags, new_parser

_NO_FILES = ":4"  # the directive that ends an answer to kubectl


def main(argv: list[str], commands: Sequence[str]) -> int:
    if "_ARGCOMPLETE" in os.environ:
        argcomplete.autocomplete(_parser(os.environ.get("COMP_LINE", ""), commands))
    elif argv[0] == "__complete":
        typed = " ".join(["netsteady", *(word and shlex.quote(word) for word in argv[1:] or [""])])
        found = _completions(typed, commands)
        print(*found, *[_NO_FILES] * bool(found), sep="\n")
    else:
        shell = usage.completion().parse_args(argv[1:]).shell
        sys.stdout.write(argcomplete.shellcode(["netsteady"], shell=shell))
    return 0


def _completions(typed: str, commands: Sequence[str]) -> list[str]:
    os.environ |= {"_ARGCOMPLETE": "1", "COMP_LINE": typed, "COMP_POINT": str(len(typed))}
    answer = io.StringIO()
    argcomplete.CompletionFinder()(
        _parser(typed, commands),
        exit_method=lambda _: None,
        output_stream=answer,
        append_space=False,
        default_completer=argcomplete.SuppressCompleter(),
    )
    return answer.getvalue().split()


def _parser(typed: str, commands: Sequence[str]) -> Parser:
    """Only a service that has been typed in full is imported, for its flags."""
    root = new_parser("", "", "the namespace")
    add_cluster_flags(root)
    finished = typed.rpartition(" ")[0].split()
    service = next((word for word in finished if word in SERVICES), "")
    choices = root.add_subparsers(parser_class=Parser)
    for name in commands:
        parents = [usage.PARSERS[name]()] if name in finished and name in usage.PARSERS else []
        parser = choices.add_parser(name, parents=parents, add_help=not parents)
        if name == "help":
            parser.add_argument("command", choices=commands)
        if name == "iam-policy":
            parser.add_argument("service", choices=SERVICES)
        if service and name in finished and name in (service, "plan"):
            add_flags(parser, service_type(service).settings_type)
    return root
