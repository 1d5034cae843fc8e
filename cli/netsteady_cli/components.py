"""The commands that run the gateway or a service, and the demo that runs them all."""

import importlib
import importlib.util
import os
from typing import TYPE_CHECKING

from netsteady.base.flags import parse_settings
from netsteady.model.descriptor import Descriptor
from netsteady.model.errors import StartupError

if TYPE_CHECKING:
    from netsteady.controller.service import Service


def descriptor(name: str) -> Descriptor:
    found: Descriptor = importlib.import_module(f"netsteady_{name}.descriptor").DESCRIPTOR
    return found


def service_type(name: str) -> type["Service"]:
    found: type[Service] = importlib.import_module(f"netsteady_{name}.controller").SERVICE
    return found


def gateway(argv: list[str]) -> int:
    from netsteady_gateway.main import run_gateway
    from netsteady_gateway.settings import Settings

    run_gateway(parse_settings(Settings, argv, os.environ, "netsteady gateway"))
    return 0


def service(name: str, argv: list[str]) -> int:
    from netsteady.serve.host import run_service

    chosen = service_type(name)
    run_service(chosen, parse_settings(chosen.settings_type, argv, os.environ, f"netsteady {name}"))
    return 0


def demo(argv: list[str]) -> int:
    if not all(map(importlib.util.find_spec, ("netsteady_sandbox", "rattler"))):
        raise StartupError(
            'the demo needs the sandbox: install with the extra, as in pip install ".[sandbox]"'
        )
    from netsteady_sandbox.demo.main import main

    return main(argv)
