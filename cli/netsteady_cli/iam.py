"""`netsteady iam-policy`: the least policy for a service with given flags."""

import importlib
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import botocore.loaders

from netsteady.base.flags import Parser, add_flags
from netsteady.model.descriptor import SERVICES
from netsteady.model.iam import Statement, policy
from netsteady_cli import terminal
from netsteady_cli.components import descriptor, service_type
from netsteady_cli.flags import role_arn
from netsteady_cli.service_flags import unchecked_settings

_DESCRIPTION = """Print the least IAM policy for a service, as JSON. It takes the service's own flags and
variables, and calls nothing. With --dry-run it is the policy of a shadow, which is enough for `plan` too."""


def statements(
    service: str, settings: Any, roles: Sequence[str] = (), options: Collection[str] = ()
) -> list[Statement]:
    """`roles` are those that it may assume, and `options` the flags that ask for further statements."""
    table = importlib.import_module(f"netsteady_{service}.iam")
    unneeded, found = table.unneeded(settings), []
    for statement in table.STATEMENTS:
        if statement.option == "--assume-role":
            found += [replace(statement, resources=tuple(roles))] if roles else []
        elif statement.option in ("", *options) and not (statement.writes and settings.dry_run):
            found.append(replace(statement, actions=tuple(a for a in statement.actions if a not in unneeded)))
    return found


def partition_of(region: str) -> str:
    found = (p["id"] for p in _partitions() if region in p["regions"] or re.match(p["regionRegex"], region))
    return str(next(found, "aws"))


def home_region(partition: str) -> str:
    """Where IAM answers: it has one endpoint in each partition."""
    found = (p["outputs"]["implicitGlobalRegion"] for p in _partitions() if p["id"] == partition)
    return str(next(found, "us-east-1"))


def _partitions() -> Any:
    return botocore.loaders.Loader().load_data("partitions")["partitions"]


def main(argv: list[str]) -> int:
    parser = Parser(prog="netsteady iam-policy", description=_DESCRIPTION)
    commands = parser.add_subparsers(dest="service", required=True, parser_class=Parser)
    for name in SERVICES:
        if descriptor(name).uses_aws:
            own = commands.add_parser(name, description=_DESCRIPTION, help=descriptor(name).summary)
            _add_flags(own, name)
        elif name in argv[:1]:
            parser.error(f"{name} makes no AWS call, so it needs no role")
    args = parser.parse_args(argv)
    if args.deny_upstream:
        terminal.show_json(policy([importlib.import_module(f"netsteady_{args.service}.iam").DENY_UPSTREAM]))
        return 0
    settings: Any = unchecked_settings(service_type(args.service), args)
    chosen = statements(args.service, settings, args.assume_role, args.options)
    account = getattr(settings, "account", "")
    terminal.show_json(policy(chosen, settings.region, account, partition_of(settings.region)))
    return 0


def _add_flags(parser: Parser, service: str) -> None:
    table = importlib.import_module(f"netsteady_{service}.iam")
    parser.set_defaults(deny_upstream=False, assume_role=[], options=[])
    if deny := getattr(table, "DENY_UPSTREAM", None):
        parser.add_argument(
            "--deny-upstream", action="store_true", help=f"print another policy. {deny.purpose}"
        )
    for option in dict.fromkeys(filter(None, (statement.option for statement in table.STATEMENTS))):
        sids = (statement.sid for statement in table.STATEMENTS if statement.option == option)
        adds = f"add {' and '.join(sids)}"
        if option == "--assume-role":
            parser.add_argument(
                option, action="append", type=role_arn, metavar="ARN", help=f"{adds}; may be repeated"
            )
        else:
            parser.add_argument(option, dest="options", action="append_const", const=option, help=adds)
    add_flags(parser, service_type(service).settings_type)
