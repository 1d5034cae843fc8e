"""The Dockerfile's build stages, carried out without root or a builder. They ask pip's package index."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from netsteady_sandbox.cluster import COMPONENTS
from tests.deploy.chart import ROOT, enable, pod_specs, render

DOCKERFILE = (ROOT / "k8s/Dockerfile").read_text().replace("\\\n", "")
*BUILD, FINAL = re.split(r"^FROM ", DOCKERFILE, flags=re.MULTILINE)[1:]


def instructions(stage, name):
    return re.findall(rf"^{name} (.*)", stage, re.MULTILINE)


def test_the_install_steps_give_every_component_and_no_sandbox(tmp_path):
    source, venv = tmp_path / "src", tmp_path / "venv"
    source.mkdir()
    sent = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    for line in instructions("".join(BUILD), "COPY"):
        *paths, destination = line.split()
        if paths[0].startswith("--from="):  # Here the stages share one folder.
            continue
        assert sent >= set(paths)
        for path in paths:
            (shutil.copytree if (ROOT / path).is_dir() else shutil.copy)(ROOT / path, source / destination)

    env = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
    env |= {"VENV": str(venv), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"}
    env["PIP_COMPILE"] = "0"  # bytecode is most of the time, and changes nothing that is checked here
    for script in instructions("".join(BUILD), "RUN"):
        if "compileall" in script:  # It would write into this machine's Python.
            continue
        result = subprocess.run(script, shell=True, cwd=source, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
    shutil.copytree(source / "staged" / venv.relative_to("/"), venv, dirs_exist_ok=True)
    shutil.rmtree(source)

    def netsteady(*words):
        return subprocess.run(
            [venv / "bin/netsteady", *words], cwd=tmp_path, env=env, capture_output=True, text=True
        )

    for name in COMPONENTS:
        assert "--tls-dir" in netsteady(name, "--help").stdout
    assert "netsteady-gateway" in netsteady("certs").stdout
    assert "the demo needs the sandbox" in netsteady("demo").stderr
    assert not list(venv.glob("lib/*/site-packages/netsteady_sandbox"))


def test_the_image_and_the_chart_agree():
    ((_, venv),) = {tuple(instruction.split("=")) for instruction in instructions("".join(BUILD), "ARG")}
    assert instructions(FINAL, "COPY") == ["--from=build /src/staged /"]
    assert f'PATH="{venv}/bin:' in FINAL
    identity = pod_specs(render(enable("ipam")))["ipam"]["securityContext"]
    assert instructions(FINAL, "USER") == ["{runAsUser}:{runAsGroup}".format(**identity)]
