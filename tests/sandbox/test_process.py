import os
import signal
import socket
import subprocess
import sys

import pytest

from netsteady.model.errors import StartupError
from netsteady_sandbox import ports
from netsteady_sandbox.polling import eventually, settles, stays
from netsteady_sandbox.process import Process

PARENT = """
import sys, time
from pathlib import Path
from netsteady_sandbox.process import Process
server = "import socket, time; s = socket.create_server(('127.0.0.1', %s)); time.sleep(120)" % sys.argv[1]
Process([sys.executable, "-c", server], Path(sys.argv[2])).start()
print("started", flush=True)
time.sleep(120)
"""


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda process: process.name
)
def test_a_child_does_not_outlive_a_parent_that_never_cleans_up(tmp_path, number):
    port = ports.free_port()
    parent = Process(
        [sys.executable, "-c", PARENT, str(port), tmp_path / "child.log"], tmp_path / "parent.log"
    )
    parent.start().await_ready(lambda: "started" in parent.output() and listening(port))
    parent.stop(number)
    settles(lambda: listening(port), False)


def test_a_child_that_dies_while_starting_is_reported_with_its_last_words(tmp_path):
    child = Process(
        [sys.executable, "-c", "print('hello', flush=True); exit('no such flag')"], tmp_path / "x.log"
    )
    with pytest.raises(StartupError, match=r"^x exited while starting \(no such flag\); see .*x\.log$"):
        child.start().await_ready(lambda: False)


def test_a_child_inherits_no_way_to_a_real_cluster_or_account(tmp_path, monkeypatch):
    outside = {"AWS_PROFILE", "KUBECONFIG", "KUBERNETES_SERVICE_HOST", "https_proxy"}
    for name in outside:
        monkeypatch.setenv(name, "real")
    child = Process(
        [sys.executable, "-c", "import os; print(*os.environ)"], tmp_path / "x.log", {"GIVEN": "1"}
    )
    child.start()
    settles(lambda: child.running, False)
    assert set(child.output().split()) & {*outside, "GIVEN", "PATH"} == {"GIVEN", "PATH"}


def test_a_port_that_is_not_yet_listened_on_is_kept_from_other_processes():
    port = ports.free_port()
    script = f"from netsteady_sandbox import ports; print(ports._claim({port}))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"False{os.linesep}"


def test_polling_fails_with_what_it_last_saw():
    with pytest.raises(AssertionError, match=r"expected 'open'.*closed"):
        settles(lambda: "closed", "open", timeout=0)
    with pytest.raises(AssertionError, match=r"the pod.*KeyError"):
        eventually(lambda: {}["status"], timeout=0, what="the pod")
    with pytest.raises(AssertionError, match="expected 0 to last, but saw 1"):
        stays(iter([0, 0, 1]).__next__, 0, seconds=30)
