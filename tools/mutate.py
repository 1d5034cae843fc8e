"""Puts one fault at a time into source files, and lists those that the tests do not notice.

    python tools/mutate.py FILE... -- PYTEST-ARGUMENTS...

Each mutant lives in a forked child, so no file is changed and libraries are imported once. Processes that
a test starts run the real source: choose tests that run the code in their own process.
"""

import argparse
import ast
import copy
import importlib
import os
import signal
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

import pytest

_PRELOADED = (
    "aiohttp",
    "botocore.session",
    "grpc",
    "hypothesis",
    "msgspec",
    "requests",
    "structlog",
    "uvloop",
)
_SLOWEST = 8  # seconds on the clock for each of CPU time
_OPPOSITES: dict[type, type] = {
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Lt: ast.GtE,
    ast.GtE: ast.Lt,
    ast.Gt: ast.LtE,
    ast.LtE: ast.Gt,
}


def faults(node: ast.AST) -> Iterator[ast.AST]:
    """What could stand in this node's place."""
    match node:
        case ast.If() | ast.IfExp():
            for forced in True, False:
                yield _with(node, test=ast.Constant(forced))
        case ast.BoolOp(values=values):
            for left_out in range(len(values)):
                rest = values[:left_out] + values[left_out + 1 :]
                yield _with(node, values=rest) if len(rest) > 1 else rest[0]
        case ast.Compare(ops=[op]):
            yield _with(node, ops=[_OPPOSITES[type(op)]()])
        case ast.Expr(value=ast.Call() | ast.Await()) if not ast.unparse(node).startswith("log."):
            yield ast.Pass()
        case ast.Assign(targets=[ast.Attribute() | ast.Subscript()]) | ast.AugAssign() | ast.Delete():
            yield ast.Pass()


def _with(node: ast.AST, **fields: Any) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def mutants(tree: ast.Module) -> Iterator[tuple[Any, ast.AST]]:
    """Constructors are left out: nearly any fault there fails every test."""
    for function in ast.walk(tree):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef) and function.col_offset <= 4:
            nodes = () if function.name == "__init__" else ast.walk(function)
            yield from ((node, fault) for node in nodes for fault in faults(node))


def passes(arguments: list[str], limit: float, mutant: tuple[Path, ast.Module, Any, ast.AST] | None) -> bool:
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    if mutant:
        _load_in_place_of_source(*mutant)
        for stream in sys.stdout, sys.stderr:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    # A mutant that spins or hangs has been noticed. On a busy machine, one that is only slow has not.
    signal.setitimer(signal.ITIMER_PROF, limit)
    signal.setitimer(signal.ITIMER_REAL, _SLOWEST * limit)
    code = pytest.main(["-xq", "--tb=line", "-p", "no:cacheprovider", *arguments])
    sys.stdout.flush()
    os._exit(code)


def _load_in_place_of_source(path: Path, tree: ast.Module, node: Any, fault: ast.AST) -> None:
    class Swap(ast.NodeTransformer):
        def visit(self, visited: ast.AST) -> ast.AST:
            return ast.copy_location(fault, node) if visited is node else self.generic_visit(visited)

    code = compile(ast.fix_missing_locations(Swap().visit(tree)), path, "exec")
    real = SourceFileLoader.get_code
    SourceFileLoader.get_code = lambda self, name: code if self.path == str(path) else real(self, name)


def main() -> int:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--lines", nargs="+", type=int, help="only the mutants that start on these lines")
    args, arguments = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    for module in _PRELOADED:
        importlib.import_module(module)
    if not passes(arguments, 0, None):
        parser.error("the tests fail without any fault")
    limit, tried, missed = 3 * os.times().children_user + 2, 0, 0
    for path in args.files:
        tree = ast.parse(path.read_text())
        for node, fault in mutants(tree):
            if args.lines and node.lineno not in args.lines:
                continue
            tried += 1
            if passes(arguments, limit, (path.resolve(), tree, node, fault)):
                missed += 1
                was, now = (ast.unparse(tree).partition("\n")[0][:100] for tree in (node, fault))
                print(f"{path}:{node.lineno}: `{was}` -> `{now}`", flush=True)
    print(f"{tried - missed} of {tried} faults were noticed")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
