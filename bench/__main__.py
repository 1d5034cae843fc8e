"""Run the benchmarks one after another, and print their tables."""

import argparse
import compileall
import importlib
from pathlib import Path

BENCHMARKS = (
    "upstream",
    "idle",
    "scale",
    "commands",
    "api",
    "plan",
    "webhook",
    "ipam",
    "readiness",
    "lattice",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--upstream", metavar="PATH", help="an aws-load-balancer-controller that you built")
    parser.add_argument("name", nargs="?", choices=BENCHMARKS, help="only this one")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="its own options")
    args = parser.parse_args()
    # As an installation does. Where Python writes no bytecode, each start would be charged for compiling.
    for folder in "runtime", "gateway", "services", "cli":
        compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=1)
    for name in [args.name] if args.name else BENCHMARKS:
        binary = [f"--binary={args.upstream}"] if name == "upstream" and args.upstream else []
        importlib.import_module(f"bench.{name}").main([*binary, *args.options])
