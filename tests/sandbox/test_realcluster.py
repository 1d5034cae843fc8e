"""What can be checked of `make e2e` without root."""

import pytest

from netsteady.model.errors import StartupError
from netsteady_sandbox.realcluster import host, isolation
from netsteady_sandbox.realcluster.cluster import RealCluster
from tests.e2e import manual, prepare

PAGE = """\
## Alerts
Run `netsteady
status`, and mind `netsteady.io/paused`.
## Later
`netsteady plan` is only named here.
1. A step:

   ```sh
   # netsteady in a comment
   call() { grpcurl "$@"; }
   helm template . |
     netsteady plan lattice \\
     -f -
   helm list
   call list
   ```
```console
$ netsteady doctor
netsteady is output here
```
"""


def test_commands_are_found_whole_and_with_their_lines(tmp_path):
    page = tmp_path / "operate.md"
    page.write_text(PAGE)
    found = list(manual.commands(page))
    assert [(command.line, command.text) for command in found] == [
        (2, "netsteady status"),
        (11, "helm template . |\n  netsteady plan lattice \\\n  -f -"),
        (15, "call list"),
        (18, "netsteady doctor"),
    ]
    assert found[2].definitions == 'call() { grpcurl "$@"; }\n'


def test_the_cluster_does_not_start_in_the_machine_s_own_network(tmp_path):
    with pytest.raises(StartupError, match="run_isolated"):
        RealCluster(tmp_path)


def test_a_machine_without_cgroup_v1_is_refused_before_anything_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr("platform.freedesktop_os_release", lambda: {"ID": "debian"})
    monkeypatch.setattr("os.geteuid", lambda: 0)
    monkeypatch.setattr(host, "CGROUPS", tmp_path)
    with pytest.raises(StartupError, match="needs cgroup v1"):
        isolation.run_isolated(["true"])


def test_a_clone_without_the_release_is_told_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "RELEASED", "0" * 40)
    with pytest.raises(StartupError, match="git fetch --unshallow"):
        prepare.unpack_release(tmp_path / "released")
