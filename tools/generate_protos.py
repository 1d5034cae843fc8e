"""Generate the Python stubs: `generate_protos.py [--out FOLDER] [NAME...]`, for all protos by default."""

import argparse
import sys
from importlib.resources import files
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parents[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "runtime")
    parser.add_argument("names", nargs="*", default=["*"])
    args = parser.parse_args()
    sources = sorted(path for name in args.names for path in ROOT.glob(f"protos/netsteady/v1/{name}.proto"))
    plugins = Path(sys.executable).parent
    argv = [
        "protoc",
        f"-I{ROOT / 'protos'}",
        f"-I{files('grpc_tools') / '_proto'}",
        *(f"--plugin={plugins / f'protoc-gen-{name}'}" for name in ("mypy", "mypy_grpc")),
        *(f"--{name}_out={args.out}" for name in ("python", "grpc_python")),
        *(f"--{name}_out=quiet:{args.out}" for name in ("mypy", "mypy_grpc")),
        *map(str, sources),
    ]
    return int(protoc.main(argv))


if __name__ == "__main__":
    sys.exit(main())
