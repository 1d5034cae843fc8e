import subprocess
import sys
from pathlib import Path

from netsteady_sandbox.programs import program

ROOT = Path(__file__).parents[1]


def stubs(folder):
    return {file.name: file.read_text() for file in folder.glob("netsteady/v1/*_pb2*")}


def test_the_committed_stubs_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools/generate_protos.py", f"--out={tmp_path}"], check=True)
    generated, committed = stubs(tmp_path), stubs(ROOT / "runtime")
    assert generated
    outdated = {name for name in generated | committed if generated.get(name) != committed.get(name)}
    assert not outdated, "run `make protos`"


def test_the_protos_pass_buf_lint_which_asks_for_comments_too():
    result = subprocess.run([program("buf"), "lint", ROOT / "protos"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
