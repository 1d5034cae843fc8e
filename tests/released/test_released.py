"""Every function, class and method of the first release is still at its path, and takes its old calls.

The JSON files have the parameters of each: `name` is required, `name=` optional, and `*name`
keyword-only.
"""

import importlib
import inspect
import json
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import pytest

from netsteady_compat.table import MOVED

RELEASED = {
    path: parameters
    for file in ("names.json", "methods.json")
    for path, parameters in json.loads(Path(__file__).with_name(file).read_text()).items()
}


def look_up(path):
    module, name = path.split(":")
    return attrgetter(name)(importlib.import_module(module))


def check_calls(thing, parameters):
    signature = inspect.signature(thing)
    positional = [each.rstrip("=") for each in parameters if not each.startswith("*")]
    keywords = {each.strip("*="): None for each in parameters if each.startswith("*")}
    bound = signature.bind(*positional, **keywords)
    assert list(bound.arguments)[: len(positional)] == positional
    required = {each.strip("*") for each in parameters if not each.endswith("=")}
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    now = signature.parameters.values()
    assert {each.name for each in now if each.default is each.empty and each.kind not in variadic} <= required


def test_each_released_name_takes_its_old_calls():
    broken = {}
    for path, parameters in RELEASED.items():
        try:
            thing = look_up(path)
            if parameters is not None:
                check_calls(thing, parameters)
        except (ImportError, AttributeError, TypeError, AssertionError) as error:
            broken[path] = repr(error)
    assert broken == {}


def test_each_row_of_the_table_leads_somewhere():
    for old, new in MOVED.items():
        if ":" in old:
            assert look_up(old) is look_up(new)
        else:
            assert all(
                importlib.import_module(each).__file__ for each in ([new] if isinstance(new, str) else new)
            )


def test_a_name_that_never_existed_is_still_an_import_error():
    with pytest.raises(ImportError, match="Nothing"):
        from netsteady.engine import Nothing  # noqa: F401


def test_an_old_path_works_as_the_first_import_of_a_program():
    code = "from netsteady.kube.gates import GateState, set_gate; print(GateState.__module__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "netsteady.model.gates\n"
