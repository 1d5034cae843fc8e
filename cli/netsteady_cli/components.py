"""The commands that run one of the five processes, and the demo that runs them all."""

import functools
import importlib
import importlib.util
import os
from typing import TYPE_CHECKING

from netsteady.base.flags import parse_settings
from netsteady.model.errors import StartupError

if TYPE_CHECKING:
    from netsteady.controller.service import Service

SERVICES = ("readiness", "lattice", "coordinator", "ipam")


def service_type(name: str) -> type["Service"]:
    found: type[Service] = importlib.import_module(f"netsteady_{name}.controller").SERVICE
    return found


def gateway(argv: list[str]) -> int:
    from netsteady_gateway.main import run_gateway
    from netsteady_gateway.settings import Settings

    run_gateway(parse_settings(Settings, argv, os.environ, "netsteady gateway"))
    return 0


def _service(name: str, argv: list[str]) -> int:
    from netsteady.serve.host import run_service

    service = service_type(name)
    run_service(service, parse_settings(service.settings_type, argv, os.environ, f"netsteady {name}"))
    return 0


readiness, lattice, coordinator, ipam = (functools.partial(_service, name) for name in SERVICES)


def demo(argv: list[str]) -> int:
    if not all(map(importlib.util.find_spec, ("netsteady_sandbox", "rattler"))):
        raise StartupError(
            'the demo needs the sandbox: install with the extra, as in pip install ".[sandbox]"'
        )
    from netsteady_sandbox.demo.main import main

    return main(argv)
