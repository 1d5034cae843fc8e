"""Each operator command's flags, apart from its code: help and completion import none of that."""

import argparse
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from netsteady.base.flags import Parser, integer
from netsteady.model.descriptor import SERVICES
from netsteady.model.keys import Key
from netsteady_cli.flags import (
    add_cluster_flags,
    checked,
    namespace_name,
    new_parser,
    role_arn,
    seconds,
    with_reach_flags,
)

if TYPE_CHECKING:
    from yarl import URL

LONGEST_REASON = 200
_NOUNS = {"binding": "bindings", "tgb": "bindings", "route": "routes", "pool": "pools", "cc": "pools"}


def get() -> Parser:
    description = """List bindings and routes, each with its healthy and wanted targets, holds and problems,
    and whether its next rollout is safe. Rights in their namespace are enough; pools take the on-call Role.
    Exits 0 if all is well, 2 if it shows a problem, and 1 if it could not read all that it needs."""
    parser = new_parser("get", description, "else the context's", "wide", "yaml")
    add, nouns = parser.add_argument, ("bindings", "routes", "pools", "all")
    add("what", nargs="?", default="all", choices=nouns, type=lambda word: _NOUNS.get(word, word))
    add("names", nargs="*", metavar="NAME", default=[], help="only these")
    add("-A", "--all-namespaces", action="store_true", help="in every namespace")
    add("-w", "--watch", action="store_true", help="then print each row that changes, until interrupted")
    return with_reach_flags(parser)


def support_bundle() -> Parser:
    description = """Write one archive for a bug report: versions, settings, status, problems, recent writes
    and logs. It holds no Secret, token or auth document."""
    parser = new_parser("support-bundle", description, "short for --system-namespace")
    parser.add_argument("-f", "--file", help="else netsteady-support-TIME.tar.gz; it must not exist")
    parser.add_argument("--since", type=seconds, default="1h", metavar="DURATION", help="of the logs (1h)")
    return with_reach_flags(parser)


def status() -> Parser:
    description = """Show what is wrong and what is held, each component's leader, feed and queue, and how
    full the pools are. Exits 0 if all is well, 2 if it shows a problem, and 1 if no replica answered."""
    parser = new_parser("status", description, "short for --system-namespace", "wide")
    parser.add_argument(
        "-w", "--watch", action="store_true", help="then print each change, until interrupted"
    )
    return with_reach_flags(parser)


def writes() -> Parser:
    description = """List the writes that were attempted, oldest first, with their reasons: the last 1,000 of
    each replica or, with --since or an object, those in the pods' logs, which outlast a crash."""
    parser = new_parser("writes", description, "the object's; with none, short for --system-namespace")
    parser.add_argument(
        "words", nargs="*", metavar="SERVICE|KIND/NAME", help="only these services, or this object"
    )
    parser.add_argument("--since", type=seconds, metavar="DURATION", help="such as 1h or 90s")
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing, until interrupted")
    return with_reach_flags(parser)


def explain() -> Parser:
    description = """Say why a pod or workload is not Ready, why a route gives 404, why a node has its CIDR or
    none, or why the coordinator is NotReady, and what would mend it. For planning here, the service's own
    flags may follow the object's name, and its variables are read."""
    parser = new_parser("explain", description, "the object's namespace; else the context's")
    parser.add_argument(
        "target", metavar="KIND/NAME", help="such as pod/web-0, deploy/web, svc/web or node/a"
    )
    parser.add_argument(
        "--from",
        dest="source",
        choices=("auto", "deployed", "local"),
        default="auto",
        help="ask the deployed service, or plan here; auto plans here if the service cannot be reached",
    )
    parser.add_argument(
        "--service", choices=("readiness", "lattice"), help="for pods: ask this one, gate or no gate"
    )
    parser.add_argument(
        "--since", type=seconds, default="1h", help="how far back a workload's timeline goes (1h)"
    )
    return with_reach_flags(parser)


def doctor() -> Parser:
    description = """Find what would break a switch to netsteady, a rollback or a rollout, and print each fix.
    Exits 0 if it finds nothing, 2 if it does, and 1 on an error. It goes by the flags of a service's pods;
    with one SERVICE, that service's own flags may follow, as --name=value."""
    parser = new_parser("doctor", description, "examine only this namespace's workloads and objects")
    parser.add_argument("services", nargs="*", metavar="SERVICE", help="else those that the cluster uses")
    parser.add_argument("--fail-on", choices=("any", "error"), default="any", help="what gives exit code 2")
    role: dict[str, Any] = {"type": role_arn, "metavar": "ARN"}
    parser.add_argument(
        "--role", **role, help="check this IAM role; else that of the service's ServiceAccount"
    )
    parser.add_argument("--upstream-role", **role, help="likewise, the role of aws-load-balancer-controller")
    add_cluster_flags(parser)
    return parser


