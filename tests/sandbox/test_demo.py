import re
import signal
import subprocess
from functools import partial

import pytest

from netsteady_sandbox.demo import main, narrator, stories
from netsteady_sandbox.polling import eventually
from netsteady_sandbox.process import Process
from netsteady_sandbox.product import NETSTEADY
from netsteady_sandbox.programs import program


@pytest.fixture
def demo(tmp_path):
    """Starts the command with its temporary folder under `tmp_path`."""
    for name in ("etcd", "kube-apiserver", "kubectl", "grpcurl"):
        program(name)
    process = Process([*NETSTEADY, "demo"], tmp_path / "demo.log", {"TMPDIR": str(tmp_path)})
    process.env.pop("FORCE_COLOR", None)

    def start(*flags):
        process.argv += flags
        return process.start()

    yield start
    process.stop()
    print(process.output())


def children(folder):
    """The command lines that name the demo's folder, as each of its children's does."""
    listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True)
    return [line for line in listing.splitlines() if f"{folder}/netsteady-demo-" in line]


def test_the_demo_holds_and_the_lines_that_it_offers_work(demo, tmp_path):
    running = demo("--keep")
    eventually(lambda: not running.running or "/readyz\n" in running.output(), 300)
    shown, _, offered = running.output().partition("Still running")
    assert "Every story held, and the restart cost 0 writes" in shown
    told = re.split(r"^\d\. ", shown, flags=re.MULTILINE)[1:]
    assert ["✎" in story for story in told] == [True, True, True, True, False]
    assert "\x1b" not in shown

    commands = [line for line in offered.splitlines()[1:] if line and not line.startswith("#")]
    assert len(commands) == 10

    def output_of(command):
        return subprocess.check_output(command, shell=True, env=running.env, timeout=60)

    (status,) = (command for command in commands if " status " in command)
    commands.remove(status)
    result = subprocess.run(status, shell=True, env=running.env, timeout=60, capture_output=True, text=True)
    assert result.returncode == 2 and "HTTPRoute/default/shop" in result.stdout, result

    for command in commands:
        # The record of writes is empty until the line before it has had its effect.
        eventually(partial(output_of, command), what=f"output from {command}")

    assert len(children(tmp_path)) == 7
    assert running.stop(signal.SIGINT) == 0
    assert children(tmp_path) == []
    assert list(tmp_path.glob("netsteady-demo-*")) == []


@pytest.mark.parametrize(
    ("number", "started"), [(signal.SIGINT, 7), (signal.SIGTERM, 2)], ids=["Ctrl-C, late", "SIGTERM, early"]
)
def test_a_demo_that_is_stopped_while_starting_leaves_nothing_behind(demo, tmp_path, number, started):
    running = demo()
    eventually(lambda: len(children(tmp_path)) >= started, 120)
    assert running.stop(number) == 128 + number
    assert children(tmp_path) == []
    assert list(tmp_path.glob("netsteady-demo-*")) == []
    assert "Traceback" not in running.output()


@pytest.mark.parametrize(("flag", "named"), [("--kep", "--kep"), ("--crds=nowhere", "under nowhere")])
def test_a_bad_flag_ends_in_one_line(demo, flag, named):
    running = demo(flag)
    assert running.child.wait(60) != 0
    (line,) = running.output().splitlines()
    assert named in line


@pytest.mark.parametrize("story", stories.STORIES, ids=lambda story: story.service)
def test_a_story_fails_when_no_service_plays_its_part(cluster, aws, monkeypatch, story):
    monkeypatch.setattr(narrator, "PATIENCE", 0)
    with pytest.raises(narrator.Disappointed):
        story.play(cluster, aws, narrator.Narrator())


def test_a_promise_that_does_not_hold_gives_exit_1_and_keeps_the_logs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(main, "play", lambda product, tell: tell.expect_lasting("new writes", lambda: 1, 0))
    assert main.main([]) == 1
    assert "The demo failed. new writes: expected 0 to last, but saw 1" in capsys.readouterr().out
    assert len(list(tmp_path.glob("netsteady-demo-*/kube-apiserver.log"))) == 1
    assert children(tmp_path) == []
