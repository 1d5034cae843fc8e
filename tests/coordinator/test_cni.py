"""Deciding `auto` from a directory of CNI files."""

import json
import os

import pytest

from netsteady_coordinator.cache import read_directory

CALICO = {"type": "calico", "ipam": {"type": "calico-ipam"}}
CANAL = {"type": "calico", "ipam": {"type": "host-local"}}
TYPES = {
    "calico": ({"name": "calico"}, "calico"),
    "calico's usual name": ({"name": "k8s-pod-network", "plugins": [CALICO]}, "calico"),
    "cilium": ({"name": "cilium", "type": "cilium-cni"}, "cilium"),
    "flannel by name": ({"name": "flannel"}, "cluster"),
    "flannel by plugin": ({"name": "cbr0", "plugins": [{"type": "flannel"}]}, "cluster"),
    "flannel in a .conf": ({"name": "cbr0", "type": "flannel"}, "cluster"),
    "canal": ({"name": "k8s-pod-network", "plugins": [CANAL]}, "cluster"),
    "only the first plugin counts": ({"name": "x", "plugins": [{"type": "ptp"}, CANAL]}, "none"),
    "no name": ({}, "none"),
}


@pytest.mark.parametrize(("config", "expected"), TYPES.values(), ids=list(TYPES))
def test_a_file_names_the_type_with_or_without_a_mark_comments_and_crlf(tmp_path, config, expected):
    clean = json.dumps(config, indent=2)
    for text in clean, f"\ufeff// edited by hand\n{clean}\n".replace("\n", "\r\n"):
        (tmp_path / "10-net.conflist").write_bytes(text.encode())
        reading = read_directory(tmp_path)
        assert (reading.mode, reading.problems) == (expected, ())


def test_only_the_first_configuration_file_in_byte_order_is_read(tmp_path):
    (tmp_path / "01-folder.conf").mkdir()
    for name in "00-multus.conf", "01-folder.conf/a.conf", "02.json", "03.conf.bak", "a.conf":
        (tmp_path / name).write_text("{")
    (tmp_path / "Z.conflist").write_text('{"name": "cilium"}')
    reading = read_directory(tmp_path)
    assert (reading.objects, reading.mode) == (("Z.conflist",), "cilium")


def test_an_empty_or_missing_directory_is_absent(tmp_path):
    for reading in read_directory(tmp_path), read_directory(tmp_path / "missing"):
        assert (reading.objects, reading.failure) == ((), None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "invalid JSON on line 1: Expecting value"),
        (b"\xff\x00", "invalid JSON on line 1: Expecting value"),
        (b'{"plugins": [1]}', "plugins is not a list of objects"),
        (b'{"name": 1}', "name is not text"),
        (b"{}" + b" " * 2_000_000, "it is longer than 262,144 characters"),
    ],
    ids=["empty", "binary", "bad plugins", "bad name", "too long"],
)
def test_a_malformed_file_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "a.conf").write_bytes(content)
    assert read_directory(tmp_path).problems == (f"a.conf: {cause}",)


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("gone")], ids=["pipe", "dead link"])
def test_a_file_that_cannot_be_read_is_a_failure_and_not_an_absence(tmp_path, make):
    make(tmp_path / "a.conf")
    assert read_directory(tmp_path).failure.reason == "invalid CNI config file a.conf"


def test_a_directory_that_cannot_be_listed_is_a_failure(tmp_path):
    (tmp_path / "file").touch()
    assert read_directory(tmp_path / "file").failure.reason == "cannot read the CNI directory"
