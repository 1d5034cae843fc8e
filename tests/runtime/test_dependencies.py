"""pyproject.toml declares each package that the product imports, and no other."""

import importlib.metadata
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def names(requirements):
    return {re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-") for requirement in requirements}


def imported(*folders):
    modules = set()
    for file in (file for folder in folders for file in (ROOT / folder).rglob("*.py")):
        modules.update(
            re.findall(
                r"^ *(?:from (\w+)[\w.]* import |import (\w+)[\w.]*(?:$| as ))", file.read_text(), re.M
            )
        )
    tops = {"".join(module) for module in modules} - sys.stdlib_module_names
    providers = importlib.metadata.packages_distributions() | {"google": ["protobuf"]}
    return names(providers[top][0] for top in tops if not top.startswith("netsteady"))


def test_the_declared_packages_are_the_imported_ones():
    product, sandbox = names(PROJECT["dependencies"]), names(PROJECT["optional-dependencies"]["sandbox"])
    assert imported("runtime", "gateway", "services", "cli") == product
    assert imported("sandbox") - product == sandbox
