"""The check that ends a run of the whole suite."""

import shutil
import subprocess
import sys

import pytest

from tests.deploy.chart import ROOT
from tests.deploy.permissions import Permission, differences

GET, PATCH, DELETE = (Permission("ipam", verb, "", "nodes") for verb in ("get", "patch", "delete"))
CASES = {
    "what is granted is used": ({GET}, {GET}, []),
    "a use lacks its grant": ({GET}, {GET, DELETE}, ["needed and not granted: ipam: delete nodes"]),
    "a grant is idle": ({GET, DELETE}, {GET}, ["granted and never used: ipam: delete nodes"]),
    "a patch may meet a conflict": ({PATCH}, {PATCH}, ["needed and not granted: ipam: get nodes"]),
}

# A suite of one test, in which ipam deletes a Secret.
CONFTEST = """
from tests.deploy.permissions import PermissionCheck

def pytest_configure(config):
    config.pluginmanager.register(PermissionCheck())
"""
TEST = """
import json, types, pytest

@pytest.fixture
def cluster(tmp_path):
    return types.SimpleNamespace(audit=types.SimpleNamespace(path=tmp_path / "audit.log"))

def test_one(cluster):
    entry = {"stage": "ResponseComplete", "verb": "delete", "requestURI": "/"}
    entry |= {"user": {"username": "ipam"}, "objectRef": {"resource": "secrets"}}
    cluster.audit.path.write_text(json.dumps(entry) + "\\n")
"""


@pytest.mark.parametrize(("grants", "uses", "expected"), CASES.values(), ids=list(CASES))
def test_differences(grants, uses, expected):
    assert differences(grants, uses) == expected


@pytest.mark.parametrize(("words", "judged"), [(["-n1"], True), (["-k", "one"], False)])
def test_only_a_whole_run_is_judged_and_workers_are_heard(words, judged, tmp_path):
    shutil.copytree(ROOT / "k8s", tmp_path / "k8s")
    shutil.copytree(ROOT / "tests/deploy", tmp_path / "tests/deploy", ignore=shutil.ignore_patterns("test_*"))
    for name, text in {"__init__.py": "", "conftest.py": CONFTEST, "test_one.py": TEST}.items():
        (tmp_path / "tests" / name).write_text(text)
    argv = [sys.executable, "-m", "pytest", f"--basetemp={tmp_path}/tmp", *words]
    result = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in result.stdout
    assert result.returncode == judged
    assert ("needed and not granted: ipam: delete secrets" in result.stdout) == judged
    assert ("granted and never used: ipam: patch nodes" in result.stdout) == judged
