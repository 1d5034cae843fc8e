"""Keeps the Python names of earlier releases importable at their old paths.

Each package imports this one for its effect, which is an import hook. Nothing imports a name from it.
"""

import functools
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from netsteady_compat.table import MOVED

_OLD_MODULES = {old.partition(":")[0] for old in MOVED}
_OLD_PACKAGES = {old.rsplit(".", up)[0] for old in _OLD_MODULES for up in range(1, old.count("."))}


def _look_up(module: str, name: str) -> Any:
    if isinstance(renamed := MOVED.get(f"{module}:{name}"), str):
        home, _, new_name = renamed.partition(":")
        return getattr(importlib.import_module(home), new_name)
    # `from package import submodule` asks here first, and must go on to import it.
    is_submodule = PathFinder.find_spec(name, vars(sys.modules[module]).get("__path__", []))
    homes = () if is_submodule or name.startswith("__") else MOVED.get(module, ())
    for home in (homes,) if isinstance(homes, str) else homes:
        if name in (names := vars(importlib.import_module(home))):
            return names[name]
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _OldNamesLoader(SourceFileLoader):
    """Loads the module's source, if it still has any, and then lets it answer to its old names."""

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        vars(module)["__getattr__"] = functools.partial(_look_up, module.__name__)


class _OldNamesFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in _OLD_MODULES and name not in _OLD_PACKAGES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            spec = ModuleSpec(name, None, is_package=name in _OLD_PACKAGES)
        spec.loader = _OldNamesLoader(name, spec.origin or "")
        return spec


sys.meta_path.insert(0, _OldNamesFinder())
