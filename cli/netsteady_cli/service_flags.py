"""A service's settings, for commands that take its flags without being it."""

import argparse
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from netsteady.base.flags import Parser, add_flags, declared, read_flags
from netsteady.base.settings import ServiceSettings
from netsteady_cli.flags import CLUSTER_FLAGS
from netsteady_cli.objects import Pod

if TYPE_CHECKING:  # `status` comes by here, and has no use for the controllers' runtime
    from netsteady.controller.service import Service


def unchecked_settings(
    service: type["Service"], args: argparse.Namespace, environ: Mapping[str, str] = os.environ
) -> ServiceSettings:
    """Without the flags that the service would insist on, such as the cluster's name."""
    lenient = type("Settings", (service.settings_type,), {"__post_init__": lambda self: None})
    found: ServiceSettings = read_flags(args, lenient, environ)
    return found


def settings_of(
    service: type["Service"], pod: Pod | None, flags: Sequence[str], environ: Mapping[str, str] = os.environ
) -> ServiceSettings:
    """Unchecked, from the flags and variables of its pod, with these flags over them.

    Anybody can label a pod as ours, so no pod chooses where this machine's credentials are sent.
    """
    parser, parsed, environ = Parser(prog=f"netsteady {service.name}"), argparse.Namespace(), dict(environ)
    add_flags(parser, service.settings_type)
    container = pod.spec.containers[0] if pod and pod.spec.containers else None
    parser.parse_known_args(container.args if container else (), parsed)
    variables = {variable.name: variable.value for variable in container.env} if container else {}
    for name, flag in declared(service.settings_type).items():
        if name in CLUSTER_FLAGS or "endpoint" in name:
            setattr(parsed, name, None)
        else:
            environ |= {variable: variables[variable] for variable in flag.env if variables.get(variable)}
    return unchecked_settings(service, parser.parse_args(flags, parsed), environ)
