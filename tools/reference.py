"""Writes the tables of docs/reference.md from the code: `make docs`.

Flags, metrics and IAM actions come whole from their declarations. The code has no general sentence for a
problem or an annotation, so it gives their names, and each keeps the words that the page has for it.
"""

import ast
import importlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from netsteady.base.flags import Flag, declared
from netsteady.base.settings import LoadBalancerSettings, ProcessSettings, ServiceSettings
from netsteady.model.descriptor import SERVICES

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference.md"
UNDESCRIBED = "(describe it)"

Row = Sequence[str]

_TABLE = re.compile(r"(<!-- generated: (\w+) ?(\w*) -->\n)(.*?)(<!-- end -->)", re.DOTALL)
_SHARED = {"process": ProcessSettings, "service": ServiceSettings, "balancer": LoadBalancerSettings}
_METRIC = re.compile(r"gauge|Counter|Gauge|Histogram|\w+MetricFamily")
_METRIC_HELPERS = {"_census": "netsteady_ipam_", "_gauge": "netsteady_coordinator_"}
_PROBLEM = re.compile(r"Problem|NotReady|\w+\.(fault_)?problem")
# lattice has a Problem of its own for conditions. These modules list such a one, or the runtime's.
_LISTING = ("builder.py", "pod_gate.py", "targets.py", "joining.py")
# readiness picks these at run time.
_CHOSEN = ("FailedReconcile", "FailedNetworkReconcile", "FailedCleanup")


def _modules(*folders: str) -> Iterator[tuple[Path, ast.Module]]:
    for folder in folders:
        for path in sorted((ROOT / folder).rglob("*.py")):
            yield path, ast.parse(path.read_text())


def _calls(module: ast.Module) -> Iterator[tuple[str, list[Any]]]:
    """Each call's function and arguments, with None for one that constants do not decide."""
    names: dict[str, Any] = {}

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return names.get(node.id)
            case ast.Tuple() | ast.List():
                return [value(item) for item in node.elts]
            case ast.FormattedValue():
                return value(node.value)
            case ast.JoinedStr() if None not in (parts := [value(part) for part in node.values]):
                return "".join(map(str, parts))
        return None

    def bind(target: ast.expr, found: Any) -> None:
        if isinstance(target, ast.Name):
            names[target.id] = found
        elif isinstance(target, ast.Tuple):
            for index, item in enumerate(target.elts):
                bind(item, found[index] if isinstance(found, list) else None)

    def visit(node: ast.AST) -> Iterator[tuple[str, list[Any]]]:
        if isinstance(node, ast.Assign):
            bind(node.targets[0], value(node.value))
        elif isinstance(node, ast.arg):
            names.pop(node.arg, None)
        elif isinstance(node, ast.Call) and node.args:
            labels = [keyword.value for keyword in node.keywords if keyword.arg == "labels"]
            yield ast.unparse(node.func), [value(argument) for argument in (*node.args, *labels)]
        for item in (value(node.iter) or [None]) if isinstance(node, ast.For) else [None]:
            if isinstance(node, ast.For):
                bind(node.target, item)
            for child in ast.iter_child_nodes(node):
                yield from visit(child)

    return visit(module)


def _code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def flags(part: str, _: str) -> list[Row]:
    def own(settings: Any, base: Any) -> list[Flag]:
        inherited = declared(base) if base else {}
        return [flag for name, flag in declared(settings).items() if name not in inherited]

    settings = _SHARED.get(part) or importlib.import_module(f"netsteady_{part}.settings").Settings
    base = next((base for base in settings.__mro__[1:] if base in _SHARED.values()), None)
    rows = [
        (_code([flag.names[0], *flag.env]), f"{flag.help} (`{flag.default}`)" if flag.default else flag.help)
        for flag in own(settings, base)
    ]
    return [("Flag and variables", "Meaning (default)"), *rows]


def metrics(_: str, __: str) -> list[Row]:
    """Ours alone: those that Go controllers also have keep their names and meanings."""
    rows = {}
    for _path, module in _modules("runtime", "gateway", "services"):
        for function, (name, *rest) in _calls(module):
            if isinstance(name, str) and (_METRIC.fullmatch(function) or function in _METRIC_HELPERS):
                name = _METRIC_HELPERS.get(function, "") + name + "_total" * function.startswith("CounterM")
                if not name.startswith("netsteady_"):
                    continue
                labels = rest[1] if rest[1:] and rest[1] else []
                labels = ",".join([labels] if isinstance(labels, str) else labels)
                rows[name] = f"`{name}{{{labels}}}`" if labels else f"`{name}`", rest[0]
    return [("Series", "Meaning"), *(rows[name] for name in sorted(rows))]


def _described(heading: Row, names: Iterable[str], table: str) -> list[Row]:
    cells = (line.strip("| ").split(" | ") for line in table.splitlines())
    words = {name: rest for name, *rest in cells}
    blank = [UNDESCRIBED] * (len(heading) - 1)
    return [heading, *((f"`{name}`", *words.get(f"`{name}`", blank)) for name in sorted(set(names)))]


def _reasons(folder: str) -> set[str]:
    found = set(_CHOSEN) if folder == "services/readiness" else set()
    for path, module in _modules(folder):
        conditions = folder == "services/lattice" and path.name not in _LISTING
        for function, (reason, *_) in _calls(module):
            if _PROBLEM.fullmatch(function) and reason and not (conditions and function == "Problem"):
                found.add(reason)
    return found


def problems(part: str, table: str) -> list[Row]:
    """A reason that several services give is listed once, as common."""
    own = {service: _reasons(f"services/{service}") for service in SERVICES}
    common = _reasons("runtime") | (own["readiness"] & own["lattice"])
    return _described(("Reason", "Means"), own[part] - common if part in own else common, table)


def annotations(_: str, table: str) -> list[Row]:
    names = (
        node.value
        for _path, module in _modules("runtime", "gateway", "services", "cli")
        for node in ast.walk(module)
        if isinstance(node, ast.Constant) and re.fullmatch(r"netsteady\.io/[a-z-]+", str(node.value))
    )
    return _described(("Name", "On", "Meaning"), map(str, names), table)


def iam(service: str, _: str) -> list[Row]:
    rows = [("Statement", "Needed", "For", "Actions")]
    for one in importlib.import_module(f"netsteady_{service}.iam").STATEMENTS:
        needed = f"With `{one.option}`" if one.option else "To write" if one.writes else "Always"
        rows.append((one.sid, needed, one.purpose, _code(one.actions)))
    return rows


def render(page: str) -> str:
    tables = {make.__name__: make for make in (flags, metrics, problems, annotations, iam)}

    def table(found: re.Match[str]) -> str:
        heading, *rows = tables[found[2]](found[3], found[4])
        lines = (f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))
        return f"{found[1]}{''.join(lines)}\n{found[5]}"

    return _TABLE.sub(table, page)


if __name__ == "__main__":
    PAGE.write_text(render(PAGE.read_text()))
