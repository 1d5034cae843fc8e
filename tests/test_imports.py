"""import-linter checks the layers. It skips imports made for type checking, which is where a cycle hides."""

import graphlib
import tomllib
from pathlib import Path

import grimp


def test_no_module_imports_itself_by_way_of_others():
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    graph = grimp.build_graph(*settings["tool"]["importlinter"]["root_packages"], cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # A CycleError names the modules.
    assert "netsteady.controller.manager" in list(graphlib.TopologicalSorter(imports).static_order())
