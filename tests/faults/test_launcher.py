"""The patches name private parts of the product, and otherwise only the soak would notice a renaming."""

import sys
from unittest import mock

import pytest

from tests.faults import launcher, safeguards


@pytest.mark.parametrize("case", safeguards.CASES, ids=str)
def test_each_patch_finds_what_it_takes_out(case, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["launcher", case.service])
    try:
        launcher.short_waits()
        with mock.patch.object(launcher, "mock", wraps=mock) as spy:
            for name in case.patch.split(","):
                getattr(launcher, name)()
    finally:
        mock.patch.stopall()
    assert spy.patch.called or sys.argv[2:]
