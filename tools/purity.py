"""An import-linter contract: planners and models import only what a list allows, and read no clock."""

import ast
from pathlib import Path

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output

_CLOCKS = {"now", "utcnow", "today"}
_IO_BUILTINS = {"open", "print", "input", "__import__"}
_ROOT = Path(__file__).parent.parent


class Pure(Contract):
    """`parts` name the pure modules or folders inside each of the `packages`. They may import each other."""

    packages = fields.ListField(subfield=fields.StringField())
    parts = fields.ListField(subfield=fields.StringField())
    allowed = fields.ListField(subfield=fields.StringField())

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        roots = {f"{package}.{part}" for package in self.packages for part in self.parts}
        pure = {name for name in graph.modules if ".".join(name.split(".")[:2]) in roots}
        faults = []
        for module in sorted(pure):
            foreign = graph.find_modules_directly_imported_by(module) - pure - set(self.allowed)
            faults += [f"{module} imports {imported}" for imported in sorted(foreign)]
            faults += [f"{module} calls {call}()" for call in impure_calls(_source(module))]
        return ContractCheck(kept=not faults, metadata={"faults": faults})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for fault in check.metadata["faults"]:
            output.print_error(fault, bold=False)


def impure_calls(source: str) -> list[str]:
    called = [node.func for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    return [
        ast.unparse(callee)
        for callee in called
        if (isinstance(callee, ast.Attribute) and callee.attr in _CLOCKS)
        or (isinstance(callee, ast.Name) and callee.id in _IO_BUILTINS)
    ]


def _source(module: str) -> str:
    package, *rest = module.split(".")
    folder = next(path for depth in ("*", "services/*") for path in _ROOT.glob(f"{depth}/{package}"))
    path = folder.joinpath(*rest)
    file = path / "__init__.py"
    return (file if file.exists() else path.with_suffix(".py")).read_text()
