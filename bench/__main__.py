"""Run the benchmarks one after another, and print their tables."""

import argparse

from bench import idle, ipam, lattice, readiness, scale

BENCHMARKS = {"idle": idle, "scale": scale, "ipam": ipam, "readiness": readiness, "lattice": lattice}

parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
parser.add_argument("name", nargs="?", choices=BENCHMARKS, help="only this one")
parser.add_argument("options", nargs=argparse.REMAINDER, help="its own options")
args = parser.parse_args()
for name in [args.name] if args.name else BENCHMARKS:
    BENCHMARKS[name].main(args.options)
