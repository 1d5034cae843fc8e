"""Completion, help, errors that a person can act on, and the support bundle."""

import json
import os
import socket
import subprocess
import sys
import sysconfig
import tarfile
from datetime import UTC, datetime

import pytest

from netsteady_cli.deployed.redact import redact
from netsteady_sandbox.ports import free_address
from netsteady_sandbox.product import NETSTEADY
from netsteady_sandbox.programs import program
from tests.cli.kubelet import kubelet
from tests.cli.test_deployed import HOME, deploy
from tests.cli.test_doctor import ours

COMPLETIONS = {
    "sta": ["status"],
    "get r": ["routes"],
    "-n shop status --wa": ["--watch"],
    "help doc": ["doctor"],
    "plan i": ["ipam"],
    "plan readiness --cluster-n": ["--cluster-name"],
}


@pytest.mark.parametrize(("typed", "expected"), COMPLETIONS.items())
def test_kubectl_is_given_completions(typed, expected):
    argv = [*NETSTEADY, "__complete", *typed.split()]
    assert subprocess.check_output(argv, text=True).split() == [*expected, ":4"]


def test_kubectl_runs_the_plugin_and_completes_through_it():
    def kubectl(*words):
        env = {"PATH": sysconfig.get_path("scripts")}
        return subprocess.check_output([program("kubectl"), *words], env=env, text=True)

    assert "--all-namespaces" in kubectl("netsteady", "get", "--help")
    assert kubectl("__complete", "netsteady", "supp").split() == ["support-bundle", ":4"]


def test_bash_completes_with_the_printed_script(tmp_path):
    (tmp_path / "netsteady").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m netsteady_cli "$@"\n')
    (tmp_path / "netsteady").chmod(0o755)
    script = """source <(netsteady completion bash); COMP_LINE='netsteady supp' COMP_POINT=14
    _python_argcomplete netsteady; echo $COMPREPLY"""
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True).split() == ["support-bundle"]


@pytest.mark.parametrize("typed", ["--help", "help status", "get --help", "__complete status --"])
def test_help_and_completion_import_no_client(typed):
    argv = [sys.executable, "-X", "importtime", "-m", "netsteady_cli", *typed.split()]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert done.stdout
    assert {"grpc", "botocore", "aiohttp", "kubernetes", "rich"}.isdisjoint(done.stderr.split())


def test_status_imports_no_service_and_no_controller():
    code = "import sys, netsteady_cli.deployed.status; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"netsteady.controller", "netsteady_readiness", "netsteady_lattice", "botocore"}.isdisjoint(
        imported
    )


def test_an_error_names_who_gave_it_and_for_which_call(cluster, laptop, tmp_path):
    closed = laptop.run("get", f"--apiserver=https://{free_address()}", code=1).stderr
    assert "the API server did not answer GET /api" in closed and "connection refused" in closed
    laptop.grant()
    refused = laptop.run("explain", "deploy/web", code=1).stderr
    assert "the API server refused GET /apis/apps/v1/namespaces/default/deployments/web" in refused


def test_a_replica_that_never_answers_is_given_up(laptop):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"--address=127.0.0.1:{silent.getsockname()[1]}"
        assert "no answer to GetStatus in time" in laptop.run("status", address, "--plaintext", code=1).stdout


DOCUMENT = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "HIDDEN"}]}
SECRETS = [
    DOCUMENT,
    f"refused: {json.dumps(DOCUMENT)}",
    json.dumps({"policy": json.dumps(DOCUMENT)}),
    "Authorization: Bearer HIDDEN0123",
    "https://user:HIDDEN@proxy.test/",
    "--token=HIDDEN",
    "eyJhbGciOi.HIDDEN.c2ln",
    "-----BEGIN PRIVATE KEY-----\nHIDDEN",
    {"detail": "HIDDEN"},
    {"AWS_SECRET_ACCESS_KEY": "HIDDEN"},
]


@pytest.mark.parametrize("value", SECRETS, ids=range(len(SECRETS)))
def test_what_is_secret_is_redacted(value):
    assert "HIDDEN" not in json.dumps(redact([value]))


def test_a_bundle_has_what_a_report_needs_and_no_secret(cluster, aws, product, laptop, tmp_path):
    stray = ours("lattice", "--cluster-name=prod", "--apiserver=https://a:HIDDEN@127.0.0.1:1")
    stray["spec"]["containers"][0]["env"] = [{"name": "ANYTHING", "value": "HIDDEN"}]
    file = tmp_path / "bundle.tar.gz"
    write = {"ts": datetime.now(UTC).isoformat(), "msg": "write", "action": "PutAuthPolicy"}
    log = json.dumps(write | {"cause": f"it is invalid: {json.dumps(DOCUMENT)}"}) + "\n"
    with kubelet(cluster, lambda pod, previous: log):
        on_call = deploy(cluster, product, tmp_path, "ipam")
        cluster.apply(stray)
        laptop.run("support-bundle", "-f", file, f"--tls-dir={on_call}")
    assert "File exists" in laptop.run("support-bundle", "-f", file, code=1).stderr

    with tarfile.open(file) as archive:
        files = {
            entry.name.partition("/")[2]: archive.extractfile(entry).read().decode() for entry in archive
        }
    assert json.loads(files["settings.json"])["default/lattice"]["settings"]["--cluster-name"] == "prod"
    assert f"{HOME}/ipam" in json.loads(files["versions.json"])["replicas"]
    assert "default/lattice" in files["problems.json"]
    assert json.loads(files["writes.json"])[0]["action"] == "PutAuthPolicy"
    key = (on_call / "tls.key").read_text().splitlines()[1]
    assert [name for name, text in files.items() if "HIDDEN" in text or key in text] == []
    laptop.assert_only_read()