def plan(service: str = "") -> Parser:
    description = """Print what a service would write, and why, without writing anything. It takes the
    service's own flags and variables. Exits 0 if there is nothing to write, 2 if there is, and 1 on an error.
    With --fail-on=harm: 0 if the edit is safe, 2 if it takes something out of service, and 1 if it cannot
    tell."""
    # A service's own flags share this parser, and one of them may be stored as `namespace`.
    parser = new_parser(
        f"plan {service}".strip(),
        description,
        "for manifests that name none; else the context's",
        "markdown",
        dest="default_namespace",
    )
    if not service:
        parser.add_argument("service", choices=SERVICES)
    files: dict[str, Any] = {"action": "append", "default": [], "metavar": "FILE|DIR|-"}
    parser.add_argument(
        "-f", "--filename", **files, help="plan as if these had been applied; may be repeated"
    )
    parser.add_argument(
        "--base", **files, help="the manifests before the edit: what -f lacks of them is removed"
    )
    parser.add_argument("-R", "--recursive", action="store_true", help="read the folders inside DIR too")
    parser.add_argument(
        "--delete", action="append", default=[], metavar="KIND/NAME", help="plan as if this had been deleted"
    )
    parser.add_argument(
        "--fail-on", choices=("any", "traffic", "harm"), default="any", help="what gives exit code 2"
    )
    return parser


def rehearse() -> Parser:
    description = """Replace a pod while sending requests to a URL, and say which step lost any. Real users'
    requests fail wherever these do. Exits 0 if none failed, 2 if some did, and 1 if it could not finish."""
    parser = new_parser("rehearse", description, "the workload's namespace; else the context's")
    add = parser.add_argument
    add("target", nargs="+", metavar="KIND/NAME", help="deploy/NAME or sts/NAME")
    add("--url", required=True, type=_url, help="reaches the workload through its load balancer")
    add("-H", "--header", action="append", default=[], type=_header, help="'NAME: VALUE'; may be repeated")
    add("--expect-status", type=checked(integer(200, 499)), metavar="CODE", help="else any 2xx")
    add("-k", "--insecure", action="store_true", help="do not verify the URL's certificate")
    add("--all", action="store_true", help="replace every pod in turn, until one loses requests")
    add("-y", "--yes", action="store_true", help="do not ask")
    add("--rate", type=checked(integer(1, 200)), default=10, help="requests a second (10)")
    for flag, default, text in (
        ("--max-time", "5s", "a request that takes longer has failed"),
        ("--settle", "30s", "go on this long after the last step and the last failure"),
        ("--timeout", "10m", "give up on a pod's replacement after this long"),
    ):
        add(flag, type=seconds, default=default, metavar="DURATION", help=f"{text} ({default})")
    add("--system-namespace", type=namespace_name, help="where netsteady's pods are")
    add_cluster_flags(parser)
    return parser


def _control(command: str, description: str) -> Parser:
    parser = new_parser(command, description, "the service's control namespace; else that of its pods")
    return with_reach_flags(parser)


def freeze() -> Parser:
    parser = _control("freeze", "Stop these services' writes, on every replica and across restarts.")
    parser.add_argument("services", nargs="+", choices=SERVICES)
    parser.add_argument("--reason", default="", help=f"shown by `status`; up to {LONGEST_REASON} characters")
    parser.add_argument("--all", action="store_true", help="stop even the deregistration of pods that go")
    return parser


def unfreeze() -> Parser:
    parser = _control("unfreeze", "Let frozen services write again.")
    parser.add_argument("services", nargs="+", choices=SERVICES)
    return parser


def approve() -> Parser:
    parser = _control("approve", "Release what a service holds now. `status` lists it.")
    parser.add_argument("service", choices=SERVICES)
    key = checked(lambda text: str(Key.parse(text)))
    parser.add_argument("object", nargs="?", type=key, help="only this one, as `status` names it")
    return parser


def completion() -> Parser:
    description = "Print a completion script, as in `source <(netsteady completion bash)`."
    parser = Parser(prog="netsteady completion", description=description)
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))
    return parser


def _url(text: str) -> "URL":
    from yarl import URL

    try:
        if (url := URL(text)).scheme in ("http", "https") and url.host and url.port:
            return url
    except ValueError:
        pass
    raise argparse.ArgumentTypeError("use http://HOST/PATH or https://HOST/PATH")


def _header(text: str) -> tuple[str, str]:
    found = re.fullmatch(r"([\w!#$%&'*+.^`|~-]+): *([ -~]*)", text, re.ASCII)
    if not found:
        raise argparse.ArgumentTypeError("use 'NAME: VALUE', in printable ASCII")
    name, value = found[1], found[2].strip()
    if name.lower() == "host" and not re.fullmatch(r"[\w.-]+(:[0-9]{1,5})?", value):
        raise argparse.ArgumentTypeError("use 'Host: NAME' or 'Host: NAME:PORT'")
    return name, value


_OPERATOR = (get, status, explain, writes, plan, doctor, rehearse, support_bundle, freeze, unfreeze, approve)
PARSERS: dict[str, Callable[[], Parser]] = {
    parser.__name__.replace("_", "-"): parser for parser in (*_OPERATOR, completion)
}
