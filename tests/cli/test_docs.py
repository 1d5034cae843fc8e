"""The examples that are programs: the controller in examples/, and the CI step of docs/commands.md."""

import re
import subprocess
import sys
from pathlib import Path

import yaml

from netsteady_sandbox.api import manifest
from netsteady_sandbox.polling import settles
from netsteady_sandbox.ports import free_address
from netsteady_sandbox.process import Process
from tests.cli import scenes

ROOT = Path(__file__).parents[2]
WITH_ZONES = """
import sys
from netsteady.model import descriptor
descriptor.SERVICES += ("zones",)
from netsteady_cli.main import main
sys.exit(main())
"""


def test_the_example_controller_runs_and_the_commands_know_it(cluster, laptop, tmp_path):
    laptop.command = sys.executable, "-c", WITH_ZONES
    laptop.env |= {"PYTHONPATH": str(ROOT / "examples"), "KUBECONFIG": str(cluster.kubeconfig())}
    zoned = manifest("v1", "Node", "a", metadata={"labels": {"topology.kubernetes.io/zone": "east"}})
    cluster.apply(zoned, scenes.node("b"))
    assert "annotate nodes with their zones" in laptop.run("--help").stdout
    assert "not annotated" in laptop.run("freeze", "zones", "-n", "default").stdout
    planned = laptop.run("plan", "zones", "--control-namespace=default", code=2).stdout
    assert "Annotate Node/a" in planned and "until `netsteady unfreeze zones -n default`" in planned
    assert "Checked for zones" in laptop.run("doctor", "zones").stdout

    def start(name, listen, *flags):
        argv = [
            *laptop.command,
            name,
            "--plaintext",
            f"--listen={listen}",
            f"--metrics-listen={free_address()}",
        ]
        return Process([*argv, *flags], tmp_path / f"{name}.log", laptop.env).start()

    address = free_address()
    running = [
        start("zones", address, "--leader-elect=false"),
        start("gateway", free_address(), f"--service=zones={address}"),
    ]
    try:
        settles(
            lambda: cluster.read("Node", "a")["metadata"].get("annotations"), {"example.com/zone": "east"}, 60
        )
        assert "Node/b  NoZone" in laptop.run("status", f"--address={address}", "--plaintext", code=2).stdout
    finally:
        for process in running:
            process.stop()


def test_the_pipeline_step_passes_a_safe_edit_and_fails_on_harm_and_on_a_failed_plan(
    cluster, laptop, tmp_path
):
    step = yaml.safe_load(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/commands.md").read_text(), re.S)[1])[
        -1
    ]
    repository, tools = tmp_path / "repository", tmp_path / "bin"
    (repository / "manifests").mkdir(parents=True)
    tools.mkdir()
    for name, script in {
        "gh": 'cat "$5"',
        "netsteady": f'exec "{sys.executable}" -m netsteady_cli "$@"',
    }.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    env = laptop.env | step["env"] | {"BASE": "HEAD", "SERVICES": "ipam", "FLAGS": "", "HOME": str(tmp_path)}
    env["PATH"] = f"{tools}:{env['PATH']}"

    def run(script, *objects):
        (repository / "manifests/all.yaml").write_text(yaml.safe_dump_all(objects))
        temporary = tmp_path / f"run-{len(list(tmp_path.iterdir()))}"
        temporary.mkdir()
        argv, own = ["bash", "-eo", "pipefail", "-c", script], env | {"RUNNER_TEMP": str(temporary)}
        done = subprocess.run(argv, cwd=repository, env=own, capture_output=True, text=True)
        return done.returncode, re.findall("^### (.*)", done.stdout, re.M)

    pool = scenes.pool("gpu", "10.128.0.0/22", "gpu")
    cluster.apply(pool)
    assert (
        run("git init -q && git add . && git -c user.name=a -c user.email=a@a.test commit -qm a", pool)[0]
        == 0
    )

    assert run(step["run"], pool, scenes.node("a", "gpu")) == (0, ["netsteady ipam: safe"])
    assert run(step["run"], scenes.node("a", "gpu")) == (1, ["netsteady ipam: this would do harm"])
    assert run(step["run"], {"kind": "Node"}) == (1, [])
