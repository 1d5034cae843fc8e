"""Runs the commands that the docs print."""

import os
import re
import subprocess
import sys
from pathlib import Path

from netsteady_sandbox.process import loopback_environment
from netsteady_sandbox.programs import program
from tests.deploy.chart import ROOT


def blocks(page, heading, language="sh"):
    """The fenced blocks between this heading and the next."""
    text = (ROOT / "docs" / page).read_text()
    section = re.search(rf"^##+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", text, re.MULTILINE | re.DOTALL)[1]
    found = re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
    assert found, f"{page} has no {language} under {heading}"
    return found


def shell(script, folder, kubeconfig):
    """What the script prints. `folder` stands for a checkout, and is also the user's home."""
    if not (folder / "k8s").exists():
        (folder / "k8s").symlink_to(ROOT / "k8s")
    tools = [Path(sys.executable), *map(program, ("kubectl", "helm", "grpcurl"))]
    path = os.pathsep.join([*(str(tool.parent) for tool in tools), os.environ["PATH"]])
    env = loopback_environment() | {"PATH": path, "HOME": str(folder), "KUBECONFIG": str(kubeconfig)}
    argv = ["bash", "-e", "-o", "pipefail", "-c", script]
    result = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, timeout=180)
    assert result.returncode == 0, f"{script}\n{result.stdout}\n{result.stderr}"
    return result.stdout
