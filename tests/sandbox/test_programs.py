import concurrent.futures
import time

import pytest

from netsteady.model.errors import StartupError
from netsteady_sandbox import programs
from netsteady_sandbox.ports import free_address


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(programs, "CHANNEL", f"http://{free_address()}/nobody-listens")


def test_a_program_in_the_assets_folder_is_used_as_it_is(tmp_path):
    (tmp_path / "etcd").touch(0o755)
    assert programs.program("etcd") == tmp_path / "etcd"
    assert not programs.cache_folder().exists()


def test_a_failed_download_gives_one_line_with_the_cause_and_the_way_out():
    with pytest.raises(StartupError) as failure:
        programs.program("etcd")
    (line,) = str(failure.value).splitlines()
    assert "cannot fetch etcd" in line
    assert "refused" in line
    assert "KUBEBUILDER_ASSETS" in line


def test_without_apt_promtool_is_asked_for_and_one_on_the_path_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(StartupError, match=r"cannot fetch promtool.*apt-get.*KUBEBUILDER_ASSETS"):
        programs.program("promtool")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/promtool").touch(0o755)
    assert programs.program("promtool") == tmp_path / "bin/promtool"


def test_another_kubernetes_can_be_named(monkeypatch):
    monkeypatch.setenv("NETSTEADY_KUBERNETES", "1.29.4")
    with pytest.raises(StartupError, match=r"kubernetes-server 1\.29\.4"):
        programs.program("kube-apiserver")


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    with pytest.raises(StartupError, match=r"cache/netsteady.*KUBEBUILDER_ASSETS"):
        programs.program("etcd")


def test_callers_at_the_same_time_share_one_fetch_and_an_interrupted_one_is_begun_again(monkeypatch):
    fetches = []

    async def install(package, version, prefix):
        fetches.append(package)
        (prefix / "bin").mkdir(parents=True)
        if len(fetches) == 1:
            raise KeyboardInterrupt
        time.sleep(0.2)
        (prefix / "bin/helm").write_text("whole")

    monkeypatch.setattr(programs, "_install", install)
    with pytest.raises(KeyboardInterrupt):
        programs.program("helm")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda name: programs.program(name).read_text(), ["helm"] * 4)) == ["whole"] * 4
    assert fetches == ["kubernetes-helm"] * 2
